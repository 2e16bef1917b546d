"""Messages and progress on standard error: a bar on a terminal, a line now and then in a log."""

import re
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Protocol

_LINE_SECONDS = 15.0
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_ERASE_LINE = "\r\x1b[2K"
_bar_in_use = threading.Lock()


class Advance(Protocol):
    def __call__(self, amount: int, detail: str = "") -> None: ...


def printable(text: str) -> str:
    """Spell out control characters, so that users' and models' text cannot steer the terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def say(message: str) -> None:
    # Another process may have its bar on this line, and will draw it again below.
    start = _ERASE_LINE if sys.stderr.isatty() else ""
    # `print` writes the line's end apart, and another process's or thread's line could come between.
    sys.stderr.write(f"{start}{printable(message)}\n")
    sys.stderr.flush()


def warn(message: str) -> None:
    say(f"Warning: {message}")


def listed(names: Sequence[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def progress(title: str, total: int | None, *, quiet_when_quick: bool = False) -> Iterator[Advance]:
    """Yield `advance(amount, detail="")`. While one bar is drawn, other work reports in lines."""
    if quiet_when_quick or not sys.stderr.isatty() or not _bar_in_use.acquire(blocking=False):
        yield _lines(title, total, quiet_when_quick)
        return
    try:
        with _bar(printable(title), total) as advance:
            yield advance
    finally:
        _bar_in_use.release()


def _lines(title: str, total: int | None, quiet_when_quick: bool) -> Advance:
    done, said, said_at = 0, "", time.monotonic()

    def advance(amount: int, detail: str = "") -> None:
        nonlocal done, said, said_at
        done += amount
        finished = total is not None and done >= total and amount > 0 and not quiet_when_quick
        if finished or time.monotonic() - said_at > _LINE_SECONDS:
            out_of = "" if total is None else f"/{total:,}"
            line = f"{title}: {done:,}{out_of} {detail}".rstrip()
            if line != said:
                say(line)
                said, said_at = line, time.monotonic()

    return advance


@contextmanager
def _bar(title: str, total: int | None) -> Iterator[Advance]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[detail]}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total, detail="")

        def advance(amount: int, detail: str = "") -> None:
            bar.update(task, advance=amount, detail=printable(detail))

        yield advance
