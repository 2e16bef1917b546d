"""Questions as token ids that fit a model's context. Every backend that takes ids gets these."""

import re
from dataclasses import dataclass, replace
from typing import Any

from jinja2 import TemplateError

from touchstone_core.errors import UserError
from touchstone_eval.prompts.question import Question, Sampling, shorten
from touchstone_eval.prompts.reasoning import is_mark, opens_thought
from touchstone_eval.prompts.templates import PLAIN, chat_format, next_turn_text
from touchstone_eval.settings import ModelSettings

_OPENING_CHARACTERS = 20
_THINKING = {"auto": None, "on": True, "off": False}


@dataclass(frozen=True)
class Prompt:
    question: Question
    # None where a server applies its own template to the question's messages.
    ids: list[int] | None = None
    stop_texts: tuple[str, ...] = ()
    choice_ids: tuple[list[int], ...] = ()
    # The most that the model may think before the question's own limit starts to count.
    thinking_tokens: int = 0

    @property
    def identity(self) -> list[Any]:
        """All in the prompt that decides the reply, unless the reply is cut while thinking."""
        question = self.question
        if self.choice_ids:
            return [self.ids, question.choices, self.choice_ids]
        sampling = [question.sampling] if question.sampling else []
        return [self.ids or question.messages, question.max_new_tokens, self.stop_texts, *sampling]

    def sampled(self, sampling: Sampling | None) -> "Prompt":
        return replace(self, question=replace(self.question, sampling=sampling))


class PromptEncoder:
    def __init__(self, tokenizer: Any, settings: ModelSettings, context_tokens: int) -> None:
        self.tokenizer, self.context_tokens = tokenizer, context_tokens
        chat, thinking = chat_format(tokenizer, settings.template), _THINKING[settings.thinking]
        chosen = {"thinking": thinking, "date": settings.template_date or chat.date}
        self.chat = chat.model_copy(update=chosen)
        self.prints_date = "strftime_now" in chat.jinja
        # A label's likelihood means nothing where a thought is due.
        self._chat_for_choices = self.chat.model_copy(update={"thinking": False})
        self._thinking_tokens = settings.thinking_tokens
        self._next_turn = next_turn_text(settings.template)
        # Whether the template has the model think, and whether it opens the thought itself.
        self.thinks = bool(chat.no_thought(tokenizer)) if thinking is None else thinking
        self.opens_thought = opens_thought(self.render(Question("The template", "", "Q", 1)))
        special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        self.has_special_marks = any(map(is_mark, special))
        self._special = re.compile("|".join(map(re.escape, sorted(special, key=len, reverse=True))))
        self._choice_ids: dict[tuple[str, ...], tuple[list[int], ...]] = {}

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return ids

    def decode(self, ids: list[int], *, special: bool) -> str:
        text: str = self.tokenizer.decode(
            ids, skip_special_tokens=not special, clean_up_tokenization_spaces=False
        )
        return text

    def without_special(self, text: str) -> str:
        return self._special.sub("", text)

    def fit(self, question: Question) -> Prompt:
        gap = question.gap if self._is_one_text(question) else ""
        choice_ids = self._encode_choices(tuple(gap + choice for choice in question.choices))
        # vLLM scores a label only if it may write one token after it.
        reply_tokens = max((len(ids) + 1 for ids in choice_ids), default=question.max_new_tokens)
        room = self.context_tokens - reply_tokens
        if room < 1:
            raise UserError(
                f"{question.where}: a reply of {reply_tokens} tokens leaves no room for a prompt in a "
                f"context of {self.context_tokens}. Lower max_new_tokens, or raise context_tokens."
            )
        if self.thinks and not choice_ids:
            room -= min(self._thinking_tokens, room // 2)
        ids = self._ids(question)
        if len(ids) > room:
            kept = self.context_tokens - room
            limit = f"{room} tokens (a context of {self.context_tokens}, less {kept} for the reply)"
            question = shorten(question, lambda shorter: len(self._ids(shorter)) <= room, limit)
            ids = self._ids(question)
        thinking_tokens = min(self._thinking_tokens, self.context_tokens - reply_tokens - len(ids))
        return Prompt(question, ids, self._stop_texts(question), choice_ids, thinking_tokens)

    def _is_one_text(self, question: Question) -> bool:
        return question.is_exam and self.chat.name == PLAIN

    def render(self, question: Question) -> str:
        if self._is_one_text(question):
            return self.render(replace(question.as_one_text(), is_exam=False)).removesuffix("\n")
        chat = self._chat_for_choices if question.choices else self.chat
        if question.date:
            chat = chat.model_copy(update={"date": question.date})
        try:
            text = chat.render(self.tokenizer, question.messages)
        except TemplateError as error:
            raise UserError(
                f"{question.where}: the chat template refuses the prompt ({error}). Name another template."
            ) from None
        if question.system_prompt and not all(word in text for word in question.system_prompt.split()):
            raise UserError(
                "The chat template leaves system_prompt out. Remove it, or name another template."
            )
        return text

    def _ids(self, question: Question) -> list[int]:
        return self.encode(self.render(question))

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
