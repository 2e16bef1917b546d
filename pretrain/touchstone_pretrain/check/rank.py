"""One GPU plays the first rank of a large run: its real tensors and kernels, with no peers to talk to."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

from touchstone_core.errors import TouchstoneError, UserError
from touchstone_core.progress import say, warn
from touchstone_pretrain.check.node import Measurement, NodeReport
from touchstone_pretrain.engine import patches
from touchstone_pretrain.engine.data import PackedSequence
from touchstone_pretrain.engine.kernels.choice import PORTABLE, Kernels
from touchstone_pretrain.engine.kernels.comparison import (
    KernelComparison,
    confirm_kernels,
    unsplit,
)
from touchstone_pretrain.engine.trainer import Trainer
from touchstone_pretrain.engine.world import (
    device_name,
    model_parallel,
    on_gpu,
    peak_memory,
    reset_peak_memory,
)
from touchstone_pretrain.estimate import stage_memory
from touchstone_pretrain.layout import check_layout
from touchstone_pretrain.model_config import ModelConfig
from touchstone_pretrain.settings import PretrainSettings
from touchstone_pretrain.throughput import flops_per_token, megatron_flops, mfu

# How many documents share a sequence: of 4,096 tokens, documents of 2,048 and of 128 on average.
_DOCUMENTS = {"long": 2, "short": 32}
_TIMED_STEPS = 2
# Two sets of a whole 7B model's gradients would not fit on one card.
_COMPARED_LAYERS = 4
_GIB = 2**30


@contextmanager
def alone_as_rank(rank: int, world_size: int) -> Iterator[None]:
    """Collectives return at once and reach no other process."""
    dist.init_process_group("fake", rank=rank, world_size=world_size, store=FakeStore())
    try:
        yield
    finally:
        dist.destroy_process_group()


def check_rank(config: ModelConfig, settings: PretrainSettings, world_size: int) -> NodeReport:
    """Compare the fast path with the plain one, then train whole steps on random weights and tokens."""
    check_layout(settings, config.shape, world_size)
    if settings.pipeline_parallel > 1:
        raise UserError(
            "--as-rank-of cannot play a pipeline stage, which waits for the others' activations. "
            "Set pretrain.pipeline_parallel=1, or check a whole node without --as-rank-of."
        )
    if not on_gpu():
        patches.run_on_cpu()
    patches.skip_weight_gathering()
    with alone_as_rank(0, world_size):
        say("Comparing the fast path's loss and gradients with the plain path's.")
        warnings: list[str] = []
        kernels = confirm_kernels(config, settings, warnings.append) if on_gpu() else PORTABLE
        for warning in warnings:
            warn(warning)
        if kernels.transformer_engine and settings.tensor_parallel > 1:
            raise UserError(
                "--as-rank-of cannot play Transformer Engine's sequence parallelism, which needs the other "
                "ranks' activations. Set pretrain.tensor_parallel=1 or pretrain.transformer_engine=false."
            )
        measurements = {"kernel_warnings": Measurement(len(warnings), 0)}
        try:
            measurements |= _compare(config, settings, kernels)
            gc.collect()
            torch.cuda.empty_cache()
            with model_parallel(settings, 0):
                measurements |= _measure(
                    Trainer(config, settings, kernels, steps=1000, base=None), world_size
                )
        except torch.OutOfMemoryError as error:
            raise TouchstoneError(
                f"One rank of {world_size} does not fit on this card. Lower pretrain.micro_batch_size, or "
                f"raise pretrain.recompute_layers or pretrain.tensor_parallel. {error}"
            ) from None
    return NodeReport(device_name(), 1, config.shape.parameters, measurements, kernels.names)


def _compare(config: ModelConfig, settings: PretrainSettings, kernels: Kernels) -> dict[str, Measurement]:
    """Unlike the start-up check, with the whole vocabulary."""
    layers = min(config.shape.num_hidden_layers, _COMPARED_LAYERS)
    shallow = replace(config, shape=config.shape.model_copy(update={"num_hidden_layers": layers}))
    with model_parallel(unsplit(settings), 0):
        loss, gradient = KernelComparison(shallow, unsplit(settings)).differences(kernels)
    return {
        "fast_loss_difference": Measurement(loss.value, loss.limit),
        "fast_gradient_difference": Measurement(gradient.value, gradient.limit),
    }


def _measure(trainer: Trainer, world_size: int) -> dict[str, Measurement]:
    settings, shape, random = trainer.settings, trainer.shape, np.random.default_rng(0)
    length, share = settings.sequence_length, settings.global_batch_size // trainer.replicas

    def batch(count: int, documents: int) -> list[PackedSequence]:
        return [PackedSequence.random(random, shape.vocab_size, length, documents) for _ in range(count)]

    reset_peak_memory()
    # This compiles the kernels and makes the optimizer's state.
    trainer.train_step(batch(settings.micro_batch_size, 1))
    measurements = {}
    for kind, documents in _DOCUMENTS.items():
        say(f"Timing {_TIMED_STEPS} steps of {share} sequences with {kind} documents.")
        steps = [batch(share, documents) for _ in range(_TIMED_STEPS)]
        started = time.perf_counter()
        for sequences in steps:
            trainer.train_step(sequences)
        torch.cuda.synchronize()
        # Tensor-parallel ranks share their sequences.
        gpu_seconds = (time.perf_counter() - started) * settings.tensor_parallel
        lengths = [each for sequences in steps for sequence in sequences for each in sequence.lengths]
        measurements[f"{kind}_tokens_per_second"] = Measurement(sum(lengths) / gpu_seconds)
        counts = {"mfu": sum(lengths) * flops_per_token(shape, length)}
        for name, flops in (counts | {"megatron_mfu": megatron_flops(shape, lengths)}).items():
            measurements[f"{kind}_{name}"] = Measurement(
                mfu(flops / gpu_seconds, device_name(), settings.precision)
            )
    estimate = stage_memory(settings, shape, world_size, 0)
    return measurements | {
        # A CPU process's memory is mostly its libraries, which the estimate does not count.
        "peak_memory_gb": Measurement(peak_memory() / _GIB, estimate.total / _GIB if on_gpu() else None),
        "reserved_memory_gb": Measurement(torch.cuda.max_memory_reserved() / _GIB if on_gpu() else None),
        "estimated_tensors_gb": Measurement(estimate.tensors / _GIB),
        "estimated_memory_gb": Measurement(estimate.total / _GIB),
    }
