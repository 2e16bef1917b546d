"""Lets megatron-core, which names CUDA directly in places, run on the CPU. Never loaded on a GPU."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from megatron.core.tensor_parallel import random
from torch.utils._device import _device_constructors


@cache
def run_on_cpu() -> None:
    # torch remembers these functions on first use. Were it to remember the wrappers below,
    # `with torch.device(...)` would miss them, and transformers would load garbage rotary frequencies.
    _device_constructors()
    replacements: list[tuple[Any, str, Any]] = [
        (torch.cuda, "current_device", lambda: "cpu"),
        (torch.cuda, "synchronize", lambda *_, **__: None),
        (torch.cuda, "current_stream", lambda *_, **__: torch.cpu.current_stream()),
        (torch.cuda, "manual_seed", torch.default_generator.manual_seed),
        (torch.cuda, "get_rng_state", lambda *_, **__: torch.get_rng_state()),
        (random, "_get_cuda_rng_state", lambda *_, **__: torch.get_rng_state()),
        (random, "_set_cuda_rng_state", lambda state, *_, **__: torch.set_rng_state(state)),
        (torch.Tensor, "cuda", lambda tensor, *_, **__: tensor),
        (torch.Tensor, "type", _cuda_type_for_optimizers(torch.Tensor.type)),
        *((torch, name, _on_cpu(getattr(torch, name))) for name in ("tensor", "zeros", "ones")),
    ]
    for owner, name, replacement in replacements:
        setattr(owner, name, replacement)


def _on_cpu(constructor: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    def construct(*arguments: Any, **options: Any) -> torch.Tensor:
        if str(options.get("device")).startswith("cuda"):
            options["device"] = "cpu"
        return constructor(*arguments, **options)

    return construct


def _cuda_type_for_optimizers(real: Callable[..., Any]) -> Callable[..., Any]:
    """Megatron's optimizers compare a parameter's type with names such as "torch.cuda.FloatTensor"."""

    def type_(*arguments: Any, **options: Any) -> Any:
        result = real(*arguments, **options)
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if isinstance(result, str) and caller.startswith("megatron.core.optimizer"):
            return result.replace("torch.", "torch.cuda.")
        return result

    return type_
