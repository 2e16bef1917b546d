"""What pretraining will take: steps, arithmetic, memory and disk. Needs no GPU and no weights."""

from dataclasses import astuple, dataclass

from touchstone_core.gpus import A100
from touchstone_core.models import ModelShape
from touchstone_pretrain.layout import check_layout, data_parallel
from touchstone_pretrain.settings import PretrainSettings
from touchstone_pretrain.throughput import flops_per_token

LOSS_CHUNK_TOKENS = 512
MEMORY_CURE = "Lower pretrain.micro_batch_size, or raise its tensor_parallel or recompute_layers."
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
    # The logits, and what else lives only for a moment of the backward pass.
    logits: int
    overhead: int

    @property
    def total(self) -> int:
        return sum(astuple(self))

    @property
    def tensors(self) -> int:
        return self.total - self.overhead


@dataclass(frozen=True)
class PretrainEstimate:
    steps: int
    tokens: int
    flops: int
    # On the GPU that needs the most.
    memory: Memory
    checkpoint_bytes: int
    export_bytes: int

    def gpu_hours(self, mfu: float, peak_flops: float = A100.peak_flops) -> float:
        return self.flops / (mfu * peak_flops) / 3600


def estimate_pretraining(
    settings: PretrainSettings, shape: ModelShape, world_size: int, token_budget: int
) -> PretrainEstimate:
    """Counts on Transformer Engine's smaller activations only where the settings demand it."""
    check_layout(settings, shape, world_size)
    steps = settings.total_steps(token_budget)
    tokens = steps * settings.tokens_per_step
    return PretrainEstimate(
        steps=steps,
        tokens=tokens,
        flops=tokens * flops_per_token(shape, settings.sequence_length),
        memory=fullest_memory(settings, shape, world_size),
        checkpoint_bytes=checkpoint_bytes(settings, shape),
        export_bytes=shape.parameters * _width(settings),
    )


def checkpoint_bytes(settings: PretrainSettings, shape: ModelShape) -> int:
    return shape.parameters * (_width(settings) + _optimizer_width(settings))


def fullest_memory(settings: PretrainSettings, shape: ModelShape, world_size: int) -> Memory:
    stages = (stage_memory(settings, shape, world_size, stage) for stage in range(settings.pipeline_parallel))
    return max(stages, key=lambda memory: memory.total)


def stage_memory(settings: PretrainSettings, shape: ModelShape, world_size: int, stage: int) -> Memory:
    width = _width(settings)
    replicas = data_parallel(settings, world_size)
    parameters = _stage_parameters(settings, shape, stage)
    tokens = settings.micro_batch_size * settings.sequence_length
    tensors = (
        parameters * width,
        parameters * _FP32,
        parameters * _optimizer_width(settings) // replicas,
        tokens * _activations_per_token(settings, shape, replicas, stage),
        _working_bytes(settings, shape, stage),
    )
    return Memory(*tensors, overhead=_RUNTIME_BYTES + int(_FRAGMENTATION * sum(tensors)))


def _working_bytes(settings: PretrainSettings, shape: ModelShape, stage: int) -> int:
    """The most that the loss or a layer needs beyond what is kept. Each passes a weight's gradient on."""
    width, tokens = _width(settings), settings.micro_batch_size * settings.sequence_length
    rows, inner = (size // settings.tensor_parallel for size in (shape.vocab_size, shape.intermediate_size))
    layer = width * inner * (2 * shape.hidden_size + 2 * tokens)
    if settings.recompute_layers:
        # A recomputed layer is whole while its gradients are taken.
        layer += tokens * _kept_per_token(settings, shape)[0]
    if stage < settings.pipeline_parallel - 1:
        return layer
    # The loss widens bf16 logits to fp32: all at once, or a chunk at a time with a working copy.
    widened = 0 if settings.precision == "fp32" else 2 * LOSS_CHUNK_TOKENS if _fast(settings) else tokens
    return max(layer, rows * (width * tokens + max(width * shape.hidden_size, _FP32 * widened)))


def _fast(settings: PretrainSettings) -> bool:
    return settings.fast_kernels and settings.precision == "bf16"


def _width(settings: PretrainSettings) -> int:
    return 2 if settings.precision == "bf16" else _FP32


def _optimizer_width(settings: PretrainSettings) -> int:
    """Two moments, and in bf16 a copy of the weights in fp32."""
    return _FP32 * (3 if settings.precision == "bf16" else 2)


def _stage_parameters(settings: PretrainSettings, shape: ModelShape, stage: int) -> int:
    split, norms = settings.tensor_parallel, shape.layer_norm_parameters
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
    return kept + final_norm


def _kept_per_token(settings: PretrainSettings, shape: ModelShape) -> tuple[int, int, int]:
    """The bytes kept for the backward pass by a layer, by a norm, and by a layer that is recomputed."""
    width, split, hidden = _width(settings), settings.tensor_parallel, shape.hidden_size
    queries, keys = shape.query_size, shape.key_size
    # The rotated queries and keys, the values, and the output.
    attention = 2 * (queries + keys)
    if not _fast(settings) or settings.transformer_engine or shape.architecture.qk_norm:
        # The joint projection, of which a view is kept.
        attention += queries + keys
    if shape.architecture.qk_norm:
        attention += queries
    if not _fast(settings) and not settings.transformer_engine:
        # The documents' outputs again, joined.
        attention += queries
    if settings.precision == "fp32":
        # Its attention kernel takes keys and values for every head, and so keeps no view.
        attention += queries - 3 * keys
    # Fused, SwiGLU keeps only its input and output.
    mlp = (3 if _fast(settings) else 5) * shape.intermediate_size
    # A norm keeps its input and output. Transformer Engine's sequence parallelism splits them too.
    norm = 2 * width * hidden // (split if settings.transformer_engine else 1)
    return 2 * norm + width * (attention + mlp) // split, norm, norm // 2
