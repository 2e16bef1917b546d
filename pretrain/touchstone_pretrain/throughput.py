"""The arithmetic that a token costs, and the share of a GPU's peak that a speed amounts to (MFU)."""

import re

from touchstone_core.models import ModelShape

A100_FLOPS = 312e12
# Dense bf16 peaks from NVIDIA's data sheets. The first pattern that matches a device's name holds.
_PEAK_FLOPS = {
    r"\bA[18]00\b": A100_FLOPS,
    r"\bH[18]00 PCIe\b": 756e12,
    r"\bH[12]00 NVL\b": 835e12,
    r"\bH100\b.*\b(HBM3|SXM)|\bH200$": 989e12,
}


def flops_per_token(shape: ModelShape, sequence_length: int) -> int:
    """Forward and backward, as MFU is usually counted: attention without its mask, and no recomputation."""
    multiplied = shape.num_hidden_layers * shape.layer_parameters + shape.embedding_parameters
    return 6 * multiplied + 12 * shape.num_hidden_layers * shape.query_size * sequence_length


def mfu(flops_per_second: float, device_name: str, precision: str) -> float | None:
    """None where the peak is not known: a guess would give a figure that looks measured."""
    if precision != "bf16" or "MIG" in device_name:
        return None
    peaks = (peak for pattern, peak in _PEAK_FLOPS.items() if re.search(pattern, device_name))
    return next((flops_per_second / peak for peak in peaks), None)
