"""The chat format that the instruction mix, tuning and evaluation must agree on, token for token."""

from collections.abc import Mapping, Sequence
from typing import Any

from touchstone_core.settings import Settings

Message = Mapping[str, str]


class ChatFormat(Settings):
    name: str
    jinja: str
    """A Hugging Face chat template. It writes the start token itself where the model has one."""
    end_of_turn: str
    """The token that ends an answer."""

    def render(self, tokenizer: Any, messages: Sequence[Message]) -> str:
        """The text that the model continues with its next answer."""
        text: str = tokenizer.apply_chat_template(
            list(messages), chat_template=self.jinja, add_generation_prompt=True, tokenize=False
        )
        return text

    def prompt_ids(self, tokenizer: Any, messages: Sequence[Message]) -> list[int]:
        return _encode(tokenizer, self.render(tokenizer, messages))

    def answer_ids(self, tokenizer: Any, answer: str) -> list[int]:
        """What tuning teaches the model to write after `prompt_ids`."""
        return _encode(tokenizer, answer) + _encode(tokenizer, self.end_of_turn)


def _encode(tokenizer: Any, text: str) -> list[int]:
    ids: list[int] = tokenizer.encode(text, add_special_tokens=False)
    return ids
