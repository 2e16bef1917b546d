"""The module that torchrun starts on every rank."""

from touchstone_core.errors import TouchstoneError
from touchstone_core.training.worker import worker_main
from touchstone_sft.job import TuningJob


def work(job: TuningJob) -> None:
    import torch

    if not torch.cuda.is_available():
        from touchstone_sft.engine.patches import adapt_to_cpu

        adapt_to_cpu()
    from touchstone_sft.engine.workflow import train

    try:
        train(job)
    except torch.OutOfMemoryError as error:
        raise TouchstoneError(
            "A GPU ran out of memory. Lower sft.micro_batch_size, with which tuning goes on from its last "
            "checkpoint, or raise sft.zero_stage, with which it starts again."
        ) from error


def _work_and_leave(job: TuningJob) -> None:
    import torch.distributed

    work(job)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    worker_main(TuningJob, _work_and_leave)
