"""Worker processes for shards. None outlives its parent, and the death of one is an error, not a hang."""

import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from typing import Self, TypeVar

import psutil

from touchstone_core.errors import TouchstoneError
from touchstone_core.processes import exit_with_parent, usable_cores

Job = TypeVar("Job")
_BYTES_PER_WORKER = 2 * 2**30


class Workers:
    """With a count of one, jobs run in this process."""

    def __init__(self, count: int) -> None:
        self._pool = None
        if count > 1:
            self._pool = ProcessPoolExecutor(count, get_context("spawn"), exit_with_parent, (os.getpid(),))

    @staticmethod
    def default_count() -> int:
        return max(1, min(usable_cores(), psutil.virtual_memory().total // _BYTES_PER_WORKER))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._pool:
            # The pool has no public way to stop jobs that are running before Python 3.14.
            for process in list((self._pool._processes or {}).values()) if failure else []:
                process.kill()
            self._pool.shutdown(cancel_futures=True)

    def run(self, work: Callable[[Job], None], jobs: Sequence[Job]) -> Iterator[None]:
        """Yields as each job ends."""
        if not self._pool:
            yield from map(work, jobs)
            return
        try:
            # Ctrl-C reaches the whole process group, and it is the parent that answers it. Workers start
            # here, and keep this mask.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            try:
                futures = [self._pool.submit(work, job) for job in jobs]
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            for future in as_completed(futures):
                yield future.result()
        except BrokenProcessPool:
            raise TouchstoneError(
                "A corpus worker died, perhaps for lack of memory. Run again, with fewer 'workers' if it "
                "happens twice; finished shards are kept."
            ) from None
