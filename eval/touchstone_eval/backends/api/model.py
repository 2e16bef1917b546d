"""A model behind an OpenAI-compatible API."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from queue import SimpleQueue

from touchstone_core.errors import TouchstoneError
from touchstone_core.progress import say, warn
from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.backends.api.client import (
    ApiClient,
    LimitTooHigh,
    PromptTooLong,
    RequestFailed,
    RequestRefused,
)
from touchstone_eval.backends.api.parameters import Body, thinking_switches
from touchstone_eval.backends.api.truncation import SMALLEST_CONTEXT, Messages, TruncationCheck
from touchstone_eval.backends.local.model_files import ModelFiles
from touchstone_eval.backends.model import Answer, Meter, Model, RequestsFailed, before_stop
from touchstone_eval.prompts.reasoning import split_reasoning
from touchstone_eval.prompts.token_ids import Prompt
from touchstone_eval.settings import ModelSettings

# This many requests in a row that used up their attempts mean that the server is down.
_FAILURES_IN_OUTAGE = 8
_SHARE_KEPT_WHEN_TOO_LONG = 0.7
# Where a prompt and its room to think do not fit together, that room is halved down to this first.
_LEAST_THINKING_TOKENS = 512
# How many cut replies are let run on, to see whether they are thoughts that carry no opening mark.
_PROBES = 2
_TRY_AGAIN = "Run the same command again: it asks only for what is missing."


class _CutSilently(PromptTooLong):
    pass


class _AskLater(Exception):
    """Another row must first show whether this one's cut reply is a thought."""


class ApiModel(Model):
    def __init__(self, served_name: str, settings: ModelSettings) -> None:
        api = self._api = settings.api
        super().__init__(served_name, settings, f"{served_name} at {api.url}")
        self._served_name = served_name
        if api.tokenizer:
            files = ModelFiles.locate(api.tokenizer, remote_code=settings.remote_code, weights=False)
            self.encoder = files.encoder(settings)
        if api.extra_body.get("n") not in (None, 1):
            warn("api.extra_body has n, and only a request's first reply is used. Use --samples.")
        self._switches: Body = {}
        if not self.encoder and settings.thinking != "auto":
            self._switches = thinking_switches(settings.thinking == "on")
        # A server does not say which weights it has, so its address and the name must stand for them.
        thinking = [settings.thinking] if self._switches else []
        self.identity = fingerprint(["api", api.url, served_name, api.extra_body, *thinking])
        # Without the template, these two are learnt from the replies.
        self._thinks = self.encoder.thinks if self.encoder else settings.thinking == "on"
        self._opens_thought = bool(
            # A server may drop an opening mark that is a special token.
            self.encoder and (self.encoder.opens_thought or (self._thinks and self.encoder.has_special_marks))
        )
        # Whether a stored reply ended with no closing mark, which shows that the template opens no thought.
        self._answers_at_once = False
        self._probing, self._probes_left = threading.Lock(), 0 if self.encoder else _PROBES
        # By request: cut replies with no mark, which stand if they prove not to be thoughts.
        self._in_doubt: dict[str, Answer] = {}
        self._truncation = TruncationCheck()
        self._warned_of_truncation = False
        self._client = ApiClient(api)
        self._resources.callback(self._client.close)
        self._resources.callback(self._report_usage)
        self._counting = threading.Lock()
        self._prompt_tokens = self._reply_tokens = 0

    def report_to(self, meter: Meter) -> bool:
        self._client.meter = meter
        return True

    def learn_from(self, stored: Sequence[Answer]) -> None:
        for answer in stored:
            if not self.encoder and answer.unsplit and answer.reply and not answer.reply_cut:
                self._answers_at_once |= not self._without_reasoning(answer).thought

    def reusable(self, prompt: Prompt, stored: Answer) -> Answer | None:
        answer = super().reusable(prompt, stored)
        if self.encoder or not (answer and answer.unsplit and answer.reply_cut):
            return answer
        if self._opens_thought or not self._answers_at_once:
            self._in_doubt[self.request(prompt)] = answer
            return None
        return replace(answer, reasoning_tokens=0)

    def answer(self, prompts: Sequence[Prompt]) -> Iterator[dict[int, Answer]]:
        failures: list[str] = []
        in_a_row = 0
        fatal: BaseException | None = None
        for index, outcome in self._ask_all(prompts):
            if isinstance(outcome, Answer):
                in_a_row = 0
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
                    except _AskLater:
                        waiting.append((index, prompt))
                    except Exception as error:
                        outcomes.put((index, error))
                        # Now, or more requests would go out before the reader sees it.
                        if not isinstance(error, RequestFailed):
                            self._client.stopping.set()
            outcomes.put(None)

        threads = min(self._api.concurrency, len(prompts))
        for _ in range(threads):
            # Daemons, unlike a pool's threads, let Ctrl-C end the process while a request hangs.
            threading.Thread(target=work, daemon=True).start()
        for _ in range(threads):
            yield from iter(outcomes.get, None)

    def _ask(self, prompt: Prompt) -> Answer:
        """A model gets room to think once it shows that it does, as one that rambles would fill it."""
        if not self._thinks:
            answer = self._in_doubt.get(self.request(prompt)) or self._ask_what_fits(prompt, think=False)
            if not answer.reply_cut:
                return answer
            with self._probing:
                if not (self._thinks or answer.thought or self._opens_thought):
                    return self._probe(prompt, answer)
            self._thinks = True
        answer = self._ask_what_fits(prompt, think=True)
        return replace(answer, reasoning_tokens=0) if answer.unsplit else answer

    def _probe(self, prompt: Prompt, cut: Answer) -> Answer:
        """Where the server's template opens the thought, only a reply that reaches its end shows one."""
        if self._probes_left:
            # Any other failure must fail the row, as it leaves open whether the reply is a thought.
            with suppress(RequestRefused):
                answer = self._ask_what_fits(prompt, think=True)
                if answer.thought or answer.filtered:
                    self._thinks |= answer.thought
                    return answer
                if not answer.reply_cut:
                    self._probes_left = 0
                    return replace(cut, reasoning_tokens=0)
            self._probes_left -= 1
            if self._probes_left:
                self._in_doubt[self.request(prompt)] = cut
                raise _AskLater
            warn(
                "Replies do not end even with room to think, and are scored as they are. If the server's "
                "template opens a thought, they are cut thoughts: use --thinking on."
            )
        return replace(cut, reasoning_tokens=0)

    def _ask_what_fits(self, prompt: Prompt, *, think: bool) -> Answer:
        """Only the server knows its limits for certain, so a request shrinks until it is accepted."""
        question, kept = prompt.question, None
        thinking_tokens = prompt.thinking_tokens * think
        while True:
            try:
                return self._request(prompt, thinking_tokens)
            except (PromptTooLong, LimitTooHigh) as error:
                if thinking_tokens > _LEAST_THINKING_TOKENS and not isinstance(error, _CutSilently):
                    thinking_tokens //= 2
                    continue
                if isinstance(error, LimitTooHigh):
                    raise
                if question.shots:
                    shorter = question = question.without_last_shot()
                elif kept := question.spare_characters if kept is None else kept:
                    kept = int(kept * _SHARE_KEPT_WHEN_TOO_LONG) if kept > 100 else 0
                    shorter = question.keeping(kept)
                else:
                    raise RequestRefused(
                        f"too long even without its context; lower max_new_tokens. {error}"
                    ) from None
                prompt = self.prompt(shorter)

    def _request(self, prompt: Prompt, thinking_tokens: int) -> Answer:
        question = prompt.question
        body: Body = {
            "model": self._served_name,
            "temperature": 0,
            # vLLM would take the checkpoint's own.
            "repetition_penalty": 1.0,
            "max_tokens": question.max_new_tokens + thinking_tokens,
        }
        if question.sampling:
            body |= question.sampling._asdict()
        stops = []
        if self.encoder:
            stops = [self.encoder.chat.end_of_turn, *prompt.stop_texts]
            # A thought may hold the text that ends an answer.
            body |= {"prompt": prompt.ids, "stop": stops[:1] if thinking_tokens else stops}
            if self.encoder.has_special_marks:
                body["skip_special_tokens"] = False
        else:
            body |= {"messages": question.messages, **self._switches}
        answer = self._complete(body)
        self._check_whole(prompt, body, answer.prompt_tokens)
        answer = self._without_reasoning(replace(answer, shots=len(question.shots), prompt_cut=question.cut))
        text, stopped = before_stop(answer.reply, stops)
        text = self.encoder.without_special(text) if self.encoder and answer.thought else text
        return replace(answer, reply=text, reply_cut=answer.reply_cut and not stopped)

    def _complete(self, body: Body) -> Answer:
        answer = self._client.complete("/completions" if self.encoder else "/chat/completions", body)
        with self._counting:
            self._prompt_tokens += answer.prompt_tokens or 0
            self._reply_tokens += answer.reply_tokens or 0
        return answer

    def _without_reasoning(self, answer: Answer) -> Answer:
        # Under `on`, a cut reply with no sign of a thought before it is that thought.
        opened = (self._opens_thought or self.settings.thinking == "on") and not answer.thought
        if thought := split_reasoning(answer.reply, opened=opened, cut=answer.reply_cut):
            self._opens_thought |= bool(thought.reasoning) and not thought.marked and not self.encoder
            return answer.split(thought)
        # A server that hides the reasoning sends nothing at all when it is cut.
        empty = answer.reply_cut and not answer.reply.strip()
        return replace(answer, reply="", reasoning_cut=True) if empty else answer

    def _check_whole(self, prompt: Prompt, body: Body, tokens: int | None) -> None:
        def count(messages: Messages) -> int | None:
            with suppress(RequestFailed):
                return self._complete(body | {"messages": messages, "max_tokens": 16}).prompt_tokens
            return None

        if not tokens:
            return
        if prompt.ids:
            # Servers differ on whether they count a start token.
            cut = SMALLEST_CONTEXT <= tokens < len(prompt.ids) - 2
        else:
            cut = self._truncation.was_cut(prompt.question.messages, tokens, count)
        if cut:
            if not self._warned_of_truncation:
                self._warned_of_truncation = True
                warn(
                    f"The server silently truncates long prompts: it read {tokens:,} tokens of "
                    f"{prompt.question.where}. Such prompts are shortened here instead, and counted as cut. "
                    "Raise its context (Ollama: OLLAMA_CONTEXT_LENGTH), and then use a new --out."
                )
            raise _CutSilently(f"The server read only {tokens:,} tokens of it.")

    def _report_usage(self) -> None:
        if self._prompt_tokens:
            say(f"{self._served_name} read {self._prompt_tokens:,} tokens and wrote {self._reply_tokens:,}.")
