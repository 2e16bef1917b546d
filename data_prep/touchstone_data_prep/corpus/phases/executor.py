"""datatrove's local executor, for one shard in this process."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from datatrove.executor.local import LocalPipelineExecutor
from datatrove.io import DataFolder
from datatrove.utils.logging import logger
from fsspec.implementations.local import LocalFileSystem


def local_folder(path: Path) -> Any:
    """Given a plain string, datatrove would read some folder names as addresses."""
    return DataFolder(str(path.absolute()), fs=LocalFileSystem())


class ShardExecutor(LocalPipelineExecutor):  # type: ignore[misc]
    """The stock `run` starts a manager process, which would outlive a killed stage and keep its locks."""

    def __init__(
        self, steps: Sequence[Any], shard: int, shards: int, marks: Path, *finish: Callable[[], None]
    ) -> None:
        super().__init__(list(steps), shards, 1, local_folder(marks), local_tasks=1, local_rank_offset=shard)
        self._finish = finish

    def run(self) -> None:
        # It would print a banner for each shard, and a traceback for each mistake of the user's.
        logger.disable("datatrove")
        try:
            self._run_for_rank(self.local_rank_offset)
        finally:
            logger.enable("datatrove")

    def mark_rank_as_completed(self, rank: int) -> None:
        for finish in self._finish:
            finish()
        super().mark_rank_as_completed(rank)
