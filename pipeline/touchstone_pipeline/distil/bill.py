"""A running count of all that a model was asked, whether or not the reply was stored or is still used."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from touchstone_core.store.journal import append_to_journal, read_journal, write_journal
from touchstone_core.store.stored import Stored


class _BillHeader(Stored):
    FORMAT = "touchstone-bill"


class Bill:
    """Each line adds to the counts. Open it only under the lock of its folder."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "bill.jsonl"
        write_journal(self._path, _BillHeader(), [self.total()])

    def add(self, counts: Mapping[str, int]) -> None:
        append_to_journal(self._path, [dict(counts)])

    def total(self) -> dict[str, int]:
        total: Counter[str] = Counter()
        for counts in read_journal(self._path, _BillHeader)[1] if self._path.is_file() else ():
            total.update(counts)
        return dict(total)
