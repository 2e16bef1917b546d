"""The `mix` section of a config."""

import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator, model_validator

from touchstone_core.formats.rows import Language
from touchstone_core.settings import Settings
from touchstone_data_prep.hub.settings import SourceSettings


class FieldMap(Settings):
    """The columns that make one example, where they are not named as in Alpaca or ShareGPT."""

    instruction: str | None = None
    """The request."""
    input: str | None = None
    """The text that the request is about. It follows on a new line."""
    output: str | None = None
    """The answer."""
    messages: str | None = None
    """A list of turns, in place of the three columns above."""
    system: str | None = None
    """The system prompt."""
    history: str | None = None
    """Earlier turns, as pairs of request and answer."""
    reasoning: str | None = None
    """The reasoning that leads to the last answer."""
    language: Language | None = None
    """The language of these columns. By default it is detected."""

    @model_validator(mode="after")
    def _has_request_and_answer(self) -> Self:
        if not self.messages and not (self.output and (self.instruction or self.input)):
            raise ValueError("name either `messages`, or `instruction` and `output`.")
        return self

    @property
    def columns(self) -> list[str]:
        return [column for column in self.model_dump(exclude={"language"}).values() if column]


class GeneralSource(SourceSettings):
    """Conversations, or requests with answers, in JSON, JSON Lines, Parquet, CSV or Excel files.

    A bare path stands for `{path: ...}`.
    """

    name: str = ""
    """The name in `weights`, `caps` and the mix card. By default, the last part of its path or dataset."""
    fields: list[FieldMap] = []
    """Other column names. Each entry makes one example from each row; a bilingual file has two."""
    ignore_columns: list[str] = []
    """Columns to ignore, such as a `label` that does not rate the answer."""

    @model_validator(mode="before")
    @classmethod
    def _name_after_path(cls, values: Any) -> Any:
        if isinstance(values, str | Path):
            values = {"path": values}
        unnamed = isinstance(values, dict) and not values.get("name")
        if unnamed and isinstance(place := values.get("path") or values.get("dataset"), str | Path):
            name = Path(place).absolute().name
            return values | {"name": re.sub(r"(?<=.)(\.[A-Za-z]\w*)+$", "", name)}
        return values

    @model_validator(mode="after")
    def _names_its_files(self) -> Self:
        if self.dataset and not self.files:
            raise ValueError("name the dataset's files, as in files: ['data/train-*.parquet'].")
        return self

    @property
    def place(self) -> Path:
        """A hub source has one once it is downloaded."""
        assert self.path
        return self.path


class MixSettings(Settings):
    """The rows that tuning trains on. A source is a benchmark task or an entry of `general`."""

    tasks: list[str] | None = None
    """Tasks and suites whose train splits go in. null takes the built-in and the added ones."""
    general: list[GeneralSource] = []
    """General instructions: files, folders or datasets on the hub."""
    languages: list[Language] = Field(default=["en", "zh"], min_length=1)
    """Tasks and general rows in other languages are left out."""
    weights: dict[str, NonNegativeFloat] = {}
    """How often a source's rows occur in one epoch: 2 repeats each, 0.5 takes half. The default is 1."""
    caps: dict[str, PositiveInt] = {}
    """The most training rows that a source may give, after its weight."""
    default_cap: PositiveInt | None = None
    """The cap of the sources that `caps` does not name."""
    held_out_share: float = Field(default=0.02, ge=0, le=0.5)
    """The share of each source that is held out for the validation loss."""
    held_out_cap: PositiveInt = 100
    """The most rows held out of one source."""
    max_length: int = Field(default=2048, ge=16)
    """The most tokens in a row, with its template, answer and end token."""
    overlong: Literal["drop", "shorten"] = "drop"
    """`drop` longer rows, or `shorten` them by their last turns and then the middle of the request."""
    keep_leaked: bool = False
    """Keep rows that also occur in an evaluation split, as the paper does. Results then say so."""
    max_bad_share: float = Field(default=0.05, ge=0, le=1)
    """The stage fails if a larger share of a general source is unreadable."""

    @field_validator("general", "tasks", "languages", mode="before")
    @classmethod
    def _one_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | Path | dict) else value

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = [*(self.tasks or []), *(source.name for source in self.general)]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two sources are called '{repeated}'. Remove one, or give it another `name`.")
        return self

    @property
    def general_by_name(self) -> dict[str, GeneralSource]:
        return {source.name: source for source in self.general}

    def weight(self, source: str) -> float:
        return self.weights.get(source, 1.0)

    def capped(self, source: str, rows: int) -> int:
        return min(rows, self.caps.get(source) or self.default_cap or rows)
