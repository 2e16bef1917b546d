"""The `pretrain` section of a config."""

from typing import Annotated, Literal

from pydantic import Field

from touchstone_core.settings import Operational, Settings
from touchstone_core.training.schedule import SaveMinutes


class PretrainSettings(Settings):
    """Continued pretraining with megatron-core."""

    sequence_length: int = Field(4096, ge=2)
    """Tokens in a packed sequence. Documents in one sequence do not attend to each other."""

    global_batch_size: int = Field(1024, ge=1)
    """Sequences in one optimizer step, over all GPUs."""

    steps: int | None = Field(None, ge=1)
    """Optimizer steps. Unset: as many whole steps as the corpus's token budget holds."""

    learning_rate: float = Field(1e-5, gt=0)
    """AdamW's peak learning rate."""

    warmup_ratio: float = Field(0.1, ge=0, lt=1)
    """The share of the steps in which the learning rate rises from zero. A cosine decay follows."""

    final_learning_rate_ratio: float = Field(0.0, ge=0, le=1)
    """Where the cosine ends, as a share of the peak."""

    weight_decay: float = Field(0.1, ge=0)
    """AdamW's weight decay. Norms and biases have none."""

    adam_beta1: float = Field(0.9, ge=0, lt=1)
    """The decay of AdamW's mean gradient."""

    adam_beta2: float = Field(0.95, ge=0, lt=1)
    """The decay of AdamW's mean squared gradient."""

    max_gradient_norm: float = Field(1.0, gt=0)
    """Gradients are scaled down to this norm."""

    precision: Literal["bf16", "fp32"] = "bf16"
    """Of weights, activations and exports. Gradients and the optimizer are in fp32 either way."""

    validation_sequences: int = Field(256, ge=1)
    """The most held-out sequences of each source to validate on. They are the same ones every time."""

    micro_batch_size: Annotated[int, Operational] = Field(1, ge=1)
    """Sequences that a GPU takes at once. Gradients accumulate up to the global batch."""

    tensor_parallel: Annotated[int, Operational] = Field(1, ge=1)
    """GPUs that share each layer. It must divide the model's key-value heads."""

    pipeline_parallel: Annotated[int, Operational] = Field(1, ge=1)
    """Stages that the layers are split into. The GPUs left over by both splits are data parallel."""

    recompute_layers: Annotated[Annotated[int, Field(ge=0)] | Literal["all"], Operational] = 0
    """Layers of each pipeline stage whose activations are computed twice to save memory, or `all`."""

    transformer_engine: Annotated[bool | None, Operational] = None
    """Use Transformer Engine's layers. Unset: where it is installed, on a GPU, in bf16."""

    fast_kernels: Annotated[bool, Operational] = True
    """On a GPU in bf16, use the fast paths that pass their check at start-up. False takes the plain path."""

    save_every: Annotated[int, Operational] = Field(1000, ge=1)
    """Steps between checkpoints. The last step is always saved."""

    save_every_minutes: SaveMinutes = 60
    """The most work that a crash can lose. Such saves are neither evaluated nor kept; null makes none."""

    keep_last: Annotated[int | None, Operational] = Field(2, ge=1)
    """Checkpoints to keep, besides those that await export. With 1 there is none to fall back on; null
    keeps all."""

    validate_every: Annotated[int, Operational] = Field(500, ge=1)
    """Steps between validations. The starting model and the last step are always validated."""

    time_limit_minutes: Annotated[float | None, Operational] = Field(None, gt=0)
    """Save and pause before this much time has passed since the stage was started or resumed."""

    @property
    def tokens_per_step(self) -> int:
        return self.global_batch_size * self.sequence_length

    def total_steps(self, token_budget: int) -> int:
        return self.steps or max(1, token_budget // self.tokens_per_step)

    def recomputed(self, stage_layers: int) -> int:
        return stage_layers if self.recompute_layers == "all" else min(self.recompute_layers, stage_layers)
