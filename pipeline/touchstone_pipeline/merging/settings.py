"""The `merge` section of a config."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from touchstone_core.settings import Settings

_DENSITY = 0.5


class MergeSettings(Settings):
    method: Literal["linear", "ties", "instruct"] = "linear"
    """Interpolate with the base model, use TIES, or add an Instruct model's difference."""
    weights: list[Annotated[float, Field(gt=0, le=2, strict=True)]] = Field(
        [0.25, 0.5, 0.75, 1], min_length=1
    )
    """The weights to choose from. A single one is taken without validation."""
    max_general_loss: float | None = Field(None, ge=0, lt=1)
    """Take the best score among the weights that raise general bits per byte by at most this share."""
    rows: int = Field(500, ge=1)
    """The most validation rows of each task."""
    instruct: str | None = Field(None, min_length=1)
    """The base model's Instruct version, by hub name or folder."""
    density: float = Field(_DENSITY, gt=0, le=1)
    """The share of each tensor's changes that TIES keeps."""

    @field_validator("weights", mode="before")
    @classmethod
    def _one_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, int | float) else value

    @field_validator("weights")
    @classmethod
    def _in_order(cls, weights: list[float]) -> list[float]:
        return sorted(set(weights))

    @model_validator(mode="after")
    def _suits_the_method(self) -> Self:
        if self.method == "instruct" and not self.instruct:
            raise ValueError("name the model in `instruct`, such as Qwen/Qwen2-7B-Instruct.")
        if self.method == "linear" and self.instruct:
            raise ValueError("method 'linear' would not use `instruct`. Set method to 'instruct' or 'ties'.")
        if self.method != "ties" and self.density != _DENSITY:
            raise ValueError("only method 'ties' uses `density`.")
        return self

    @property
    def chooses(self) -> bool:
        return len(self.weights) > 1
