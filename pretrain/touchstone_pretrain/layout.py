"""Which parallel layouts and batch sizes fit a model and a number of processes."""

import math

from touchstone_core.errors import UserError
from touchstone_core.models import ModelShape
from touchstone_core.training.batches import check_batch, nearest
from touchstone_pretrain.settings import PretrainSettings


def data_parallel(settings: PretrainSettings, world_size: int) -> int:
    return world_size // (settings.tensor_parallel * settings.pipeline_parallel)


def check_layout(settings: PretrainSettings, shape: ModelShape, world_size: int) -> None:
    """Refuse what cannot run, and name the nearest values that can."""
    if settings.sequence_length > shape.max_position_embeddings:
        raise UserError(
            f"pretrain.sequence_length is {settings.sequence_length}, but the model has "
            f"{shape.max_position_embeddings} positions. Nearest valid: {shape.max_position_embeddings}."
        )
    if settings.transformer_engine and settings.precision != "bf16":
        raise UserError("pretrain.transformer_engine needs pretrain.precision=bf16. Unset it for fp32.")
    _check_splits(settings, shape, world_size)
    check_batch("pretrain", settings, data_parallel(settings, world_size))


def _check_splits(settings: PretrainSettings, shape: ModelShape, world_size: int) -> None:
    tensor, pipeline = settings.tensor_parallel, settings.pipeline_parallel
    split_by_tensor = {
        "the model's key-value heads": shape.num_key_value_heads,
        "the model's intermediate size": shape.intermediate_size,
        "pretrain.sequence_length": settings.sequence_length,
        "the number of processes": world_size,
    }
    _check_divides("tensor_parallel", tensor, split_by_tensor)
    processes = "the number of processes" + (f" over tensor_parallel={tensor}" if tensor > 1 else "")
    split_by_pipeline = {"the model's layers": shape.num_hidden_layers, processes: world_size // tensor}
    _check_divides("pipeline_parallel", pipeline, split_by_pipeline)


def _check_divides(key: str, value: int, wholes: dict[str, int]) -> None:
    if unmet := [f"{name} ({whole})" for name, whole in wholes.items() if whole % value]:
        common = math.gcd(*wholes.values())
        valid = [part for part in range(1, common + 1) if common % part == 0]
        raise UserError(
            f"pretrain.{key} is {value}, which does not divide {' or '.join(unmet)}. "
            f"Nearest valid: {nearest(value, valid)}."
        )
