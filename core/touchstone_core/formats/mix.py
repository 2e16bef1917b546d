"""What the instruction mix hands to tuning and to reports."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from touchstone_core.errors import UserError
from touchstone_core.formats.chat import ChatFormat, Message
from touchstone_core.store.stored import Stored

MIX_CARD_FILE = "mix-card.json"
# The names in LlamaFactory's `dataset_info.json`. Each has a `<name>.jsonl` of `id` and `messages`.
TRAIN = "train"
VALIDATION = "validation"


class MixSource(BaseModel):
    name: str
    read: int = 0
    # A row that its weight repeats counts each time.
    train_rows: int = 0
    train_tokens: int = 0
    validation_rows: int = 0
    dropped: dict[str, int] = {}
    edits: dict[str, int] = {}
    # Task id to the rows here that hold one of its evaluation or validation rows, whether removed or kept.
    leaks: dict[str, int] = {}
    # For each reason in `dropped`, the first few rows.
    examples: dict[str, list[str]] = {}


class MixCard(Stored):
    FORMAT = "touchstone-mix-card"

    max_length: int
    # In the order of their rows in the validation file.
    sources: list[MixSource]
    leaks_checked: list[str]
    notes: list[str]
    # A digest of both files of rows. Tuning refuses to resume when it has changed.
    content: str

    @property
    def train_rows(self) -> int:
        return sum(source.train_rows for source in self.sources)

    @property
    def train_tokens(self) -> int:
        return sum(source.train_tokens for source in self.sources)

    @property
    def validation_rows(self) -> int:
        return sum(source.validation_rows for source in self.sources)


def end_of_turn_id(chat: ChatFormat, tokenizer: Any) -> int:
    ids = chat.answer_ids(tokenizer, "")
    if len(ids) != 1:
        raise UserError(
            f"The chat format '{chat.name}' ends answers with {chat.end_of_turn!r}, which is not one token "
            "of this model, so the tuned model could not stop on it. Choose a format that fits the model."
        )
    return ids[0]


def encode_turns(
    chat: ChatFormat, tokenizer: Any, messages: Sequence[Message]
) -> list[tuple[list[int], list[int]]]:
    """Pairs of context and answer ids. Up to each answer, they join into its evaluation prompt.

    Some templates rewrite an answer once it is history. It and all before it are then only context.
    """
    pairs: list[tuple[list[int], list[int]]] = []
    seen: list[int] = []
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            prompt = chat.prompt_ids(tokenizer, messages[:index])
            answer = chat.answer_ids(tokenizer, message["content"])
            if prompt[: len(seen)] != seen:
                pairs, seen = [], []
            pairs.append((prompt[len(seen) :], answer))
            seen = prompt + answer
    return pairs
