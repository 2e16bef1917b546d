"""A model run by transformers."""

from pathlib import Path
from typing import TYPE_CHECKING

from touchstone_core.errors import require_extra
from touchstone_eval.backends.record import Backend

if TYPE_CHECKING:
    from touchstone_eval.backends.model import Model
    from touchstone_eval.settings import ModelSettings


def _open(source: str | Path, settings: "ModelSettings", logs: Path) -> "Model":
    from touchstone_eval.backends.hf.model import TransformersModel

    return TransformersModel(source, settings, logs)


def _check_installation(settings: "ModelSettings") -> None:
    require_extra("models", "The transformers backend", "torch", "transformers")


TRANSFORMERS = Backend("transformers", _open, local=True, check_installation=_check_installation)
