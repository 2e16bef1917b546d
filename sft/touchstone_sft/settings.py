"""The `sft` section of a config."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, field_validator

from touchstone_core.settings import Operational, Settings
from touchstone_core.training.schedule import SaveMinutes
from touchstone_sft.pass_through import checked_argument


class SftSettings(Settings):
    """Instruction tuning with LlamaFactory: AdamW, a cosine schedule and dynamic right padding."""

    method: Literal["full", "lora"] = "full"
    """`full` trains every weight. `lora` trains adapters, and merges them at the end."""
    lora_rank: int = Field(default=16, ge=1)
    """The rank of the adapters, which go on every linear layer but the output one."""
    zero_stage: int = Field(default=1, ge=0, le=3)
    """DeepSpeed's ZeRO stage, from 1 to 3. With 0, DeepSpeed is not used."""
    precision: Literal["bf16", "fp32"] = "bf16"
    """`bf16` keeps fp32 master weights. Most CPUs are far quicker in `fp32`."""
    global_batch_size: int = Field(default=128, ge=1)
    """Rows in one optimizer step, over all processes."""
    micro_batch_size: Annotated[int, Operational] = Field(default=1, ge=1)
    """Rows that a process takes at once, on average; lowered to divide its share of a step."""
    epochs: float = Field(default=3, gt=0)
    """Passes over the mix."""
    steps: int | None = Field(default=None, ge=1)
    """Optimizer steps. When given, `epochs` is ignored."""
    learning_rate: float = Field(default=1e-5, gt=0)
    """The peak learning rate. LoRA needs about 1e-4."""
    warmup_ratio: float = Field(default=0.1, ge=0, lt=1)
    """The share of steps over which the rate rises from 0."""
    weight_decay: float = Field(default=0.0, ge=0)
    """AdamW's weight decay."""
    gradient_checkpointing: Annotated[bool, Operational] = True
    """Recompute activations, which saves much memory for a third more work."""
    save_every: Annotated[int, Operational] = Field(default=1000, ge=1)
    """Steps between checkpoints. The last step is always saved."""
    save_every_minutes: SaveMinutes = 60
    """Minutes between temporary checkpoints, which are not evaluated. Null makes none."""
    keep_last: Annotated[int | None, Operational] = Field(default=3, ge=1)
    """Checkpoints to keep, besides the best and those that await evaluation. Null keeps all."""
    llamafactory: dict[str, JsonValue] = {}
    """Other LlamaFactory arguments, such as `flash_attn`, `lora_alpha` or `max_grad_norm`."""

    @field_validator("llamafactory")
    @classmethod
    def _check_arguments(cls, arguments: dict[str, JsonValue]) -> dict[str, JsonValue]:
        return {key: checked_argument(key, value) for key, value in arguments.items() if value is not None}

    def on(self, processes: int) -> Self:
        """With the largest micro-batch, up to the one set, that divides each process's share of a step."""
        sizes = range(1, min(self.micro_batch_size, self.global_batch_size) + 1)
        fitting = (size for size in sizes if self.global_batch_size % (size * processes) == 0)
        return self.model_copy(update={"micro_batch_size": max(fitting, default=1)})

    def total_steps(self, rows: int) -> int:
        # Rounded, since 1.1 * 100 is a little over 110 in floating point.
        return self.steps or max(1, math.ceil(round(self.epochs * rows / self.global_batch_size, 9)))
