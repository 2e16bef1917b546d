"""Questions as token ids that fit a model's context. Every backend that takes ids gets these."""

from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateError

from touchstone_core.errors import UserError
from touchstone_eval.prompts.question import Question, shorten
from touchstone_eval.prompts.templates import PLAIN, chat_format, next_turn_text

_OPENING_CHARACTERS = 20


@dataclass(frozen=True)
class Prompt:
    question: Question
    # None where a server applies its own template to the question's messages.
    ids: list[int] | None = None
    stop_texts: tuple[str, ...] = ()
    choice_ids: tuple[list[int], ...] = ()

    @property
    def identity(self) -> list[Any]:
        """All in the prompt that decides the reply."""
        if self.choice_ids:
            return [self.ids, self.question.choices, self.choice_ids]
        return [self.ids or self.question.messages, self.question.max_new_tokens, self.stop_texts]


class Encoder:
    def __init__(self, tokenizer: Any, template: str | None, context_tokens: int) -> None:
        self.tokenizer = tokenizer
        self.chat = chat_format(tokenizer, template)
        self.context_tokens = context_tokens
        self._next_turn = next_turn_text(template)
        self._choice_ids: dict[tuple[str, ...], tuple[list[int], ...]] = {}

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return ids

    def fit(self, question: Question) -> Prompt:
        choice_ids = self._encode_choices(question.choices)
        # vLLM scores a label only if it may write one token after it.
        reply_tokens = max((len(ids) + 1 for ids in choice_ids), default=question.max_new_tokens)
        room = self.context_tokens - reply_tokens
        if room < 1:
            raise UserError(
                f"{question.where}: a reply of {reply_tokens} tokens leaves no room for a prompt in a "
                f"context of {self.context_tokens}. Lower max_new_tokens, or raise context_tokens."
            )
        ids = self._ids(question)
        if len(ids) > room:
            limit = f"{room} tokens (a context of {self.context_tokens}, less {reply_tokens} for the reply)"
            question = shorten(question, lambda shorter: len(self._ids(shorter)) <= room, limit)
            ids = self._ids(question)
        return Prompt(question, ids, self._stop_texts(question), choice_ids)

    def _ids(self, question: Question) -> list[int]:
        try:
            return self.chat.prompt_ids(self.tokenizer, question.messages)
        except TemplateError as error:
            raise UserError(
                f"{question.where}: the chat template refuses the prompt ({error}). Name another template."
            ) from None

    def _encode_choices(self, choices: tuple[str, ...]) -> tuple[list[int], ...]:
        if choices not in self._choice_ids:
            bare = [self.encode(choice) for choice in choices]
            # "1" is never less likely than "10", unless both must also end.
            nested = any(a != b and b[: len(a)] == a for a in bare for b in bare)
            ending = "\n\n" if self.chat.name == PLAIN else self.chat.end_of_turn
            self._choice_ids[choices] = tuple(ids + self.encode(ending * nested) for ids in bare)
        return self._choice_ids[choices]

    def _stop_texts(self, question: Question) -> tuple[str, ...]:
        """Where no token ends a turn, a model goes on to make up the next question."""
        if self.chat.name != PLAIN:
            return (self._next_turn,) if self._next_turn else ()
        if not question.paragraphs:
            return ("\n\n",)
        return ("\n\n" + question.instruction[:_OPENING_CHARACTERS],) if question.instruction else ()
