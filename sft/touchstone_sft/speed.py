"""How long a tuning step takes. Rows are short, so the kernels' speed is the smaller part of it.

The constants are assumptions, which no GPU has confirmed.
"""

from dataclasses import dataclass
from statistics import NormalDist, fmean

import numpy as np

from touchstone_core.gpus import Gpu
from touchstone_core.models import ModelShape
from touchstone_sft.batches import Batch, deal_by_tokens, padded_tokens, step_batches
from touchstone_sft.estimate import trainable_parameters
from touchstone_sft.settings import SftSettings

# Row lengths are taken as log-normal, with the mean of the paper's mix.
_MEAN_ROW_TOKENS, _LOG_DEVIATION = 150, 1.0
_SAMPLED_ROWS, _SAMPLED_STEPS = 2048, 32
_KERNEL_MFU = 0.5
# Python needs this long to start one layer's kernels for one pass, however few the tokens.
_LAUNCH_SECONDS = 0.001
# NVLink within a node, and an InfiniBand port a GPU between nodes.
_LINK_BYTES_PER_SECOND = 150e9
# AdamW, clipping and clearing move about 50 bytes a weight through memory of 2 TB/s.
_UPDATE_SECONDS_PER_WEIGHT = 25e-12


@dataclass(frozen=True)
class TuningSpeed:
    step_tokens: int
    step_seconds: float
    # By 6 FLOPs a weight and token, without padding and recomputation.
    mfu: float


def estimate_speed(
    settings: SftSettings, shape: ModelShape, ranks: int, max_length: int, gpu: Gpu, kernel_mfu: float | None
) -> TuningSpeed:
    """`kernel_mfu` is what the GPU reaches while it computes, as it does throughout pretraining."""
    lengths = _row_lengths(max_length)
    # Forward, backward for the activations, and where they apply, for the weights and recomputation.
    passes = 2 + (settings.method == "full") + settings.gradient_checkpointing
    token_seconds = 2 * passes * shape.parameters / ((kernel_mfu or _KERNEL_MFU) * gpu.peak_flops)
    least = passes * shape.num_hidden_layers * _LAUNCH_SECONDS

    def slowest_rank(batch: Batch) -> float:
        dealt = deal_by_tokens(batch, lengths, settings.micro_batch_size, ranks)
        return max(sum(max(least, token_seconds * padded_tokens(b, lengths)) for b in mine) for mine in dealt)

    batches = step_batches(lengths, _SAMPLED_STEPS, settings.global_batch_size, seed=0)
    trainable = trainable_parameters(settings, shape)
    seconds = (
        fmean(map(slowest_rank, batches))
        + _exchanged_bytes(settings, shape, ranks) / _LINK_BYTES_PER_SECOND
        + _UPDATE_SECONDS_PER_WEIGHT * trainable / (ranks if settings.zero_stage else 1)
    )
    tokens = round(fmean(lengths) * settings.global_batch_size)
    return TuningSpeed(tokens, seconds, 6 * shape.parameters * tokens / (seconds * ranks * gpu.peak_flops))


def _row_lengths(max_length: int) -> list[int]:
    normal = NormalDist(-(_LOG_DEVIATION**2) / 2, _LOG_DEVIATION)
    logs = [normal.inv_cdf((row + 0.5) / _SAMPLED_ROWS) for row in range(_SAMPLED_ROWS)]
    lengths: list[int] = np.ceil(_MEAN_ROW_TOKENS * np.exp(logs)).clip(max=max_length).astype(int).tolist()
    return lengths


def _exchanged_bytes(settings: SftSettings, shape: ModelShape, ranks: int) -> float:
    """What one rank sends in a step. An all-reduce sends its tensor twice, and a gather once."""
    width = 2 if settings.precision == "bf16" else 4
    trainable = trainable_parameters(settings, shape)
    micro_batches = settings.global_batch_size // settings.micro_batch_size // ranks
    by_stage = (
        8 * trainable,
        (8 + width) * trainable,
        (2 * micro_batches + 1) * width * trainable,
        micro_batches * width * (2 * shape.parameters + trainable),
    )
    return by_stage[settings.zero_stage] * (ranks - 1) / ranks
