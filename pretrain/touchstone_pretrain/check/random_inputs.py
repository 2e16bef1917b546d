"""A random model and a corpus of made-up documents, for checking a machine without any download."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from touchstone_core.formats.corpus import BLEND_FILE, Blend, BlendPart, TokenFile
from touchstone_core.models import ModelShape
from touchstone_core.store.atomic import write_json
from touchstone_pretrain.convert.model_files import write_weights
from touchstone_pretrain.convert.weight_map import hugging_face_shapes

QWEN2_HALF_BILLION = ModelShape(
    num_hidden_layers=24,
    hidden_size=896,
    intermediate_size=4864,
    num_attention_heads=14,
    num_key_value_heads=2,
    vocab_size=151_936,
    max_position_embeddings=131_072,
    tie_word_embeddings=True,
)
TINY_SHAPE = ModelShape(
    num_hidden_layers=2,
    hidden_size=32,
    intermediate_size=96,
    num_attention_heads=4,
    num_key_value_heads=2,
    vocab_size=260,
    max_position_embeddings=4096,
)


def write_random_model(folder: Path, shape: ModelShape, **config: Any) -> None:
    """Without a tokenizer. No bias is zero and no norm is one, so that any misplaced weight shows."""
    generator = torch.Generator().manual_seed(0)

    def random(name: str, size: tuple[int, ...]) -> torch.Tensor:
        spread = shape.hidden_size**-0.5 if len(size) == 2 else 0.1
        return torch.randn(size, generator=generator) * spread + name.endswith("norm.weight")

    usual = {"torch_dtype": "float32", "rope_theta": 1e6, "rms_norm_eps": 1e-6}
    write_json(folder / "config.json", {**shape.model_dump(exclude_none=True), **usual, **config})
    write_weights(((name, random(name, size)) for name, size in hugging_face_shapes(shape).items()), folder)


def write_token_file(folder: Path, prefix: str, documents: list[list[int]]) -> TokenFile:
    from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

    folder.mkdir(parents=True, exist_ok=True)
    builder = IndexedDatasetBuilder(str(folder / f"{prefix}.bin"), dtype=np.int32)
    for document in documents:
        builder.add_document(np.array(document), [len(document)])
    builder.finalize(str(folder / f"{prefix}.idx"))
    return TokenFile(prefix=prefix, documents=len(documents), tokens=sum(map(len, documents)))


def write_random_corpus(folder: Path, vocabulary: int, tokens: int, sequence_length: int) -> None:
    """Documents of up to one sequence, with a few tokens far more common than the rest, as in text."""
    random = np.random.default_rng(0)

    def documents(total: int) -> list[list[int]]:
        lengths = random.integers(1, sequence_length, size=2 * total // sequence_length + 4)
        return [[*(random.zipf(1.2, length) % vocabulary).tolist(), 0] for length in lengths]

    part = BlendPart(
        name="random",
        weight=1.0,
        train=[write_token_file(folder, "train", documents(tokens))],
        validation=[write_token_file(folder, "validation", documents(sequence_length))],
    )
    blend = Blend(
        parts=[part], token_budget=tokens, end_of_document_id=0, vocabulary_size=vocabulary, content="random"
    )
    blend.save(folder / BLEND_FILE)
