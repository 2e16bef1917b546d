"""Megatron's `.bin`/`.idx` pairs, written by datatrove."""

from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from datatrove.pipeline.tokens.megatron_tokenizer import MegatronTokenizedFile
from numpy.typing import NDArray

from touchstone_data_prep.corpus.layout import CheckedTokenFile
from touchstone_data_prep.corpus.phases.executor import local_folder

# datatrove keeps a file's index in memory until it closes the file.
_DOCUMENTS_PER_FILE = 500_000


class TokenFiles:
    """The documents of one part. No file is made until there is a document for it."""

    def __init__(self, root: Path, prefix: Path, vocabulary_size: int) -> None:
        self._root, self._prefix = root, prefix
        self._token_size = 2 if vocabulary_size <= 2**16 else 4
        self._file: Any = None
        self._digest = xxhash.xxh3_128()
        self._finished: list[CheckedTokenFile] = []

    def write(self, ids: NDArray[np.uint32]) -> None:
        if self._file is None:
            name = f"{self._prefix.name}-{len(self._finished)}"
            folder = local_folder(self._prefix.parent)
            self._file = MegatronTokenizedFile(folder, name, token_size=self._token_size)
        self._file.write(ids)
        self._digest.update(ids.tobytes())
        if len(self._file.sequence_lengths) >= _DOCUMENTS_PER_FILE:
            self.close()

    def close(self) -> list[CheckedTokenFile]:
        if self._file is not None:
            self._file.close()
            tokens = len(self._file)
            self._finished.append(
                CheckedTokenFile(
                    prefix=self._prefix.with_name(self._file.filename).relative_to(self._root).as_posix(),
                    documents=len(self._file.sequence_lengths),
                    tokens=tokens,
                    size=tokens * self._token_size,
                    digest=self._digest.hexdigest(),
                )
            )
            self._file = None
            self._digest.reset()
        return self._finished
