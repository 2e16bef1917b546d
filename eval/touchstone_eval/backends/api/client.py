"""Requests to an OpenAI-compatible server: what is tried again, for how long, and what ends the command."""

import json
import os
import random
import re
import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from email.utils import parsedate_to_datetime
from typing import Any, assert_never
from urllib.parse import parse_qsl, urlsplit

import openai

from touchstone_core.errors import TouchstoneError, UserError
from touchstone_core.progress import duration, say
from touchstone_core.store.atomic import encode_json
from touchstone_eval.backends.api import parameters
from touchstone_eval.backends.api.completion import joined, read_completion
from touchstone_eval.backends.api.parameters import Body, Changes
from touchstone_eval.backends.api.refusals import Refusal, classify, is_filter_error
from touchstone_eval.backends.model import Answer, Meter
from touchstone_eval.settings import ApiSettings

FIRST_WAIT_SECONDS = 1.0
_LONGEST_BACK_OFF_SECONDS = 60
_LONGEST_RETRY_AFTER_SECONDS = 900
# With the growing waits, these take 15 minutes and 2 minutes.
_RATE_LIMIT_WAITS = 20
_QUOTA_WAITS = 7
# After these the model may have worked. Other refusals cost nothing.
_MAY_BE_BILLED = (Refusal.FILTERED, Refusal.STILL_THINKING, Refusal.PASSING)
_ADD_CREDIT = "Add credit and run the same command; the replies so far are kept."


class RequestFailed(Exception):
    """This request got no answer; others may."""


class RequestRefused(RequestFailed):
    """It would be refused again."""


class PromptTooLong(RequestRefused):
    pass


class LimitTooHigh(RequestRefused):
    pass


class _TryAgain(RequestFailed):
    pass


class _RateLimited(RequestFailed):
    def __init__(self, said: str, waits: int, then: Exception) -> None:
        super().__init__(said)
        self.waits, self.then = waits, then


class ApiClient:
    """Safe to share between threads. When the server tells one request to wait, all wait."""

    def __init__(self, settings: ApiSettings) -> None:
        self._settings = settings
        self._key = os.environ.get(settings.key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UserError(f"{settings.key_variable} holds characters that cannot be part of a key.")
        self._url, _, query = (settings.url or "").partition("?")
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        if query and self._key:
            # Azure's addresses with an api-version take the key here.
            headers["api-key"] = self._key
        self._openai = openai.OpenAI(
            base_url=self._url,
            # It insists on a key and would look for its own, so ours, if any, goes in the headers.
            api_key="unused",
            default_query=dict(parse_qsl(query)),
            timeout=settings.timeout_seconds,
            # Its retries cannot tell an empty account from a rate limit, nor make all requests wait.
            max_retries=0,
            http_client=openai.DefaultHttpxClient(
                headers=headers,
                follow_redirects=False,
                # A proxy from the environment cannot reach this machine's loopback.
                trust_env=urlsplit(self._url).hostname not in ("localhost", "127.0.0.1", "::1"),
            ),
        )
        self._resume_at = 0.0
        self._changes: Changes = {}
        self.stopping = threading.Event()
        self.meter: Meter = lambda counts: None

    def close(self) -> None:
        self.stopping.set()
        self._openai.close()

    def complete(self, path: str, body: Body) -> Answer:
        failures = waits = 0
        while True:
            while (left := self._resume_at - time.monotonic()) > 0:
                self._sleep(left)
            try:
                return self._attempt(path, body, self._changes)
            except _RateLimited as limited:
                if (waits := waits + 1) > limited.waits:
                    raise limited.then from None
                self._pause_all(_back_off(waits))
            except _TryAgain:
                if (failures := failures + 1) == self._settings.attempts:
                    raise
                self._sleep(_back_off(failures))

    def _attempt(self, path: str, body: Body, changes: Changes) -> Answer:
        sent = parameters.changed(body, changes, self._settings.extra_body)
        # Before it is sent, as one that times out or is under way at a kill may be billed too.
        self.meter({"requests": 1, "uncounted": 1})
        try:
            answer = self._post(path, sent)
        except openai.APIStatusError as error:
            status, text = error.status_code, error.response.text
            refusal = classify(status, text)
            if refusal not in _MAY_BE_BILLED:
                self.meter({"requests": -1, "uncounted": -1})
            adaptable = status in (400, 422) and refusal in (Refusal.OTHER, Refusal.LIMIT_TOO_HIGH)
            if adaptable and (change := parameters.next_change(sent, text, self._settings.extra_body)):
                return self._attempt(path, body, changes | change)
            said = f"{self._url}{path} answered {status}: {self._excerpt(text)}"
            answer = self._refused(refusal, said, _retry_after(error.response.headers))
        except openai.APITimeoutError:
            raise _TryAgain(
                f"{self._url}{path} timed out. A long thought may need a higher api.timeout_seconds."
            ) from None
        except openai.APIError as error:
            # A stream that has begun can only refuse in an event.
            if is_filter_error(error.body):
                return Answer("", 0, False, filtered=True)
            cause = error.__cause__ or error
            raise _TryAgain(self._excerpt(f"{type(cause).__name__} at {self._url}{path}: {cause}")) from None
        else:
            self.meter(answer.usage | {"requests": 0, "uncounted": answer.usage["uncounted"] - 1})
            # Kept only once they have helped, so that one bad row cannot change how the others are asked.
            self._changes = self._changes | changes
        return replace(answer, dropped_parameters=parameters.dropped(changes))

    def _post(self, path: str, sent: Body) -> Answer:
        streamed = bool(sent.get("stream"))
        response: Any = self._openai.post(
            path,
            # Servers add fields of their own, and not all say that they send JSON.
            cast_to=object if streamed else bytes,
            content=encode_json(sent),
            options={"headers": {"Authorization": openai.omit}},
            stream=streamed,
            stream_cls=openai.Stream[object],
        )
        try:
            return read_completion(joined(response) if streamed else json.loads(response))
        except (ValueError, LookupError, TypeError, AttributeError):
            said = "a broken stream" if streamed else self._excerpt(response.decode(errors="replace"))
            raise _TryAgain(f"{self._url}{path} sent no completion: {said}") from None

    def _refused(self, refusal: Refusal, said: str, wait: float) -> Answer:
        """Two refusals are answers. The others raise."""
        variable = self._settings.key_variable
        no_credit = TouchstoneError(f"{said}\n{_ADD_CREDIT}")
        match refusal:
            case Refusal.FILTERED:
                return Answer("", 0, False, filtered=True)
            case Refusal.STILL_THINKING:
                return Answer("", 0, False, reply_cut=True)
            case Refusal.KEY:
                raise UserError(f"{said}\n{'Check' if self._key else 'Put'} the key in {variable}.")
            case Refusal.ADDRESS:
                raise UserError(f"{said}\nCheck the model's name and api.url, which usually ends in /v1.")
            case Refusal.NO_CREDIT:
                raise no_credit
            case Refusal.QUOTA:
                raise _RateLimited(said, _QUOTA_WAITS, no_credit)
            case Refusal.TOO_LONG:
                raise PromptTooLong(said)
            case Refusal.LIMIT_TOO_HIGH:
                raise LimitTooHigh(said)
            case Refusal.OTHER:
                raise RequestRefused(said)
            case Refusal.RATE_LIMIT | Refusal.PASSING:
                if wait > _LONGEST_RETRY_AFTER_SECONDS:
                    raise TouchstoneError(
                        f"{said}\nIt asks for a wait of {duration(wait)}. "
                        "Run the same command then; the replies so far are kept."
                    )
                self._pause_all(wait)
                if refusal is Refusal.PASSING:
                    raise _TryAgain(said)
                raise _RateLimited(said, _RATE_LIMIT_WAITS, RequestFailed(f"the rate limit lasts. {said}"))
            case _:
                assert_never(refusal)

    def _pause_all(self, seconds: float) -> None:
        if seconds > 10 and self._resume_at < time.monotonic():
            say(f"The server is at its limit: waiting {duration(seconds)}.")
        self._resume_at = max(self._resume_at, time.monotonic() + seconds)

    def _sleep(self, seconds: float) -> None:
        if self.stopping.wait(seconds):
            raise RequestFailed("stopped before it was answered")

    def _excerpt(self, said: object) -> str:
        """Some servers quote the key that they reject, and messages end up in logs."""
        masked = str(said).replace(self._key, "<key>") if self._key else str(said)
        return " ".join(masked.split())[:300]


def _back_off(tries: int) -> float:
    return FIRST_WAIT_SECONDS * (min(2.0 ** min(tries - 1, 10), _LONGEST_BACK_OFF_SECONDS) + random.random())


def _retry_after(headers: Mapping[str, str]) -> float:
    """The header holds seconds or a date."""
    value = headers.get("retry-after", "").strip()
    if re.fullmatch(r"\d{1,9}(\.\d+)?", value):
        return float(value)
    try:
        return parsedate_to_datetime(value).timestamp() - time.time()
    except (ValueError, TypeError):
        return 0.0
