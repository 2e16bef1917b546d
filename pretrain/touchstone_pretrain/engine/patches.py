"""Every patch of megatron-core, and every use of its private names. Read these again at each new release.

Imports are inside the functions, as the first patch must come before Megatron is imported.
"""

import queue
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils._device import _device_constructors


@cache
def hide_broken_transformer_engine() -> str | None:
    """Returns why it does not import, if it is installed and does not.

    Megatron would swallow an ImportError, crash on any other, and use the parts of it that did import.
    """
    if not find_spec("transformer_engine"):
        return None
    try:
        import_module("transformer_engine.pytorch")
    except Exception as error:  # A build for another PyTorch or CUDA fails in many ways.
        for name in {"transformer_engine", *sys.modules}:
            if name.partition(".")[0] == "transformer_engine":
                sys.modules[name] = None  # type: ignore[assignment]
        return f"{type(error).__name__}: {error}".splitlines()[0]
    return None


def accumulate_gradients_in_place() -> None:
    """Megatron's own linear layers do that only through Apex. PyTorch can call the same cuBLAS routine."""
    from megatron.core.tensor_parallel import layers

    layers._grad_accum_fusion_available = True
    layers.fused_weight_gradient_mlp_cuda = SimpleNamespace(wgrad_gemm_accum_fp32=_add_weight_gradient)


def _add_weight_gradient(inputs: torch.Tensor, gradients: torch.Tensor, total: torch.Tensor) -> None:
    if total.is_cuda:
        torch.addmm(total, gradients.t(), inputs, out_dtype=torch.float32, out=total)
    else:
        total.addmm_(gradients.t().float(), inputs.float())


def save_without_a_helper_process() -> None:
    """Megatron would start a process to hold this queue, which a synchronous save does not need."""
    from megatron.core.dist_checkpointing.strategies import filesystem_async

    filesystem_async._results_queue = queue.Queue()


def skip_weight_gathering() -> None:
    """For a rank without peers. PyTorch's fake all-gather would fill their weights with copies of its own."""
    from megatron.core.distributed.param_and_grad_buffer import _ParamAndGradBucketGroup

    _ParamAndGradBucketGroup.start_param_sync = lambda *_, **__: None


def shard_start(distributed_optimizer: Any, parameter: torch.nn.Parameter) -> int:
    """Where the part of a flattened parameter that this replica updates begins."""
    return int(distributed_optimizer._get_model_param_range_map(parameter)["param"].start)


@cache
def run_on_cpu() -> None:
    """Megatron names CUDA directly in places. Never called on a GPU."""
    from megatron.core.tensor_parallel import random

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
