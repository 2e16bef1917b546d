"""Child processes that log to a file and never outlive their parent."""

import contextlib
import ctypes
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from touchstone_core.errors import UserError

# The signals that ask training to save and stop. Some clusters send them to every process of a job step.
STOP_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM)
# Idle OpenMP threads spin by default. Where training and evaluation share cores, that is many times slower.
SHARED_CORES = {"OMP_WAIT_POLICY": "PASSIVE"}
_PR_SET_PDEATHSIG = 1
_CAUSE = re.compile(r"Error\b|Exception\b|Signal \d|exitcode")


@contextlib.contextmanager
def child_process(
    command: Sequence[str],
    log: Path,
    environment: Mapping[str, str] | None = None,
    pass_fds: Sequence[int] = (),
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start `command`, which ignores the stop signals. Leaving the block kills it and its descendants."""
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None

    def prepare() -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        if prctl:
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as output:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=environment,
                pass_fds=pass_fds,
                start_new_session=True,
                preexec_fn=prepare,
            )
        except (FileNotFoundError, PermissionError) as error:
            raise UserError(f"Cannot start {command[0]}: {error.strerror}.") from None
    try:
        yield process
    finally:
        _kill_tree(process)


def _kill_tree(process: "subprocess.Popen[bytes]") -> None:
    if process.poll() is None:
        for descendant in psutil.Process(process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                descendant.kill()
        process.kill()
    process.wait()


def exit_with_parent(parent: int) -> None:
    """End this worker when `parent` ends. An orphan would keep its GPU and go on writing into the run."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def usable_cores() -> int:
    """Under Slurm, those of the job and not of the node."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def log_tail(log: Path, start: int = 0) -> list[str]:
    """The last lines of a log, from byte `start` at the earliest; never none."""
    with log.open("rb") as file:
        file.seek(max(start, log.stat().st_size - 20_000))
        lines = [line.strip() for line in file.read().decode(errors="replace").splitlines()]
    return [line for line in lines if line] or ["no output so far"]


def last_error(log: Path) -> str:
    """The line near the end of a log that most likely names the cause."""
    try:
        # On a full disk, the log lacks just the lines that would say so.
        with tempfile.TemporaryFile(dir=log.parent) as probe:
            probe.write(bytes(2**16))
    except OSError as error:
        return f"{error.strerror}: {log.parent}"
    lines = log_tail(log)
    telling = [line for line in lines if _CAUSE.search(line) and "ChildFailedError" not in line]
    cause = (telling or lines)[-1][:500]
    if "Signal 9 (SIGKILL)" in cause:
        return "a process was killed (SIGKILL), as happens when the machine or the job runs out of memory."
    return cause
