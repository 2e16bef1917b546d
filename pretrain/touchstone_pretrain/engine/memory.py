"""When the card is too small: making room after a fallback, and explaining what is left."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

from touchstone_core.errors import TouchstoneError
from touchstone_core.models import ModelShape
from touchstone_pretrain.engine.kernels.choice import Kernels
from touchstone_pretrain.engine.world import card_memory, from_all
from touchstone_pretrain.estimate import MEMORY_CURE, fullest_memory
from touchstone_pretrain.settings import PretrainSettings

_GIB = 2**30


def make_room(
    settings: PretrainSettings, shape: ModelShape, kernels: Kernels, warn: Callable[[str], None]
) -> PretrainSettings:
    """The settings to train with. Recomputation makes up for fast paths that `plan` counted on in vain."""
    lean = kernels.compiled and kernels.chunked_loss and kernels.packed_attention
    if lean or not settings.fast_kernels or settings.precision != "bf16":
        return settings
    settings = settings.model_copy(update={"fast_kernels": False})
    card, layers = min(from_all(card_memory())), shape.num_hidden_layers // settings.pipeline_parallel
    counts = range(settings.recomputed(layers), layers + 1)
    options = (settings.model_copy(update={"recompute_layers": count}) for count in counts)
    fitting = next((each for each in options if _needed(each, shape) <= card), settings)
    if fitting.recomputed(layers) > settings.recomputed(layers):
        warn(
            f"Without all its fast paths, pretraining needs about {_needed(settings, shape) / _GIB:.0f} GiB "
            f"of a GPU that has {card / _GIB:.0f}. So it recomputes {fitting.recompute_layers} layers, which "
            "takes longer and gives the same result."
        )
    return fitting


@contextmanager
def explaining_out_of_memory(settings: PretrainSettings, shape: ModelShape) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise TouchstoneError(
            f"A GPU of {card_memory() / _GIB:.0f} GiB ran out of memory, where pretraining should need about "
            f"{_needed(settings, shape) / _GIB:.0f}. {MEMORY_CURE} Training goes on from its last checkpoint "
            "with any of them changed."
        ) from error


def _needed(settings: PretrainSettings, shape: ModelShape) -> int:
    return fullest_memory(settings, shape, dist.get_world_size()).total
