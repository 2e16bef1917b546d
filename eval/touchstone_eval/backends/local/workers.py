"""Engines in other processes: a transformers replica on each GPU, or vLLM in its own environment."""

import json
import os
import subprocess
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any

from touchstone_core.errors import StageFailed, UserError
from touchstone_core.processes import child_process, last_error
from touchstone_eval.backends.local.engine import Continuation, Generation, Method

_MAIN = Path(__file__).with_name("worker_process.py")
# A share is large enough to fill batches, and small enough that no worker is left with the tail.
_MOST_JOBS_IN_SHARE = 1024
_EXIT_SECONDS = 30


@dataclass
class Worker:
    process: "subprocess.Popen[bytes]"
    connection: Connection
    log: Path
    # Finds the cause of a failure in the log.
    cause: Callable[[Path], str]
    # The indices of the jobs that it is working on.
    share: list[int] = field(default_factory=list)

    def send(self, message: dict[str, Any]) -> None:
        # If the worker has died, reading tells why.
        with suppress(ConnectionError):
            self.connection.send_bytes(json.dumps(message).encode())

    def results(self) -> Iterator[dict[int, Any]]:
        """Those that have arrived."""
        # A process that the engine forked can keep a dead worker's pipe open.
        ended = self.process.poll() is not None
        while self.connection.poll():
            try:
                message = json.loads(self.connection.recv_bytes())
            except (EOFError, OSError):
                raise self._failure() from None
            if "refused" in message:
                raise UserError(message["refused"])
            if "results" in message:
                yield {self.share[int(job)]: result for job, result in message["results"].items()}
            else:
                self.share = []
        if ended:
            raise self._failure()

    def _failure(self) -> StageFailed:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_EXIT_SECONDS)
        killed = (self.process.returncode or 0) < 0
        cause = "a worker was killed, perhaps for lack of memory" if killed else self.cause(self.log)
        return StageFailed("eval", cause, self.log)


@contextmanager
def start_worker(
    python: str,
    script: Path,
    spec: dict[str, Any],
    log: Path,
    environment: Mapping[str, str],
    cause: Callable[[Path], str] = last_error,
) -> Iterator[Worker]:
    """`script` defines `start(spec)`, which returns a function from a method and jobs to results."""
    # Run by its path, the program would have its folder's modules shadow libraries of the same name.
    variables = {**os.environ, **environment, "PYTHONSAFEPATH": "1", "PYTHONUNBUFFERED": "1"}
    ours, theirs = Pipe()
    command = [python, str(_MAIN), str(script), str(theirs.fileno())]
    with child_process(command, log, variables, pass_fds=[theirs.fileno()]) as process, ours:
        theirs.close()
        worker = Worker(process, ours, log, cause)
        worker.send(spec)
        yield worker


class Workers:
    """An engine that deals its jobs out to worker processes."""

    def __init__(self, workers: list[Worker]) -> None:
        self._workers = workers

    def generate(self, jobs: Sequence[Generation]) -> Iterator[dict[int, list[int]]]:
        return self._deal("generate", jobs)

    def score(self, jobs: Sequence[Continuation]) -> Iterator[dict[int, float]]:
        return self._deal("score", jobs)

    def _deal(self, method: Method, jobs: Sequence[Generation | Continuation]) -> Iterator[dict[int, Any]]:
        # Sorted, so that prompts with a prefix in common meet in one worker.
        order = sorted(range(len(jobs)), key=lambda index: jobs[index].ids)
        size = max(1, min(_MOST_JOBS_IN_SHARE, -(-len(jobs) // len(self._workers))))
        shares = deque(order[start : start + size] for start in range(0, len(order), size))
        while shares or any(worker.share for worker in self._workers):
            for worker in self._workers:
                if shares and not worker.share:
                    worker.share = shares.popleft()
                    worker.send({"method": method, "jobs": [jobs[index] for index in worker.share]})
            wait([worker.connection for worker in self._workers], timeout=1)
            for worker in self._workers:
                yield from worker.results()
