"""A model run by vLLM, in a process and perhaps an environment of its own."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from touchstone_core.errors import UserError, require_extra
from touchstone_eval.backends.record import Backend

if TYPE_CHECKING:
    from touchstone_eval.backends.model import Model
    from touchstone_eval.settings import ModelSettings


def _open(source: str | Path, settings: "ModelSettings", logs: Path) -> "Model":
    from touchstone_eval.backends.vllm.model import VllmModel

    return VllmModel(source, settings, logs)


def _check_settings(settings: "ModelSettings") -> None:
    if settings.gpus == 0:
        raise ValueError("vLLM needs a GPU. Use the transformers backend on a CPU.")


def _check_installation(settings: "ModelSettings") -> None:
    require_extra("data", "Tokenizing prompts", "transformers")
    if settings.vllm.python and not shutil.which(settings.vllm.python):
        raise UserError(f"vllm.python is {settings.vllm.python}, which is not a program.")


VLLM = Backend(
    "vllm", _open, local=True, check_settings=_check_settings, check_installation=_check_installation
)
