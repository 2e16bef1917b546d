"""The released scorer's figures, the published rows, and real models' replies."""

import csv
import json
import re
from statistics import fmean

import pytest

from tests.support.environment import touchstone
from tests.support.scored_folders import strict_scorer, write_predictions
from touchstone_core.formats.rows import imported_tasks, load_rows
from touchstone_eval.benchmarks import SUITES, TASKS
from touchstone_eval.extract.labels import LabelReader
from touchstone_eval.extract.numbers import read_number
from touchstone_eval.importer.stage import import_data
from touchstone_eval.replies import Reply
from touchstone_eval.scoring import score
from touchstone_eval.statistics.metrics import Tally

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def data(shared_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    import_data(shared_data / "benchmark", folder)
    return folder


def outputs(shared_data, pattern):
    csv.field_size_limit(1 << 24)
    [path] = (shared_data / "model-outputs").glob(pattern)
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_paper_gives_what_the_released_scorer_gives(shared_data, data):
    done = touchstone("score", shared_data / "scoring/predictions", "--data", data, "--json")
    tasks = json.loads(done.stdout)["tasks"]
    expected = json.loads((shared_data / "scoring/expected.json").read_text())
    assert set(tasks) == set(expected) == set(SUITES["touchstone"])
    for id, task in expected.items():
        for metric, (low, high) in task["paper"].items():
            slack = 0.0001 if low == high else 0.002
            assert low - slack <= tasks[id]["paper"][metric] <= high + slack, (id, metric)


def test_strict_reads_the_marked_cases(shared_data, mark):
    cases = [
        json.loads(line) for line in (shared_data / "scoring/strict-cases.jsonl").read_text().splitlines()
    ]
    read = [mark(case["task"], case["predict"], case["label"]).score == 1 for case in cases]
    assert read == [case["correct"] for case in cases]
    assert len(cases) > 30


def test_gold_scores_one_and_trivial_replies_next_to_nothing(data):
    tasks = [TASKS[id] for id in imported_tasks(data) if TASKS[id].kind != "judged"]
    assert len(tasks) == 21 + 55
    for task in tasks:
        rows = [
            Reply(id=row.id, prompt=row.prompt, input=row.input, reply="", gold=row.output, meta=row.meta)
            for row in load_rows(data, task.id, "eval")
        ]
        scorer = strict_scorer(task, rows)

        def scores(reply, rows, scorer=scorer):
            tally = Tally.of([scorer.mark(reply(row), row).counts for row in rows], [0] * len(rows))
            return [tally.value(metric) for metric in scorer.signatures]

        assert set(scores(lambda row: row.gold, rows[:: 10 if task.id == "finna" else 1])) == {1}, task.id
        trivial = [
            lambda row: "",
            *(lambda row, gap=gap, task=task: gap.join(task.labels) for gap in (", ", " ", "\n")),
        ]
        trivial += [lambda row: row.input] if task.kind in ("span", "set", "number") else []
        for reply in trivial:
            assert max(scores(reply, rows[:: 1 + len(rows) // 300])) < 0.05, task.id


def test_the_released_scorers_faults_are_reproduced(shared_data, data, tmp_path):
    """Figures measured with the released scorer itself."""
    echo = [(row.input, row.output) for row in load_rows(data, "fincqa", "eval")]
    result = score(write_predictions(tmp_path, echo), task="fincqa").tasks["fincqa"]
    assert result.paper["accuracy"] == pytest.approx(0.575, abs=0.001)

    rows = outputs(shared_data, "finred/mamba_tmp.csv")
    lines = [{"prompt": row["instruction"], "predict": row["output"], "label": row["output"]} for row in rows]
    (tmp_path / "gold.jsonl").write_text("\n".join(map(json.dumps, lines)))
    result = score(tmp_path / "gold.jsonl", task="finred").tasks["finred"]
    assert (result.paper["relation_f1"], result.value) == (pytest.approx(0.708, abs=0.001), 1)


@pytest.mark.parametrize(
    ("pattern", "column"),
    [
        ("fomc/gpt-4o*", "llm_responses"),
        ("fomc/gpt4_*", "text_output"),
        ("fpb/Llama*", "llm_responses"),
        ("fpb/Qwen2*", "llm_responses"),
        ("headlines/*", "prediction"),
    ],
)
def test_models_that_answer_first_are_read_by_their_first_label(shared_data, pattern, column):
    labels = TASKS[pattern.partition("/")[0]].labels
    reader, first = LabelReader.of(labels), re.compile("|".join(labels), re.I)
    replies = [row[column] for row in outputs(shared_data, pattern)]
    assert [reader.read(reply).label.lower() for reply in replies] == [
        first.search(r)[0].lower() for r in replies
    ]


def test_an_answer_before_long_reasoning_is_kept(shared_data):
    replies = [row["prediction"] for row in outputs(shared_data, "finqa/qa_100*")]
    opened = [(reply, match[1]) for reply in replies if (match := re.match(r"Answer: (-?[\d.]+)\n", reply))]
    kept = sum(str(read_number(reply).number) == first for reply, first in opened)
    # The others go on to state another answer.
    assert kept >= len(opened) - 4 > 80


def test_another_studys_replies_match_the_benchmark_and_get_the_score_that_is_due(shared_data, data):
    [path] = (shared_data / "model-outputs").glob("convfinqa/gpt-4o*")
    columns = {"reply": "prediction", "gold": "answer", "prompt": "text"}
    task = score(path, task="convfinqa", data=data, columns=columns).tasks["convfinqa"]
    assert task.unmatched_rows < 5 and task.value == pytest.approx(0.65, abs=0.01)


def test_replies_that_broke_off_before_they_answered_earn_next_to_nothing(shared_data, mark):
    [path] = (shared_data / "model-outputs").glob("finqa/finqa_Qwen*")
    rows = [json.loads(line) for line in path.read_text().splitlines()[:300]]
    broken = [
        row for row in rows if row["gold"] and not re.search(r"(?i)answer\W*(is|be)?\W*\d", row["raw_output"])
    ]
    marks = [mark("finqa", row["raw_output"], str(row["gold"]), row["question"]) for row in broken]
    assert len(marks) > 200 and sum(marked.answer is None for marked in marks) > 0.85 * len(marks)
    assert fmean(marked.score for marked in marks) < 0.05


def test_published_verdicts_are_reached_without_the_line_that_states_the_answer(shared_data):
    files = (shared_data / "published-replies/financereasoning/hard/cot").glob("*.jsonl")
    lines = [line for file in files for line in file.read_text().splitlines()]
    scorer = strict_scorer(TASKS["finqa"].model_copy(update={"tolerance": 0.002}), [])
    credited = {0: [], 1: []}
    for row in map(json.loads, lines):
        if not isinstance(row["ground_truth"], bool):
            text = re.split(r"(?i)\n[^\n]*(?:answer is|final answer|\*\*answer|\\boxed)", row["output"])[0]
            reply = Reply(id="1", prompt="", reply=text, gold=str(row["ground_truth"]))
            credited[row["result"]["acc"]].append(scorer.mark(text, reply).score)
    assert fmean(credited[1]) > 0.85 and fmean(credited[0]) < 0.05
