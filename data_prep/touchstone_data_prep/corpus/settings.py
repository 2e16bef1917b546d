"""The `corpus` section of a config."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from touchstone_core.settings import InputPath, Operational, Settings
from touchstone_core.store.fingerprint import fingerprint
from touchstone_data_prep.hub.settings import SourceSettings

Domain = Literal["finance", "general"]
Language = Literal["en", "zh", "other"]


class Source(SourceSettings):
    subset: str | None = None
    """The dataset's configuration name. With `split`, it picks the files if `files` does not."""
    split: str = "train"
    """The dataset's split."""
    domain: Domain | None = None
    """By default `general` if the source's name holds that word, else `finance`."""
    text_fields: list[str] = []
    """Replaces `corpus.text_fields` for this source."""
    join: bool | None = None
    """Whether a file's rows are fragments of one document. By default, when the field is like `sentence`."""
    join_by: str | None = None
    """Join consecutive rows for as long as this field keeps its value."""
    finance_only: bool = False
    """Keep only the documents that a classifier finds to be about finance."""

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.files and self.subset_and_split != (None, "train"):
            raise ValueError("'files' picks the files, so remove it, or 'subset' and 'split'.")
        if self.finance_only and self.domain == "general":
            raise ValueError("'finance_only' makes it a finance source. Remove that or 'domain'.")
        if self.join_by and self.join is False:
            raise ValueError("'join_by' joins rows, which 'join: false' forbids. Remove one of them.")
        return self

    @property
    def subset_and_split(self) -> tuple[str | None, str]:
        return self.subset, self.split


class OwnStep(Settings):
    file: InputPath
    """A Python file. Changing it redoes the corpus, but changing what it imports does not."""
    name: str
    """A subclass of datatrove's `PipelineStep` that the file defines or imports."""
    arguments: dict[str, JsonValue] = {}
    """The class's keyword arguments."""


class CorpusSettings(Settings):
    paths: list[InputPath] = []
    """Files and folders of documents. Each subfolder, down to the second level, is a source of its own."""
    sources: dict[str, Source] = {}
    """Named sources, each with its own settings. Null leaves one out."""
    text_fields: list[str] = []
    """The fields that hold a row's text, such as `item_*`. By default, the usual title and body fields."""
    languages: list[Language] = Field(["en", "zh"], min_length=1)
    """The languages to keep."""
    min_words: int = Field(8, ge=1)
    """Shorter documents are dropped. 13 Chinese characters count as 8 words."""
    filter_quality: bool = True
    """Drop documents that are garbled, repetitive, encoded data or mostly symbols."""
    steps: list[OwnStep] = []
    """Datatrove steps of your own, which run after the filters."""
    mask_personal_data: bool = True
    """Replace e-mail addresses, phone numbers and ID numbers with [EMAIL], [PHONE] and [ID]."""
    near_duplicate_similarity: float | None = Field(0.8, ge=0.7, le=1)
    """The Jaccard similarity from which a later document is dropped. Null drops exact duplicates only."""
    decontaminate: bool = True
    """Cut passages that match the evaluation or validation rows of the imported benchmark data."""
    validation_share: float = Field(0.01, ge=0, le=0.2)
    """The share of each source's text that is held out, in whole documents."""
    validation_max_bytes: int = Field(2_000_000, ge=1)
    """The most text held out of one source in one language."""
    end_of_document: str | None = None
    """The token after each document. By default, the tokenizer's end-of-sequence token."""
    max_unreadable_share: float = Field(0.2, ge=0, le=1)
    """The stage fails if a larger share of the files or bytes is unreadable."""
    shards: int = Field(8, ge=1, le=2048)
    """The number of pieces that run and resume on their own. Take one for every 2 GB of text."""
    workers: Annotated[int | None, Operational] = Field(None, ge=1)
    """Shards that run at once, each in up to 2 GB of memory. By default, one per core."""

    @field_validator("sources", mode="before")
    @classmethod
    def _null_leaves_out(cls, sources: Any) -> Any:
        is_section = isinstance(sources, dict)
        return {name: each for name, each in sources.items() if each is not None} if is_section else sources

    @field_validator("sources")
    @classmethod
    def _names_are_plain(cls, sources: dict[str, Source]) -> dict[str, Source]:
        for name in sources:
            if not re.fullmatch(r"\w[\w./ -]{0,99}", name):
                raise ValueError(f"name the source {name!r} with letters, digits, spaces and . / - only.")
        return sources

    def finance_only(self) -> set[str]:
        return {name for name, source in self.sources.items() if source.finance_only}

    def text_paths(self) -> list[Path]:
        return [*self.paths, *(source.path for source in self.sources.values() if source.path)]

    def identity(self, digest: Callable[[Path], str]) -> dict[str, Any]:
        # A path's own name decides its source's name and domain.
        return {**super().identity(digest), "path_names": [path.name for path in self.paths]}

    def digest(self) -> str:
        """A digest of the values alone. No file is read."""
        return fingerprint(self.identity(lambda path: path.name))
