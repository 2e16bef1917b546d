"""A question to a model, in the parts that may and may not be shortened."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from touchstone_core.errors import UserError

CUT_MARK = " [...] "
# A question stands before its passage (FinQA-CN) or on the lines after it (FinQA, options).
_OPENING_QUESTION = re.compile(r"[^\n?？]{1,200}[?？]")
_CLOSING_QUESTION = re.compile(
    r"(?:[^\n]{1,300}(?:\n[A-E][.．、:][^\n]{1,400})+"  # Options, with the end of their stem;
    r"|\n[^\n]{1,400}"  # or a short line;
    r"|[^\n.。]{1,300}[?？])"  # or a long line's last sentence, if it asks.
    r"(?:\n[^\n]{1,20}| [^\n]{1,20}[:：])?\s*\Z"  # Then perhaps a cue, such as "Answer:".
)
_CLOSING_SEARCH_CHARACTERS = 2500
# Other tasks put what they ask about at one end, unmarked: FinRE's entities, FinESE's event type.
_KEPT_AT_EACH_END = 24


class Sampling(NamedTuple):
    temperature: float
    top_p: float
    seed: int


@dataclass(frozen=True)
class Question:
    # Names the row in messages.
    where: str
    instruction: str
    # The only part that is ever cut.
    context: str
    max_new_tokens: int
    closing: str = ""
    # Whole earlier turns: what was asked and what was answered.
    shots: tuple[tuple[str, str], ...] = ()
    # The labels to choose among by likelihood. Without them the model writes a reply.
    choices: tuple[str, ...] = ()
    # Whether a good reply can hold a blank line.
    paragraphs: bool = True
    cut: bool = False
    system_prompt: str = ""
    # What the chat template is told that today is, in place of the model's setting.
    date: str | None = None
    # The turns since the question: what the model answered, and what it was told next.
    follow_ups: tuple[tuple[str, str], ...] = ()
    # None is greedy decoding.
    sampling: Sampling | None = None
    # The context and the shots end in the cue for their answer, and share the instruction.
    is_exam: bool = False

    @property
    def text(self) -> str:
        return "\n".join(part for part in (self.instruction, self.context, self.closing) if part)

    @property
    def messages(self) -> list[dict[str, str]]:
        turns = [("system", self.system_prompt)] if self.system_prompt else []
        for asked, answered in self.shots:
            turns += [("user", asked), ("assistant", answered)]
        turns.append(("user", self.text))
        for answered, asked in self.follow_ups:
            turns += [("assistant", answered), ("user", asked)]
        return [{"role": role, "content": content} for role, content in turns]

    @property
    def spare_characters(self) -> int:
        """How much of the context lies between the ends that must stay."""
        start, end = _middle(self.context)
        return end - start

    @property
    def gap(self) -> str:
        """What stands between an exam's cue and its answer."""
        return " " if self.context.endswith(":") else ""

    def as_one_text(self) -> "Question":
        """An exam as its authors lay it out for a base model."""
        shots = (
            asked.removeprefix(self.instruction).strip() + self.gap + answer for asked, answer in self.shots
        )
        return replace(
            self, instruction="", shots=(), context="\n\n".join([self.instruction, *shots, self.context])
        )

    def without_last_shot(self) -> "Question":
        return replace(self, shots=self.shots[:-1])

    def keeping(self, characters: int) -> "Question":
        """Keep this many of the spare characters, half at each end."""
        start, end = _middle(self.context)
        head, tail = start + characters // 2, end - (characters + 1) // 2
        return replace(self, context=self.context[:head] + CUT_MARK + self.context[tail:], cut=True)


@lru_cache(maxsize=16)
def _middle(context: str) -> tuple[int, int]:
    """Where the text that may be cut starts and ends."""
    opening = _OPENING_QUESTION.match(context)
    start = max(opening.end() if opening else 0, _KEPT_AT_EACH_END)
    closing = _CLOSING_QUESTION.search(context, max(0, len(context) - _CLOSING_SEARCH_CHARACTERS))
    end = min(closing.start() if closing else len(context), len(context) - _KEPT_AT_EACH_END)
    return start, max(start, end)


def shorten(question: Question, fits: Callable[[Question], bool], limit: str) -> Question:
    """The most of `question` that fits: shots go first, whole, and then the middle of the context."""
    while not (fitting := fits(question)) and question.shots:
        question = question.without_last_shot()
    if fitting:
        return question
    low, high = 0, question.spare_characters
    if not fits(question.keeping(0)):
        raise UserError(
            f"{question.where}: the instruction and question alone do not fit in {limit}. "
            "Raise context_tokens, lower max_new_tokens, or use a model with a longer context."
        )
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if fits(question.keeping(middle)) else (low, middle)
    return question.keeping(low)
