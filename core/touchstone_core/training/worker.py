"""The inside of a training process that `launch.run_workers` started."""

import os
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel

from touchstone_core.errors import Paused, TouchstoneError, UserError
from touchstone_core.processes import exit_with_parent
from touchstone_core.progress import warn
from touchstone_core.startup import spare_garbage_collection
from touchstone_core.store.atomic import write_text
from touchstone_core.store.stored import Stored

JobT = TypeVar("JobT", bound=BaseModel)
NEEDS_GPU = "TOUCHSTONE_NEEDS_GPU"


class Outcome(Stored):
    FORMAT = "touchstone-worker-outcome"

    state: Literal["finished", "paused", "refused", "failed"]
    message: str = ""


def stop_file(stage: Path) -> Path:
    return stage / "stop-requested"


def stop_requested(stage: Path) -> bool:
    """Ask on rank 0 and broadcast the answer, so that all ranks save the same step. Then raise `Paused`.

    The request is a file because torchrun does not pass a signal on to its workers.
    """
    return stop_file(stage).exists()


def warn_user(stage: Path, message: str) -> None:
    """Call on rank 0. Its output goes only to a log, so the launcher repeats this where the user looks."""
    warn(message)
    write_text(stage / "logs" / f"{time.time_ns()}.warning", message)


def relay_warnings(stage: Path) -> None:
    for file in sorted((stage / "logs").glob("*.warning")):
        warn(file.read_text(encoding="utf-8"))
        file.unlink()


def worker_main(job_type: type[JobT], work: Callable[[JobT], None]) -> None:
    """Run `work` on the job named on the command line, and tell the launcher how it ended."""
    spare_garbage_collection()
    job_file = Path(sys.argv[1])
    if (parent := os.getppid()) == 1:
        sys.exit("torchrun ended before this worker began.")
    exit_with_parent(parent)
    try:
        if os.environ.get(NEEDS_GPU):
            _require_cuda()
        work(job_type.model_validate_json(job_file.read_bytes()))
        outcome = Outcome(state="finished")
    except Paused as pause:
        outcome = Outcome(state="paused", message=str(pause))
    except UserError as error:
        outcome = Outcome(state="refused", message=str(error))
    except Exception as error:
        traceback.print_exc()
        kind = "" if isinstance(error, TouchstoneError) else f"{type(error).__name__}: "
        outcome = Outcome(state="failed", message=f"{kind}{error}")
    outcome.save(job_file.with_name(f"outcome-{os.environ.get('LOCAL_RANK', '0')}.json"))
    sys.exit(0 if outcome.state in ("finished", "paused") else 1)


def _require_cuda() -> None:
    import torch

    if not torch.cuda.is_available():
        raise UserError(
            "This stage was given GPUs, and PyTorch can use none. Check the driver against PyTorch's CUDA "
            f"version ({torch.version.cuda}), and that a container is started with GPU support."
        )
