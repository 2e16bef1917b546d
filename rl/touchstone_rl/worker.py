"""The module that torchrun starts on every rank."""

import os
import sys

from touchstone_core.errors import TouchstoneError
from touchstone_core.training.worker import worker_main
from touchstone_rl.install import prefer_own_libraries, problems, refuse
from touchstone_rl.job import RlJob


def work(job: RlJob) -> None:
    prefer_own_libraries()
    import torch

    gpus = torch.cuda.is_available()
    if problem := problems(gpus=gpus):
        refuse(sys.executable, problem, gpus=gpus)
    from touchstone_rl.engine.workflow import train

    try:
        train(job)
    except torch.OutOfMemoryError as error:
        raise TouchstoneError(
            "A GPU ran out of memory. Lower rl.micro_batch_size or rl.vllm_memory_share, with which RL goes "
            "on from its last checkpoint, or set rl.zero_stage to 3, with which it starts again."
        ) from error


if __name__ == "__main__":
    try:
        worker_main(RlJob, work)
    except SystemExit as end:
        # All is saved. Unloading vLLM's allocator and process groups could only turn that into a failure.
        os._exit(1 if end.code else 0)
