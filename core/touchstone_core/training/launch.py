"""Start a trainer's processes on this node with torchrun, show their progress and report how they end."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import assert_never

from pydantic import BaseModel

from touchstone_core.errors import Paused, StageFailed, UserError
from touchstone_core.processes import SHARED_CORES, STOP_SIGNALS, child_process, last_error, usable_cores
from touchstone_core.progress import Advance, duration, progress, say
from touchstone_core.store.atomic import remove_folder, write_text
from touchstone_core.training.log import read_log
from touchstone_core.training.worker import NEEDS_GPU, Outcome, relay_warnings, stop_file


@dataclass(frozen=True)
class Launch:
    """Where training runs. On several nodes, each calls `run_workers` with its own `node_rank`."""

    processes_per_node: int = 1
    nodes: int = 1
    node_rank: int = 0
    master_address: str = "127.0.0.1"
    # 0 picks a free port, which only works on one node.
    master_port: int = 0
    python: str = sys.executable
    # Refuse to fall back to the CPU.
    needs_gpu: bool = False

    @property
    def world_size(self) -> int:
        return self.nodes * self.processes_per_node


def run_workers(
    stage: str,
    module: str,
    job: BaseModel,
    out: Path,
    launch: Launch,
    environment: Mapping[str, str] | None = None,
) -> None:
    """Run `python -m module` on every rank; the module calls `worker.worker_main`.

    Raises `Paused`, `UserError` or `StageFailed` as the workers did.
    """
    log = out / "logs" / f"node-{launch.node_rank}.log"
    exchange = out / "logs" / f".node-{launch.node_rank}"
    remove_folder(exchange)
    write_text(exchange / "job.json", job.model_dump_json())
    if launch.node_rank == 0:
        stop_file(out).unlink(missing_ok=True)
    command = [*_torchrun(launch), "-m", module, str(exchange / "job.json")]
    variables = {**_defaults(launch), **os.environ, **(environment or {}), NEEDS_GPU: "1" * launch.needs_gpu}
    with _signals_request_stop(out), child_process(command, log, variables) as process, ExitStack() as stack:
        display = _Display(stage, out, stack)
        while process.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(timeout=0.5)
            # A shared file system that is away for a moment must not end the training.
            with suppress(OSError, UserError):
                if launch.node_rank == 0:
                    relay_warnings(out)
                if _failures(exchange):
                    break
                if launch.node_rank == 0:
                    display.refresh(final=process.returncode is not None)
    outcomes = _outcomes(exchange)
    failures = _failures(exchange)
    if not failures and (process.returncode or len(outcomes) < launch.processes_per_node):
        raise StageFailed(stage, last_error(log), log)
    outcome = (failures or outcomes)[0]
    match outcome.state:
        case "finished":
            return
        case "paused":
            raise Paused(outcome.message)
        case "refused":
            raise UserError(outcome.message)
        case "failed":
            raise StageFailed(stage, outcome.message, log)
        case _:
            assert_never(outcome.state)


def _torchrun(launch: Launch) -> list[str]:
    rendezvous = [f"--master-addr={launch.master_address}", f"--master-port={launch.master_port}"]
    if not launch.master_port:
        rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return [
        *(launch.python, "-m", "torch.distributed.run"),
        f"--nnodes={launch.nodes}",
        f"--node-rank={launch.node_rank}",
        f"--nproc-per-node={launch.processes_per_node}",
        # Without SIGTERM, which must leave the workers time to save.
        "--signals-to-handle=SIGINT,SIGHUP,SIGQUIT",
        *rendezvous,
    ]


def _defaults(launch: Launch) -> dict[str, str]:
    threads = max(1, usable_cores() // launch.processes_per_node)
    defaults = {"OMP_NUM_THREADS": str(threads), "PYTHONUNBUFFERED": "1", **SHARED_CORES}
    if launch.master_address.startswith("127.") and sys.platform == "linux":
        defaults["GLOO_SOCKET_IFNAME"] = "lo"
    return defaults


def _outcomes(exchange: Path) -> list[Outcome]:
    """Oldest first: the first failure is the cause, and later ones are its peers losing contact."""
    files = sorted(exchange.glob("outcome-*.json"), key=lambda file: file.stat().st_mtime_ns)
    return [Outcome.load(file) for file in files]


def _failures(exchange: Path) -> list[Outcome]:
    return [outcome for outcome in _outcomes(exchange) if outcome.state in ("refused", "failed")]


@contextmanager
def _signals_request_stop(out: Path) -> Iterator[None]:
    def request_stop(number: int, frame: object) -> None:
        stop_file(out).touch()
        say(f"Got {signal.Signals(number).name}: saving a checkpoint, then stopping.")

    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, request_stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class _Display:
    """Shows the training log as progress, from when the trainer has opened it."""

    def __init__(self, stage: str, out: Path, stack: ExitStack) -> None:
        self._stage, self._out, self._stack = stage, out, stack
        self._advance: Advance | None = None
        self._step = 0
        self._next_refresh = 0.0

    def refresh(self, final: bool) -> None:
        started = time.monotonic()
        if started < self._next_refresh and not final:
            return
        total, records = read_log(self._out)
        # Weeks of training make a long log; reading it must stay a small share of one core.
        self._next_refresh = started + 50 * (time.monotonic() - started)
        last = next((record for record in reversed(records) if record.loss is not None), None)
        if last is None:
            return
        self._advance = self._advance or self._stack.enter_context(progress(self._stage, total))
        left = f", {duration(last.seconds_left)} left" if last.seconds_left else ""
        figure = f"loss {last.loss:.4f}" if last.reward is None else f"reward {last.reward:.3f}"
        self._advance(last.step - self._step, figure + left)
        self._step = last.step
