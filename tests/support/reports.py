"""Results, runs and studies for report tests. Replies are made up, and go through the real scorer."""

import csv
import html
import random
import re

from touchstone_core.formats.corpus import Contamination, DataCard, Drop, SetAside, SourceCount
from touchstone_core.formats.summaries import Arm, Curve, EvaluatedModel, RunSummary, StudySummary
from touchstone_core.store.journal import write_journal
from touchstone_core.training.log import StepRecord
from touchstone_eval.benchmarks import TASKS
from touchstone_eval.replies import REPLIES_FILE, RepliesHeader, Reply
from touchstone_eval.scoring import score

HOSTILE = '</script><script>window.hacked = 1</script><img src="x" onerror="window.hacked = 1"><!--'
FORMULA = '=HYPERLINK("x","y")'


def table(out, name):
    with (out / "tables" / f"{name}.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def words(out):
    body = re.sub(r"<(script|style).*?</\1>|<[^>]*>", " ", (out / "report.html").read_text(), flags=re.DOTALL)
    return " ".join(html.unescape(body).split())


def label_replies(task, right, rows=60):
    """The first `right` rows get the gold label, and the rest the next one."""
    labels = list(TASKS[task].labels)
    passage = "央行宣布降息" if TASKS[task].language == "zh" else "Net profit rose"
    return [
        Reply(
            id=f"{task}-{row}",
            prompt=f"{passage} {row}",
            reply=labels[(row + (row >= right)) % len(labels)],
            gold=labels[row % len(labels)],
        )
        for row in range(rows)
    ]


def write_results(folder, name, replies_by_task, **header):
    for task, replies in replies_by_task.items():
        ids = [reply.id for reply in replies if reply.sample == 0]
        fields = {"split": "eval", "split_rows": len(ids), "settings": {"template": "chatml"}, **header}
        model = {"name": name, "backend": "test", "weights": f"digest-of-{name}"}
        first = RepliesHeader(task=task, row_ids=ids, model=model, **fields)
        write_journal(folder / task / REPLIES_FILE, first, (reply.model_dump() for reply in replies))
    score(folder, out=folder)
    return folder


def label_results(folder, name, right, tasks=("fpb", "finfe"), **header):
    return write_results(folder, name, {task: label_replies(task, right) for task in tasks}, **header)


def data_card():
    source = SourceCount(
        source="年报",
        domain="finance",
        language="zh",
        documents=80,
        tokens=12_345,
        validation_documents=2,
        validation_tokens=300,
    )
    return DataCard(
        documents_read=100,
        sources=[source],
        drops=[Drop(step="deduplicate", reason="near duplicate", count=18, examples=[HOSTILE])],
        edits={"masked phone numbers": 3},
        set_aside=[SetAside(location="broken.jsonl:7", reason="not JSON")],
        contamination={"fpb": Contamination(checked=58, unchecked=2, hits={"fpb-1": 2})},
    )


def curve(steps, total_steps=None):
    noise = random.Random(0)
    records = [
        StepRecord(step=step, loss=1 + 3 / step**0.3 + noise.random() / 9) for step in range(1, steps + 1)
    ]
    for step in (0, steps // 2, steps):
        loss = 1.1 + 3 / (step + 1) ** 0.3
        records.append(
            StepRecord(step=step, validation_loss=loss, validation_loss_by_source={"年报": loss - 0.2})
        )
    return Curve(total_steps=total_steps or steps, records=sorted(records, key=lambda record: record.step))


def write_run(folder, rights, *, finished=True, **changes):
    """`rights` maps (stage, step) to the number of right replies, or to None for a pending evaluation."""
    models = []
    for (stage, step), right in rights.items():
        name = "base" if stage == "base" else f"{stage}-{step}"
        results = right and label_results(folder / "eval" / name, name, right) and f"eval/{name}"
        validation = right and right / 60
        models.append(
            EvaluatedModel(name=name, stage=stage, step=step, results=results, validation_score=validation)
        )
    (folder / "model").mkdir(parents=True)
    data_card().save(folder / "corpus" / "data-card.json")
    fields = {
        "name": folder.name,
        "finished": finished,
        "config": {"model": {"base": "Qwen/Qwen2-0.5B"}, "seed": 0},
        "curves": {stage: curve(step) for stage, step in rights if stage != "base"},
        "models": models,
        "final": models[-1].name if finished else None,
        "final_model": "model" if finished else None,
        "data_card": "corpus/data-card.json",
        "manifests": {},
    }
    RunSummary(**fields | changes).save(folder / "summary.json")
    return folder


def write_study(folder, rights):
    """`rights` maps each arm, the baseline first, to the number of right replies of each seed, or None."""
    arms = []
    for number, (name, seeds) in enumerate(rights.items()):
        results = {}
        for seed, right in enumerate(seeds):
            results[seed] = right and f"arm-{number}/seed-{seed}"
            if right:
                label_results(folder / results[seed], name, right, tasks=["fpb"])
        arms.append(Arm(name=name, changes={"sft.method": name} if number else {}, results=results))
    StudySummary(name="methods", baseline=arms[0].name, arms=arms).save(folder / "study.json")
    return folder
