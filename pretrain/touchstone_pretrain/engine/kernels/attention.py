"""Attention that keeps packed documents apart. A micro batch is one long row of documents."""

from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import torch
from megatron.core.packed_seq_params import PackedSeqParams
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

# Without the backend that stores the score matrix.
_FUSED = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]


@dataclass
class Documents(PackedSeqParams):  # type: ignore[misc]
    """The lengths are a list, so that no layer waits to read them back from the GPU."""

    lengths: list[int] = field(default_factory=list)
    positions: torch.Tensor | None = None


def describe_documents(lengths: list[int], longest: int, device: torch.device, *, flash: bool) -> Documents:
    """`flash` asks for the THD form that Transformer Engine's attention and rotary kernels take."""
    if flash:
        ends = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32).to(device, non_blocking=True)
        return Documents("thd", ends, ends, max_seqlen_q=longest, max_seqlen_kv=longest)
    positions = torch.cat([torch.arange(length) for length in lengths]).to(device, non_blocking=True)
    return Documents(
        "sbhd", max_seqlen_q=longest, max_seqlen_kv=longest, lengths=lengths, positions=positions
    )


def restart_positions(decoder: Any, arguments: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A hook that gives each token the rotary angles of its place in its document."""
    angles = options["rotary_pos_emb"][options["packed_seq_params"].positions]
    return arguments, {**options, "rotary_pos_emb": angles}


class DocumentAttention(torch.nn.Module):
    """Megatron's core attention as one fused causal call for each document: no mask, no score matrix."""

    def __init__(self, **_: Any) -> None:
        super().__init__()

    def forward(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        attention_mask: None,
        *,
        packed_seq_params: Documents,
        **_: Any,
    ) -> torch.Tensor:
        """Takes [tokens, 1, heads, head size] and gives [tokens, 1, heads x head size]."""
        if query.is_cuda and query.dtype == torch.float32:
            # The one fused CUDA kernel for fp32 does not share keys between heads.
            repeats = query.shape[2] // key.shape[2]
            key, value = key.repeat_interleave(repeats, dim=2), value.repeat_interleave(repeats, dim=2)
        grouped = query.shape[2] != key.shape[2]
        lengths = packed_seq_params.lengths
        parts = (torch.split(each.permute(1, 2, 0, 3), lengths, dim=2) for each in (query, key, value))
        with sdpa_kernel(_FUSED):
            outputs = [
                scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=grouped).permute(2, 0, 1, 3)
                for q, k, v in zip(*parts, strict=True)
            ]
        return torch.cat(outputs).flatten(2)
