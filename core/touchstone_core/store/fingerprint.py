"""Digests of values and of file contents. Moving or touching a file keeps its digest."""
# Paths are strings here, for the reason that `Listed` gives.
# ruff: noqa: PTH100, PTH116, PTH123

import hashlib
import json
import os
import sqlite3
import time
import weakref
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import xxhash

from touchstone_core.progress import progress
from touchstone_core.store.atomic import atomic_file
from touchstone_core.store.listing import scratch_table, walk

_BLOCK_BYTES = 1 << 20
_FILES_AT_ONCE = 1024
_THREADS = 8
# File times are coarse, so a file this fresh can change again without its times changing.
_SETTLED_NANOSECONDS = 2 * 10**9

_Item = TypeVar("_Item")


def fingerprint(value: Any) -> str:
    """The digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def streamed_fingerprint(opening: str, members: Iterable[str], closing: str) -> str:
    """`fingerprint` of a value too large to hold, from the JSON text of its parts."""
    digest = hashlib.sha256(opening.encode())
    for number, member in enumerate(members):
        digest.update((f", {member}" if number else member).encode())
    digest.update(closing.encode())
    return digest.hexdigest()[:16]


def visible_files(path: Path) -> list[Path]:
    return [Path(file.path) for file in walk(path)]


def in_batches(items: Iterable[_Item]) -> Iterator[list[_Item]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, _FILES_AT_ONCE)), [])


class FileDigests:
    """Remembers digests by size and times, so that a large corpus is read once. `save` adds them to `cache`.

    That file is replaced whole and never locked, since SQLite's locks fail on network file systems.
    """

    def __init__(self, cache: Path | None = None) -> None:
        self._cache, self._tables = cache, ["main.rows"]
        self._database = scratch_table("path BLOB PRIMARY KEY, state, digest")
        weakref.finalize(self, self._database.close)
        if cache and cache.is_file():
            with suppress(sqlite3.DatabaseError):
                self._database.execute("ATTACH ? AS saved", [f"{cache.absolute().as_uri()}?immutable=1"])
                self._tables.append("saved.rows")

    def save(self) -> None:
        if self._cache and self._database.total_changes:
            with suppress(sqlite3.DatabaseError):
                self._database.execute("INSERT OR IGNORE INTO main.rows SELECT * FROM saved.rows")
            self._database.commit()
            with atomic_file(self._cache) as file:
                address = f"{Path(file.name).absolute().as_uri()}?nolock=1"
                with closing(sqlite3.connect(address, uri=True)) as copy:
                    self._database.backup(copy)

    def of_path(self, path: Path, without: Collection[Path] = ()) -> str:
        """The digest of a file, or of a folder's file names and contents, `without` some folders in it."""
        if not path.is_dir():
            return self.of_file(path)
        files = walk(path, without, by_path=True)
        return self._of_named(path, ((file.inside, file.is_file and file.path) for file in files))

    def of_files(self, root: Path, files: list[Path]) -> str:
        named = {file.relative_to(root).as_posix(): file.is_file() and str(file) for file in files}
        return self._of_named(root, sorted(named.items()))

    def _of_named(self, root: Path, files: Iterable[tuple[str, Any]]) -> str:
        def members() -> Iterator[str]:
            for batch in in_batches(files):
                digests = self.of_each([path for _, path in batch if path])
                # A broken link or a pipe is for the stage that reads it to report.
                yield from (f'{json.dumps(name)}: "{digests.get(path, "")}"' for name, path in batch)
                advance(len(batch))

        with progress(f"Fingerprinting {root.name}", None, quiet_when_quick=True) as advance:
            return streamed_fingerprint("{", members(), "}")

    def of_file(self, path: Path) -> str:
        return self.of_each([str(path)])[str(path)]

    def of_each(self, paths: Sequence[str]) -> dict[str, str]:
        """Files that are not remembered are read in parallel."""
        digests, unknown = {}, {}
        for path in paths:
            status = os.stat(path)
            state = f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
            key = (os.fsencode(os.path.abspath(path)), state)
            if digest := self._remembered(key):
                digests[path] = digest
            else:
                unknown[path] = key if time.time_ns() - status.st_ctime_ns > _SETTLED_NANOSECONDS else None
        with ThreadPoolExecutor(_THREADS) as pool:
            for path, digest in zip(unknown, pool.map(_content_digest, unknown), strict=True):
                digests[path] = digest
                if settled := unknown[path]:
                    self._database.execute("REPLACE INTO main.rows VALUES (?, ?, ?)", (*settled, digest))
        return digests

    def _remembered(self, key: tuple[bytes, str]) -> str | None:
        # A damaged cache costs only time.
        with suppress(sqlite3.DatabaseError):
            for table in self._tables:
                query = f"SELECT digest FROM {table} WHERE path = ? AND state = ?"
                if row := self._database.execute(query, key).fetchone():
                    return str(row[0])
        return None


def _content_digest(path: str) -> str:
    digest = xxhash.xxh3_128()
    try:
        with open(path, "rb", buffering=0) as file:
            while block := file.read(_BLOCK_BYTES):
                digest.update(block)
    except OSError as error:
        error.filename = path
        raise
    return digest.hexdigest()
