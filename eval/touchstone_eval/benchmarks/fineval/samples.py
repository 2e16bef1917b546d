"""The files of the paper's 20% sample, in which the industry, security and agent parts are published."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.reading import Record, read_json, read_records
from touchstone_eval.benchmarks.record import Dataset
from touchstone_eval.importer.origin import Draft, Origin, Remarks, file_origin, is_unanswered

_ANSWER_KEYS = ("gold_answer", "goodanswer", "output", "answer")
_QUESTION_KEYS = ("question", "input", "instruction")


def _open_item(record: Record) -> Draft:
    # Retrieval items keep their passage and question under `instruction`.
    text = "\n".join(filter(None, (record.text(key, "").strip() for key in ("instruction", "input"))))
    answer = record.text(record.first(*_ANSWER_KEYS) or "answer", "")
    source_id = record.text("id").strip()
    key = source_id.removeprefix("eval-")
    return Draft(key, text, answer, record.where, meta={"source_id": source_id})


def sample_origins(
    dataset: Dataset, raw: Path, draft: Callable[[Record], Draft] = _open_item, size: int | None = None
) -> Iterator[Origin]:
    """A task's sample, with answers or without, and the examples beside it."""
    folder, (_, part, name) = raw / "fineval", dataset.task.id.split("/")

    def read(path: Path, _: Remarks) -> Iterable[Draft]:
        return map(draft, read_records(path, ["id", _QUESTION_KEYS]))

    def examples(path: Path, _: Remarks) -> Iterable[Draft]:
        tasks = read_json(path)
        items = tasks.get(name, []) if isinstance(tasks, dict) else None
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise UserError(
                f"{path} should map each task to a list of examples. Restore the publisher's file."
            )
        return (draft(Record(item, path, number, f"{name} item")) for number, item in enumerate(items, 1))

    places = (folder / part, folder / part / "unanswered_20pct", folder / "test data" / part)
    paths = [place / f"{name}-eval{suffix}" for place in places for suffix in (".jsonl", ".json")]
    for path in filter(Path.is_file, paths):
        if is_unanswered(path, _QUESTION_KEYS, _ANSWER_KEYS):
            yield file_origin("unanswered", path, read)
        else:
            yield file_origin("eval", path, read, size)
    # The agent part is zero-shot only.
    if part != "agent" and (folder / part / "instruct_samples.json").is_file():
        yield file_origin("train", folder / part / "instruct_samples.json", examples)
