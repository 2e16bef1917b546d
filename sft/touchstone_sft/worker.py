"""The module that torchrun starts on every rank."""

from touchstone_core.training.worker import worker_main
from touchstone_sft.job import TuningJob


def work(job: TuningJob) -> None:
    import torch

    if not torch.cuda.is_available():
        from touchstone_sft.engine.patches import adapt_to_cpu

        adapt_to_cpu()
    from touchstone_sft.engine.workflow import train

    train(job)


def _work_and_leave(job: TuningJob) -> None:
    import torch.distributed

    work(job)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    worker_main(TuningJob, _work_and_leave)
