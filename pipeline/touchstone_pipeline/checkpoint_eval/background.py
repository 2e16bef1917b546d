"""Evaluate in the background, in a child process, so that no failure there can stop training."""

import subprocess
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from touchstone_core.errors import StageFailed
from touchstone_core.processes import child_process, last_error, log_tail
from touchstone_core.progress import progress, say, warn

_POLL_SECONDS = 0.5


@dataclass
class EvaluationQueue:
    # The names that still need evaluating, and the command that evaluates the names added to it.
    pending: Callable[[], list[str]]
    command: Sequence[str]
    log: Path
    attempts: int
    environment: Mapping[str, str] | None = None

    _failures: Counter[str] = field(default_factory=Counter)
    _causes: dict[str, str] = field(default_factory=dict)
    _stop: threading.Event = field(default_factory=threading.Event)
    _abandon: threading.Event = field(default_factory=threading.Event)

    @contextmanager
    def in_background(self) -> Iterator[None]:
        """Evaluate what comes due during the block. Leaving it waits for the evaluation under way."""
        self._stop.clear()
        thread = threading.Thread(target=self._follow, daemon=True)
        thread.start()
        try:
            yield
            self._stop.set()
            thread.join()
        finally:
            if thread.is_alive():
                self._stop.set()
                self._abandon.set()
                thread.join()

    def drain(self) -> None:
        """Evaluate all that is due."""
        while self._evaluate_next():
            pass

    def raise_for_failures(self) -> None:
        if failed := [name for name in self.pending() if name in self._causes]:
            cause = f"{', '.join(failed)} could not be evaluated: {self._causes[failed[0]]}"
            raise StageFailed("eval", f"{cause}\nThe same command tries them again.", self.log)

    def _follow(self) -> None:
        while not self._stop.is_set():
            try:
                if not self._evaluate_next():
                    self._stop.wait(_POLL_SECONDS)
            except Exception as error:  # Such as a shared file system that is away for a moment.
                warn(f"Could not look for checkpoints to evaluate: {error}")
                self._stop.wait(60)

    def _evaluate_next(self) -> bool:
        due = [name for name in self.pending() if self._failures[name] < self.attempts]
        # Starting a process is slow, so new checkpoints share one. Failed ones are retried last, singly.
        names = [name for name in due if not self._failures[name]] or sorted(
            due, key=self._failures.__getitem__
        )[:1]
        if not names:
            return False
        say(f"Evaluating {', '.join(names)}")
        self._run(names)
        if self._abandon.is_set():
            return False
        # The child goes in order and stops at its first failure.
        left = set(self.pending())
        if failed := next((name for name in names if name in left), None):
            self._failures[failed] += 1
            self._causes[failed] = last_error(self.log).removeprefix("Error: ")
            tries = f"try {self._failures[failed]} of {self.attempts}"
            warn(f"Evaluating {failed} failed ({tries}): {self._causes[failed]}")
        return True

    def _run(self, names: list[str]) -> None:
        earlier = self.log.stat().st_size if self.log.exists() else 0
        with (
            child_process([*self.command, *names], self.log, self.environment) as process,
            progress("eval", len(names), quiet_when_quick=True) as advance,
        ):
            done = 0
            while process.poll() is None and not self._abandon.is_set():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(timeout=_POLL_SECONDS)
                now = len(set(names) - set(self.pending()))
                advance(now - done, f"models; {log_tail(self.log, earlier)[-1][:100]}")
                done = now
