"""Redoing little after a change: shards that keep their bounds, and finished ones taken over by their key."""

import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from touchstone_core.store.atomic import write_text
from touchstone_data_prep.corpus.layout import Layout

# Duplicates are found across all shards, so the later phases are always redone.
_PHASES = ("read", "clean")
_KEY_FILE = "key.txt"
# How far a bound may lie from the even one, as a share of a shard.
_SLACK = 0.1


def shard_bounds(items: Iterable[Sequence[int]], total: int, shards: int) -> list[int]:
    """Where each shard's items start, and where the last one's end. An item is a size and a hash.

    Of the items near an even bound, the one with the least hash starts the shard. So the bounds depend on
    the items alone, and yet seldom move when one of them changes its size.
    """
    bounds, length = [0], total / shards
    count = start = least = 0
    for size, digest in items:
        while len(bounds) < shards and start >= (len(bounds) - _SLACK) * length:
            bounds.append(count)
            least = digest
        if digest < least and start < (len(bounds) - 1 + _SLACK) * length:
            bounds[-1], least = count, digest
        count, start = count + 1, start + size
    return bounds + [count] * (shards + 1 - len(bounds))


def write_key(folder: Path, key: str) -> None:
    """`key` is a digest of all that decides the folder's content, which must be whole by now."""
    write_text(folder / _KEY_FILE, key)


def keep_finished(layout: Layout) -> None:
    for phase in _PHASES:
        for key_file in (layout.work / phase).glob(f"*/{_KEY_FILE}"):
            kept = layout.kept / phase / key_file.parent.name
            (kept / _KEY_FILE).unlink(missing_ok=True)
            shutil.rmtree(kept, ignore_errors=True)
            kept.parent.mkdir(parents=True, exist_ok=True)
            key_file.parent.rename(kept)


def take_over(folder: Path, key: str, layout: Layout, others: Sequence[str]) -> bool:
    """Fill a shard's empty `folder` from a finished one with this key, here or in `others`' folders."""
    inside = folder.relative_to(layout.work)
    elsewhere = [place for other in map(Layout, map(Path, others)) for place in (other.kept, other.work)]
    for earlier in (place / inside for place in (layout.kept, *elsewhere)):
        try:
            if (earlier / _KEY_FILE).read_text() == key:
                for file in earlier.iterdir():
                    if file.name != _KEY_FILE:
                        _link(file, folder / file.name)
                # It may have been deleted or replaced meanwhile.
                if (earlier / _KEY_FILE).read_text() == key:
                    return True
        except OSError:
            pass
        for file in folder.iterdir():
            file.unlink()
    return False


def _link(file: Path, target: Path) -> None:
    try:
        os.link(file, target)
    except OSError:
        shutil.copyfile(file, target)
