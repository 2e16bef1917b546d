"""One training process. torchrun starts it."""

from touchstone_core.training.worker import worker_main
from touchstone_pretrain.job import PretrainJob


def _work(job: PretrainJob) -> None:
    from touchstone_pretrain.engine.loop import train
    from touchstone_pretrain.engine.world import process_group

    with process_group():
        train(job)


if __name__ == "__main__":
    worker_main(PretrainJob, _work)
