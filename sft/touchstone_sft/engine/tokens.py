"""Tokenise the mix with the run's chat format, and check on the real rows what the model will get."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.compute
from datasets import Dataset
from llamafactory.extras.constants import IGNORE_INDEX

from touchstone_core.errors import TouchstoneError, UserError
from touchstone_core.formats.chat import ChatFormat
from touchstone_core.formats.mix import TRAIN, MixCard, encode_turns, end_of_turn_id, is_taught, taught_ids
from touchstone_core.models import load_tokenizer
from touchstone_core.store.fingerprint import fingerprint
from touchstone_sft.job import CACHE_FOLDER, TuningJob

_CHECKED_ROWS = 256


def use_chat_format(chat: ChatFormat, tokenizer: Any) -> None:
    """Put the format on the tokenizer that every checkpoint saves."""
    end_of_turn_id(chat, tokenizer)
    tokenizer.chat_template = chat.jinja
    # A template that writes `eos_token` would render other prompts after this change.
    if "eos_token" not in chat.jinja:
        tokenizer.eos_token = chat.end_of_turn


def tokenised_rows(
    job: TuningJob, card: MixCard, split: str, tokenizer: Any, data_args: Any, *, first: bool
) -> Dataset:
    """The first rank writes a cache, which the others then read.

    LlamaFactory's own reader would drop tool turns, and teach the turns that are only context.
    """
    lines = Dataset.from_text(str(job.mix / f"{split}.jsonl"), cache_dir=str(job.out / CACHE_FOLDER))
    return lines.map(
        partial(_encode_row, job.chat, tokenizer),
        remove_columns="text",
        num_proc=data_args.preprocessing_num_workers,
        writer_batch_size=data_args.preprocessing_batch_size,
        load_from_cache_file=not (first and data_args.overwrite_cache),
        new_fingerprint=fingerprint([card.content, split, str(job.base), job.chat.model_dump()]),
    )


def _encode_row(chat: ChatFormat, tokenizer: Any, line: dict[str, str]) -> dict[str, list[int]]:
    row = json.loads(line["text"])
    ids: list[int] = []
    labels: list[int] = []
    for context, answer in encode_turns(chat, tokenizer, row["messages"], row.get("tools", ())):
        ids += context + answer
        labels += [IGNORE_INDEX] * len(context) + answer
    return {"input_ids": ids, "attention_mask": [1] * len(ids), "labels": labels}


def row_lengths(rows: Any) -> list[int]:
    lengths: list[int] = pyarrow.compute.list_value_length(rows.data.column("input_ids")).to_pylist()
    return lengths


def check_totals(mix: Path, card: MixCard, lengths: list[int], validation_rows: int) -> None:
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
        prompt = job.chat.prompt_ids(tokenizer, history, record.get("tools", ()))
        answer = taught_ids(job.chat, tokenizer, last)
        batch = collate([rows[index]])
        length = int(batch["attention_mask"].sum())
        labels = batch["labels"][0].tolist()
        taught = [label for label in labels if label != IGNORE_INDEX]
        if (
            batch["input_ids"][0, :length].tolist() != prompt + answer
            or labels[len(prompt) : length] != answer
            or not (any(map(is_taught, history)) or taught == answer)
        ):
            raise TouchstoneError(
                f"LlamaFactory would train row {record['id']} on other tokens than evaluation uses."
            )
