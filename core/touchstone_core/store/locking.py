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
        # The moment's wait outlasts `is_locked` in another process.
        lock.acquire(timeout=-1 if wait else 0.5)
    except Timeout:
        raise Busy(
            f"Another touchstone command is working in {folder}. Wait for it, stop it, or use another --out."
        ) from None
    try:
        yield
    finally:
        lock.release()


def is_locked(folder: Path, name: str = "lock") -> bool:
    if not (folder / f".{name}").exists():
        return False
    try:
        with FileLock(folder / f".{name}", blocking=False):
            return False
    except Timeout:
        return True
    except PermissionError:  # Someone else's folder.
        return False
