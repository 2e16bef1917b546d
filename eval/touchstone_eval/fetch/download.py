"""One file over HTTP: resumed, retried and checked."""

import hashlib
from pathlib import Path

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt

from touchstone_core.progress import Advance

ATTEMPTS = 4
FIRST_WAIT_SECONDS = 1.0
_LONGEST_WAIT_SECONDS = 60.0


class FetchError(Exception):
    """One thing could not be had. The message says why."""


class Unreachable(FetchError):
    """The source as a whole cannot be had, so its other files are not tried."""


class _Passing(FetchError):
    def __init__(self, message: str, retry_after: str = "") -> None:
        super().__init__(message)
        self.seconds = float(retry_after) if retry_after.isdecimal() else 0.0


def has_checksum(path: Path, checksum: str | None) -> bool:
    if checksum is None:
        return True
    kind, _, expected = checksum.partition(":")
    digest = hashlib.sha1(b"blob %d\0" % path.stat().st_size) if kind == "git" else hashlib.sha256()
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: digest).hexdigest() == expected


class Downloader:
    def __init__(self, client: httpx.Client, advance: Advance) -> None:
        self._client, self._advance = client, advance
        self._server_is_down = False

    def download(self, url: str, part: Path, checksum: str | None) -> None:
        """Complete the file `part`, which holds whatever an earlier try received."""
        part.parent.mkdir(parents=True, exist_ok=True)
        retrying = Retrying(
            retry=retry_if_exception_type((_Passing, Unreachable)),
            # Without a network, waiting again for each of twenty datasets would help nobody.
            stop=stop_after_attempt(1 if self._server_is_down else ATTEMPTS),
            wait=_wait,
            reraise=True,
        )
        retrying(self._attempt, url, part, checksum)

    def _attempt(self, url: str, part: Path, checksum: str | None) -> None:
        held = part.stat().st_size if part.is_file() else 0
        try:
            self._receive(url, part, held)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            self._server_is_down = True
            raise Unreachable(f"the server cannot be reached ({str(error) or 'timed out'})") from None
        except httpx.RequestError as error:
            raise _Passing(f"the transfer broke off ({str(error) or 'timed out'})") from None
        if not has_checksum(part, checksum):
            part.unlink()
            # What was resumed may have begun wrongly. A whole download that is wrong will be wrong again.
            raise (_Passing if held else FetchError)("what arrived does not have the pinned checksum")

    def _receive(self, url: str, part: Path, held: int) -> None:
        # Ranges count bytes as sent, so the file must not be compressed on its way.
        headers = {"Accept-Encoding": "identity", **({"Range": f"bytes={held}-"} if held else {})}
        with self._client.stream("GET", url, headers=headers) as response:
            self._server_is_down = False
            status = response.status_code
            resumed = response.headers.get("Content-Range", "").startswith(f"bytes {held}-")
            if status == 416 or (status == 206 and not resumed):
                part.unlink(missing_ok=True)
                raise _Passing("the server cannot resume the file")
            if status in (408, 429) or status >= 500:
                raise _Passing(f"the server answered {status}", response.headers.get("Retry-After", ""))
            if status not in (200, 206):
                raise FetchError(f"the server answered {status}")
            with part.open("ab" if status == 206 else "wb") as file:
                for chunk in response.iter_bytes():
                    file.write(chunk)
                    self._advance(0, f"{url.rpartition('/')[2]}, {file.tell() / 1e6:.1f} MB")


def _wait(state: RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.seconds if isinstance(error, _Passing) else 0.0
    return min(max(asked, FIRST_WAIT_SECONDS * 2.0 ** (state.attempt_number - 1)), _LONGEST_WAIT_SECONDS)
