"""Where each part of a Megatron parameter lies in a Hugging Face model.

Loading a model, exporting one and saving the optimizer all use this one table. Megatron's names are those of
its checkpoints, which are Transformer Engine's, with layers counted over the whole model.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from touchstone_core.architectures import Architecture
from touchstone_core.models import ModelShape

EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"
_LAYER = re.compile(r"decoder\.layers\.(\d+)\.(.+)")


@dataclass(frozen=True)
class Piece:
    """A box of the Hugging Face tensor `name` that lies in one run in the flattened Megatron parameter."""

    name: str
    whole: tuple[int, ...]
    offset: tuple[int, ...]
    size: tuple[int, ...]
    start: int = 0

    @property
    def stop(self) -> int:
        return self.start + math.prod(self.size)

    @property
    def box(self) -> tuple[slice, ...]:
        return tuple(slice(first, first + count) for first, count in zip(self.offset, self.size, strict=True))

    def within(self, start: int, stop: int) -> Iterator["Piece"]:
        """The boxes that cover a range of the flattened parameter: a part row, whole rows, a part row."""
        at, stop = max(start, self.start), min(stop, self.stop)
        width = math.prod(self.size[1:])
        while at < stop:
            row, column = divmod(at - self.start, width)
            if column or stop - at < width:
                offset = (self.offset[0] + row, self.offset[1] + column)
                part = replace(self, offset=offset, size=(1, min(width - column, stop - at)), start=at)
            else:
                size = ((stop - at) // width, *self.size[1:])
                part = replace(self, offset=(self.offset[0] + row, *self.offset[1:]), size=size, start=at)
            yield part
            at = part.stop


def padded_vocabulary(shape: ModelShape, tensor_parallel: int) -> int:
    """Sized from the model's embedding rows, which can be more than its tokenizer's tokens."""
    return math.ceil(shape.vocab_size / tensor_parallel) * tensor_parallel


def megatron_names(shape: ModelShape) -> Iterator[str]:
    yield "embedding.word_embeddings.weight"
    for layer in range(shape.num_hidden_layers):
        yield from (f"decoder.layers.{layer}.{name}" for name in _layer_parameters(shape.architecture))
    yield "decoder.final_layernorm.weight"
    if not shape.tie_word_embeddings:
        yield "output_layer.weight"


def _layer_parameters(architecture: Architecture) -> Iterator[str]:
    yield from ("self_attention.linear_qkv.layer_norm_weight", "self_attention.linear_qkv.weight")
    if architecture.qkv_bias:
        yield "self_attention.linear_qkv.bias"
    if architecture.qk_norm:
        yield from ("self_attention.q_layernorm.weight", "self_attention.k_layernorm.weight")
    yield "self_attention.linear_proj.weight"
    yield from ("mlp.linear_fc1.layer_norm_weight", "mlp.linear_fc1.weight", "mlp.linear_fc2.weight")


def hugging_face_shapes(shape: ModelShape) -> dict[str, tuple[int, ...]]:
    return {piece.name: piece.whole for name in megatron_names(shape) for piece in pieces(name, shape)}


def split_layer(name: str) -> tuple[int | None, str]:
    """The layer's number and the name within it, or None and the whole name."""
    match = _LAYER.fullmatch(name)
    return (int(match[1]), match[2]) if match else (None, name)


def checkpoint_name(name: str, first_layer: int) -> str:
    """A parameter's name in this table, from its name in a pipeline stage with either kind of layers."""
    layer, inner = split_layer(name)
    if layer is None:
        return name
    inner = inner.replace("input_layernorm.", "self_attention.linear_qkv.layer_norm_")
    inner = inner.replace("pre_mlp_layernorm.", "mlp.linear_fc1.layer_norm_")
    return f"decoder.layers.{first_layer + layer}.{inner}"


def pieces(name: str, shape: ModelShape, rank: int = 0, ranks: int = 1) -> list[Piece]:
    """What one of the tensor-parallel `ranks` holds of a parameter. Padding rows belong to no piece."""
    placed: list[Piece] = []
    for piece in _in_order(name, shape, rank, ranks):
        placed.append(replace(piece, start=placed[-1].stop if placed else 0))
    return placed


def _in_order(name: str, shape: ModelShape, rank: int, ranks: int) -> Iterator[Piece]:
    hidden, inner = shape.hidden_size, shape.intermediate_size
    layer, name = split_layer(name)
    prefix = f"model.layers.{layer}."
    match name:
        case "embedding.word_embeddings.weight" | "output_layer.weight":
            target = HEAD if name == "output_layer.weight" and not shape.tie_word_embeddings else EMBEDDING
            rows = padded_vocabulary(shape, ranks) // ranks
            real_rows = min(rows, shape.vocab_size - rank * rows)
            yield Piece(target, (shape.vocab_size, hidden), (rank * rows, 0), (real_rows, hidden))
        case "decoder.final_layernorm.weight":
            yield _rows("model.norm.weight", (hidden,), 0, 1)
        case "self_attention.linear_qkv.layer_norm_weight":
            yield _rows(f"{prefix}input_layernorm.weight", (hidden,), 0, 1)
        case "mlp.linear_fc1.layer_norm_weight":
            yield _rows(f"{prefix}post_attention_layernorm.weight", (hidden,), 0, 1)
        case "self_attention.linear_qkv.weight" | "self_attention.linear_qkv.bias":
            kind, columns = ("weight", (hidden,)) if name.endswith("weight") else ("bias", ())
            groups = shape.num_key_value_heads
            heights = {"q": shape.query_size, "k": shape.key_size, "v": shape.key_size}
            # Each key-value group in turn: its query heads, its key, its value.
            for group in range(rank * groups // ranks, (rank + 1) * groups // ranks):
                for part, height in heights.items():
                    yield _rows(f"{prefix}self_attn.{part}_proj.{kind}", (height, *columns), group, groups)
        case "self_attention.q_layernorm.weight":
            yield _rows(f"{prefix}self_attn.q_norm.weight", (shape.head_size,), 0, 1)
        case "self_attention.k_layernorm.weight":
            yield _rows(f"{prefix}self_attn.k_norm.weight", (shape.head_size,), 0, 1)
        case "self_attention.linear_proj.weight":
            yield _columns(f"{prefix}self_attn.o_proj.weight", (hidden, shape.query_size), rank, ranks)
        case "mlp.linear_fc1.weight":
            yield _rows(f"{prefix}mlp.gate_proj.weight", (inner, hidden), rank, ranks)
            yield _rows(f"{prefix}mlp.up_proj.weight", (inner, hidden), rank, ranks)
        case "mlp.linear_fc2.weight":
            yield _columns(f"{prefix}mlp.down_proj.weight", (hidden, inner), rank, ranks)
        case _:
            raise KeyError(f"Megatron's parameter {name} has no place in a {shape.model_type} model")


def _rows(name: str, whole: tuple[int, ...], part: int, parts: int) -> Piece:
    height = whole[0] // parts
    return Piece(name, whole, (part * height, 0)[: len(whole)], (height, *whole[1:]))


def _columns(name: str, whole: tuple[int, int], part: int, parts: int) -> Piece:
    width = whole[1] // parts
    return Piece(name, whole, (0, part * width), (whole[0], width))
