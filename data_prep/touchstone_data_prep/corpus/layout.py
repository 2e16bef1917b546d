"""The paths in a corpus folder, and the records that its phases pass on."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from touchstone_core.formats.corpus import ClassifierTest, SourceCount, TokenFile
from touchstone_core.store.fingerprint import fingerprint
from touchstone_core.store.stored import Stored
from touchstone_data_prep.corpus.settings import Domain

# Rises when the same inputs give another output, so that work of two revisions is never joined.
REVISION = 2
_SHARD_SHIFT = 40


@dataclass(frozen=True)
class Layout:
    out: Path

    @property
    def work(self) -> Path:
        """All that is deleted once the corpus is finished."""
        return self.out / "corpus-work"

    @property
    def kept(self) -> Path:
        """Finished shards of an earlier build, which the next one can take over."""
        return self.out / "corpus-kept"

    @property
    def plan(self) -> Path:
        return self.work / "plan.json"

    @property
    def tokenizer(self) -> Path:
        return self.work / "tokenizer.json"

    @property
    def benchmarks(self) -> Path:
        return self.work / "benchmarks"

    @property
    def classifiers(self) -> Path:
        return self.work / "classifiers.npz"

    @property
    def tokens(self) -> Path:
        return self.out / "tokens"

    @property
    def validation(self) -> Path:
        return self.out / "validation"

    @property
    def dropped(self) -> Path:
        return self.out / "dropped.jsonl"

    @property
    def readable_card(self) -> Path:
        return self.out / "data-card.md"

    @property
    def corpus(self) -> Path:
        """Written last: the corpus is finished when this exists."""
        return self.out / "corpus.json"

    def inputs(self, shard: int) -> Path:
        return self.work / "inputs" / f"{shard:05d}.jsonl"

    def shard(self, phase: str, shard: int) -> Path:
        return self.work / phase / f"{shard:05d}"

    def shard_tokens(self, shard: int) -> Path:
        return self.tokens / f"{shard:05d}"

    def completion(self, phase: str, shard: int) -> Path:
        """Where datatrove's executor marks a shard as done."""
        return self.work / phase / "completions" / f"{shard:05d}"


def document_number(shard: int, row: int) -> int:
    """Numbers rise in reading order, however many shards there are."""
    return shard << _SHARD_SHIFT | row


def part_name(source: str, language: str) -> str:
    return f"{source}:{language}"


def file_stem(part: str) -> str:
    """The digest keeps apart names that differ only in case or punctuation."""
    return re.sub(r"[^A-Za-z0-9]+", "-", part)[:80].strip("-") + "-" + fingerprint(part)[:6]


class SourcePlan(BaseModel):
    domain: Domain
    text_fields: list[str] = []
    join: bool | None = None
    join_by: str | None = None


class HubPiece(BaseModel):
    dataset: str
    subset: str | None
    split: str
    revision: str | None
    piece: int
    pieces: int


class Input(BaseModel):
    """A file, a byte range of a large one, or a piece of a hub dataset."""

    # How messages and the data card call it. Holds no absolute path.
    name: str
    source: str
    size: int
    path: str | None = None
    # Where in the file it starts, if it is only a range of it.
    offset: int | None = None
    hub: HubPiece | None = None
    # Whether it was a broken link, a pipe or the like when the files were listed.
    is_special: bool = False
    # Of the file's content.
    digest: str | None = None
    # Why it is not training text, if it is not.
    left_out: str | None = None


def read_inputs(path: Path) -> Iterator[Input]:
    with path.open("rb") as lines:
        yield from (Input.model_validate(json.loads(line)) for line in lines)


class Vocabulary(BaseModel):
    size: int
    end_of_document_id: int
    # What the tokenizer puts before every text, as Llama 3's does.
    start_ids: list[int] = []
    # Whether gigatoken reproduces this tokenizer.
    fast: bool


class Plan(Stored):
    FORMAT = "touchstone-corpus-plan"

    # A digest of the settings and the contents of all inputs.
    identity: str
    # A digest of the settings alone, which every shard can afford to check.
    settings: str
    sources: dict[str, SourcePlan]
    vocabulary: Vocabulary
    decontaminate: bool
    input_bytes: int
    # The digests of the files of the recipe's own steps.
    step_code: list[str] = []
    revision: int = 1
    # A digest of all that decides how a document is cleaned.
    cleaning: str = ""
    # Other corpus folders, whose finished shards may be taken over.
    others: list[str] = []
    classifiers: dict[str, ClassifierTest] = {}


class CheckedTokenFile(TokenFile):
    size: int
    digest: str

    def damage(self, folder: Path) -> str | None:
        # Megatron's index has a header of 42 bytes, then 20 for each document.
        for suffix, size in ((".bin", self.size), (".idx", 42 + 20 * self.documents)):
            path = folder / (self.prefix + suffix)
            if not path.is_file() or path.stat().st_size != size:
                return f"{path} is missing or is not the {size:,} bytes that were written"
        return None


class Part(BaseModel):
    """One source in one language."""

    count: SourceCount
    train: list[CheckedTokenFile]
    validation: list[CheckedTokenFile]

    @property
    def name(self) -> str:
        return part_name(self.count.source, self.count.language)


class Corpus(Stored):
    FORMAT = "touchstone-corpus"

    identity: str
    settings: str
    vocabulary: Vocabulary
    parts: list[Part]
    revision: int = 1

    def damage(self, folder: Path) -> str | None:
        files = (file for part in self.parts for file in part.train + part.validation)
        return next(filter(None, (file.damage(folder) for file in files)), None)
