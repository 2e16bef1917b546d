"""What the process that talks to W&B is asked to do, and the surroundings that it gets."""

import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from touchstone_core.tracking.settings import WandbSettings
from touchstone_core.training.log import log_file

# Other WANDB_ variables would rename our runs, move their files or join them to the caller's own run.
_HONOURED = {
    *("API_KEY", "BASE_URL", "CONFIG_DIR", "CREDENTIALS_FILE", "IDENTITY_TOKEN_FILE"),
    *("INSECURE_DISABLE_SSL", "ENTITY", "TAGS", "NOTES"),
}
CHECKPOINT_AXIS = "checkpoint_step"


class Evaluation(BaseModel):
    step: int
    scores: dict[str, float]
    # Each as its columns and rows.
    tables: dict[str, tuple[list[str], list[list[Any]]]] = {}


class Request(BaseModel):
    """Training records to follow in `stage_folder`, or else checkpoints' scores and tables."""

    settings: WandbSettings
    run_folder: Path
    run_id: str
    group: str
    name: str
    network_seconds: float = 30.0
    config: dict[str, Any] = {}
    # Relative to the run's folder, which may move.
    stage_folder: Path | None = None
    evaluations: list[Evaluation] = []

    def file(self, suffix: str) -> Path:
        return notes_folder(self.run_folder) / f"{self.run_id}.{suffix}"


def wandb_folder(run_folder: Path) -> Path:
    return run_folder.absolute() / "wandb"


def notes_folder(run_folder: Path) -> Path:
    """Our own locks, logs and marks, by W&B run id."""
    return wandb_folder(run_folder) / "touchstone"


def server_id(run_folder: Path, run_id: str) -> str:
    """W&B never takes a deleted run's id again, so `sync --new-ids` can have stored another."""
    new = notes_folder(run_folder) / f"{run_id}.id"
    return new.read_text() if new.exists() else run_id


def log_stamp(stage_folder: Path) -> str:
    """Changes whenever the stage's training log does. Empty while there is none."""
    try:
        facts = log_file(stage_folder).stat()
    except FileNotFoundError:
        return ""
    return f"{facts.st_size} {facts.st_mtime_ns}"


def wandb_environment(run_folder: Path, mode: str) -> dict[str, str]:
    folder = wandb_folder(run_folder)
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("WANDB_") or name.removeprefix("WANDB_") in _HONOURED
    }
    if mode == "offline":
        # Online, the user's own config folder must be read: it names a self-hosted server.
        variables["WANDB_CONFIG_DIR"] = str(folder / "config")
    return variables | {
        "WANDB_MODE": mode,
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_DIR": str(folder.parent),
        "WANDB_DATA_DIR": str(folder / "data"),
        "WANDB_CACHE_DIR": str(folder / "cache"),
        "WANDB_ARTIFACT_DIR": str(folder / "artifacts"),
    }
