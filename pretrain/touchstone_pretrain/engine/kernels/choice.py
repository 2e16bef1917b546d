"""Which fast paths there are, and which of them this machine offers."""

from dataclasses import asdict, dataclass

import torch
from megatron.core.models.gpt import gpt_layer_specs

from touchstone_pretrain.engine.world import on_gpu
from touchstone_pretrain.settings import PretrainSettings


@dataclass(frozen=True)
class Kernels:
    """All false is the plain path, which the tests compare with transformers."""

    # torch.compile builds SwiGLU, the loss and the rotary embeddings.
    compiled: bool = False
    # The softmax takes a few tokens at a time, so no fp32 copy of the logits exists.
    chunked_loss: bool = False
    # One FlashAttention call a layer for all documents, with the kernel that PyTorch ships.
    packed_attention: bool = False
    # Sines and cosines once a micro batch, and the rotation as one function.
    fused_rope: bool = False
    # The product that gives a weight's gradient adds it straight into the fp32 buffer.
    fused_accumulation: bool = False
    # Transformer Engine's layers.
    transformer_engine: bool = False
    # Its attention and rotary kernels on packed rows, in place of `packed_attention` and `fused_rope`.
    engine_attention: bool = False

    @property
    def names(self) -> list[str]:
        return [name for name, used in asdict(self).items() if used]

    @classmethod
    def named(cls, *names: str) -> "Kernels":
        return cls(**dict.fromkeys(names, True))

    def __str__(self) -> str:
        return ", ".join(self.names) or "plain"


# Those that also run on a CPU, where only checks use them.
PORTABLE = Kernels(chunked_loss=True, fused_rope=True, fused_accumulation=True)


def offered_kernels(settings: PretrainSettings) -> Kernels:
    """The fastest that this process could use."""
    if not on_gpu() or settings.precision != "bf16":
        return Kernels()
    names = [*PORTABLE.names, "compiled", "packed_attention"] if settings.fast_kernels else []
    if gpt_layer_specs.HAVE_TE and settings.transformer_engine is not False:
        names += ["transformer_engine", *["engine_attention"] * _engine_takes_packed_rows()]
    return Kernels.named(*names)


def _engine_takes_packed_rows() -> bool:
    """cuDNN does from Hopper on. Older cards need a release of flash-attn that Transformer Engine accepts."""
    if torch.cuda.get_device_capability() >= (9, 0):
        return True
    try:
        from transformer_engine.pytorch.attention.dot_product_attention.utils import FlashAttentionUtils
    except ImportError:  # Before release 2.3.
        return False
    return bool(FlashAttentionUtils.is_installed)
