"""Digests of values and of file contents. Moving or touching a file keeps its digest."""

import hashlib
import json
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import xxhash

from touchstone_core.progress import progress
from touchstone_core.store.stored import Stored

_BLOCK_BYTES = 1 << 23
# File times are coarse, so a file this fresh can change again without its times changing.
_SETTLED_NANOSECONDS = 2 * 10**9


def fingerprint(value: Any) -> str:
    """The digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def visible_files(path: Path) -> list[Path]:
    """`path` itself, or the files under it in a fixed order, following links and leaving out dot files."""
    return list(_walk(path, frozenset()))


def _walk(path: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in ancestors:
        for child in sorted(path.iterdir()):
            if not child.name.startswith("."):
                yield from _walk(child, ancestors | {real})


class FileDigests(Stored):
    """Remembers digests by size and times, so that a large corpus is read once. Saving it is optional."""

    FORMAT = "touchstone-file-digests"

    known: dict[str, tuple[str, str]] = {}

    def of_path(self, path: Path, without: Collection[Path] = ()) -> str:
        """The digest of a file, or of a folder's file names and contents, `without` some folders in it."""
        if not path.is_dir():
            return self.of_file(path)
        files = [file for file in visible_files(path) if not any(map(file.is_relative_to, without))]
        return self.of_files(path, files)

    def of_files(self, root: Path, files: list[Path]) -> str:
        digests = {}
        with progress(f"Fingerprinting {root.name}", len(files), quiet_when_quick=True) as advance:
            for file in files:
                # A broken link or a pipe is for the stage that reads it to report.
                digests[file.relative_to(root).as_posix()] = self.of_file(file) if file.is_file() else ""
                advance(1)
        return fingerprint(digests)

    def of_file(self, path: Path) -> str:
        status = path.stat()
        name = str(path.resolve())
        state = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
        if name in self.known and self.known[name][0] == state:
            return self.known[name][1]
        digest = xxhash.xxh3_128()
        with path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                digest.update(block)
        if time.time_ns() - status.st_ctime_ns > _SETTLED_NANOSECONDS:
            self.known[name] = (state, digest.hexdigest())
        return digest.hexdigest()
