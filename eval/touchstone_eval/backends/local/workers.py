"""Engines in other processes: a transformers replica on each GPU, or vLLM in its own environment."""

import json
import os
import selectors
import shutil
import socket
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from touchstone_core.errors import StageFailed, UserError
from touchstone_core.processes import child_process, last_error
from touchstone_eval.backends.local.engine import Continuation, EngineSpec, Generation

_SCRIPT = Path(__file__).with_name("worker_process.py")
# A share is large enough to fill batches, and small enough that no worker is left with the tail.
_MOST_JOBS_IN_SHARE = 1024
_EXIT_SECONDS = 30


def vllm_version(python: str) -> str:
    ask = "from importlib.metadata import version; print(version('vllm'))"
    done = subprocess.run([python, "-c", ask], capture_output=True, text=True)
    if done.returncode:
        raise UserError(
            f"{python} has no vLLM. Install it in an environment of its own "
            "(`uv venv vllm-env && uv pip install -p vllm-env vllm`), and set vllm.python to its interpreter."
        )
    return done.stdout.strip()


@contextmanager
def vllm(python: str, spec: EngineSpec, logs: Path) -> Iterator["Workers"]:
    # vLLM builds kernels with programs of its own environment, such as ninja, and that is not activated.
    programs = Path(shutil.which(python) or python).absolute().parent
    environment = {"PATH": f"{programs}{os.pathsep}{os.environ.get('PATH', os.defpath)}"}
    with ExitStack() as stack:
        yield Workers([_start(stack, python, "vllm", spec, logs / "vllm.log", environment)])


@contextmanager
def replicas(devices: Sequence[str], spec: EngineSpec, logs: Path) -> Iterator["Workers"]:
    single = spec.model_copy(update={"gpus": min(spec.gpus, 1)})
    with ExitStack() as stack:
        yield Workers(
            [
                _start(
                    stack,
                    sys.executable,
                    "transformers",
                    single,
                    logs / f"replica-{number}.log",
                    {"CUDA_VISIBLE_DEVICES": device},
                )
                for number, device in enumerate(devices)
            ]
        )


@dataclass
class _Worker:
    process: "subprocess.Popen[bytes]"
    listener: socket.socket
    log: Path
    spec: EngineSpec
    connection: socket.socket | None = None
    unread: bytes = b""
    # The indices of the jobs that it is working on.
    share: list[int] = field(default_factory=list)

    def connected(self) -> socket.socket:
        while self.connection is None:
            if self.process.poll() is not None:
                raise self.failure()
            with suppress(TimeoutError):
                self.connection = self.listener.accept()[0]
                self.send(self.spec.model_dump())
        return self.connection

    def send(self, message: dict[str, Any]) -> None:
        # If the worker has died, reading tells why.
        with suppress(ConnectionError):
            self.connected().sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> list[dict[str, Any]]:
        data = b""
        with suppress(ConnectionError):
            data = self.connected().recv(1 << 20)
        if not data:
            raise self.failure()
        *lines, self.unread = (self.unread + data).split(b"\n")
        return [json.loads(line) for line in lines]

    def failure(self) -> StageFailed:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_EXIT_SECONDS)
        killed = (self.process.returncode or 0) < 0
        cause = "a worker was killed, perhaps for lack of memory" if killed else last_error(self.log)
        return StageFailed("eval", cause, self.log)

    def close(self) -> None:
        if self.connection:
            self.connection.close()


def _start(
    stack: ExitStack, python: str, engine: str, spec: EngineSpec, log: Path, environment: Mapping[str, str]
) -> _Worker:
    address = str(Path(stack.enter_context(tempfile.TemporaryDirectory()), "socket"))
    listener = stack.enter_context(socket.socket(socket.AF_UNIX))
    listener.bind(address)
    listener.listen()
    listener.settimeout(0.2)
    # Run by its path, the script would have this folder's modules shadow libraries of the same name.
    variables = {**os.environ, **environment, "PYTHONSAFEPATH": "1", "PYTHONUNBUFFERED": "1"}
    process = stack.enter_context(child_process([python, str(_SCRIPT), engine, address], log, variables))
    worker = _Worker(process, listener, log, spec)
    stack.callback(worker.close)
    return worker


class Workers:
    """An engine that deals its jobs out to worker processes."""

    def __init__(self, workers: list[_Worker]) -> None:
        self._workers = workers

    def generate(self, jobs: Sequence[Generation]) -> Iterator[dict[int, list[int]]]:
        return self._deal("generate", jobs)

    def score(self, jobs: Sequence[Continuation]) -> Iterator[dict[int, float]]:
        return self._deal("score", jobs)

    def _deal(self, method: str, jobs: Sequence[Generation | Continuation]) -> Iterator[dict[int, Any]]:
        # Sorted, so that prompts with a prefix in common meet in one worker.
        order = sorted(range(len(jobs)), key=lambda index: jobs[index].ids)
        size = max(1, min(_MOST_JOBS_IN_SHARE, -(-len(jobs) // len(self._workers))))
        shares = deque(order[start : start + size] for start in range(0, len(order), size))
        with selectors.DefaultSelector() as selector:
            for worker in self._workers:
                selector.register(worker.connected(), selectors.EVENT_READ, worker)
            while shares or any(worker.share for worker in self._workers):
                for worker in self._workers:
                    if shares and not worker.share:
                        worker.share = shares.popleft()
                        worker.send({"method": method, "jobs": [jobs[index] for index in worker.share]})
                for ready, _ in selector.select():
                    yield from _results(ready.data)


def _results(worker: _Worker) -> Iterator[dict[int, Any]]:
    for message in worker.receive():
        if "refused" in message:
            raise UserError(message["refused"])
        if "results" in message:
            yield {worker.share[int(job)]: result for job, result in message["results"].items()}
        else:
            worker.share = []
