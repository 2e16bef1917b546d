"""The training processes: their device, their groups, and how they agree."""

import math
import os
import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.tensor_parallel.random import model_parallel_cuda_manual_seed

from touchstone_core.errors import UserError
from touchstone_pretrain.engine import patches
from touchstone_pretrain.settings import PretrainSettings

T = TypeVar("T")
# The others wait this long while the first process indexes a corpus or syncs a checkpoint to disk.
_TIMEOUT_MINUTES = 60


def on_gpu() -> bool:
    return torch.cuda.is_available()


def device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if on_gpu() else torch.device("cpu")


def device_name() -> str:
    return torch.cuda.get_device_name() if on_gpu() else "CPU"


def card_memory() -> float:
    """In bytes. A CPU's memory is taken to be enough."""
    return torch.cuda.get_device_properties(device()).total_memory if on_gpu() else math.inf


def peak_memory() -> int:
    """Bytes of this process: its GPU's tensors, or on a CPU all that it has had resident."""
    if on_gpu():
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def reset_peak_memory() -> None:
    if on_gpu():
        torch.cuda.reset_peak_memory_stats()


@contextmanager
def process_group() -> Iterator[None]:
    """Join the processes that torchrun started."""
    timeout = timedelta(minutes=_TIMEOUT_MINUTES)
    if on_gpu():
        local_rank, gpus = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
        if local_rank >= gpus:
            raise UserError(f"This node has {gpus} GPUs, fewer than its training processes. Start fewer.")
        torch.cuda.set_device(local_rank)
        dist.init_process_group("nccl", timeout=timeout)
    else:
        patches.run_on_cpu()
        dist.init_process_group("gloo", timeout=timeout)
    yield
    # Not after a failure, when it would wait for peers that are stuck.
    dist.destroy_process_group()


@contextmanager
def model_parallel(settings: PretrainSettings, seed: int) -> Iterator[None]:
    parallel_state.initialize_model_parallel(
        tensor_model_parallel_size=settings.tensor_parallel,
        pipeline_model_parallel_size=settings.pipeline_parallel,
        distributed_timeout_minutes=_TIMEOUT_MINUTES,
        create_gloo_process_groups=False,
    )
    model_parallel_cuda_manual_seed(seed)
    yield
    parallel_state.destroy_model_parallel()


def is_first() -> bool:
    return dist.get_rank() == 0


def on_first(work: Callable[[], T]) -> T:
    """Do `work` in the first process. All get its result, or its refusal, so that no node is left waiting."""
    outcome: list[Any] = [None, None]
    if is_first():
        try:
            outcome[0] = work()
        except UserError as error:
            outcome[1] = str(error)
    dist.broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise UserError(outcome[1])
    result: T = outcome[0]
    return result


def from_all(value: T) -> list[T]:
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def my_share(items: list[T]) -> list[T]:
    return items[dist.get_rank() :: dist.get_world_size()]
