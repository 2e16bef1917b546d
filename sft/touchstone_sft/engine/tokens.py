"""Make LlamaFactory tokenise with our chat format, and check on the real rows that it did."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow.compute
from llamafactory.data.template import TEMPLATES, Template, register_template
from llamafactory.extras.constants import IGNORE_INDEX

from touchstone_core.errors import TouchstoneError, UserError
from touchstone_core.formats.chat import ChatFormat
from touchstone_core.formats.mix import TRAIN, MixCard, encode_turns, end_of_turn_id
from touchstone_core.models import load_tokenizer
from touchstone_sft.arguments import TEMPLATE
from touchstone_sft.job import TuningJob

_CHECKED_ROWS = 256


class ChatTemplate(Template):  # type: ignore[misc]
    """LlamaFactory's own templates tokenise piece by piece, and each has a system prompt of its own."""

    chat: ChatFormat

    def encode_multiturn(
        self, tokenizer: Any, messages: list[dict[str, str]], system: str | None = None, *_: object
    ) -> list[tuple[list[int], list[int]]]:
        opening = [{"role": "system", "content": system}] if system else []
        return encode_turns(self.chat, tokenizer, opening + messages)


def use_chat_format(chat: ChatFormat, tokenizer: Any) -> None:
    """Register the format, and put it on the tokenizer that every checkpoint saves."""
    end_of_turn_id(chat, tokenizer)
    TEMPLATES.pop(TEMPLATE, None)
    register_template(TEMPLATE, template_class=ChatTemplate)
    TEMPLATES[TEMPLATE].chat = chat
    tokenizer.chat_template = chat.jinja
    # A template that writes `eos_token` would render other prompts after this change.
    if "eos_token" not in chat.jinja:
        tokenizer.eos_token = chat.end_of_turn


def row_lengths(rows: Any) -> list[int]:
    lengths: list[int] = pyarrow.compute.list_value_length(rows.data.column("input_ids")).to_pylist()
    return lengths


def check_totals(mix: Path, card: MixCard, lengths: list[int], validation_rows: int) -> None:
    """LlamaFactory drops and cuts rows with at most a line in its log."""
    found = (len(lengths), sum(lengths), validation_rows)
    if found != (card.train_rows, card.train_tokens, card.validation_rows):
        raise UserError(
            f"The mix in {mix} has {card.train_rows:,} rows of {card.train_tokens:,} tokens and "
            f"{card.validation_rows:,} held out, but tuning finds {found[0]:,}, {found[1]:,} and "
            f"{found[2]:,}. Build it again with this model's tokenizer and chat format."
        )


def check_rows(job: TuningJob, rows: Any, lengths: list[int], collate: Callable[[list[Any]], Any]) -> None:
    """Compare what the model will get with the evaluation's ids, from a tokenizer that nothing touched."""
    tokenizer = load_tokenizer(job.base, remote_code=bool(job.settings.llamafactory.get("trust_remote_code")))
    chosen = {*range(0, len(lengths), max(1, len(lengths) // _CHECKED_ROWS)), lengths.index(max(lengths))}
    with (job.mix / f"{TRAIN}.jsonl").open("rb") as file:
        records = {index: json.loads(line) for index, line in enumerate(file) if index in chosen}
    for index, record in records.items():
        *history, last = record["messages"]
        prompt = job.chat.prompt_ids(tokenizer, history)
        answer = job.chat.answer_ids(tokenizer, last["content"])
        batch = collate([rows[index]])
        length = int(batch["attention_mask"].sum())
        labels = batch["labels"][0].tolist()
        taught = [label for label in labels if label != IGNORE_INDEX]
        has_earlier_answers = any(message["role"] == "assistant" for message in history)
        if (
            batch["input_ids"][0, :length].tolist() != prompt + answer
            or labels[len(prompt) : length] != answer
            or not (has_earlier_answers or taught == answer)
        ):
            raise TouchstoneError(
                f"LlamaFactory would train row {record['id']} on other tokens than evaluation uses."
            )
