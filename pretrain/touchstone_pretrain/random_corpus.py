"""A blend of made-up documents, for checking a machine without any data."""

from pathlib import Path

import numpy as np

from touchstone_core.corpus import BLEND_FILE, Blend, BlendPart, TokenFile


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
        lengths = random.integers(1, sequence_length, size=2 * total // sequence_length + 1)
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
