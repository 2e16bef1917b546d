"""The files that ship with the package, today's and those that earlier runs began with.

The built-in configs, the sample, the toy and the list of benchmark datasets make up an edition. Before one
of them changes, it is copied into `configs/earlier/<edition>/`, which starts the next edition.
"""

from functools import cache
from pathlib import Path

from touchstone_core.progress import say

_PACKAGE = Path(__file__).parent
SAMPLE = _PACKAGE / "sample"
# The rows that the quickstart learns. In the sample they would change the tiny model, which is made of it.
TOY = _PACKAGE / "toy"
# A wheel carries the configs inside the package; a checkout keeps them at its root.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parents[1] / "configs"
_EARLIER = CONFIGS / "earlier"
LATEST_EDITION = 1 + sum(folder.name.isdigit() for folder in _EARLIER.iterdir())


def earlier_copy(name: str, edition: int) -> Path | None:
    """`name` as it was in an edition. None if it has not changed since."""
    copies = (_EARLIER / str(each) / name for each in range(edition, LATEST_EDITION))
    return next((copy for copy in copies if copy.exists()), None)


def packaged_config(name: str, edition: int) -> Path:
    if copy := earlier_copy(name, edition):
        say_newer(f"built-in {name}")
    return copy or CONFIGS / name


def packaged_sample(edition: int) -> Path:
    if copy := earlier_copy("sample", edition):
        say_newer("sample")
    return copy or SAMPLE


def packaged_toy(edition: int) -> Path:
    if copy := earlier_copy("toy", edition):
        say_newer("toy")
    return copy or TOY


def is_packaged(path: Path | None) -> bool:
    """Whether it is part of the sample or the toy of any edition, whose rows are all made up."""
    return path is not None and any(
        path.resolve().is_relative_to(folder.resolve()) for folder in (SAMPLE, TOY, _EARLIER)
    )


@cache
def say_newer(what: str) -> None:
    say(
        f"This release has a newer {what}. The run keeps the one that it began with; --upgrade takes the new."
    )
