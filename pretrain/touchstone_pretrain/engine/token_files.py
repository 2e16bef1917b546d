"""Many `.bin`/`.idx` pairs as one collection of documents, for Megatron's GPTDataset to shuffle and pack.

A dataset for each file would hold thousands of files open in every process, and would repeat a small file's
few documents to fill its sequences.
"""

from pathlib import Path
from typing import Any

import numpy as np
from megatron.core.datasets.indexed_dataset import IndexedDataset

from touchstone_core.errors import UserError
from touchstone_core.formats.corpus import TokenFile

_CURE = "Delete the corpus stage's folder and run it again."


def index_token_files(root: Path, files: list[TokenFile], index: Path) -> None:
    """Join the files' own indices in `index`, for all processes to map."""
    lengths, pointers, dtypes = [], [], []
    for file in files:
        try:
            reader = IndexedDataset(str(root / file.prefix), mmap=False).index
        except (AssertionError, ValueError, OSError) as error:
            raise UserError(f"{root / file.prefix}.idx cannot be read ({error}). {_CURE}") from None
        if int(reader.sequence_lengths.sum(dtype=np.int64)) != file.tokens:
            raise UserError(
                f"{root / file.prefix}.idx does not hold the {file.tokens:,} tokens that it did. {_CURE}"
            )
        lengths.append(reader.sequence_lengths.copy())
        pointers.append(reader.sequence_pointers.copy())
        dtypes.append(np.dtype(reader.dtype).name)
    index.mkdir()
    np.save(index / "lengths.npy", np.concatenate(lengths))
    np.save(index / "pointers.npy", np.concatenate(pointers))
    np.save(index / "ends.npy", np.cumsum([len(each) for each in lengths]))
    np.save(index / "dtypes.npy", np.array(dtypes))


class JoinedTokenFiles:
    """As much of Megatron's IndexedDataset as GPTDataset uses."""

    def __init__(self, root: Path, files: list[TokenFile], index: Path) -> None:
        self._files = files
        self._paths = [root / f"{file.prefix}.bin" for file in files]
        self.sequence_lengths = np.load(index / "lengths.npy", mmap_mode="r")
        self._pointers = np.load(index / "pointers.npy", mmap_mode="r")
        self._ends = np.load(index / "ends.npy")
        self._dtypes = [np.dtype(name) for name in np.load(index / "dtypes.npy")]

    def check_sizes(self) -> None:
        """So that a cut or lost file shows now, and not in the week when it is first read."""
        for file, path, dtype in zip(self._files, self._paths, self._dtypes, strict=True):
            if not path.is_file() or path.stat().st_size != file.tokens * dtype.itemsize:
                raise UserError(f"{path} does not hold the {file.tokens:,} tokens that it did. {_CURE}")

    def get(self, document: int, offset: int = 0, length: int | None = None) -> Any:
        file = int(np.searchsorted(self._ends, document, side="right"))
        path, dtype = self._paths[file], self._dtypes[file]
        count = int(self.sequence_lengths[document] - offset if length is None else length)
        tokens = np.fromfile(
            path, dtype, count, offset=int(self._pointers[document]) + int(offset) * dtype.itemsize
        )
        if len(tokens) != count:
            raise UserError(f"{path} was cut short during training. Restore it.")
        return tokens
