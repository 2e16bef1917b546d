"""`README.md` beside a run's final model, in the layout of the Hugging Face hub."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any, get_args

import yaml

from touchstone_core.formats.corpus import ORIGIN_COLUMNS, Provenance
from touchstone_core.formats.lineage import TrainingData
from touchstone_core.formats.merging import trade_off_in
from touchstone_core.formats.rows import Language
from touchstone_core.models import looks_like_path
from touchstone_core.progress import warn
from touchstone_core.store.atomic import write_text
from touchstone_eval.benchmarks import DATASETS, OWN, TASKS
from touchstone_eval.report.blocks import Finding
from touchstone_eval.report.contrasts import Contrast
from touchstone_eval.report.ranking import rankings
from touchstone_eval.report.sections.corpus import corpus_sentence, sources_table
from touchstone_eval.report.sections.leaderboard import benchmark_sections, leaderboard, scores_by_task
from touchstone_eval.report.sections.provenance import dotted
from touchstone_eval.report.sections.summary import contrast_card, forgetting_line, run_status, score_card
from touchstone_eval.report.sources import ReportedRun, ScoredModel, about_rows
from touchstone_eval.report.table import Table, TableLine, cell_text, columns
from touchstone_eval.report.table_formats import markdown, markdown_text

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_LIMITS = (
    "The scores come from fixed benchmark rows and say little about other uses. The model can state wrong "
    "facts and figures, and its output is not financial advice. The licences of the base model and of the "
    "training data apply to it; many financial datasets forbid commercial use. This card gives no licence "
    "for local files, unless the recipe states one."
)
_SERVING = """{kind} Below, `MODEL` is this folder, or its name on the hub.

```python
from transformers import pipeline

generate = pipeline("text-generation", "MODEL")
prompt = {prompt}
print(generate(prompt, max_new_tokens=64, do_sample=False, return_full_text=False)[0]["generated_text"])
```

`vllm serve MODEL` gives it an OpenAI-compatible API, at `/v1/{route}`."""


def write_model_card(run: ReportedRun, contrasts: Sequence[Contrast], *, overwrite: bool) -> None:
    summary = run.summary
    # A run that trains nothing ends with the user's own model, whose README is not ours to replace.
    if not summary.final_model or not summary.curves:
        return
    folder = run.folder / summary.final_model
    if not folder.is_dir():
        warn(f"{folder} does not exist, so no model card was written.")
    elif overwrite or not (folder / "README.md").exists():
        try:
            write_text(folder / "README.md", model_card_text(run, contrasts))
        except OSError as error:
            warn(f"No model card was written in {folder}: {error.strerror}.")


def model_card_text(run: ReportedRun, contrasts: Sequence[Contrast]) -> str:
    config, manifests = dotted(run.summary.config), run.summary.manifests.values()
    # A run that goes on from another says so in its first manifest.
    earlier = next((each.counts for each in manifests if "continues" in each.counts), {})
    base = earlier.get("first_base", config.get("model.base", ""))
    parents = [name for name in (base, config.get("merge.instruct") or "") if _is_on_hub(name)]
    # A card gets published, and a local path means nothing to its readers.
    start = base if base in parents else PurePath(base).name or "a base model"
    through = f", by way of {earlier['continues']}," if earlier else ""
    data = TrainingData.of(manifests)
    # Made-up rows bring no dataset's licence, but an earlier run may have trained on real ones.
    real = earlier.get("sources", {}) if run.summary.made_up_rows else data.sources
    origins = [*data.origins, *_task_origins(run, real)]
    header = {
        "library_name": "transformers",
        "pipeline_tag": "text-generation",
        "tags": ["finance", "touchstone-gpt"],
        # The hub takes a model with several for their merge.
        "base_model": parents[0] if len(parents) == 1 else parents,
        "language": _languages(run, data),
        # The hub has one licence a model. The terms of all its sources apply to this one.
        "license": "other",
        "data_licenses": {origin.source: origin.licence for origin in origins},
        "datasets": sorted({origin.dataset for origin in data.origins if origin.dataset}),
        "model-index": _model_index(run),
    }
    header = {key: value for key, value in header.items() if value}
    licences = Table(
        "licences", "Licences", columns(*ORIGIN_COLUMNS), [TableLine([*o.cells()]) for o in origins]
    )
    parts = [
        f"---\n{yaml.safe_dump(header, allow_unicode=True, sort_keys=False)}---",
        f"# {markdown_text(run.summary.name)}",
        markdown_text(f"Trained from {start}{through} with touchstone-gpt. {run_status(run)}"),
        *map(markdown_text, about_rows([run.final] if run.final else [])),
        "## Serving",
        _serving(run),
        "## Scores",
        *(_scores(run, run.final, contrasts) if run.final else ["This model has not been scored."]),
        "## Training",
        "\n".join(_stages(run)),
        markdown_text(f"Corpus: {corpus_sentence(run.card)}") if run.card else "",
        markdown(sources_table(run.card)) if run.card else "",
        markdown(licences) if origins else "",
        "## Limits",
        _LIMITS,
        "## Provenance",
        "\n".join(f"- {markdown_text(f'{name}: {value}')}" for name, value in _provenance(run).items()),
    ]
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


def _is_on_hub(name: str) -> bool:
    return bool(_HUB_NAME.fullmatch(name)) and not looks_like_path(name)


def _serving(run: ReportedRun) -> str:
    if run.summary.chat_tuned or (run.summary.chat_tuned is None and "sft" in run.summary.curves):
        kind = "The tokenizer holds the chat template that the model was tuned with."
        prompt = '[{"role": "user", "content": "What is a bond\'s coupon?"}]'
        return _SERVING.format(kind=kind, prompt=prompt, route="chat/completions")
    kind = "This run did not tune the model to follow instructions, so give it text to continue."
    return _SERVING.format(kind=kind, prompt='"A bond\'s coupon is"', route="completions")


def _task_origins(run: ReportedRun, sources: Iterable[str]) -> list[Provenance]:
    """Of the built-in tasks that it was trained on. A task of the user's may have a later one's name."""
    scored = run.final.results.tasks if run.final else {}
    ids = set(sources) - {id for id, task in scored.items() if task.benchmark == OWN.name}
    return [
        Provenance(source=id, dataset=source.credit, revision=None, licence=source.licence)
        for id, dataset in DATASETS.items()
        if id in ids and (source := dataset.source)
    ]


def _languages(run: ReportedRun, data: TrainingData) -> list[str]:
    """Those of its corpus and of the tasks that it was tuned on, or else of those that it was scored on."""
    scored = {id: task.language for id, task in run.final.results.tasks.items()} if run.final else {}
    known = {id: task.language for id, task in TASKS.items()} | scored
    shares = (run.summary.config.get("blend") or {}).get("language_shares") or {}
    read = {each.language for each in run.card.sources if shares.get(each.language) != 0} if run.card else ()
    trained = {*read, *(known[id] for id in data.sources if id in known)}
    return sorted(trained & {*get_args(Language)} or {*scored.values()})


def _model_index(run: ReportedRun) -> list[dict[str, Any]]:
    """The hub shows a score without the card's notes, so its name carries the marks."""
    results = [
        {
            "task": {"type": "text-generation"},
            "dataset": {"type": id, "name": task.title, "split": task.split},
            "metrics": [
                {
                    "type": task.headline,
                    "value": round(task.value, 4),
                    "name": f"{task.headline} ({'; '.join(['strict', *task.marks])})",
                }
            ],
        }
        for id, task in (run.final.results.tasks.items() if run.final else ())
    ]
    return [{"name": run.summary.name, "results": results}] if results else []


def _scores(run: ReportedRun, final: ScoredModel, contrasts: Sequence[Contrast]) -> list[str]:
    against_base = [c for c in contrasts if c.candidate is final and c.reference is run.base]
    card = contrast_card(against_base[0]) if against_base else score_card(final)
    points = [_sentence(finding) for finding in [*card.findings, *card.failures]]
    models = [model for model in (run.base, final) if model]
    tables = [*(leaderboard(ranking, models) for ranking in rankings(models)[:1]), scores_by_task(models)]
    firsts = (section.blocks[0] for section in benchmark_sections(models) if section.blocks)
    tables += [block for block in firsts if isinstance(block, Table)]
    return [
        markdown_text(
            f"{card.title}: {cell_text(card.figure)}. {card.figure_name}." if card.figure else card.title
        ),
        "\n".join(f"- {markdown_text(point)}" for point in [*points, *card.warnings]),
        markdown_text(forgetting_line(run)),
        *(markdown(table) for table in tables if table),
    ]


def _sentence(finding: Finding) -> str:
    more = f" and {finding.more} more" if finding.more else ""
    return f"{finding.text} {', '.join(map(cell_text, finding.links))}{more}"


def _stages(run: ReportedRun) -> list[str]:
    lines: list[str] = []
    for stage, curve in run.summary.curves.items():
        manifest = run.summary.manifests.get(stage)
        if manifest and (trade_off := trade_off_in([manifest])):
            return [*lines, f"- {run.title(stage)}: {markdown_text(trade_off.summary)}"]
        reached = max((record.step for record in curve.records), default=0)
        losses = [record.validation_loss for record in curve.records if record.validation_loss is not None]
        loss = f"; validation loss from {losses[0]:.3f} to {losses[-1]:.3f}" if len(losses) > 1 else ""
        lines.append(f"- {run.title(stage)}: {reached:,} of {curve.total_steps:,} steps{loss}.")
    lines += [
        f"- These weights are step {entry.step:,} of {run.title(entry.stage).lower()}."
        for entry in run.summary.models
        if entry.name == run.summary.final
    ]
    return lines


def _provenance(run: ReportedRun) -> dict[str, str]:
    facts = {f"stage {name}": manifest.key for name, manifest in run.summary.manifests.items()}
    for manifest in run.summary.manifests.values():
        facts |= manifest.libraries
    if run.final:
        results = run.final.results
        settings = next((task.settings for task in results.tasks.values()), {})
        known = {"weights digest": results.model.get("weights"), "chat template": settings.get("template")}
        facts = (
            {k: str(v) for k, v in known.items() if v}
            | {"scorer version": str(results.scorer_version)}
            | facts
        )
    return facts
