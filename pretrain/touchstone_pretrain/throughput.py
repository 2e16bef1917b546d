"""The arithmetic that a token costs, and the share of a GPU's peak that a speed amounts to (MFU)."""

from touchstone_core.gpus import find_gpu
from touchstone_core.models import ModelShape


def flops_per_token(shape: ModelShape, sequence_length: int) -> int:
    """Forward and backward, as MFU is usually counted: attention without its mask, and no recomputation."""
    multiplied = shape.num_hidden_layers * shape.layer_parameters + shape.embedding_parameters
    return 6 * multiplied + 12 * shape.num_hidden_layers * shape.query_size * sequence_length


def megatron_flops(shape: ModelShape, document_lengths: list[int]) -> int:
    """As Megatron-LM counts packed rows: only the causal half of attention, and only within documents."""
    layers = shape.num_hidden_layers
    multiplied = layers * shape.layer_matrix_parameters + shape.embedding_parameters
    return 6 * sum(length * (multiplied + layers * shape.query_size * length) for length in document_lengths)


def mfu(flops_per_second: float, device_name: str, precision: str) -> float | None:
    """None where the peak is not known: a guess would give a figure that looks measured."""
    gpu = find_gpu(device_name)
    return flops_per_second / gpu.peak_flops if gpu and precision == "bf16" else None
