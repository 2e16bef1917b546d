"""Count examples' tokens as tuning will see them, and drop or shorten those that do not fit."""

import re
from typing import Any

from touchstone_core.formats.chat import ChatFormat
from touchstone_core.formats.mix import TAUGHT, encode_turns, end_of_turn_id, is_taught
from touchstone_data_prep.mix.answers import TEMPLATE_ERRORS, AnswerWriter
from touchstone_data_prep.mix.examples import CALLS, ChatTurn, Example, SourceRows, count, up_to_last_taught
from touchstone_data_prep.mix.settings import MixSettings

TOO_LONG = "too long"
NO_TOOLS = "with tool calls, which the chat template cannot write"
REFUSED = "refused by the chat template"
REWRITTEN = "earlier answers are only context, as the template rewrites them"
_GAP = "\n...\n"
# A request cut to less than this no longer says what the answer answers.
_LEAST_CHARACTERS = 32


class Fitter:
    def __init__(self, settings: MixSettings, chat: ChatFormat, tokenizer: Any) -> None:
        self._settings, self._chat, self._tokenizer = settings, chat, tokenizer
        end_of_turn_id(chat, tokenizer)
        self._writer = AnswerWriter(chat, tokenizer)
        self.teaches_reasoning = self._writer.has_reasoning
        special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        self._control = re.compile("|".join(map(re.escape, [chat.end_of_turn, *special])))

    def fit(self, source: SourceRows, examples: list[Example]) -> list[Example]:
        """The examples that can be trained on, with their `tokens` set. The others are counted."""
        rendered: list[tuple[Example, list[str]]] = []
        for example in examples:
            example.messages = self._writer.with_reasoning_apart(example.messages)
            # The tokenizer would read it as the real thing: an answer could end early, or open a turn.
            if any(map(self._control.search, example.texts)):
                source.drop("holds a control token", example.id)
            elif not self._writer.has_tools and any(CALLS in message for message in example.messages):
                source.drop(NO_TOOLS, example.id)
            else:
                try:
                    rendered.append((example, self._parts(example, example.messages)))
                except TEMPLATE_ERRORS as error:
                    source.drop(REFUSED, f"{example.id}: {error}")
        counts = iter(self._counts([text for _, texts in rendered for text in texts]))
        kept = []
        for example, parts in rendered:
            example.tokens = sum(next(counts) for _ in parts)
            if example.tokens > self._settings.max_length and not self._shorten(source, example):
                source.drop(TOO_LONG, example.id)
                continue
            self._write_answers(source, example)
            kept.append(example)
        return kept

    def _write_answers(self, source: SourceRows, example: Example) -> None:
        edits: set[str] = set()
        wanted = sum(map(is_taught, example.messages))
        example.messages = self._writer.write(example.messages, example.tools, edits)
        if (
            wanted > 1
            and len(encode_turns(self._chat, self._tokenizer, example.messages, example.tools)) < wanted
        ):
            edits.add(REWRITTEN)
        for edit in sorted(edits):
            count(source.counts.edits, edit)

    def _parts(self, example: Example, turns: list[ChatTurn]) -> list[str]:
        """The texts that tuning tokenises apart and joins."""
        *history, last = self._writer.write(turns, example.tools, set())
        answer = [last[TAUGHT]] if TAUGHT in last else [last["content"], self._chat.end_of_turn]
        return [self._chat.render(self._tokenizer, history, example.tools), *answer]

    def _counts(self, texts: list[str]) -> list[int]:
        """A batch is tokenised on all cores."""
        options = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        return [len(ids) for ids in self._tokenizer(texts, **options)["input_ids"]] if texts else []

    def _tokens(self, example: Example, turns: list[ChatTurn]) -> int:
        return sum(self._counts(self._parts(example, turns)))

    def _fits(self, example: Example, turns: list[ChatTurn]) -> bool:
        return self._tokens(example, turns) <= self._settings.max_length

    def _shorten(self, source: SourceRows, example: Example) -> bool:
        if self._settings.overlong == "drop":
            return False
        turns = example.messages
        while (fewer := up_to_last_taught(turns[:-1])) and not self._fits(example, turns):
            turns = fewer
        shortened = turns if self._fits(example, turns) else self._cut_request(example, turns)
        if shortened:
            example.messages, example.tokens = shortened, self._tokens(example, shortened)
            count(source.counts.edits, "shortened")
        return bool(shortened)

    def _cut_request(self, example: Example, turns: list[ChatTurn]) -> list[ChatTurn] | None:
        """Keep as much of both ends as fits: instructions come first, and questions often last."""
        *opening, request, answer = turns
        text, best = request["content"], None
        low, high = _LEAST_CHARACTERS // 2, len(text) // 2
        while low <= high:
            end = (low + high) // 2
            candidate = [*opening, request | {"content": text[:end] + _GAP + text[-end:]}, answer]
            if self._fits(example, candidate):
                best, low = candidate, end + 1
            else:
                high = end - 1
        return best
