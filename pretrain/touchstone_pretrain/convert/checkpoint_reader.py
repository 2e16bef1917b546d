"""Reads a Megatron distributed checkpoint a layer at a time, without letting its pickles run code."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from touchstone_core.errors import UserError

_INDEX_TYPES = {
    "torch": {"Size", "float32", "bfloat16"},
    "torch.serialization": {"_get_layout"},
    "torch.distributed.checkpoint.filesystem": {"_StorageInfo"},
    "torch.distributed.checkpoint.metadata": {
        *("Metadata", "MetadataIndex", "StorageMeta", "TensorProperties", "_MEM_FORMAT_ENCODING"),
        *("BytesStorageMetadata", "ChunkStorageMetadata", "TensorStorageMetadata"),
    },
    "torch.distributed.checkpoint.planner": {"SavePlan", "TensorWriteData", "WriteItem", "WriteItemType"},
    "pathlib": {"PosixPath"},
    "pathlib._local": {"PosixPath"},
}


class _IndexUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _INDEX_TYPES.get(module, ()):
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return super().find_class(module, name)


class CheckpointReader:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            with (folder / ".metadata").open("rb") as file:
                index = _IndexUnpickler(file).load()
        except pickle.UnpicklingError as error:
            raise UserError(f"{folder / '.metadata'} is not a checkpoint's index: {error}.") from None
        self._tensors = index.state_dict_metadata
        self._places = {(at.fqn, at.offset): place for at, place in index.storage_data.items()}

    def read(self, key: str, layer: int | None) -> torch.Tensor:
        """Join the shards of a tensor. Megatron stacks the layers' tensors under one key."""
        stored = self._tensors[key]
        skip = int(layer is not None)
        tensor = torch.empty(stored.size[skip:], dtype=stored.properties.dtype)
        for chunk in stored.chunks:
            if layer is None or chunk.offsets[0] == layer:
                box = [slice(at, at + size) for at, size in zip(chunk.offsets, chunk.sizes, strict=True)]
                tensor[tuple(box[skip:])] = self._shard(key, chunk.offsets).view(chunk.sizes[skip:])
        return tensor

    def _shard(self, key: str, offsets: torch.Size) -> torch.Tensor:
        place = self._places[key, offsets]
        with (self._folder / place.relative_path).open("rb") as file:
            file.seek(place.offset)
            content = io.BytesIO(file.read(place.length))
        shard: torch.Tensor = torch.load(content, map_location="cpu", weights_only=True)
        return shard
