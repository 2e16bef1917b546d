"""How many bits a model needs for each gold answer: `<results>/<task id>/gold-bits.jsonl`."""

import math
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from touchstone_core.store.stored import Stored
from touchstone_eval.replies import RepliesHeader, read_row_journal

GOLD_BITS_FILE = "gold-bits.jsonl"


class GoldBitsHeader(Stored):
    FORMAT = "touchstone-gold-bits"

    # As in the replies beside it.
    setup: str
    # The rows that have a gold text and fit the model's context.
    row_ids: list[str]


class GoldBits(BaseModel):
    id: str
    # The digest of the model and of the tokens that it was given.
    request: str
    bits: float
    bytes: int


def read_gold_bits(folder: Path, replies: RepliesHeader) -> dict[str, GoldBits]:
    """By row id. Empty unless they are whole, and of the model that gave the replies."""
    if not (folder / GOLD_BITS_FILE).is_file():
        return {}
    header, records = read_row_journal(folder / GOLD_BITS_FILE, GoldBitsHeader, GoldBits)
    found = {record.id: record for record in records}
    usable = header.setup == replies.setup and found.keys() == set(header.row_ids) <= set(replies.row_ids)
    return found if usable else {}


def bits_per_byte(rows: Iterable[GoldBits]) -> float | None:
    """All bits over all bytes. A mean of the rows' ratios would be ruled by answers of one character."""
    rows = list(rows)
    return math.fsum(row.bits for row in rows) / sum(row.bytes for row in rows) if rows else None
