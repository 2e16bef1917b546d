"""The `rl` section of a config."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from touchstone_core.settings import Operational, Settings
from touchstone_core.training.schedule import SaveMinutes


class Asking(Settings):
    """Which rows are asked, and how. The keys that `eval` also has mean the same."""

    tasks: list[str] = Field(min_length=1)
    """Tasks and suites whose train rows are asked."""
    limit: int | None = Field(None, ge=1)
    """The most rows of each task."""
    method: Literal["generate", "program"] = "generate"
    """As in `eval`."""
    chain_of_thought: bool = False
    """As in `eval`."""
    thinking: Literal["auto", "on", "off"] = "auto"
    """As in `eval`."""
    thinking_tokens: int = Field(1024, ge=1)
    """As in `eval`."""
    system_prompt: str | None = None
    """As in `eval`."""
    max_new_tokens: int | None = Field(None, ge=1)
    """As in `eval`."""
    max_length: int = Field(4096, ge=16)
    """The most tokens in a prompt and its reply. Longer rows are dropped."""

    @field_validator("tasks", mode="before")
    @classmethod
    def _split_at_commas(cls, tasks: Any) -> Any:
        return (
            [name.strip() for name in tasks.split(",") if name.strip()] if isinstance(tasks, str) else tasks
        )

    @field_validator("thinking", mode="before")
    @classmethod
    def _as_yaml_reads_it(cls, value: object) -> object:
        return {True: "on", False: "off"}[value] if isinstance(value, bool) else value


class RlSettings(Asking):
    steps: int = Field(300, ge=1)
    """Optimizer steps."""
    samples: int = Field(8, ge=2)
    """Replies to each prompt, which are compared with each other."""
    global_batch_size: int = Field(256, ge=2)
    """Replies in one step, over all processes."""
    micro_batch_size: Annotated[int, Operational] = Field(2, ge=1)
    """Replies that a process trains on at once."""
    temperature: float = Field(1.0, gt=0, le=2)
    """For drawing the replies."""
    learning_rate: float = Field(1e-6, gt=0)
    """AdamW's rate, constant after the warmup."""
    warmup_ratio: float = Field(0.03, ge=0, lt=1)
    """The share of steps over which the rate rises."""
    kl_weight: float = Field(0.0, ge=0)
    """The pull towards the starting model, of which it needs a copy."""
    shuffle_rewards: bool = False
    """A control: deal each group's rewards out at random."""
    zero_stage: Literal[0, 2, 3] = 2
    """As in `sft`."""
    precision: Literal["bf16", "fp32"] = "bf16"
    """As in `sft`."""
    gradient_checkpointing: Annotated[bool, Operational] = True
    """As in `sft`."""
    vllm_memory_share: Annotated[float, Operational] = Field(0.35, gt=0, lt=1)
    """The share of each GPU that vLLM takes while it writes, or what its weights need if that is more."""
    save_every: Annotated[int, Operational] = Field(50, ge=1)
    """Steps between checkpoints."""
    save_every_minutes: SaveMinutes = 60
    """As in `sft`."""
    keep_last: Annotated[int | None, Operational] = Field(2, ge=1)
    """As in `sft`."""

    @model_validator(mode="after")
    def _whole_groups(self) -> Self:
        if self.global_batch_size % self.samples:
            raise ValueError(
                f"global_batch_size ({self.global_batch_size}) counts replies, "
                f"so it must be a multiple of samples ({self.samples})."
            )
        return self

    @property
    def asking(self) -> Asking:
        return Asking(**self.model_dump(include=set(Asking.model_fields)))

    @property
    def prompts_per_step(self) -> int:
        return self.global_batch_size // self.samples
