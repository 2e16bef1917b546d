"""Attention that keeps packed documents apart. A micro batch is one long row of documents."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import torch
from megatron.core.packed_seq_params import PackedSeqParams
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from touchstone_pretrain.engine.kernels.choice import Kernels

# Without the backend that stores the score matrix.
_FUSED = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]


@dataclass
class PackedDocuments(PackedSeqParams):  # type: ignore[misc]
    """The lengths are a list, so that no layer waits to read them back from the GPU."""

    lengths: list[int] = field(default_factory=list)
    # 0, then where each document ends.
    bounds: torch.Tensor | None = None
    # Each token's place in its document.
    positions: torch.Tensor | None = None
    # With `fused_rope`: the cosines and sines of each token's angles.
    rotation: tuple[torch.Tensor, torch.Tensor] | None = None


def describe_documents(
    lengths: list[int], longest: int, device: torch.device, kernels: Kernels
) -> PackedDocuments:
    bounds = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32).to(device, non_blocking=True)
    limits: dict[str, Any] = {"max_seqlen_q": longest, "max_seqlen_kv": longest}
    if kernels.engine_attention:
        return PackedDocuments("thd", bounds, bounds, **limits)
    positions = torch.cat([torch.arange(length) for length in lengths]).to(device, non_blocking=True)
    return PackedDocuments("sbhd", **limits, lengths=lengths, bounds=bounds, positions=positions)


def restart_positions(
    kernels: Kernels, decoder: Any, arguments: Any, options: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """A hook that gives each token the rotary angles of its place in its document."""
    documents = options["packed_seq_params"]
    angles = options["rotary_pos_emb"][documents.positions]
    if kernels.fused_rope:
        # Given no angles, Megatron rotates nothing, and leaves that to `DocumentAttention`.
        half = angles.chunk(2, dim=-1)[0]
        documents.rotation, angles = (half.cos(), half.sin()), None
    return arguments, {**options, "rotary_pos_emb": angles}


class DocumentAttention(torch.nn.Module):
    """Megatron's core attention, causal within each document, with no mask and no score matrix."""

    def __init__(self, kernels: Kernels, **_: Any) -> None:
        super().__init__()
        self._attend = _in_one_call if kernels.packed_attention else _one_by_one
        self._rotate: Callable[..., torch.Tensor] = torch.compile(_rotate) if kernels.compiled else _rotate

    def forward(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        attention_mask: None,
        *,
        packed_seq_params: PackedDocuments,
        **_: Any,
    ) -> torch.Tensor:
        """Takes [tokens, 1, heads, head size] and gives [tokens, 1, heads x head size]."""
        if rotation := packed_seq_params.rotation:
            query, key = self._rotate(query, *rotation), self._rotate(key, *rotation)
        return self._attend(query, key, value, packed_seq_params).flatten(2)


def _rotate(heads: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    first, second = heads.float().chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(heads.dtype)


def _one_by_one(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, documents: PackedDocuments
) -> torch.Tensor:
    if query.is_cuda and query.dtype == torch.float32:
        # The one fused CUDA kernel for fp32 does not share keys between heads.
        repeats = query.shape[2] // key.shape[2]
        key, value = key.repeat_interleave(repeats, dim=2), value.repeat_interleave(repeats, dim=2)
    grouped = query.shape[2] != key.shape[2]
    parts = (torch.split(each.permute(1, 2, 0, 3), documents.lengths, dim=2) for each in (query, key, value))
    with sdpa_kernel(_FUSED):
        outputs = [
            scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=grouped).permute(2, 0, 1, 3)
            for q, k, v in zip(*parts, strict=True)
        ]
    return torch.cat(outputs)


def _in_one_call(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, documents: PackedDocuments
) -> torch.Tensor:
    """The operator behind `varlen_attn`, whose own signature changes from one PyTorch to the next."""
    # As a view, the values would keep the whole projection until the backward pass.
    rows = (each.squeeze(1).contiguous() for each in (query, key, value))
    bounds, longest = documents.bounds, max(documents.lengths)
    output: torch.Tensor = torch.ops.aten._flash_attention_forward(
        *rows, bounds, bounds, longest, longest, dropout_p=0.0, is_causal=True, return_debug_mask=False
    )[0]
    return output.unsqueeze(1)
