"""Count examples' tokens as tuning will see them, and drop or shorten those that do not fit."""

import re
from typing import Any

from jinja2 import TemplateError

from touchstone_core.formats.chat import ChatFormat
from touchstone_core.formats.mix import encode_turns, end_of_turn_id
from touchstone_data_prep.mix.examples import Example, Source, count, turn
from touchstone_data_prep.mix.settings import MixSettings

TOO_LONG = "too long"
_GAP = "\n...\n"
# A request cut to less than this no longer says what the answer answers.
_LEAST_CHARACTERS = 32

Turns = list[dict[str, str]]


class Fitter:
    def __init__(self, settings: MixSettings, chat: ChatFormat, tokenizer: Any) -> None:
        self._settings, self._chat, self._tokenizer = settings, chat, tokenizer
        end_of_turn_id(chat, tokenizer)
        special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        self._control = re.compile("|".join(map(re.escape, [chat.end_of_turn, *special])))

    def fit(self, source: Source, examples: list[Example]) -> list[Example]:
        """The examples that can be trained on, with their `tokens` set. The others are counted."""
        rendered: list[tuple[Example, str]] = []
        for example in examples:
            # The tokenizer would read it as the real thing: an answer could end early, or open a turn.
            if any(self._control.search(message["content"]) for message in example.messages):
                source.drop("holds a control token", example.id)
                continue
            try:
                rendered.append((example, self._chat.render(self._tokenizer, example.messages[:-1])))
            except TemplateError as error:
                source.drop("refused by the chat template", f"{example.id}: {error}")
        prompts = self._counts([prompt for _, prompt in rendered])
        answers = self._counts([example.messages[-1]["content"] for example, _ in rendered])
        kept = []
        for (example, _), prompt, answer in zip(rendered, prompts, answers, strict=True):
            example.tokens = prompt + answer + 1
            if example.tokens > self._settings.max_length and not self._shorten(source, example):
                source.drop(TOO_LONG, example.id)
                continue
            turns = len(example.requests)
            if turns > 1 and len(encode_turns(self._chat, self._tokenizer, example.messages)) < turns:
                count(source.counts.edits, "earlier answers are only context, as the template rewrites them")
            kept.append(example)
        return kept

    def _counts(self, texts: list[str]) -> list[int]:
        """A batch is tokenised on all cores."""
        options = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        return [len(ids) for ids in self._tokenizer(texts, **options)["input_ids"]] if texts else []

    def _tokens(self, turns: Turns) -> int:
        return sum(self._counts([self._chat.render(self._tokenizer, turns[:-1]), turns[-1]["content"]])) + 1

    def _fits(self, turns: Turns) -> bool:
        return self._tokens(turns) <= self._settings.max_length

    def _shorten(self, source: Source, example: Example) -> bool:
        if self._settings.overlong == "drop":
            return False
        turns = example.messages
        while len(turns) > 3 and not self._fits(turns):
            turns = turns[:-2]
        shortened = turns if self._fits(turns) else self._cut_request(turns)
        if shortened:
            example.messages, example.tokens = shortened, self._tokens(shortened)
            count(source.counts.edits, "shortened")
        return bool(shortened)

    def _cut_request(self, turns: Turns) -> Turns | None:
        """Keep as much of both ends as fits: instructions come first, and questions often last."""
        *opening, request, answer = turns
        text, best = request["content"], None
        low, high = _LEAST_CHARACTERS // 2, len(text) // 2
        while low <= high:
            end = (low + high) // 2
            candidate = [*opening, turn("user", text[:end] + _GAP + text[-end:]), answer]
            if self._fits(candidate):
                best, low = candidate, end + 1
            else:
                high = end - 1
        return best
