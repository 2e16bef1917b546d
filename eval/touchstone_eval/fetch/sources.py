"""Where each dataset comes from, and on what terms."""

import csv
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from touchstone_core.formats.rows import Split

UNSTATED = "none stated"


@dataclass(frozen=True)
class Pin:
    """A file of a GitHub repository at one commit. Checksums are `sha256:…`, or `git:…` for a blob's hash."""

    # Where it goes, relative to RAW.
    file: str
    repository: str
    commit: str
    path: str
    # None only for a .zip whose members have checksums.
    checksum: str | None
    # For a member of the archive at `path`: its name there, or in a .zip how that ends.
    member: str | None = None
    member_checksum: str | None = None

    @property
    def address(self) -> str:
        return f"{self.repository}/{self.commit}/{quote(self.path)}"

    @property
    def page(self) -> str:
        return f"https://github.com/{self.repository}/blob/{self.commit}/{quote(self.path)}"


@dataclass(frozen=True)
class HubSplit:
    """A split of a Hugging Face dataset. It has no checksum, so it must have all its rows."""

    dataset: str
    split: Split
    rows: int
    revision: str | None = None


@dataclass(frozen=True)
class DatasetSource:
    folder: str
    credit: str
    licence: str
    pins: tuple[Pin, ...] = ()
    hub: tuple[HubSplit, ...] = ()
    # What the user must get by other means. `{folder}` stands for where it goes.
    by_hand: str | None = None
    remark: str | None = None


def read_pins(path: Path) -> dict[str, tuple[Pin, ...]]:
    """A table of pins, by the folder that they go to. `-` is an empty cell."""
    pins: dict[str, tuple[Pin, ...]] = {}
    for row in csv.DictReader(path.read_text("utf-8").splitlines(), delimiter="\t"):
        pin = Pin(**{name: None if cell == "-" else cell for name, cell in row.items()})  # type: ignore[arg-type]
        folder = pin.file.partition("/")[0]
        pins[folder] = (*pins.get(folder, ()), pin)
    return pins
