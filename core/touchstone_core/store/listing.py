"""The files under a folder, in a fixed order, with no memory for each."""

import os
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

_SORTED_IN_MEMORY = 100_000


class Listed(NamedTuple):
    """Strings, since Python 3.12 never frees a name that has been in a `Path`."""

    path: str
    # Its path below the listed folder, and its path with all links followed.
    inside: str
    real: str
    # False for a broken link, a pipe and the like.
    is_file: bool

    def size(self) -> int:
        return os.stat(self.path).st_size if self.is_file else 0  # noqa: PTH116


def scratch_table(columns: str) -> sqlite3.Connection:
    """The table `rows` in a temporary file, which goes when it is closed."""
    database = sqlite3.connect("", uri=True, check_same_thread=False)
    database.execute(f"CREATE TABLE rows ({columns}) WITHOUT ROWID")
    return database


def walk(root: Path, without: Collection[Path] = (), *, by_path: bool = False) -> Iterator[Listed]:
    """`root` itself or the files under it, following links and leaving out dot files.

    Each folder is sorted by name. With `by_path` the whole paths are, so `a.txt` comes before `a/b.txt`.
    """
    left_out = set(map(str, without))

    def under(folder: str, inside: str, reals: tuple[str, ...]) -> Iterator[Listed]:
        real_folder = reals[-1].rstrip("/") + "/"
        with os.scandir(folder or ".") as found:
            entries = _sorted(_entry(each, by_path) for each in found if not each.name.startswith("."))
        for key, is_folder, is_file, is_link in entries:
            name = key.removesuffix("/")
            if (path := folder + name) not in left_out:
                real = os.path.realpath(path) if is_link else real_folder + name
                if not is_folder:
                    yield Listed(path, inside + name, real, bool(is_file))
                elif real not in reals:
                    yield from under(f"{path}/", f"{inside}{name}/", (*reals, real))

    if not root.is_dir():
        yield Listed(str(root), root.name, os.path.realpath(root), root.is_file())
    elif not any(map(root.is_relative_to, without)):
        yield from under(str(root).rstrip("/") + "/" if root.parts else "", "", (os.path.realpath(root),))


_Entry = tuple[str, bool, bool, bool]


def _entry(entry: os.DirEntry[str], by_path: bool) -> _Entry:
    # `Path` takes a link to itself for a broken one, where `DirEntry` raises.
    target = Path(entry) if entry.is_symlink() else entry
    return (
        entry.name + "/" * (by_path and target.is_dir()),
        target.is_dir(),
        target.is_file(),
        target is not entry,
    )


def _sorted(entries: Iterator[_Entry]) -> Iterator[_Entry]:
    first = sorted(islice(entries, _SORTED_IN_MEMORY))
    if len(first) < _SORTED_IN_MEMORY:
        return iter(first)
    database = scratch_table("name BLOB PRIMARY KEY, is_folder, is_file, is_link")
    # These bytes sort as the text does, also where a name is not UTF-8.
    rows = ((name.encode(errors="surrogatepass"), *kind) for name, *kind in chain(first, entries))
    database.executemany("INSERT OR IGNORE INTO rows VALUES (?, ?, ?, ?)", rows)

    def read() -> Iterator[_Entry]:
        with closing(database):
            for row in database.execute("SELECT * FROM rows ORDER BY name"):
                yield row[0].decode(errors="surrogatepass"), *row[1:]

    return read()
