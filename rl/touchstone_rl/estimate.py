"""Memory, time and disk for RL, from a model's dimensions alone. None of it has been measured on a GPU."""

from touchstone_core.gpus import Gpu
from touchstone_core.models import ModelShape
from touchstone_core.training.deepspeed_config import bucket_size
from touchstone_rl.settings import RlSettings

# What the time is calculated for. FinQA's prompts are about this long.
PROMPT_TOKENS, REPLY_TOKENS = 1200, 200
USUAL_MFU = 0.3
# One token for each of a GPU's replies, for each billion parameters: reading 2 GB at about 1 TB/s.
_DECODING_SECONDS = 0.002
# For its activations, its CUDA graphs and the cache of a few prompts.
_LEAST_VLLM_ROOM = 4 * 2**30


def vllm_bytes(settings: RlSettings, shape: ModelShape, gpu_bytes: int) -> int:
    """vLLM does not start in a share that its copy of the weights fills."""
    return max(round(settings.vllm_memory_share * gpu_bytes), 2 * shape.parameters + _LEAST_VLLM_ROOM)


def memory(settings: RlSettings, shape: ModelShape, ranks: int, gpu: Gpu) -> dict[str, int]:
    """Bytes on one GPU. vLLM and the backward pass take turns, so only the larger of them counts."""
    stage, count = settings.zero_stage, shape.parameters
    width = 2 if settings.precision == "bf16" else 4
    weights = count * (width if stage else 4) // (ranks if stage == 3 else 1)
    held = {
        "weights": weights * (2 if settings.kl_weight else 1),
        "gradients": 4 * count // (ranks if stage else 1),
        "optimizer": 12 * count // ranks if stage else 8 * count,
    }
    tokens = settings.micro_batch_size * settings.max_length
    layer = (10 * shape.hidden_size + 4 * shape.intermediate_size) * width
    kept = shape.hidden_size * width if settings.gradient_checkpointing else layer
    training = {
        "activations": tokens * (shape.num_hidden_layers * kept + layer),
        # For replies of half the length: the logits, their scaled copy, and the gradients of both in fp32.
        "logits": tokens // 2 * shape.vocab_size * (2 * width + 8),
        # DeepSpeed's bucket and this rank's gradients for the step, or data parallelism's copy of them all.
        "buffers": bucket_size(shape) * width + 4 * count // ranks if stage else 4 * count,
    }
    writing = {"vllm": vllm_bytes(settings, shape, gpu.memory_gib * 2**30)}
    return held | max(writing, training, key=lambda part: sum(part.values()))


def step_tokens(settings: RlSettings) -> int:
    return settings.global_batch_size * min(settings.max_length, PROMPT_TOKENS + REPLY_TOKENS)


def step_seconds(settings: RlSettings, shape: ModelShape, ranks: int, gpu: Gpu, mfu: float | None) -> float:
    # In forward passes: the training step, its recomputation, the correction for vLLM, and the reference.
    passes = 3 + settings.gradient_checkpointing + 1 + bool(settings.kl_weight)
    flops = 2 * shape.parameters * passes * step_tokens(settings)
    writing = REPLY_TOKENS * _DECODING_SECONDS * shape.parameters / 1e9
    return flops / (ranks * gpu.peak_flops * (mfu or USUAL_MFU)) + writing


def checkpoint_bytes(settings: RlSettings, shape: ModelShape) -> tuple[int, int]:
    """A checkpoint, and the model in it. ZeRO-2 saves the weights a second time in its own format."""
    stage = settings.zero_stage
    model = shape.parameters * (2 if settings.precision == "bf16" and stage else 4)
    return model * (2 if stage == 2 else 1) + shape.parameters * (12 if stage else 8), model
