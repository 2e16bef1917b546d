"""From folders to `report.html`, `tables/` and `figures/`."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.formats.summaries import REPORT_FILE
from touchstone_core.progress import progress, warn
from touchstone_core.store.locking import exclusive
from touchstone_core.store.stored import Stored
from touchstone_eval.report.blocks import Chart, Section, numbered, unfolded
from touchstone_eval.report.charts import Drawn, draw
from touchstone_eval.report.contrasts import Contrast, compare_models
from touchstone_eval.report.model_card import write_model_card
from touchstone_eval.report.page import render_page
from touchstone_eval.report.page.row_data import pack_rows
from touchstone_eval.report.sections.confusion import confusion_section
from touchstone_eval.report.sections.corpus import corpus_section
from touchstone_eval.report.sections.differences import differences_section
from touchstone_eval.report.sections.forgetting import forgetting_section
from touchstone_eval.report.sections.leaderboard import benchmark_sections, leaderboard_section
from touchstone_eval.report.sections.merging import merging_section
from touchstone_eval.report.sections.provenance import provenance_section
from touchstone_eval.report.sections.published import published_section
from touchstone_eval.report.sections.rows import rows_section
from touchstone_eval.report.sections.study import study_section
from touchstone_eval.report.sections.summary import summary_section
from touchstone_eval.report.sections.task_types import task_types_section
from touchstone_eval.report.sections.training import training_section
from touchstone_eval.report.sources import Sources, load_sources
from touchstone_eval.report.study import study_outcome
from touchstone_eval.report.table import Table
from touchstone_eval.report.table_formats import write_table

_WRITTEN_FILE = ".report-files.json"


class WrittenFiles(Stored):
    """What earlier reports put in a folder. Only these are ever deleted: `figures/` may hold a user's too."""

    FORMAT = "touchstone-report-files"

    tables: list[str] = []
    figures: list[str] = []


def write_report(folders: Sequence[Path], out: Path) -> Path:
    """Report on results folders, runs and studies, and give each run's final model its card."""
    sources = load_sources(folders)
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Name a folder for the report.")
    with exclusive(out, "report-lock", wait=True), _scratch_folder(out) as scratch:
        contrasts = _contrasts(sources)
        outcomes = [study_outcome(study) for study in sources.studies]
        rows = pack_rows(sources, contrasts)
        sections = [
            summary_section(sources, contrasts),
            study_section(sources.studies, outcomes),
            leaderboard_section(sources.models),
            differences_section(contrasts),
            forgetting_section(sources),
            task_types_section(sources),
            *benchmark_sections(sources.models),
            published_section(sources.models),
            training_section(sources),
            merging_section(sources),
            confusion_section(sources),
            rows_section(sources.models, rows),
            corpus_section(sources.cards),
            provenance_section(sources),
        ]
        _write_tables(sections, scratch / "tables")
        for index, outcome in enumerate(outcomes):
            outcome.save(scratch / "tables" / f"{numbered('study', index)}.json")
        names = [model.name for model in sources.models] + [arm.name for o in outcomes for arm in o.arms]
        figures = _write_figures(sections, names, scratch / "figures")
        page = render_page(", ".join(sources.names), sections, figures, rows)
        (scratch / REPORT_FILE).write_text(page, "utf-8", errors="backslashreplace")
        for run in sources.runs:
            # Beside other folders, a run's models have longer names than its own card should use.
            write_model_card(run, contrasts, overwrite=len(sources.names) == 1)
        _publish(scratch, out)
    return out / REPORT_FILE


@contextmanager
def _scratch_folder(out: Path) -> Iterator[Path]:
    """One fixed name, so that what a killed report left is cleared by the next."""
    scratch = out / ".report.partial"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _contrasts(sources: Sources) -> list[Contrast]:
    contrasts = []
    with progress("Comparing models", len(sources.pairs), quiet_when_quick=True) as advance:
        for reference, candidate in sources.pairs:
            contrasts.append(Contrast(reference, candidate, compare_models([reference], [candidate])))
            advance(1, candidate.name)
    return contrasts


def _write_tables(sections: Sequence[Section], folder: Path) -> None:
    folder.mkdir()
    for section in sections:
        for block in unfolded(section.blocks):
            if isinstance(block, Table):
                write_table(block, folder)


def _write_figures(sections: Sequence[Section], names: Sequence[str], folder: Path) -> dict[str, Drawn]:
    folder.mkdir()
    figures, keyed = {}, []
    for chart in (b for section in sections for b in unfolded(section.blocks) if isinstance(b, Chart)):
        drawn = figures[chart.name] = draw(chart, names)
        (folder / f"{chart.name}.svg").write_bytes(drawn.svg)
        (folder / f"{chart.name}.png").write_bytes(drawn.png)
        if drawn.stand_ins:
            key = "".join(f"{stand_in} {text}\n" for text, stand_in in drawn.stand_ins.items())
            (folder / f"{chart.name}.txt").write_text(key, "utf-8")
            keyed.append(f"{chart.name}.png")
    if keyed:
        warn(
            f"No installed font covers some labels of {', '.join(keyed)}, so they are numbered, with a "
            "key in a .txt file beside each. The page and the SVG files have the text. "
            "For Chinese, install Noto Sans CJK."
        )
    return figures


def _publish(scratch: Path, out: Path) -> None:
    """Rename each finished file into place, the page last, and drop what only an earlier report had."""
    record = out / _WRITTEN_FILE
    earlier = WrittenFiles.load(record).model_dump() if record.is_file() else WrittenFiles().model_dump()
    now = {folder: sorted(file.name for file in (scratch / folder).iterdir()) for folder in earlier}
    for folder, names in now.items():
        (out / folder).mkdir(exist_ok=True)
        for file in (out / folder).iterdir():
            if file.name in earlier[folder] and file.name not in names:
                file.unlink()
    WrittenFiles(**now).save(record)
    for folder, names in now.items():
        for name in names:
            (scratch / folder / name).replace(out / folder / name)
    (scratch / REPORT_FILE).replace(out / REPORT_FILE)
