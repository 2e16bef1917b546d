"""A model behind an OpenAI-compatible API."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from touchstone_core.errors import TouchstoneError
from touchstone_core.progress import say
from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.backends.api.client import ApiClient, PromptTooLong, RequestFailed
from touchstone_eval.backends.local.model_files import ModelFiles
from touchstone_eval.backends.model import Answer, Model, RequestsFailed, before_stop
from touchstone_eval.prompts.token_ids import Prompt
from touchstone_eval.settings import ModelSettings

# This many requests in a row that used up their attempts mean that the server is down.
_FAILURES_IN_OUTAGE = 8
_SHARE_KEPT_WHEN_TOO_LONG = 0.7
_TRY_AGAIN = "Run the same command again: it asks only for what is missing."


class ApiModel(Model):
    def __init__(self, served_name: str, settings: ModelSettings, name: str) -> None:
        super().__init__()
        api = self._api = settings.api
        self._served_name = served_name
        if api.tokenizer:
            files = ModelFiles.locate(api.tokenizer, remote_code=settings.remote_code, weights=False)
            self.encoder = files.encoder(settings)
        # A server does not say which weights it has, so its address and the name must stand for them.
        self.identity = fingerprint(["api", api.url, served_name, api.extra_body])
        self.description = {
            "name": name,
            "backend": "api",
            "weights": f"{served_name} at {api.url}",
            "versions": {},
        }
        self._client = ApiClient(api)
        self._resources.callback(self._client.close)
        self._resources.callback(self._report_usage)
        self._prompt_tokens = self._reply_tokens = 0

    def answer(self, prompts: Sequence[Prompt]) -> Iterator[dict[int, Answer]]:
        failures: list[str] = []
        in_a_row = 0
        fatal: BaseException | None = None
        for index, outcome in self._ask_all(prompts):
            if isinstance(outcome, Answer):
                in_a_row = 0
                self._prompt_tokens += outcome.prompt_tokens or 0
                self._reply_tokens += outcome.reply_tokens or 0
                yield {index: outcome}
                continue
            if isinstance(outcome, RequestFailed):
                failures.append(f"{prompts[index].question.where}: {outcome}")
                if (in_a_row := in_a_row + 1) < _FAILURES_IN_OUTAGE:
                    continue
                outcome = TouchstoneError(f"The server keeps failing. {failures[-1]}\n{_TRY_AGAIN}")
            # Answers that are on their way are paid for, so they are still collected.
            fatal = fatal or outcome
            self._client.stopping.set()
        if fatal:
            raise fatal
        if failures:
            raise RequestsFailed(
                f"{len(failures)} of {len(prompts)} requests failed, such as {failures[0]}\n{_TRY_AGAIN}"
            )

    def _ask_all(self, prompts: Sequence[Prompt]) -> Iterator[tuple[int, Answer | Exception]]:
        waiting = deque(enumerate(prompts))
        outcomes: SimpleQueue[tuple[int, Answer | Exception] | None] = SimpleQueue()

        def work() -> None:
            with suppress(IndexError):
                while not self._client.stopping.is_set():
                    index, prompt = waiting.popleft()
                    try:
                        outcomes.put((index, self._ask(prompt)))
                    except Exception as error:
                        outcomes.put((index, error))
            outcomes.put(None)

        threads = min(self._api.concurrency, len(prompts))
        for _ in range(threads):
            # Daemons, unlike a pool's threads, let Ctrl-C end the process while a request hangs.
            threading.Thread(target=work, daemon=True).start()
        for _ in range(threads):
            yield from iter(outcomes.get, None)

    def _ask(self, prompt: Prompt) -> Answer:
        """Only the server knows its limit for certain, so a prompt shrinks until it is accepted."""
        question, kept = prompt.question, None
        while True:
            try:
                return self._request(prompt)
            except PromptTooLong as error:
                if question.shots:
                    shorter = question = question.without_last_shot()
                elif kept := question.spare_characters if kept is None else kept:
                    kept = int(kept * _SHARE_KEPT_WHEN_TOO_LONG) if kept > 100 else 0
                    shorter = question.keeping(kept)
                else:
                    raise RequestFailed(
                        f"too long even without its context; lower max_new_tokens. {error}"
                    ) from None
                prompt = self.prompt(shorter)

    def _request(self, prompt: Prompt) -> Answer:
        question = prompt.question
        body = {
            "model": self._served_name,
            "temperature": 0,
            "repetition_penalty": 1.0,
            "max_tokens": question.max_new_tokens,
        }
        if self.encoder:
            stops = [self.encoder.chat.end_of_turn, *prompt.stop_texts]
            path, body = "/completions", body | {"prompt": prompt.ids, "stop": stops}
        else:
            stops = []
            path, body = "/chat/completions", body | {"messages": question.messages}

        def parse(completion: Any) -> Answer:
            choice, usage = completion["choices"][0], completion.get("usage") or {}
            text, stopped = before_stop(_text(choice), stops)
            return Answer(
                text,
                shots=len(question.shots),
                prompt_cut=question.cut,
                reply_cut=choice.get("finish_reason") == "length" and not stopped,
                prompt_tokens=_count(usage.get("prompt_tokens")),
                reply_tokens=_count(usage.get("completion_tokens")),
            )

        return self._client.post(path, body, parse)

    def _report_usage(self) -> None:
        if self._prompt_tokens:
            say(f"{self._served_name} read {self._prompt_tokens:,} tokens and wrote {self._reply_tokens:,}.")


def _text(choice: dict[str, Any]) -> str:
    """Raises for a choice that holds a server's failure and not the model's answer."""
    reason = choice.get("finish_reason")
    if choice.get("error") or reason in ("error", "abort", "insufficient_system_resource"):
        raise ValueError(reason)
    text = choice["text"] if "text" in choice else choice["message"].get("content")
    if text is None:
        # A refusal is an answer, and so is thinking until the limit.
        text = choice["message"].get("refusal") or ("" if reason in ("length", "content_filter") else None)
    if isinstance(text, list):
        text = "".join(part["text"] for part in text if part.get("type") == "text")
    if not isinstance(text, str):
        raise TypeError(text)
    # JSON can carry half of a surrogate pair, which no tokenizer takes.
    return text.encode(errors="replace").decode()


def _count(value: object) -> int | None:
    return value if isinstance(value, int) else None
