"""Datasets as inputs: downloaded files that globs name, and subsets that the `datasets` library parses."""

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from touchstone_core.reading import Record
from touchstone_core.store.fingerprint import FileDigests
from touchstone_data_prep.corpus.layout import HubPiece, Input
from touchstone_data_prep.corpus.settings import Source
from touchstone_data_prep.hub.download import stored_listing
from touchstone_data_prep.hub.listing import explained

# The size is unknown until a piece is read. It only spreads pieces over shards.
_ASSUMED_BYTES = 2**28


def hub_inputs(name: str, source: Source, shards: int, out: Path) -> list[Input]:
    assert source.dataset is not None
    if source.is_on_hub:
        listing = stored_listing(source, out)
        piece = None if source.files else whole_split(source, str(listing.folder), listing.commit)
        return [
            Input(
                name=f"{name}/{file.name}",
                source=name,
                size=file.size,
                path=str(listing.folder / file.name),
                hub=piece,
            )
            for file in listing.files
        ]
    with explained(source.dataset):
        revision = source.revision or FileDigests().of_path(Path(source.dataset))
        whole = whole_split(source, source.dataset, revision)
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


def whole_split(source: Source, dataset: str, revision: str) -> HubPiece:
    return HubPiece(
        dataset=dataset, subset=source.subset, split=source.split, revision=revision, piece=0, pieces=1
    )


def hub_records(item: Input) -> Iterator[Record]:
    piece = item.hub
    assert piece is not None
    with explained(piece.dataset):
        for number, fields in enumerate(_stream(piece, item.path).shard(piece.pieces, piece.piece), 1):
            yield Record(fields, Path(item.path or item.name), number, "row")


def _stream(piece: HubPiece, file: str | None = None) -> Any:
    from datasets import load_dataset

    only = {piece.split: glob.escape(file)} if file else None
    return load_dataset(
        piece.dataset,
        piece.subset,
        data_files=only,
        split=piece.split,
        revision=piece.revision,
        streaming=True,
    )
