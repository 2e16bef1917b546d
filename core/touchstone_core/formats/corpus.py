"""What the corpus stages hand to pretraining and to reports."""

from typing import Any, Literal

from pydantic import BaseModel

from touchstone_core.store.stored import Stored

BLEND_FILE = "blend.json"
DATA_CARD_FILE = "data-card.json"
LEAKS_FILE = "leaks.json"
ORIGINS = "origins"
ORIGIN_COLUMNS = ("Source", "Dataset", "Commit", "Licence")


class TokenFile(BaseModel):
    # A Megatron `.bin`/`.idx` pair without its suffix, relative to the folder of the file that names it.
    prefix: str
    documents: int
    tokens: int


class BlendPart(BaseModel):
    """One source in one language. No token file is empty."""

    name: str
    # The share of training tokens; the shares sum to 1. At 0 the part is only validated on.
    weight: float
    train: list[TokenFile]
    validation: list[TokenFile]


class Blend(Stored):
    FORMAT = "touchstone-blend"

    parts: list[BlendPart]
    token_budget: int
    end_of_document_id: int
    vocabulary_size: int
    # A digest of the token files' contents. Pretraining refuses to resume when it has changed.
    content: str
    # The share of each part's training text that is drawn from. Below 1 for a proxy run.
    pool_share: float = 1

    def pool(self, part: BlendPart, sequence_length: int) -> int:
        """The training tokens of a part that are drawn from. A shrunk pool holds whole sequences."""
        tokens = sum(file.tokens for file in part.train)
        if self.pool_share == 1:
            return tokens
        return max(1, round(tokens * self.pool_share / sequence_length)) * sequence_length


class SourceCount(BaseModel):
    source: str
    domain: Literal["finance", "general"]
    language: str
    documents: int
    tokens: int
    validation_documents: int
    validation_tokens: int


class Provenance(BaseModel):
    """Where a source of text or of instructions comes from, and on what terms."""

    source: str
    dataset: str | None
    revision: str | None
    licence: str

    def cells(self) -> list[str]:
        return [self.source, self.dataset or "local files", self.revision or "-", self.licence]

    def __str__(self) -> str:
        commit = f" at {self.revision}" if self.revision else ""
        return f"{self.source}: {self.dataset or 'local files'}{commit}. Licence: {self.licence.rstrip('.')}."


def origin_counts(origins: list[Provenance]) -> dict[str, Any]:
    """For a stage's manifest, where the model card finds them."""
    return {ORIGINS: [origin.model_dump() for origin in origins]} if origins else {}


class Drop(BaseModel):
    step: str
    reason: str
    count: int
    examples: list[str]


class SetAside(BaseModel):
    """A file, or a line of one, that could not be read."""

    location: str
    reason: str


class Contamination(BaseModel):
    checked: int
    # Rows too short to match without false alarms.
    unchecked: int
    # Row id to the number of passages that were found and cut.
    hits: dict[str, int]


class SourceTest(BaseModel):
    source: str
    domain: str
    # Of the documents sampled, how many were taken for finance.
    documents: int
    kept: int = 0
    # False for a domain's only source, which is held out a few documents at a time.
    held_out_whole: bool


class ClassifierTest(BaseModel):
    """How a language's finance classifier did on documents that it was not trained on."""

    precision: float
    recall: float
    sources: list[SourceTest]
    # By outcome, such as `general, wrongly kept`.
    examples: dict[str, list[str]]


class DataCard(Stored):
    FORMAT = "touchstone-data-card"

    documents_read: int
    sources: list[SourceCount]
    drops: list[Drop]
    # What was changed inside kept documents, such as masked phone numbers, and how often.
    edits: dict[str, int]
    set_aside: list[SetAside]
    contamination: dict[str, Contamination]
    # Such as that a source still looks like code or markup.
    warnings: list[str] = []
    origins: list[Provenance] = []
    classifiers: dict[str, ClassifierTest] = {}


class Leaks(Stored):
    """Evaluation rows that stayed in the training data, as task id to row ids."""

    FORMAT = "touchstone-leaks"

    rows: dict[str, list[str]]
