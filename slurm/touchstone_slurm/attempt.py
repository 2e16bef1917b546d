"""The program's side of a running job. It and the job's script leave each other notes, as empty files.

| Note | Left by | Says |
|---|---|---|
| `stop` | either | A stop signal has come, or the time limit is near. |
| `watching` | the program | It looks for `stop`, so no signal need be passed on to it. |
| `pause` | the program | It stops only to let the job's other work use the nodes. |
| `progress` | the program | It has saved work that it did not have when it began. |

Scripts that release 0.1.0 queued know no notes. Their programs still stop by the clock.
"""

import math
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from touchstone_core.errors import TouchstoneError
from touchstone_core.progress import duration, say
from touchstone_core.training.log import log_file
from touchstone_core.training.worker import stop_file
from touchstone_slurm.client import slurm

Note = Literal["stop", "watching", "pause", "progress"]
_POLL_SECONDS = 1.0
# Training runs this many times as long as its last pause before it pauses again: 2% of the job's time.
_TRAINING_PER_PAUSE = 50


@contextmanager
def noting_progress(saved_work: Callable[[], int]) -> Iterator[None]:
    """Tell the script when `saved_work` grows during the block."""
    at_start = saved_work()

    def check() -> None:
        if not _has("progress") and saved_work() > at_start:
            _leave("progress")

    with _polling(check):
        yield


def job_pauses() -> bool:
    """Whether the script has other work to run when training pauses."""
    return "TOUCHSTONE_JOB_LAST_PAUSE" in os.environ


@contextmanager
def stopping_in_time(stage: Path, margin: int, pause_is_due: Callable[[], bool]) -> Iterator[None]:
    """On the first node: ask the trainer in `stage` to save and stop when the job must end or should pause.

    It must end on a stop signal, and `margin` seconds before the time limit, or earlier if it is slow.
    """
    # The script names a shorter margin when the job has been given less time than it asked for.
    clock = _Clock(log_file(stage), min(margin, int(os.environ.get("TOUCHSTONE_JOB_MARGIN", margin))))
    last_pause = float(os.environ.get("TOUCHSTONE_JOB_LAST_PAUSE", math.inf))
    began = time.monotonic()
    asked = False

    def reason() -> str | None:
        if _has("stop"):
            return "Got the stop signal"
        if (left := clock.seconds_left()) <= clock.seconds_needed():
            _leave("stop")
            return f"The job's time limit is {duration(max(left, 0))} away"
        # A pause costs the trainer's start too. The first of an allocation does not wait.
        wait = last_pause and _TRAINING_PER_PAUSE * (last_pause + clock.first_record - began)
        if time.monotonic() - began >= wait and pause_is_due():
            _leave("pause")
            return "Other work of this job is due"
        return None

    def check() -> None:
        nonlocal asked
        if not asked and (why := reason()):
            say(f"{why}: saving a checkpoint, then stopping.")
            asked = True
        # Asked again each time, because the launcher clears the request when it starts the trainer.
        if asked:
            stop_file(stage).touch()

    _leave("watching")
    try:
        with _polling(check):
            yield
    finally:
        # A script of release 0.1.0 counts a failure when another node has not ended before this one.
        if asked and "TOUCHSTONE_JOB_ADDRESS" in os.environ:
            time.sleep(15)


class _Clock:
    """The time that a job has left, and the time that its trainer needs to stop."""

    def __init__(self, log: Path, margin: int) -> None:
        self._log, self._margin = log, margin
        self._end = float(os.environ.get("SLURM_JOB_END_TIME", math.inf))
        self._next_query = 0.0
        self._log_changed = self._changed()
        self.first_record = self._last_record = math.inf
        self._longest_gap = 0.0

    def seconds_left(self) -> float:
        # The variable is set once, and an administrator or a preemption can move the end.
        if "SLURM_JOB_ID" in os.environ and time.monotonic() >= self._next_query:
            self._next_query = time.monotonic() + min(self._margin / 10, 60)
            with suppress(TouchstoneError):
                self._end = _end_time(os.environ["SLURM_JOB_ID"])
        return self._end - time.time()

    def seconds_needed(self) -> float:
        """The longest wait for a record in the log spans a step and, once there has been one, a save."""
        if (changed := self._changed()) != self._log_changed:
            self._longest_gap = max(self._longest_gap, time.monotonic() - self._last_record)
            self._log_changed, self._last_record = changed, time.monotonic()
            self.first_record = min(self.first_record, self._last_record)
        return max(self._margin, 2 * self._longest_gap)

    def _changed(self) -> int:
        return self._log.stat().st_mtime_ns if self._log.exists() else 0


def _end_time(job_id: str) -> float:
    """Asked for in seconds since 1970, which no time zone shifts. A job without a limit may have none."""
    command = ("scontrol", "--oneliner", "show", "job", job_id)
    facts = slurm(*command, variables={"SLURM_TIME_FORMAT": "%s"}, patience=20).stdout
    end = re.search(r" EndTime=(\d+)\s", facts)
    return int(end[1]) if end else math.inf


def _leave(note: Note) -> None:
    if state := os.environ.get("TOUCHSTONE_JOB_STATE"):
        Path(f"{state}.{note}").touch()


def _has(note: Note) -> bool:
    state = os.environ.get("TOUCHSTONE_JOB_STATE")
    return bool(state) and Path(f"{state}.{note}").exists()


@contextmanager
def _polling(check: Callable[[], None]) -> Iterator[None]:
    """Call `check` every second during the block, and once more at its end."""
    ended = threading.Event()

    def follow() -> None:
        last = False
        while not last:
            last = ended.wait(_POLL_SECONDS)
            # A shared file system can be away for a moment.
            with suppress(OSError, TouchstoneError):
                check()

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
