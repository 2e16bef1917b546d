"""The examples of the `distil` stage as a source."""

from collections.abc import Iterable
from pathlib import Path

from touchstone_core.reading import read_records
from touchstone_core.store.atomic import write_jsonl
from touchstone_data_prep.mix.examples import Example, SourceRows

DISTIL = "distil"
_FILE = "examples.jsonl"


def write_distilled(folder: Path, examples: Iterable[Example]) -> None:
    write_jsonl(folder / _FILE, ({"id": each.id, "messages": each.messages} for each in examples))


def read_distilled(folder: Path) -> SourceRows:
    source = SourceRows.named(DISTIL)
    for row in read_records(folder / _FILE, ["id", "messages"]):
        source.examples.append(Example(row["id"], row["messages"], "", row["id"]))
    source.counts.read = len(source.examples)
    return source
