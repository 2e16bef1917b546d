"""Whether a global batch divides into whole micro batches on every data-parallel replica."""

from typing import Protocol

from touchstone_core.errors import UserError


class BatchSizes(Protocol):
    @property
    def global_batch_size(self) -> int: ...
    @property
    def micro_batch_size(self) -> int: ...


def check_batch(section: str, sizes: BatchSizes, replicas: int) -> None:
    """Refuses with the nearest valid values of the config section's keys."""
    batch, micro = sizes.global_batch_size, sizes.micro_batch_size
    unit = replicas * micro
    if batch % unit == 0:
        return
    below = batch // unit * unit
    cure = "Nearest valid: " + " or ".join(str(size) for size in (below, below + unit) if size)
    if batch % replicas == 0:
        share = batch // replicas
        divisors = [size for size in range(1, share + 1) if share % size == 0]
        cure += f"; or set {section}.micro_batch_size to {nearest(micro, divisors)}"
    raise UserError(
        f"{section}.global_batch_size is {batch}, which is not a multiple of {unit} "
        f"({replicas} data-parallel replicas x micro_batch_size {micro}). {cure}."
    )


def nearest(value: int, valid: list[int]) -> str:
    """The neighbours of `value` in an ascending list, for a message."""
    neighbours = [each for each in valid if each < value][-1:] + [each for each in valid if each > value][:1]
    return " or ".join(map(str, neighbours))
