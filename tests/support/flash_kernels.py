"""flash-attn's two kernels in plain PyTorch, so that transformers' code around them runs without a GPU."""

from itertools import pairwise

import torch
from transformers import modeling_flash_attention_utils as utils


def _attend(q, k, v, softmax_scale=None, causal=False, s_aux=None):
    assert s_aux is None
    q, k, v = (each.transpose(-2, -3) for each in (q, k, v))
    options = {"is_causal": causal, "scale": softmax_scale, "enable_gqa": True}
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, **options).transpose(-2, -3)


def _attend_unpadded(
    q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q=None, max_seqlen_k=None, s_aux=None, **options
):
    rows = pairwise(cu_seqlens_q.tolist())
    return torch.cat([_attend(q[a:b], k[a:b], v[a:b], s_aux=s_aux, **options) for a, b in rows])


def use_flash_attention(model, patch):
    kernels = _attend, _attend_unpadded, None, utils._pad_input, utils._unpad_input
    patch.setattr(utils, "_lazy_imports", lambda *_, **__: kernels)
    model.config._attn_implementation = "flash_attention_2"
    return model
