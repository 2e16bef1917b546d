"""The `wandb` section of a config."""

from typing import Annotated, Literal

from pydantic import Field

from touchstone_core.settings import Operational, Settings


class WandbSettings(Settings):
    """Logging to Weights & Biases."""

    mode: Annotated[Literal["offline", "online", "disabled"], Operational] = "offline"
    """`offline` writes files for `touchstone sync`, `online` uploads at once, and `disabled` does neither."""
    project: Annotated[str, Operational] = Field("touchstone-gpt", pattern=r"^[^/\\#?%:]{1,128}$")
    """The W&B project."""
    entity: Annotated[str | None, Operational] = None
    """The W&B team or user; your login's default if unset."""
