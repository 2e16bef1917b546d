"""Requests to an OpenAI-compatible server: retries, waits, and what each kind of failure means."""

import os
import re
import threading
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential, wait_random

from touchstone_core.errors import TouchstoneError, UserError
from touchstone_core.progress import duration, say
from touchstone_core.store.atomic import encode_json
from touchstone_eval.settings import ApiSettings

Parsed = TypeVar("Parsed")

FIRST_WAIT_SECONDS = 1.0
_LONGEST_BACK_OFF_SECONDS = 60
_LONGEST_RETRY_AFTER_SECONDS = 900
_TOO_LONG = re.compile(
    r"context[ _](length|size|window|limit)|maximum (model|context) length|"
    r"(prompt|input|message)s? (is |are )?too (long|large)|too many tokens",
    re.IGNORECASE,
)


class RequestFailed(Exception):
    """This request got no answer; others may."""


class PromptTooLong(RequestFailed):
    pass


class _TryAgain(RequestFailed):
    pass


class ApiClient:
    """Safe to share between threads. When the server tells one request to wait, all wait."""

    def __init__(self, settings: ApiSettings) -> None:
        self._settings = settings
        self._key = os.environ.get(settings.key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UserError(f"{settings.key_variable} holds characters that cannot be part of a key.")
        self._http = httpx.Client(
            headers={"Content-Type": "application/json"}
            | ({"Authorization": f"Bearer {self._key}"} if self._key else {}),
            timeout=settings.timeout_seconds,
            limits=httpx.Limits(max_connections=settings.concurrency),
            # A proxy from the environment cannot reach this machine's loopback.
            trust_env=urlsplit(settings.url or "").hostname not in ("localhost", "127.0.0.1", "::1"),
        )
        self._resume_at = 0.0
        # Our keys that this server turned out to refuse, and what it takes in their place.
        self._replaced: dict[str, str | None] = {}
        self.stopping = threading.Event()

    def close(self) -> None:
        self.stopping.set()
        self._http.close()

    def post(self, path: str, body: dict[str, Any], parse: Callable[[Any], Parsed]) -> Parsed:
        retrying = Retrying(
            retry=retry_if_exception_type(_TryAgain),
            stop=stop_after_attempt(self._settings.attempts),
            wait=wait_exponential(FIRST_WAIT_SECONDS, _LONGEST_BACK_OFF_SECONDS)
            + wait_random(0, FIRST_WAIT_SECONDS),
            sleep=self._sleep,
            reraise=True,
        )
        return retrying(lambda: self._attempt(f"{self._settings.url}{path}", body, parse))

    def _sleep(self, seconds: float) -> None:
        if self.stopping.wait(seconds):
            raise RequestFailed("stopped before it was answered")

    def _attempt(self, url: str, body: dict[str, Any], parse: Callable[[Any], Parsed]) -> Parsed:
        while (left := self._resume_at - time.monotonic()) > 0:
            self._sleep(left)
        ours = {name: value for key, value in body.items() if (name := self._replaced.get(key, key))}
        sent = {key: value for key, value in (ours | self._settings.extra_body).items() if value is not None}
        try:
            response = self._http.post(url, content=encode_json(sent))
        except httpx.RequestError as error:
            raise _TryAgain(self._masked(f"{type(error).__name__} at {url}: {error}")) from None
        if response.is_success:
            try:
                return parse(response.json())
            except (ValueError, LookupError, TypeError, AttributeError):
                raise _TryAgain(f"{url} sent no completion: {self._excerpt(response)}") from None
        if response.status_code in (400, 422) and self._adapt(sent, response.text):
            return self._attempt(url, body, parse)
        raise self._failure(response)

    def _adapt(self, sent: dict[str, Any], complaint: str) -> bool:
        """vLLM needs to be told not to use a checkpoint's penalty; OpenAI refuses to be told."""
        for key, clue, replacement in (
            ("repetition_penalty", "repetition_penalty", None),
            ("max_tokens", "max_completion_tokens", "max_completion_tokens"),
        ):
            refused = key in sent and key not in self._settings.extra_body and clue in complaint
            if refused and not _TOO_LONG.search(complaint):
                self._replaced[key] = replacement
                return True
        return False

    def _failure(self, response: httpx.Response) -> Exception:
        status, variable = response.status_code, self._settings.key_variable
        said = f"{response.url} answered {status}: {self._excerpt(response)}"
        if status in (401, 403):
            return UserError(
                f"{said}\n"
                + (f"Check the key in {variable}." if self._key else f"Put the key in {variable}.")
            )
        if status in (404, 405) or response.is_redirect:
            return UserError(f"{said}\nCheck the model's name and api.url, which usually ends in /v1.")
        if status == 402 or "insufficient_quota" in response.text:
            return TouchstoneError(
                f"{said}\nAdd credit and run the same command; the replies so far are kept."
            )
        if status == 413 or (status in (400, 422, 500) and _TOO_LONG.search(response.text)):
            return PromptTooLong(said)
        if status not in (408, 409, 425, 429) and status < 500:
            return RequestFailed(said)
        wait = _retry_after(response.headers)
        if wait > _LONGEST_RETRY_AFTER_SECONDS:
            return TouchstoneError(
                f"{said}\nIt asks for a wait of {duration(wait)}. "
                "Run the same command then; the replies so far are kept."
            )
        if wait > 10 and self._resume_at < time.monotonic():
            say(f"The server asks for a wait of {duration(wait)}.")
        self._resume_at = max(self._resume_at, time.monotonic() + wait)
        return _TryAgain(said)

    def _excerpt(self, response: httpx.Response) -> str:
        return " ".join(self._masked(response.text).split())[:300]

    def _masked(self, text: str) -> str:
        """Some servers quote the key that they reject, and messages end up in logs."""
        return text.replace(self._key, "<key>") if self._key else text


def _retry_after(headers: httpx.Headers) -> float:
    """The header holds seconds or a date."""
    value = headers.get("retry-after", "").strip()
    if re.fullmatch(r"\d{1,9}(\.\d+)?", value):
        return float(value)
    try:
        return parsedate_to_datetime(value).timestamp() - time.time()
    except (ValueError, TypeError):
        return 0.0
