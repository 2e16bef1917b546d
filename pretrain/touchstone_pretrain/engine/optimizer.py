"""Megatron's AdamW and schedule, and the optimizer's state as shards that any layout can load."""

from collections.abc import Iterator
from typing import Any

import torch
from megatron.core import parallel_state
from megatron.core.dist_checkpointing import ShardedTensor
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler

from touchstone_core.models import ModelShape
from touchstone_pretrain.engine.model import mapped_parameters
from touchstone_pretrain.engine.patches import shard_start
from touchstone_pretrain.settings import PretrainSettings

_MOMENTS = ("exp_avg", "exp_avg_sq")


def build_optimizer(wrapped: Any, settings: PretrainSettings) -> Any:
    config = OptimizerConfig(
        lr=settings.learning_rate,
        min_lr=settings.learning_rate * settings.final_learning_rate_ratio,
        weight_decay=settings.weight_decay,
        adam_beta1=settings.adam_beta1,
        adam_beta2=settings.adam_beta2,
        clip_grad=settings.max_gradient_norm,
        bf16=wrapped.config.bf16,
        params_dtype=wrapped.config.params_dtype,
        use_distributed_optimizer=wrapped.ddp_config.use_distributed_optimizer,
        overlap_param_gather=wrapped.ddp_config.overlap_param_gather,
    )
    optimizer = get_megatron_optimizer(config, [wrapped], use_gloo_process_groups=False)
    if isinstance(adam := _adam(optimizer), torch.optim.AdamW):
        # Megatron's stand-in for Transformer Engine's Adam. Unfused, it copies the state at each step.
        for group in adam.param_groups:
            group["fused"] = True
    return optimizer


def build_schedule(optimizer: Any, settings: PretrainSettings, steps: int) -> Any:
    return OptimizerParamScheduler(
        optimizer,
        init_lr=0.0,
        max_lr=optimizer.config.lr,
        min_lr=optimizer.config.min_lr,
        lr_warmup_steps=min(round(settings.warmup_ratio * steps), steps - 1),
        lr_decay_steps=steps,
        lr_decay_style="cosine",
        start_wd=settings.weight_decay,
        end_wd=settings.weight_decay,
        wd_incr_steps=steps,
        wd_incr_style="constant",
    )


def prepare_to_load(optimizer: Any, step: int) -> None:
    """Give a fresh optimizer the step count, and moments for a checkpoint to fill."""
    adam = _adam(optimizer)
    for group in adam.param_groups:
        for parameter in group["params"]:
            adam.state[parameter] = {moment: torch.zeros_like(parameter) for moment in _MOMENTS}
            if isinstance(adam, torch.optim.AdamW):
                adam.state[parameter]["step"] = torch.tensor(float(step), device=parameter.device)
        # Where Transformer Engine's and Apex's Adam count.
        group["step"] = step


def sharded_state(optimizer: Any, model: Any, shape: ModelShape) -> dict[str, Any]:
    """Views of this process's moments and fp32 weights, as boxes of the Hugging Face tensors.

    Megatron's own reshardable format gathers the whole state in the host memory of every process (91 GB
    each for an unsplit 7B model), and without Transformer Engine it restores a wrong step count.
    """
    adam, shards = _adam(optimizer), {}
    owned = {parameter: rest for parameter, *rest in _owned(optimizer, model)}
    for parameter, parts in mapped_parameters(model, shape):
        if parameter not in owned:
            continue
        main, start = owned[parameter]
        tensors = {moment: adam.state[main][moment] for moment in _MOMENTS}
        if parameter.dtype != torch.float32:
            tensors["weight"] = main
        for piece in (box for part in parts for box in part.within(start, start + main.numel())):
            for kind, tensor in tensors.items():
                shards[f"{kind}.{piece.name}.{piece.offset}"] = ShardedTensor(
                    key=f"{kind}.{piece.name}",
                    data=tensor.detach().view(-1)[piece.start - start : piece.stop - start].view(piece.size),
                    dtype=torch.float32,
                    local_shape=piece.size,
                    global_shape=piece.whole,
                    global_offset=piece.offset,
                    axis_fragmentations=None,
                    replica_id=_replica(parameter, piece.name),
                )
    return shards


def _replica(parameter: torch.nn.Parameter, name: str) -> int:
    """0 for the copy that is saved. Norms repeat across tensor ranks, and tied embeddings across stages."""
    if name.endswith("norm.weight"):
        return int(parallel_state.get_tensor_model_parallel_rank())
    return int(getattr(parameter, "shared", False))


def _owned(optimizer: Any, model: Any) -> Iterator[tuple[torch.nn.Parameter, Any, Any]]:
    """Each parameter updated here, the fp32 tensor that Adam sees of it, and where that starts in it."""
    (inner,) = optimizer.chained_optimizers
    if not inner.config.use_distributed_optimizer:
        yield from ((each, getattr(each, "main_param", each), 0) for each in model.parameters())
        return
    for parameter, (group, place) in inner.model_param_group_index_map.items():
        main = inner.optimizer.param_groups[group]["params"][place]
        yield parameter, main, shard_start(inner, parameter)


def _adam(optimizer: Any) -> Any:
    (inner,) = optimizer.chained_optimizers
    return inner.optimizer
