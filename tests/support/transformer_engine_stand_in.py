"""Transformer Engine's layers in plain PyTorch, with the names and calling conventions that Megatron expects.

It lets a CPU run all of ours that surrounds them: the layer spec, packed THD batches, sequence parallelism
and checkpoint keys. It says nothing of Transformer Engine's own kernels.
"""

import torch
from megatron.core.models import backends
from megatron.core.models.common.embeddings import rope_utils
from megatron.core.models.gpt import gpt_layer_specs
from megatron.core.tensor_parallel import ColumnParallelLinear
from megatron.core.transformer import transformer_block


def _norm(config, hidden_size, eps):
    norm = torch.nn.RMSNorm(hidden_size, eps)
    norm.weight.sequence_parallel = config.sequence_parallel
    return norm


class _NormLinear(ColumnParallelLinear):
    def __init__(self, input_size, output_size, *, config, **options):
        super().__init__(input_size, output_size, config=config, **options)
        self.layer_norm_weight = _norm(config, input_size, config.layernorm_epsilon).weight

    def forward(self, hidden):
        eps = self.config.layernorm_epsilon
        return super().forward(torch.rms_norm(hidden, hidden.shape[-1:], self.layer_norm_weight, eps))


def _documents(tensor, ends):
    assert ends.dtype == torch.int32 and tensor.dim() == 3
    return tensor.split(ends.diff().tolist())


class _PackedAttention(torch.nn.Module):
    def __init__(self, **_):
        super().__init__()

    def forward(self, query, key, value, mask, *, packed_seq_params, **_):
        packed = packed_seq_params
        assert mask is None and packed.qkv_format == "thd"
        assert packed.max_seqlen_q >= packed.cu_seqlens_q.diff().max()
        keys, values = (_documents(each, packed.cu_seqlens_kv) for each in (key, value))
        outputs = [
            torch.nn.functional.scaled_dot_product_attention(
                *(each.transpose(0, 1) for each in document), is_causal=True, enable_gqa=True
            )
            for document in zip(_documents(query, packed.cu_seqlens_q), keys, values, strict=True)
        ]
        return torch.cat(outputs, dim=1).transpose(0, 1).flatten(1)


def _rotate(tensor, angles, **_):
    return rope_utils._apply_rotary_pos_emb_bshd(tensor, angles[: len(tensor)])


def _rotate_packed(tensor, ends, angles, **_):
    return torch.cat([_rotate(document[:, None], angles)[:, 0] for document in _documents(tensor, ends)])


class _Provider(backends.LocalSpecProvider):
    def fuse_layernorm_and_linear(self):
        return True

    def column_parallel_layer_norm_linear(self):
        return _NormLinear

    def layer_norm(self, **_):
        return _norm

    def core_attention(self):
        return _PackedAttention


def install():
    gpt_layer_specs.TESpecProvider = _Provider
    transformer_block.LayerNormImpl = _norm
    rope_utils.fused_apply_rotary_pos_emb = _rotate
    rope_utils.fused_apply_rotary_pos_emb_thd = _rotate_packed
