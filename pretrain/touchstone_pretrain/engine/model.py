"""A model as megatron-core's GPTModel, its forward pass, and loading weights into it."""

import math
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from megatron.core import parallel_state
from megatron.core.models.gpt import GPTModel, gpt_layer_specs
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.enums import AttnBackend
from megatron.core.transformer.torch_norm import WrappedTorchNorm
from megatron.core.transformer.transformer_block import TransformerBlockSubmodules

from touchstone_core.models import ModelShape, read_model_shape
from touchstone_pretrain.convert.model_files import WeightFiles
from touchstone_pretrain.convert.weight_map import Piece, checkpoint_name, padded_vocabulary, pieces
from touchstone_pretrain.engine.data import PackedSequence
from touchstone_pretrain.engine.kernels.attention import (
    DocumentAttention,
    describe_documents,
    restart_positions,
)
from touchstone_pretrain.engine.kernels.choice import Kernels
from touchstone_pretrain.engine.kernels.loss import chunked_loss
from touchstone_pretrain.engine.patches import accumulate_gradients_in_place
from touchstone_pretrain.engine.world import device
from touchstone_pretrain.model_config import ModelConfig, RopeScaling
from touchstone_pretrain.settings import PretrainSettings

# Far enough below any real logit to get no probability, and still finite for the fused loss.
_NEVER = -30_000.0


def transformer_config(config: ModelConfig, settings: PretrainSettings, kernels: Kernels) -> Any:
    shape = config.shape
    dtype = torch.bfloat16 if settings.precision == "bf16" else torch.float32
    recomputed = settings.recomputed(shape.num_hidden_layers // settings.pipeline_parallel)
    recomputation = {
        "recompute_granularity": "full",
        "recompute_method": "block",
        "recompute_num_layers": recomputed,
    }
    return TransformerConfig(
        num_layers=shape.num_hidden_layers,
        hidden_size=shape.hidden_size,
        ffn_hidden_size=shape.intermediate_size,
        num_attention_heads=shape.num_attention_heads,
        num_query_groups=shape.num_key_value_heads,
        kv_channels=shape.head_size,
        normalization="RMSNorm",
        layernorm_epsilon=config.norm_epsilon,
        gated_linear_unit=True,
        activation_func=torch.nn.functional.silu,
        add_bias_linear=False,
        add_qkv_bias=shape.architecture.qkv_bias,
        qk_layernorm=shape.architecture.qk_norm,
        hidden_dropout=0.0,
        attention_dropout=0.0,
        bf16=settings.precision == "bf16",
        params_dtype=dtype,
        pipeline_dtype=dtype,
        # Weights go straight to the device. With CPU initialisation on and none performed, Megatron would
        # not mark the split weights as split, and the gradient norm would count one rank's share.
        perform_initialization=False,
        use_cpu_initialization=False,
        tensor_model_parallel_size=settings.tensor_parallel,
        pipeline_model_parallel_size=settings.pipeline_parallel,
        sequence_parallel=kernels.transformer_engine and settings.tensor_parallel > 1,
        # Transformer Engine then takes cuDNN or flash-attn, whichever is faster on the card.
        attention_backend=AttnBackend.auto,
        # On packed rows, Megatron's unfused rotation would not restart the positions.
        apply_rope_fusion=kernels.transformer_engine,
        bias_activation_fusion=kernels.compiled,
        cross_entropy_loss_fusion=kernels.compiled,
        # Megatron warns that Transformer Engine's own fused loss is unstable.
        cross_entropy_fusion_impl="native",
        gradient_accumulation_fusion=kernels.fused_accumulation,
        **(recomputation if recomputed else {}),
    )


def build_model(config: ModelConfig, settings: PretrainSettings, kernels: Kernels) -> Any:
    """This process's part of the model, with its weights unset."""
    shape = config.shape
    if kernels.compiled:
        # On a node without a C compiler, the same functions then run uncompiled, with a warning.
        torch._dynamo.config.suppress_errors = True
    if kernels.fused_accumulation:
        accumulate_gradients_in_place()
    qk_norm = shape.architecture.qk_norm
    if kernels.transformer_engine:
        layer = gpt_layer_specs.get_gpt_layer_with_transformer_engine_spec(qk_layernorm=qk_norm)
    else:
        layer = gpt_layer_specs.get_gpt_layer_local_spec(normalization="RMSNorm", qk_layernorm=qk_norm)
    if not kernels.engine_attention:
        layer.submodules.self_attention.submodules.core_attention = partial(DocumentAttention, kernels)
    decoder = layer
    if not kernels.transformer_engine:
        # Megatron would take the final norm from any library that is installed, and Apex's has no RMSNorm.
        layers = shape.num_hidden_layers // settings.pipeline_parallel
        decoder = TransformerBlockSubmodules([layer] * layers, layer_norm=WrappedTorchNorm)
    model = GPTModel(
        transformer_config(config, settings, kernels),
        decoder,
        vocab_size=padded_vocabulary(shape, settings.tensor_parallel),
        max_sequence_length=settings.sequence_length,
        pre_process=parallel_state.is_pipeline_first_stage(),
        post_process=parallel_state.is_pipeline_last_stage(),
        share_embeddings_and_output_weights=shape.tie_word_embeddings,
        position_embedding_type="rope",
        rotary_base=config.rope_base,
    )
    if config.rope_scaling:
        model.rotary_pos_emb.inv_freq = _scaled(model.rotary_pos_emb.inv_freq, config.rope_scaling)
    if not kernels.engine_attention:
        model.decoder.register_forward_pre_hook(partial(restart_positions, kernels), with_kwargs=True)
    if model.post_process and model.vocab_size > shape.vocab_size:
        _hide_padding_rows(model, shape.vocab_size)
    return model.to(device(), model.config.params_dtype)


def _scaled(frequencies: torch.Tensor, scaling: RopeScaling) -> torch.Tensor:
    """Megatron's own option takes only the factor, and assumes Llama 3.1's other three numbers."""
    turns = frequencies * scaling.original_max_position_embeddings / (2 * math.pi)
    low, high = scaling.low_freq_factor, scaling.high_freq_factor
    return torch.lerp(frequencies / scaling.factor, frequencies, ((turns - low) / (high - low)).clamp(0, 1))


def _hide_padding_rows(model: Any, real_rows: int) -> None:
    """The rows that pad the vocabulary must get no probability, or they would change the loss."""
    rows = model.vocab_size // model.config.tensor_model_parallel_size
    first = parallel_state.get_tensor_model_parallel_rank() * rows
    padding = torch.arange(first, first + rows, device=device()) >= real_rows
    model.output_layer.register_forward_hook(lambda _, __, out: (out[0].masked_fill(padding, _NEVER), out[1]))


def forward_pass(
    model: Any, kernels: Kernels, batch: list[PackedSequence], *, labels: bool = True
) -> torch.Tensor:
    """On the last stage each token's loss, or without `labels` its logits. The batch becomes one row."""
    lengths = [each for sequence in batch for each in sequence.lengths]
    chunked = labels and kernels.chunked_loss
    output: torch.Tensor = model(
        as_row([sequence.tokens for sequence in batch]),
        None,
        None,
        labels=as_row([sequence.labels for sequence in batch]) if labels else None,
        packed_seq_params=describe_documents(lengths, len(batch[0].tokens), device(), kernels),
        output_processor=chunked_loss(compiled=kernels.compiled) if chunked else None,
    )
    return output


def as_row(tensors: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat(tensors)[None].to(device(), non_blocking=True)


def named_parameters(model: Any) -> Iterator[tuple[str, Any]]:
    """By their names in a checkpoint, which are the same for every layout and kind of layers."""
    first_layer = model.decoder.layers[0].layer_number - 1
    return ((checkpoint_name(name, first_layer), parameter) for name, parameter in model.named_parameters())


def mapped_parameters(model: Any, shape: ModelShape) -> Iterator[tuple[Any, list[Piece]]]:
    """Each parameter of this process, with where its parts lie in the Hugging Face model."""
    rank, ranks = parallel_state.get_tensor_model_parallel_rank(), model.config.tensor_model_parallel_size
    return ((parameter, pieces(name, shape, rank, ranks)) for name, parameter in named_parameters(model))


def fill_randomly(model: Any) -> None:
    """For checks. No bias is zero and no norm is one, so that a kernel which ignores one shows."""
    for name, parameter in named_parameters(model):
        torch.manual_seed(zlib.crc32(name.encode()))
        spread = model.config.hidden_size**-0.5 if parameter.dim() == 2 else 0.1
        # Drawn in bf16, so that both precisions get the same weights.
        drawn = torch.empty_like(parameter, dtype=torch.bfloat16).normal_(float("norm" in name), spread)
        parameter.data.copy_(drawn)


def load_hugging_face(model: Any, base: Path) -> None:
    """Each process reads only its own slices."""
    weights = WeightFiles(base)
    for parameter, parts in mapped_parameters(model, read_model_shape(base)):
        flat = parameter.data.view(-1).zero_()
        for piece in parts:
            flat[piece.start : piece.stop].view(piece.size).copy_(weights.read(piece.name, piece.box))
