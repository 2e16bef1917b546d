"""Worker processes for shards, from loky, which can kill running jobs where the standard pool cannot."""

import os
import signal
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, as_completed
from contextlib import contextmanager
from multiprocessing import resource_tracker
from typing import Any

import psutil

from touchstone_core.errors import TouchstoneError
from touchstone_core.processes import exit_with_parent, usable_cores

# Like `map`, but the results come as the jobs end.
MapJobs = Callable[[Callable[[Any], None], Iterable[Any]], Iterator[None]]
_BYTES_PER_WORKER = 2 * 2**30


def default_workers() -> int:
    return max(1, min(usable_cores(), psutil.virtual_memory().total // _BYTES_PER_WORKER))


@contextmanager
def worker_pool(count: int) -> Iterator[MapJobs]:
    """With a count of one, jobs run in this process."""
    if count == 1:
        yield map
        return
    from loky import ProcessPoolExecutor

    def map_jobs(work: Callable[[Any], None], jobs: Iterable[Any]) -> Iterator[None]:
        # Workers start here and inherit the mask, so that only the parent answers Ctrl-C.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            futures = [pool.submit(work, job) for job in jobs]
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return (future.result() for future in as_completed(futures))

    # Started later, the tracker would lift that mask.
    resource_tracker.ensure_running()
    # loky replaces a worker that has grown, as one that loads a tokenizer does. No job is lost.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs")
    pool = ProcessPoolExecutor(count, initializer=exit_with_parent, initargs=(os.getpid(),))
    try:
        yield map_jobs
    except BrokenExecutor:
        raise TouchstoneError(
            "A corpus worker died, perhaps for lack of memory. Run again, with fewer 'workers' if it "
            "happens twice; finished shards are kept."
        ) from None
    finally:
        pool.shutdown(kill_workers=True)
