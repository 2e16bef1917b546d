"""`touchstone data list`: what was imported, beside what the paper reports."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import imported_tasks
from touchstone_eval.benchmarks import BENCHMARKS, SUITES, TASKS, paper_sizes
from touchstone_eval.importer.splits import ImportedCard


def describe(data: Path) -> dict[str, Any]:
    imported = imported_tasks(data)
    if not imported:
        raise UserError(
            f"{data} holds no imported task. Run `touchstone data import RAW --out {data}` first."
        )
    ids = [*(id for id in TASKS if id in imported), *(id for id in imported if id not in TASKS)]
    return {
        "tasks": {id: _entry(ImportedCard.load(data / id / "dataset.json")) for id in ids},
        "missing": [id for id in TASKS if id not in imported],
    }


def _entry(card: ImportedCard) -> dict[str, Any]:
    scored = card.rows.get("eval", 0)
    return {
        # The source's own train split, which is what the paper counts.
        "train": card.rows.get("train", 0) + card.set_apart,
        "validation": card.rows.get("validation", 0),
        "validation_from_train": card.set_apart,
        "eval": scored,
        "unanswered": card.rows.get("unanswered", 0),
        "paper": {} if card.definition else paper_sizes(card.task),
        "eval_in_train": len(card.eval_in_train),
        "eval_in_train_share": len(card.eval_in_train) / scored if scored else 0.0,
        "partial": card.partial,
        "dropped": card.dropped,
        "notes": card.notes,
        "sources": list(card.sources),
    }


def by_suite(ids: Iterable[str]) -> list[str]:
    """The same tasks in fewer words: a whole benchmark, or a whole part of one, goes by its name."""
    names = list(ids)
    for suite, members in SUITES.items():
        if suite.partition("/")[0] in BENCHMARKS and set(members) <= set(names):
            names = [name for name in names if name not in members] + [suite]
    return names
