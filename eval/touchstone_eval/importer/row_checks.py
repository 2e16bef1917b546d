"""From what a reader gave to rows that can be scored. Nothing is dropped or changed without a count."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import Row
from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.benchmarks import benchmark_of, dataset_of
from touchstone_eval.extract.items import EntityReader, RelationReader
from touchstone_eval.extract.numbers import read_number
from touchstone_eval.importer.choice import options_in
from touchstone_eval.importer.origin import Draft, Origin, Remarks
from touchstone_eval.task import Task

_PUNCTUATION = " .,;:-–—。，；、"
_ONE_NUMBER = re.compile(r"\D*(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?(?:[eE][-+]?\d+)?\D*")


@dataclass
class Part:
    """One split, as read from one origin."""

    origin: Origin
    rows: list[Row]
    remarks: Remarks


class _BadGold(Exception):
    """Says what is wrong with a gold answer."""


def read_part(task: Task, origin: Origin) -> Part:
    remarks = Remarks()
    rows = _rows(task, origin, origin.read(remarks), remarks)
    # A list of examples may well be empty for one task.
    if not rows and (remarks.dropped or benchmark_of(task).has_training_data or origin.split != "train"):
        why = "".join(f" {where}: {reason}." for reason, where in remarks.first_dropped.items())
        raise UserError(f"{origin.files[0]} has no usable {origin.split} rows for {task.id}.{why}")
    _note_lacks(task, origin, rows, remarks)
    return Part(origin, rows, remarks)


def _rows(task: Task, origin: Origin, drafts: Iterable[Draft], remarks: Remarks) -> list[Row]:
    dataset = dataset_of(task)
    rows: list[Row] = []
    places: dict[str, str] = {}
    spellings = {_plain(name): label for label, names in task.labels.items() for name in (label, *names)}
    for draft in drafts:
        id = f"{origin.split}-{draft.key}"
        if id in places:
            raise UserError(f"{draft.where}: the id '{draft.key}' is also at {places[id]}. Ids must differ.")
        places[id] = draft.where
        text = draft.input.strip()
        answer = "" if origin.split == "unanswered" else draft.output.strip()
        if not text:
            remarks.drop("the input is empty", draft.where)
            continue
        if not answer and origin.split != "unanswered" and task.kind != "entities":
            remarks.drop("the answer is empty", draft.where)
            continue
        if task.kind == "option" and "options" not in draft.meta and (options := options_in(text)):
            draft.meta["options"] = options
        try:
            answer = answer and (dataset.gold(origin.split, answer) or _gold(task, draft, answer, spellings))
        except _BadGold as problem:
            if not origin.published:
                raise UserError(f"{draft.where}: the answer {answer[:60]!r} {problem}") from None
            remarks.drop("the answer is not one that the task allows", draft.where)
            continue
        shared = dataset.grouping.shared(text)
        group = draft.group or (None if shared is None else fingerprint(shared))
        instruction = (dataset.instruction or "" if draft.instruction is None else draft.instruction).strip()
        rows.append(
            Row(id=id, instruction=instruction, input=text, output=answer, group=group, meta=draft.meta)
        )
    return rows


def _gold(task: Task, draft: Draft, answer: str, spellings: dict[str, str]) -> str:
    """The answer as the scorers expect it to be spelt."""
    if task.kind == "number":
        if not re.search(r"\d|^(yes|no)$", answer, re.IGNORECASE):
            raise _BadGold("is not a number, nor yes or no. Correct it.")
        if re.search(r"\d", answer) and not (_ONE_NUMBER.fullmatch(answer) and read_number(answer).number):
            raise _BadGold("is not one number. Write it as 1234.5 or 1,234.5, with or without a unit.")
        return answer
    if task.kind in ("set", "span") and not spellings and not answer.strip(_PUNCTUATION):
        raise _BadGold("holds nothing that a reply could be compared with. Correct it, or remove the row.")
    if task.kind in ("label", "option") or (task.kind == "span" and spellings):
        label = _label(task, answer, spellings)
        if task.kind == "option" and label not in draft.meta.get("options", [label]):
            raise _BadGold("names an option that the row does not have. Correct it.")
        return label
    if task.kind == "set" and spellings and _plain(answer) not in spellings:
        pieces = [piece.strip() for piece in re.split(r"[,;，；、|\n]", answer) if piece.strip()]
        words = (
            word for piece in pieces for word in ([piece] if _plain(piece) in spellings else piece.split())
        )
        return ", ".join(_label(task, word, spellings) for word in words)
    if task.kind in ("entities", "relations"):
        _check_items(task, answer, spellings)
    return answer


def _check_items(task: Task, answer: str, spellings: dict[str, str]) -> None:
    """The scorer would pass over what it cannot read, and then count a right reply as wrong."""
    are_entities = task.kind == "entities"
    reader = _item_reader(are_entities, tuple(task.labels.items()))
    if _plain(answer) in (("none",) if are_entities else spellings):
        return
    for piece in filter(None, map(str.strip, re.split(r"[;\n]", answer))):
        kinds = {item[1] if are_entities else item[0] for item in reader.read(piece)}
        if not kinds:
            form = "name, TYPE" if are_entities else "relation: head, tail"
            raise _BadGold(f"holds {piece[:60]!r}, which is not of the form '{form}'. Correct it.")
        if task.labels and (unknown := kinds - set(task.labels)):
            raise _BadGold(f"has the type {min(unknown)!r}. Correct it, or add it to 'labels'.")


@cache
def _item_reader(
    are_entities: bool, labels: tuple[tuple[str, tuple[str, ...]], ...]
) -> EntityReader | RelationReader:
    return (EntityReader if are_entities else RelationReader)(dict(labels))


def _plain(name: str) -> str:
    """Without the differences that one cannot see or does not mean: case, width, composed accents."""
    return unicodedata.normalize("NFKC", name).casefold()


def _label(task: Task, answer: str, spellings: dict[str, str]) -> str:
    # A column of whole numbers with a gap in it comes back from pandas as 1.0.
    for spelling in (_plain(answer), re.sub(r"(?<=\d)\.0$", "", answer)):
        if spelling in spellings:
            return spellings[spelling]
    cure = "Correct it, or add it to 'labels'." if task.is_own else "Correct it."
    raise _BadGold(f"is not among the labels of {task.id}: {', '.join(task.labels)}. {cure}")


def _note_lacks(task: Task, origin: Origin, rows: list[Row], remarks: Remarks) -> None:
    dataset = dataset_of(task)
    whole = origin.expected or dataset.sizes.get(origin.split)
    if whole and len(rows) < whole:
        remarks.lacks.insert(0, f"{len(rows):,} of {whole:,} rows")
    elif origin.split == "eval" and whole and len(rows) > whole:
        remarks.lacks.insert(0, f"{len(rows):,} rows where the benchmark scores {whole:,}")
    elif origin.split == "eval" and origin.published and _has_other_answers(dataset.eval_digest, rows):
        remarks.lacks.append("not the benchmark's rows: the publisher's file was reordered or edited")
    remarks.lacks += [f"{count:,} dropped because {reason}" for reason, count in remarks.dropped.items()]


def _has_other_answers(digest: str | None, rows: list[Row]) -> bool:
    return digest is not None and fingerprint([row.output for row in rows]) != digest
