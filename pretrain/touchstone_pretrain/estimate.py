"""What pretraining will take: steps, arithmetic, memory and disk. Needs no GPU and no weights."""

from dataclasses import astuple, dataclass

from touchstone_core.models import ModelShape
from touchstone_pretrain.layout import check_layout, data_parallel
from touchstone_pretrain.settings import PretrainSettings
from touchstone_pretrain.throughput import A100_FLOPS, flops_per_token

_FP32 = 4
# Allowances, not measurements: the CUDA context and NCCL's buffers, and what the allocator wastes.
_RUNTIME_BYTES = 3 * 2**30
_FRAGMENTATION = 0.05


@dataclass(frozen=True)
class Memory:
    """Bytes on one GPU at the peak of a step."""

    weights: int
    gradients: int
    optimizer: int
    activations: int
    # The logits with the loss's working copies, and the largest weight's gradient before it is accumulated.
    logits: int
    overhead: int

    @property
    def total(self) -> int:
        return sum(astuple(self))


@dataclass(frozen=True)
class PretrainEstimate:
    steps: int
    tokens: int
    flops: int
    # Of the fullest GPU.
    memory: Memory
    checkpoint_bytes: int
    export_bytes: int

    def gpu_hours(self, mfu: float, peak_flops: float = A100_FLOPS) -> float:
        return self.flops / (mfu * peak_flops) / 3600


def estimate_pretraining(
    settings: PretrainSettings, shape: ModelShape, world_size: int, token_budget: int
) -> PretrainEstimate:
    """Counts on Transformer Engine's smaller activations only where the settings demand it."""
    check_layout(settings, shape, world_size)
    steps = settings.total_steps(token_budget)
    tokens = steps * settings.tokens_per_step
    stages = [stage_memory(settings, shape, world_size, stage) for stage in range(settings.pipeline_parallel)]
    return PretrainEstimate(
        steps=steps,
        tokens=tokens,
        flops=tokens * flops_per_token(shape, settings.sequence_length),
        memory=max(stages, key=lambda memory: memory.total),
        checkpoint_bytes=checkpoint_bytes(settings, shape),
        export_bytes=shape.parameters * _width(settings),
    )


def checkpoint_bytes(settings: PretrainSettings, shape: ModelShape) -> int:
    return shape.parameters * (_width(settings) + _optimizer_width(settings))


def stage_memory(settings: PretrainSettings, shape: ModelShape, world_size: int, stage: int) -> Memory:
    width, split = _width(settings), settings.tensor_parallel
    replicas = data_parallel(settings, world_size)
    parameters = _stage_parameters(settings, shape, stage)
    tokens = settings.micro_batch_size * settings.sequence_length
    last = stage == settings.pipeline_parallel - 1
    # The loss keeps an fp32 softmax. Beside it lie the logits and, later, their gradient.
    logits = tokens * shape.vocab_size // split * (_FP32 + 2 * width) if last else 0
    largest_weight = max(shape.vocab_size, 2 * shape.intermediate_size) * shape.hidden_size // split
    tensors = (
        parameters * width,
        parameters * _FP32,
        parameters * _optimizer_width(settings) // replicas,
        tokens * _activations_per_token(settings, shape, replicas, stage),
        logits + largest_weight * width,
    )
    return Memory(*tensors, overhead=_RUNTIME_BYTES + int(_FRAGMENTATION * sum(tensors)))


def _width(settings: PretrainSettings) -> int:
    return 2 if settings.precision == "bf16" else _FP32


def _optimizer_width(settings: PretrainSettings) -> int:
    """Two moments, and in bf16 a copy of the weights in fp32."""
    return _FP32 * (3 if settings.precision == "bf16" else 2)


def _stage_parameters(settings: PretrainSettings, shape: ModelShape, stage: int) -> int:
    split, norms = settings.tensor_parallel, 2 * shape.hidden_size
    first, last = stage == 0, stage == settings.pipeline_parallel - 1
    layers = shape.num_hidden_layers // settings.pipeline_parallel
    embeddings = (first or last) if shape.tie_word_embeddings else first + last
    return (
        layers * ((shape.layer_parameters - norms) // split + norms)
        + embeddings * shape.embedding_parameters // split
        + last * shape.hidden_size
    )


def _activations_per_token(settings: PretrainSettings, shape: ModelShape, replicas: int, stage: int) -> int:
    layers = shape.num_hidden_layers // settings.pipeline_parallel
    recomputed = settings.recomputed(layers)
    layer, norm, layer_input = _kept_per_token(settings, shape)
    micro_batches = settings.global_batch_size // (replicas * settings.micro_batch_size)
    in_flight = min(settings.pipeline_parallel - stage, micro_batches)
    kept = in_flight * ((layers - recomputed) * layer + recomputed * layer_input)
    final_norm = norm if stage == settings.pipeline_parallel - 1 else 0
    # A recomputed layer is whole while its gradients are taken.
    return kept + final_norm + (layer if recomputed else 0)


def _kept_per_token(settings: PretrainSettings, shape: ModelShape) -> tuple[int, int, int]:
    """The bytes kept for the backward pass by a layer, by a norm, and by a layer that is recomputed."""
    width, split, hidden = _width(settings), settings.tensor_parallel, shape.hidden_size
    keys = shape.num_key_value_heads * shape.head_size
    # The joint projection, the rotated queries and keys, and the output.
    attention = (hidden + 2 * keys) + (hidden + keys) + hidden
    # In bf16, SwiGLU is fused and keeps only its input and output.
    mlp = (3 if settings.precision == "bf16" else 5) * shape.intermediate_size
    if settings.transformer_engine:
        # Sequence parallelism splits the norms too.
        norm = 2 * width * hidden // split
        return 2 * norm + width * (attention + mlp) // split, norm, norm // 2
    # PyTorch's unfused norm keeps two fp32 copies. The documents' attention outputs are kept again, joined.
    norm = (2 * _FP32 + width) * hidden
    rotary = 4 * width * shape.head_size
    layer = 2 * norm + rotary + width * (attention + hidden + mlp) // split
    return layer, norm, width * hidden
