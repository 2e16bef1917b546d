"""From what a reader gave to rows that can be scored. Nothing is dropped or changed without a count."""

from collections.abc import Iterable
from dataclasses import dataclass

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import Row
from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.benchmarks import benchmark_of, dataset_of
from touchstone_eval.importer.multiple_choice import options_in
from touchstone_eval.importer.origin import Draft, Origin, Remarks
from touchstone_eval.kinds.record import BadGold
from touchstone_eval.task import Task


@dataclass
class SplitRows:
    """One split, as read from one origin."""

    origin: Origin
    rows: list[Row]
    remarks: Remarks


def read_split(task: Task, origin: Origin) -> SplitRows:
    remarks = Remarks()
    rows = _rows(task, origin, origin.read(remarks), remarks)
    # A list of examples may well be empty for one task.
    if not rows and (remarks.dropped or benchmark_of(task).has_training_data or origin.split != "train"):
        why = "".join(f" {where}: {reason}." for reason, where in remarks.first_dropped.items())
        raise UserError(f"{origin.files[0]} has no usable {origin.split} rows for {task.id}.{why}")
    _note_lacks(task, origin, rows, remarks)
    return SplitRows(origin, rows, remarks)


def _rows(task: Task, origin: Origin, drafts: Iterable[Draft], remarks: Remarks) -> list[Row]:
    dataset, kind = dataset_of(task), task.answer_kind
    rows: list[Row] = []
    places: dict[str, str] = {}
    # A judge may need no reference, but tuning does.
    gold_is_optional = kind.gold_may_be_empty or (task.needs_no_reference and origin.split != "train")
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
        if not answer and origin.split != "unanswered" and not gold_is_optional:
            remarks.drop("the answer is empty", draft.where)
            continue
        if kind.has_options and "options" not in draft.meta and (options := options_in(text)):
            draft.meta["options"] = options
        try:
            answer = answer and (
                dataset.gold(origin.split, answer) or kind.check_gold(task, answer, draft.meta)
            )
        except BadGold as problem:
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
