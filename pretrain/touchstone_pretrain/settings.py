"""The `pretrain` section of a config."""

from typing import Annotated, Literal, Self

from pydantic import Field

from touchstone_core.settings import Operational, Settings
from touchstone_core.training.schedule import SaveMinutes


class PretrainSettings(Settings):
    """Continued pretraining with megatron-core."""

    sequence_length: int = Field(4096, ge=2)
    """Tokens in a packed sequence."""

    global_batch_size: int = Field(1024, ge=1)
    """Sequences in one optimizer step, over all GPUs."""

    steps: int | None = Field(None, ge=1)
    """Optimizer steps. By default, as many as the token budget holds."""

    learning_rate: float = Field(1e-5, gt=0)
    """AdamW's peak learning rate."""

    warmup_ratio: float = Field(0.1, ge=0, lt=1)
    """The share of the steps in which the learning rate rises from zero. A cosine decay follows."""

    final_learning_rate_ratio: float = Field(0.0, ge=0, le=1)
    """The last learning rate, as a share of the peak."""

    weight_decay: float = Field(0.1, ge=0)
    """AdamW's weight decay. Norms and biases have none."""

    adam_beta1: float = Field(0.9, ge=0, lt=1)
    """AdamW's first beta."""

    adam_beta2: float = Field(0.95, ge=0, lt=1)
    """AdamW's second beta."""

    max_gradient_norm: float = Field(1.0, gt=0)
    """Gradients are clipped to this norm."""

    precision: Literal["bf16", "fp32"] = "bf16"
    """`bf16` or `fp32`. Gradients and the optimizer are always in fp32."""

    validation_sequences: int = Field(256, ge=1)
    """The most held-out sequences of each source to validate on."""

    micro_batch_size: Annotated[int, Operational] = Field(1, ge=1)
    """Sequences that a GPU takes at once."""

    tensor_parallel: Annotated[int, Operational] = Field(1, ge=1)
    """GPUs that share each layer. It must divide the model's key-value heads."""

    max_tensor_parallel: Annotated[int, Operational] = Field(1, ge=1)
    """Raise `tensor_parallel` up to this if the batch cannot otherwise be divided among the GPUs."""

    pipeline_parallel: Annotated[int, Operational] = Field(1, ge=1)
    """Pipeline stages. Their number must divide the model's layers."""

    recompute_layers: Annotated[Annotated[int, Field(ge=0)] | Literal["all"], Operational] = 0
    """Layers of each pipeline stage to recompute, which saves memory, or `all`."""

    transformer_engine: Annotated[bool | None, Operational] = None
    """Whether to use Transformer Engine. By default it is used in bf16 on a GPU, if installed."""

    fast_kernels: Annotated[bool, Operational] = True
    """In bf16 on a GPU, use the fast kernels that pass their start-up check."""

    save_every: Annotated[int, Operational] = Field(1000, ge=1)
    """Steps between checkpoints. The last step is always saved."""

    save_every_minutes: SaveMinutes = 60
    """Minutes between temporary checkpoints, which are not evaluated. Null makes none."""

    keep_last: Annotated[int | None, Operational] = Field(2, ge=1)
    """Checkpoints to keep, besides the best and those that await evaluation. Null keeps all."""

    validate_every: Annotated[int, Operational] = Field(500, ge=1)
    """Steps between measurements of the held-out loss."""

    time_limit_minutes: Annotated[float | None, Operational] = Field(None, gt=0)
    """Save and stop before the stage has run this long without a break."""

    def on(self, processes: int) -> Self:
        """With the least tensor parallelism that leaves each replica whole micro-batches."""
        for tensor in range(self.tensor_parallel, self.max_tensor_parallel + 1):
            replicas, rest = divmod(processes, tensor * self.pipeline_parallel)
            if not rest and self.global_batch_size % (replicas * self.micro_batch_size) == 0:
                return self.model_copy(update={"tensor_parallel": tensor})
        return self

    @property
    def tokens_per_step(self) -> int:
        return self.global_batch_size * self.sequence_length

    def total_steps(self, token_budget: int) -> int:
        return self.steps or max(1, token_budget // self.tokens_per_step)

    def recomputed(self, stage_layers: int) -> int:
        return stage_layers if self.recompute_layers == "all" else min(self.recompute_layers, stage_layers)
