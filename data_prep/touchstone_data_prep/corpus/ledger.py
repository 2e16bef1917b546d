"""Each shard's record of what it dropped, changed and wrote."""

from collections import Counter
from pathlib import Path

from pydantic import BaseModel

from touchstone_core.formats.corpus import Drop, SetAside
from touchstone_core.store.atomic import encode_json
from touchstone_core.store.stored import Stored
from touchstone_data_prep.corpus.layout import CheckedTokenFile, Layout

EXAMPLES = 3
# The card names this many unreadable items. `dropped.jsonl` names them all.
LISTED_SET_ASIDE = 1000
UNREADABLE = "unreadable"
NO_CLASSIFIER = "no classifier for its language"
# With an encoding's name, counts the files that are not Unicode.
READ_AS = "files read as "
DROPPED_FILE = "dropped.jsonl"
_REPORT_FILE = "report.json"


class Loss(BaseModel):
    """A file with one bad row in ten counts as a tenth of a file, and a tenth of its bytes."""

    files: int = 0
    size: int = 0
    lost_files: float = 0
    lost_size: float = 0


class CodeCount(BaseModel):
    characters: int = 0
    in_code: int = 0
    # The document with the most of it: how much, and its location.
    worst: tuple[int, str] = (0, "")


class ShardReport(Stored):
    FORMAT = "touchstone-corpus-shard"

    documents: int = 0
    drops: list[Drop] = []
    edits: dict[str, int] = {}
    set_aside: list[SetAside] = []
    loss: Loss = Loss()
    # By source, how much text looks like code or markup.
    code: dict[str, CodeCount] = {}
    # The passages cut, by the number of the benchmark text that they matched.
    hits: dict[int, int] = {}
    token_files: dict[str, list[CheckedTokenFile]] = {}


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.report = ShardReport()
        self.edits: Counter[str] = Counter()
        self._drops: dict[tuple[str, str], Drop] = {}
        self._dropped = (folder / DROPPED_FILE).open("wb")

    def wants_example(self, step: str, reason: str) -> bool:
        return (step, reason) not in self._drops or len(self._drops[step, reason].examples) < EXAMPLES

    def drop(self, step: str, reason: str, location: str, detail: str = "", *, excerpt: str = "") -> None:
        """`excerpt` is for the card's few examples alone."""
        if (step, reason) not in self._drops:
            self._drops[step, reason] = Drop(step=step, reason=reason, count=0, examples=[])
        drop = self._drops[step, reason]
        drop.count += 1
        if len(drop.examples) < EXAMPLES:
            drop.examples.append(": ".join(filter(None, [location, detail, excerpt])))
        record = {"location": location, "step": step, "reason": reason}
        self._dropped.write(encode_json(record | {"detail": detail} if detail else record))

    def set_aside(self, location: str, problem: str, step: str = "read") -> None:
        self.drop(step, UNREADABLE, location, problem)
        if len(self.report.set_aside) < LISTED_SET_ASIDE:
            self.report.set_aside.append(SetAside(location=location, reason=problem))

    def close(self) -> None:
        self._dropped.close()

    def save(self) -> None:
        self.close()
        self.report.drops = list(self._drops.values())
        self.report.edits = dict(+self.edits)
        self.report.save(self.folder / _REPORT_FILE)


def load_reports(layout: Layout, phase: str, shards: int) -> list[ShardReport]:
    return [ShardReport.load(layout.shard(phase, shard) / _REPORT_FILE) for shard in range(shards)]
