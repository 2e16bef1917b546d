"""Each way of merging, in mergekit's terms. Its tensors are the base, the trained and the Instruct one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# mergekit holds a whole shard in memory before it writes it.
SHARD_BYTES = 5 * 10**9


@dataclass(frozen=True)
class Method:
    # For the report and the model card. `{density}` is filled in.
    description: str
    # The arguments of mergekit's `merge_tensors`, from the weight and the density.
    arguments: Callable[[float, float], dict[str, Any]]
    # Main memory at the peak, in fp32 copies of the largest tensor.
    copies: int
    # The weight that gives the trained model back.
    unmerged_weight: float | None = None


METHODS = {
    "linear": Method(
        "base + weight × (trained − base)",
        lambda weight, _: {"method": "linear", "parameters": {"weight": [1 - weight, weight]}},
        copies=5,
        unmerged_weight=1,
    ),
    "ties": Method(
        "base + weight × the TIES mean of the differences from it, at density {density:g}",
        # mergekit divides by the models' own weights, so ours must be its `lambda`.
        lambda weight, density: {
            "method": "ties",
            "base_index": 0,
            "parameters": {"weight": 1.0, "density": density, "lambda": weight},
        },
        copies=14,
    ),
    "instruct": Method(
        "trained + weight × (Instruct − base)",
        lambda weight, _: {
            "method": "task_arithmetic",
            "base_index": 0,
            "parameters": {"weight": [1.0, weight]},
        },
        copies=9,
    ),
}
