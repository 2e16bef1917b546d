"""One task's splits and its card, from the origins that were found for it."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import get_args

from touchstone_core.formats.rows import DatasetCard, Row, Split
from touchstone_core.progress import warn
from touchstone_core.store.fingerprint import FileDigests, fingerprint
from touchstone_eval.benchmarks import asking_of, benchmark_of, dataset_of
from touchstone_eval.benchmarks.record import Grouping
from touchstone_eval.importer.origin import Origin
from touchstone_eval.importer.row_checks import SplitRows, read_split
from touchstone_eval.task import Task

_SPLITS: tuple[Split, ...] = get_args(Split)
_VALIDATION_SHARE = 0.1
_MOST_VALIDATION_ROWS = 1000


class ImportedCard(DatasetCard):
    """The dataset's card, with the counts that only `data list` reads."""

    # Rows of the publisher's train split that are now validation rows.
    set_apart: int = 0
    # Split, then reason, then the number of rows.
    dropped: dict[Split, dict[str, int]] = {}


def assemble(
    task: Task, origins: Sequence[Origin], root: Path, caveat: str | None
) -> tuple[ImportedCard, dict[Split, list[Row]]]:
    """`caveat` marks every split partial. The card names its source files relative to `root`."""
    dataset = dataset_of(task)
    found = (
        (split, _best(task, [origin for origin in origins if origin.split == split])) for split in _SPLITS
    )
    parts = {split: part for split, part in found if part}
    card = ImportedCard(task=task.id, language=task.language, rows={})
    digests = FileDigests()
    for split, part in parts.items():
        remarks = part.remarks
        card.sources |= {_name(path, root): digests.of_file(path) for path in part.origin.files}
        card.notes += remarks.notes
        if lacks := "; ".join([caveat] if caveat else remarks.lacks):
            card.partial[split] = lacks
        for reason, count in remarks.dropped.items():
            card.dropped.setdefault(split, {})[reason] = count
            warn(
                f"{task.id}: dropped {count:,} {split} rows because {reason}: {remarks.first_dropped[reason]}"
            )
    splits = _separated(task, card, {split: parts[split].rows if split in parts else [] for split in _SPLITS})
    card.rows = {split: len(rows) for split, rows in splits.items()}
    card.eval_in_train = _found_in(dataset.grouping, splits["eval"], splits["train"])
    _note_gaps(task, card)
    published = any(part.origin.published for part in parts.values())
    card.notes += filter(None, [dataset.note, dataset.published_note if published else None])
    if task.is_own:
        card.definition = task.model_dump(mode="json")
    return card, {split: rows for split, rows in splits.items() if rows}


def _name(path: Path, root: Path) -> str:
    """No absolute path goes into a card, which must stay the same when its folders move."""
    relative = Path(os.path.relpath(path, root))
    return path.name if ".." in relative.parts else relative.as_posix()


def _best(task: Task, origins: Sequence[Origin]) -> SplitRows | None:
    """The first copy that is whole, or else the longest."""
    parts = []
    for origin in origins:
        parts.append(read_split(task, origin))
        if not parts[-1].remarks.lacks:
            return parts[-1]
    return max(parts, key=lambda part: len(part.rows), default=None)


def _separated(task: Task, card: ImportedCard, splits: dict[Split, list[Row]]) -> dict[Split, list[Row]]:
    grouping, only_shots = dataset_of(task).grouping, not benchmark_of(task).has_training_data

    def keep_apart(split: Split, others: list[Row], reason: str) -> None:
        kept = _apart_from(grouping, splits[split], others) if splits[split] else []
        if len(kept) < len(splits[split]):
            card.dropped.setdefault(split, {})[reason] = len(splits[split]) - len(kept)
        splits[split] = kept

    # An exam keeps its published shots. No row is shown its own question as one.
    if only_shots and not asking_of(task).frame:
        keep_apart("train", splits["eval"] or splits["unanswered"], "the shot is an item that is scored")
    keep_apart("validation", splits["eval"] + splits["train"], "the text is also in eval or train")
    if not splits["validation"] and splits["train"] and not only_shots:
        splits["train"], splits["validation"] = draw_validation(grouping, splits["train"], splits["eval"])
        card.set_apart = len(splits["validation"])
        card.partial.pop("validation", None)
        if card.set_apart and "train" in card.partial:
            card.partial["validation"] = f"drawn from a partial train split ({card.partial['train']})"
    return splits


def _note_gaps(task: Task, card: ImportedCard) -> None:
    if not card.rows["eval"]:
        card.partial["eval"] = "missing: no file has answers, so the task cannot be scored"
    if not benchmark_of(task).has_training_data:
        return
    if not task.is_own and not card.rows["train"]:
        card.partial["train"] = f"missing: {dataset_of(task).no_train}"
    if not card.rows["validation"]:
        why = "no train rows stand apart from the rest" if card.rows["train"] else "there is no train split"
        card.notes.append(f"No validation rows, since {why}.")


def _text_key(grouping: Grouping, row: Row) -> str:
    return "".join(grouping.source_text(row.input).casefold().split())


def _found_in(grouping: Grouping, rows: Iterable[Row], others: Iterable[Row]) -> list[str]:
    """The ids of the rows whose source text is exactly that of one of the `others`."""
    texts = {grouping.source_text(row.input) for row in others}
    return [row.id for row in rows if grouping.source_text(row.input) in texts]


def _apart_from(grouping: Grouping, rows: Iterable[Row], others: Iterable[Row]) -> list[Row]:
    """The rows whose source text is not among the `others`, whatever its case and spacing."""
    texts = {_text_key(grouping, row) for row in others}
    return [row for row in rows if _text_key(grouping, row) not in texts]


def draw_validation(
    grouping: Grouping, train: Sequence[Row], scored: Sequence[Row]
) -> tuple[list[Row], list[Row]]:
    """What stays in train, and about a tenth that shares no text or group with it or with `scored`."""
    wanted = min(max(1, round(len(train) * _VALIDATION_SHARE)), _MOST_VALIDATION_ROWS)
    reported = {row.id for row in scored}
    drawn: set[str] = set()
    clusters = [cluster for cluster in _clusters(grouping, [*train, *scored]) if reported.isdisjoint(cluster)]
    # A digest and not a generator's shuffle, so that the draw is the same in every version of Python.
    for cluster in sorted(clusters, key=lambda ids: fingerprint(ids[0])):
        if len(drawn) >= wanted:
            break
        if len(drawn) + len(cluster) <= len(train) / 2:
            drawn.update(cluster)
    return [row for row in train if row.id not in drawn], [row for row in train if row.id in drawn]


def _clusters(grouping: Grouping, rows: Sequence[Row]) -> list[list[str]]:
    """The ids of rows that a shared text or group links, directly or through other rows."""
    from scipy.cluster.hierarchy import DisjointSet

    linked = DisjointSet(range(len(rows)))
    first: dict[tuple[str, str], int] = {}
    for position, row in enumerate(rows):
        linked.merge(position, first.setdefault(("text", _text_key(grouping, row)), position))
        if row.group:
            linked.merge(position, first.setdefault(("group", row.group), position))
    clusters = defaultdict(list)
    for position, row in enumerate(rows):
        clusters[linked[position]].append(row.id)
    return list(clusters.values())
