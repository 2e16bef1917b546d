"""Write, then rename: a kill leaves the old content or the new, never a part."""

import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any


def _scratch_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


@contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    scratch = _scratch_beside(path)
    try:
        with scratch.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder that replaces `path` when the block ends. One writer at a time."""
    scratch = path.with_name(f".{path.name}.partial")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    try:
        yield scratch
        sync_files(scratch)
        remove_folder(path)
        scratch.rename(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def sync_files(folder: Path) -> None:
    """Call before marking work as done: a power cut must not keep the mark and lose what it vouches for."""
    for file in filter(Path.is_file, folder.rglob("*")):
        with file.open("rb") as opened:
            os.fsync(opened.fileno())


def remove_folder(path: Path) -> None:
    """Rename first, so that a half-deleted folder never passes for a whole one."""
    doomed = _scratch_beside(path)
    try:
        path.rename(doomed)
    except FileNotFoundError:
        return
    shutil.rmtree(doomed)


def link(path: Path, target: Path) -> None:
    """Point a relative symbolic link at `target`, so that the folder holding both can be moved."""
    scratch = _scratch_beside(path)
    scratch.symlink_to(os.path.relpath(target.parent.resolve() / target.name, path.parent.resolve()))
    scratch.replace(path)


def encode_json(value: Any, indent: int | None = None) -> bytes:
    # Models emit lone surrogates now and then; as \\uXXXX escapes they stay valid JSON.
    return (json.dumps(value, ensure_ascii=False, indent=indent) + "\n").encode(errors="backslashreplace")


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: Path, value: Any) -> None:
    with atomic_file(path) as file:
        file.write(encode_json(value, indent=2))


def write_jsonl(path: Path, values: Iterable[Any]) -> None:
    with atomic_file(path) as file:
        file.writelines(map(encode_json, values))
