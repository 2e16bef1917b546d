"""Datasets on the Hugging Face hub, streamed a piece at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from touchstone_core.errors import UserError, require_extra
from touchstone_core.reading import Record
from touchstone_core.store.fingerprint import FileDigests
from touchstone_data_prep.corpus.layout import HubPiece, Input
from touchstone_data_prep.corpus.settings import Source

# The size is unknown until a piece is read. It only spreads pieces over shards.
_ASSUMED_BYTES = 2**28


def hub_inputs(name: str, source: Source, shards: int) -> list[Input]:
    assert source.dataset is not None
    require_extra("hub", f"Reading {source.dataset}", "datasets")
    with _explained(source.dataset):
        revision = source.revision or _newest_revision(source.dataset)
        whole = HubPiece(
            dataset=source.dataset,
            subset=source.subset,
            split=source.split,
            revision=revision,
            piece=0,
            pieces=1,
        )
        pieces = min(_stream(whole).num_shards, shards)
    return [
        Input(
            name=f"{name}/piece-{piece + 1}",
            source=name,
            size=_ASSUMED_BYTES,
            hub=whole.model_copy(update={"piece": piece, "pieces": pieces}),
        )
        for piece in range(pieces)
    ]


def hub_records(name: str, piece: HubPiece) -> Iterator[Record]:
    with _explained(piece.dataset):
        for number, fields in enumerate(_stream(piece).shard(piece.pieces, piece.piece), 1):
            yield Record(fields, Path(name), number, "row")


def _newest_revision(dataset: str) -> str | None:
    """Pinned, so that all shards read one version and a newer one is noticed."""
    if Path(dataset).is_dir():
        return FileDigests().of_path(Path(dataset))
    from huggingface_hub import dataset_info

    return dataset_info(dataset).sha


def _stream(piece: HubPiece) -> Any:
    from datasets import load_dataset

    return load_dataset(
        piece.dataset, piece.subset, split=piece.split, revision=piece.revision, streaming=True
    )


@contextmanager
def _explained(dataset: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client passes on the errors of its HTTP library and of Arrow.
        cause = (str(error).splitlines() or [type(error).__name__])[0]
        raise UserError(
            f"The dataset '{dataset}' could not be read ({cause}). Check its name, subset and split and "
            "run again, or download its files and give them as a path."
        ) from None
