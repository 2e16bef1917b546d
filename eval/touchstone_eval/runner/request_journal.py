"""Journals of work that is costly to redo. A record is reused only for the very request that produced it."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from touchstone_core.store.journal import append_to_journal, write_journal
from touchstone_core.store.stored import Stored
from touchstone_eval.replies import read_row_journal

RecordT = TypeVar("RecordT", bound=BaseModel)
Key = tuple[str, str]


class _SupersededHeader(Stored):
    FORMAT = "touchstone-superseded"


class Journal(Generic[RecordT]):
    """Records have an `id` and a `request`. Those of other requests are kept in a file beside it."""

    def __init__(self, path: Path, header_type: type[Stored], record_type: type[RecordT]) -> None:
        self.path, self.superseded_path = path, path.with_name(f"superseded-{path.name}")
        self._current = _read(path, header_type, record_type)
        self._superseded = _read(self.superseded_path, _SupersededHeader, record_type)

    @property
    def records(self) -> Iterable[RecordT]:
        return self._current.values()

    def find(self, id: str, request: str) -> RecordT | None:
        return self._current.get((id, request)) or self._superseded.get((id, request))

    def rewrite(self, header: Stored, records: Sequence[RecordT]) -> None:
        self._supersede({_key(record) for record in records})
        write_journal(self.path, header, map(_document, records))
        self._current = {_key(record): record for record in records}

    def append(self, records: Sequence[RecordT]) -> None:
        if records:
            append_to_journal(self.path, map(_document, records))
            self._current |= {_key(record): record for record in records}

    def retire(self) -> None:
        """Take the journal out of the results."""
        self._supersede(set())
        self.path.unlink(missing_ok=True)

    def _supersede(self, kept: set[Key]) -> None:
        leaving = {key: record for key, record in self._current.items() if key not in kept}
        if leaving.keys() - self._superseded.keys():
            self._superseded |= leaving
            write_journal(
                self.superseded_path, _SupersededHeader(), map(_document, self._superseded.values())
            )


def _read(path: Path, header_type: type[Stored], record_type: type[RecordT]) -> dict[Key, RecordT]:
    records: Iterable[RecordT] = read_row_journal(path, header_type, record_type)[1] if path.is_file() else ()
    return {_key(record): record for record in records}


def _key(record: Any) -> Key:
    return record.id, record.request


def _document(record: BaseModel) -> dict[str, Any]:
    return record.model_dump(exclude_defaults=True)
