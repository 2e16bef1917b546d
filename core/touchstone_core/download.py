"""One file over HTTP. requests and urllib3 retry, wait, follow redirects and use proxies.

Resuming and the checksum are ours: pooch and its like start again from the first byte, which on a poor link
to GitHub never ends for the larger files, and they cannot check a git blob's id.
"""

import hashlib
from pathlib import Path

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from touchstone_core.progress import Advance

ATTEMPTS = 4
_TIMEOUTS = (10, 60)


class FetchError(Exception):
    """One thing could not be had. The message says why."""


class Unreachable(FetchError):
    """The server as a whole cannot be had, so its other files are not tried."""


def has_checksum(path: Path, checksum: str | None) -> bool:
    if checksum is None:
        return True
    kind, _, expected = checksum.partition(":")
    digest = hashlib.sha1(b"blob %d\0" % path.stat().st_size) if kind == "git" else hashlib.sha256()
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: digest).hexdigest() == expected


def open_session() -> requests.Session:
    passing = (408, 429, 500, 502, 503, 504)
    retry = Retry(
        ATTEMPTS - 1, status_forcelist=passing, backoff_factor=1, retry_after_max=60, raise_on_status=False
    )
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


def download(session: requests.Session, url: str, part: Path, checksum: str | None, advance: Advance) -> None:
    """Complete the file `part`, which holds whatever an earlier try received."""
    part.parent.mkdir(parents=True, exist_ok=True)
    for _ in range(ATTEMPTS):
        held = part.stat().st_size if part.is_file() else 0
        # Ranges count bytes as sent, so the file must not be compressed on its way.
        headers = {"Accept-Encoding": "identity", **({"Range": f"bytes={held}-"} if held else {})}
        try:
            response = session.get(url, headers=headers, stream=True, timeout=_TIMEOUTS)
        except requests.RequestException as error:
            raise Unreachable(f"the server cannot be reached ({_cause(error)})") from None
        # 416 means that the part is already as long as the file. The checksum says whether it is right.
        if response.status_code not in ((200, 206, 416) if held else (200,)):
            raise FetchError(f"the server answered {response.status_code}")
        try:
            with response, part.open("wb" if response.status_code == 200 else "ab") as file:
                for chunk in response.iter_content(2**14) if response.ok else ():
                    file.write(chunk)
                    advance(0, f"{url.rpartition('/')[2]}, {file.tell() / 1e6:.1f} MB")
        except requests.RequestException as error:
            problem = f"the transfer broke off ({_cause(error)})"
            continue
        if has_checksum(part, checksum):
            return
        part.unlink()
        problem = "what arrived does not have the pinned checksum"
        # What was resumed may have begun wrongly. A whole download that is wrong will be wrong again.
        if not held:
            break
    raise FetchError(problem)


def _cause(error: BaseException) -> str:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(error)
