"""Steps, memory and disk for tuning, from a model's dimensions alone."""

from dataclasses import dataclass

from touchstone_core.models import ModelShape
from touchstone_core.training.batches import check_batch
from touchstone_core.training.deepspeed_config import bucket_size
from touchstone_sft.settings import SftSettings


@dataclass(frozen=True)
class TuningEstimate:
    steps: int
    trainable_parameters: int
    # Bytes on one GPU by what they hold, without the CUDA context and the allocator's slack.
    memory: dict[str, int]
    checkpoint_bytes: int
    model_bytes: int
    # The kept checkpoints, a temporary one, one being written, and the final model.
    disk_bytes: int

    @property
    def memory_bytes(self) -> int:
        return sum(self.memory.values())


def estimate_tuning(
    settings: SftSettings, shape: ModelShape, world_size: int, max_length: int, rows: int
) -> TuningEstimate:
    """Memory is for the worst micro-batch: rows of `max_length` tokens that are all answer."""
    check_batch("sft", settings, world_size)
    stage, lora = settings.zero_stage, settings.method == "lora"
    width = 2 if settings.precision == "bf16" else 4
    trainable = trainable_parameters(settings, shape)
    frozen = shape.parameters if lora else 0
    # DeepSpeed trains weights of the chosen precision and keeps fp32 masters. Without it they are fp32.
    trained_width = width if stage else 4
    optimizer = trainable * (12 if stage else 8)

    def share(size: int, from_stage: int) -> int:
        return size // world_size if stage >= from_stage else size

    memory = {
        "weights": share(frozen * width + trainable * trained_width, 3),
        "gradients": share(trainable * 4, 2),
        "optimizer": share(optimizer, 1),
        "buffers": _buffers(settings, shape, trainable, world_size, width),
        "activations": _activations(settings, shape, settings.micro_batch_size * max_length, width),
        # The logits, and in fp32 the log-probabilities, their gradient and the logits' gradient.
        "logits": settings.micro_batch_size * max_length * shape.vocab_size * (width + 12),
    }
    # Weights are saved twice under ZeRO-1 and -2: for Hugging Face, and in DeepSpeed's own format.
    checkpoint = trainable * trained_width * (2 if stage in (1, 2) else 1) + optimizer
    model = shape.parameters * (width if lora else trained_width)
    steps = settings.total_steps(rows)
    saves = -(-steps // settings.save_every)
    kept = min(saves, (settings.keep_last or saves) + 1)
    disk = (kept + bool(settings.save_every_minutes)) * checkpoint + model
    return TuningEstimate(steps, trainable, memory, checkpoint, model, disk)


def trainable_parameters(settings: SftSettings, shape: ModelShape) -> int:
    if settings.method == "full":
        return shape.parameters
    hidden = shape.hidden_size
    sides = (
        2 * (hidden + shape.query_size)
        + 2 * (hidden + shape.key_size)
        + 3 * (hidden + shape.intermediate_size)
    )
    extra = str(settings.llamafactory.get("additional_target") or "")
    embeddings = sum(name in extra for name in ("embed_tokens", "lm_head"))
    return shape.num_hidden_layers * sides * settings.lora_rank + embeddings * shape.embedding_parameters


def _buffers(settings: SftSettings, shape: ModelShape, trainable: int, world_size: int, width: int) -> int:
    largest = max(shape.embedding_parameters, shape.layer_parameters)
    if not settings.zero_stage:
        # A gradient before it is added up, data parallelism's copy of them all, and autocast's weights.
        return 4 * largest + 4 * trainable * (world_size > 1) + 2 * trainable * (width == 2)
    if settings.zero_stage == 1 and width == 2:
        # A gradient and its fp32 copy before it is added up, and AdamW's scratch for this rank's part.
        return 6 * min(largest, trainable) + 4 * trainable // world_size
    # The reduction bucket, what ZeRO-3 has gathered, and this rank's gradients in fp32 for the step.
    gathered = 2 * largest * (settings.zero_stage == 3)
    return (bucket_size(shape) + gathered) * width + 4 * trainable // world_size


def _activations(settings: SftSettings, shape: ModelShape, tokens: int, width: int) -> int:
    """What autograd keeps for the backward pass, with fused attention."""
    hidden = shape.hidden_size
    # A norm keeps its input in fp32, the normalised values and its output.
    norm = hidden * (4 + 2 * width)
    heads = shape.query_size + shape.key_size
    attention = heads * (2 * width + (4 + width) * shape.architecture.qk_norm)
    layer = 2 * norm + attention + 4 * shape.intermediate_size * width
    if settings.gradient_checkpointing:
        return tokens * (shape.num_hidden_layers * hidden * width + layer + norm)
    return tokens * (shape.num_hidden_layers * layer + norm)
