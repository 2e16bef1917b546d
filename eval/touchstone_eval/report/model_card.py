"""`README.md` beside a run's final model, in the layout of the Hugging Face hub."""

import re
from collections.abc import Sequence
from pathlib import PurePath

import yaml

from touchstone_core.formats.corpus import ORIGIN_COLUMNS, ORIGINS, Provenance
from touchstone_core.models import looks_like_path
from touchstone_core.progress import warn
from touchstone_core.store.atomic import write_text
from touchstone_eval.report.blocks import Finding
from touchstone_eval.report.contrasts import Contrast
from touchstone_eval.report.ranking import rankings
from touchstone_eval.report.sections.corpus import corpus_sentence, sources_table
from touchstone_eval.report.sections.leaderboard import benchmark_sections, leaderboard, scores_by_task
from touchstone_eval.report.sections.provenance import dotted
from touchstone_eval.report.sections.summary import contrast_card, run_status, score_card
from touchstone_eval.report.sources import ReportedRun, ScoredModel
from touchstone_eval.report.table import Table, TableLine, cell_text, columns
from touchstone_eval.report.table_formats import markdown, markdown_text

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_LIMITS = (
    "The scores come from fixed benchmark rows and say little about other uses. The model can state wrong "
    "facts and figures, and its output is not financial advice. The licences of the base model and of the "
    "training data apply to it; many financial datasets forbid commercial use."
)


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
    base = dotted(run.summary.config).get("model.base", "")
    header: dict[str, object] = {"pipeline_tag": "text-generation", "tags": ["finance", "touchstone-gpt"]}
    if _HUB_NAME.fullmatch(base) and not looks_like_path(base):
        header["base_model"] = base
    else:
        # A card gets published, and a local path means nothing to its readers.
        base = PurePath(base).name or "a base model"
    counts = (manifest.counts for manifest in run.summary.manifests.values())
    origins = [Provenance(**origin) for each in counts for origin in each.get(ORIGINS, [])]
    if datasets := sorted({origin.dataset for origin in origins if origin.dataset}):
        header["datasets"] = datasets
    licences = Table(
        "licences", "Licences", columns(*ORIGIN_COLUMNS), [TableLine([*o.cells()]) for o in origins]
    )
    parts = [
        f"---\n{yaml.safe_dump(header, allow_unicode=True)}---",
        f"# {markdown_text(run.summary.name)}",
        markdown_text(f"Trained from {base} with touchstone-gpt. {run_status(run)}"),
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
        *(markdown(table) for table in tables if table),
    ]


def _sentence(finding: Finding) -> str:
    more = f" and {finding.more} more" if finding.more else ""
    return f"{finding.text} {', '.join(map(cell_text, finding.links))}{more}"


def _stages(run: ReportedRun) -> list[str]:
    lines = []
    for stage, curve in run.summary.curves.items():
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
