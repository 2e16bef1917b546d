"""One command at a time in an output folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from touchstone_core.errors import UserError


class Busy(UserError):
    """Another process holds the lock."""


@contextmanager
def exclusive(folder: Path, name: str = "lock", *, wait: bool = False) -> Iterator[None]:
    """Create `folder` and hold its lock. The system frees the lock when the process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / f".{name}")
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        raise Busy(
            f"Another touchstone command is working in {folder}. Wait for it, stop it, or use another --out."
        ) from None
    try:
        yield
    finally:
        lock.release()
