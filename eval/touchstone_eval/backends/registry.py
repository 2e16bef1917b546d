"""The table of backends."""

from pathlib import Path
from typing import TYPE_CHECKING

from touchstone_eval.backends.api import API
from touchstone_eval.backends.hf import TRANSFORMERS
from touchstone_eval.backends.vllm import VLLM

if TYPE_CHECKING:
    from touchstone_eval.backends.model import Model
    from touchstone_eval.settings import ModelSettings

BACKENDS = {backend.name: backend for backend in (TRANSFORMERS, VLLM, API)}


def open_model(source: str | Path, settings: "ModelSettings", logs: Path, name: str | None = None) -> "Model":
    """`name` is what results call the model: by default its hub or API name, or its folder's."""
    settings.check_installation()
    model = settings.runs_on.open(source, settings, logs)
    model.name = name or model.name
    return model
