"""The record of a backend. `--help` reads it, so it imports nothing heavy."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from touchstone_eval.backends.model import Model
    from touchstone_eval.settings import ModelSettings


@dataclass(frozen=True)
class Backend:
    name: str
    # Takes the model's folder or name, the settings, and a folder for logs.
    open: Callable[[str | Path, "ModelSettings", Path], "Model"]
    # Whether it runs weights on this machine. Only then can it give likelihoods, or evaluate a checkpoint.
    local: bool
    # Raises ValueError for settings that it cannot honour.
    check_settings: Callable[["ModelSettings"], None] = lambda settings: None
    # Raises UserError for a missing library or program.
    check_installation: Callable[["ModelSettings"], None] = lambda settings: None
