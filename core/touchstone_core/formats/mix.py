"""What the instruction mix hands to tuning and to reports."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from touchstone_core.errors import UserError
from touchstone_core.formats.chat import ChatFormat, Message, Tools
from touchstone_core.formats.corpus import Provenance
from touchstone_core.store.stored import Stored

MIX_CARD_FILE = "mix-card.json"
# The names in LlamaFactory's `dataset_info.json`. Each has a `<name>.jsonl` of `id` and `messages`, and of
# `tools` where a row has some. Messages are as chat templates take them.
TRAIN = "train"
VALIDATION = "validation"
# An answer with False under this key is only context, and gets no loss.
LOSS = "loss"
# The text to train on, with its last token, where that is not just the content and the end of the turn.
TAUGHT = "taught"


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
    origins: list[Provenance] = []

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


def is_taught(message: Message) -> bool:
    return message["role"] == "assistant" and message.get(LOSS) is not False


def taught_ids(chat: ChatFormat, tokenizer: Any, answer: Message) -> list[int]:
    if TAUGHT in answer:
        return list(tokenizer.encode(answer[TAUGHT], add_special_tokens=False))
    return chat.answer_ids(tokenizer, answer["content"])


def encode_turns(
    chat: ChatFormat, tokenizer: Any, messages: Sequence[Message], tools: Tools = ()
) -> list[tuple[list[int], list[int]]]:
    """Pairs of context and answer ids. Up to each answer, they join into its evaluation prompt.

    Some templates rewrite an answer once it is history. It and all before it are then only context.
    """
    pairs: list[tuple[list[int], list[int]]] = []
    seen: list[int] = []
    for index, message in enumerate(messages):
        if is_taught(message):
            prompt = chat.prompt_ids(tokenizer, messages[:index], tools)
            answer = taught_ids(chat, tokenizer, message)
            if prompt[: len(seen)] != seen:
                pairs, seen = [], []
            pairs.append((prompt[len(seen) :], answer))
            seen = prompt + answer
    return pairs
