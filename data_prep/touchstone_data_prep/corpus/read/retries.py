"""Trying again after a failure of the file system, which on a cluster often lasts only a moment."""

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_chain, wait_fixed

from touchstone_core.progress import warn

WAIT_SECONDS = (1, 10)
TRY_AGAIN = "Run again once it can be read, or remove it. Finished shards are kept."


def retrying(failure: type[Exception]) -> Retrying:
    return Retrying(
        retry=retry_if_exception_type(failure),
        stop=stop_after_attempt(len(WAIT_SECONDS) + 1),
        wait=wait_chain(*map(wait_fixed, WAIT_SECONDS)),
        before_sleep=lambda state: warn(f"{state.outcome and state.outcome.exception()} Trying again."),
        reraise=True,
    )
