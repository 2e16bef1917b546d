"""The datatrove steps that work on documents. Each enters what it drops or changes in the shard's ledger."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from datatrove.data import Document
from datatrove.pipeline.base import PipelineStep

from touchstone_core.store.atomic import encode_json
from touchstone_data_prep.corpus.clean.code import code_share
from touchstone_data_prep.corpus.clean.personal_data import mask_personal_data
from touchstone_data_prep.corpus.clean.quality import is_too_short, language_of, quality_fault
from touchstone_data_prep.corpus.clean.repairs import clean_text
from touchstone_data_prep.corpus.decontaminate.passages import Decontaminator
from touchstone_data_prep.corpus.dedup.duplicates import (
    LOCATIONS_FILE,
    OFFSETS_FILE,
    SIGNATURES_FILE,
    duplicates_in,
    write_keys,
)
from touchstone_data_prep.corpus.dedup.signatures import signature
from touchstone_data_prep.corpus.layout import (
    Layout,
    Vocabulary,
    document_number,
    file_stem,
    part_name,
)
from touchstone_data_prep.corpus.ledger import CodeCount, Ledger
from touchstone_data_prep.corpus.phases.holdout import CANDIDATES_FILE, Candidates, held_out
from touchstone_data_prep.corpus.settings import CorpusSettings
from touchstone_data_prep.corpus.tokenize.token_files import TokenFiles
from touchstone_data_prep.corpus.tokenize.tokenizer import load_encoder

HELD_OUT_FILE = "held-out.jsonl"
_EXAMPLE_CHARACTERS = 100

Documents = Iterable[Document]


def part_of(document: Document) -> str:
    return part_name(document.metadata["source"], document.metadata["language"])


def excerpt(text: str) -> str:
    """For the data card, which must not show what masking would hide."""
    masked = mask_personal_data(text[: 3 * _EXAMPLE_CHARACTERS], Counter())
    return " ".join(masked.split())[:_EXAMPLE_CHARACTERS]


class _Step(PipelineStep):  # type: ignore[misc]
    """Changes a document, or gives the reason for dropping it.

    Not a `BaseFilter`, whose statistics cost more than these steps do on a short document.
    """

    type = "FILTER"

    def __init__(self, settings: CorpusSettings, ledger: Ledger) -> None:
        super().__init__()
        self.settings, self.ledger = settings, ledger

    @abstractmethod
    def apply(self, document: Document) -> str | None: ...

    def run(self, data: Documents, rank: int = 0, world_size: int = 1) -> Iterator[Document]:
        return filter(self._keeps, data)

    def _keeps(self, doc: Document) -> bool:
        original = doc.text
        try:
            reason = self.apply(doc)
        except (OSError, MemoryError, ImportError):
            raise
        except Exception as error:
            self.ledger.set_aside(
                doc.id, f"it could not be processed ({type(error).__name__}: {error}).", self.name
            )
            return False
        if reason is None:
            return True
        example = excerpt(original) if self.ledger.wants_example(self.name, reason) else ""
        self.ledger.drop(self.name, reason, doc.id, excerpt=example)
        return False


class Clean(_Step):
    name = "clean"

    def apply(self, document: Document) -> str | None:
        document.text = clean_text(document.text, self.ledger.edits)
        return None if document.text else "empty"


class FilterQuality(_Step):
    name = "quality"

    def apply(self, document: Document) -> str | None:
        if self.settings.filter_quality and (fault := quality_fault(document.text)):
            return fault
        return "too short" if is_too_short(document.text, self.settings.min_words) else None


class FilterLanguage(_Step):
    name = "language"

    def apply(self, document: Document) -> str | None:
        language = document.metadata["language"] = language_of(document.text)
        return None if language in self.settings.languages else f"'{language}' is not among the languages"


class Decontaminate(_Step):
    name = "decontaminate"

    def __init__(self, settings: CorpusSettings, ledger: Ledger, index: Path) -> None:
        super().__init__(settings, ledger)
        self._decontaminator = Decontaminator(index)
        ledger.report.hits = self._hits = Counter[int]()

    def apply(self, document: Document) -> str | None:
        document.text, passages = self._decontaminator.cut(document.text, self._hits)
        self.ledger.edits["benchmark passages cut"] += passages
        is_spent = passages and is_too_short(document.text, self.settings.min_words)
        return "nothing left but benchmark text" if is_spent else None


class Mask(_Step):
    name = "mask"

    def apply(self, document: Document) -> None:
        document.text = mask_personal_data(document.text, self.ledger.edits)


class CountCode(_Step):
    name = "clean"

    def apply(self, document: Document) -> None:
        source, length = document.metadata["source"], len(document.text)
        count = self.ledger.report.code.setdefault(source, CodeCount())
        count.characters += length
        count.in_code += (in_code := round(code_share(document.text) * length))
        count.worst = max(count.worst, (in_code, document.id))


class WriteSignatures(PipelineStep):  # type: ignore[misc]
    """Records what the choice of duplicates and of validation documents needs."""

    type, name = "DEDUP", "signatures"

    def __init__(self, settings: CorpusSettings, folder: Path) -> None:
        super().__init__()
        self._near, self._folder = settings.near_duplicate_similarity is not None, folder

    def run(self, data: Documents, rank: int = 0, world_size: int = 1) -> Iterator[Document]:
        candidates = Candidates()
        with (
            (self._folder / SIGNATURES_FILE).open("wb") as signatures,
            (self._folder / LOCATIONS_FILE).open("wb") as locations,
            (self._folder / OFFSETS_FILE).open("wb") as offsets,
        ):
            for row, document in enumerate(data):
                # A recipe's own steps may have added to it.
                document.metadata = {key: document.metadata[key] for key in ("source", "language")}
                signed = signature(document.text)
                signatures.write(signed)
                offsets.write(locations.tell().to_bytes(8))
                locations.write(document.id.replace("\n", " ").encode() + b"\n")
                digest, size = int.from_bytes(signed[:7]), len(document.text.encode())
                candidates.offer(part_of(document), digest, document_number(rank, row), size)
                yield document
        candidates.save(self._folder / CANDIDATES_FILE)
        write_keys(self._folder, rank, near=self._near)


class DropDuplicatesAndHoldOut(PipelineStep):  # type: ignore[misc]
    """Drops the duplicates and holds out the validation documents. What it passes on is trained on."""

    type, name = "DEDUP", "deduplicate"

    def __init__(self, settings: CorpusSettings, ledger: Ledger, layout: Layout) -> None:
        super().__init__()
        self._settings, self._ledger, self._layout = settings, ledger, layout

    def run(self, data: Documents, rank: int = 0, world_size: int = 1) -> Iterator[Document]:
        validation = held_out(self._layout, self._settings)
        duplicates = duplicates_in(self._layout, rank, world_size)
        duplicate = next(duplicates, None)
        with (self._ledger.folder / HELD_OUT_FILE).open("wb") as held:
            for number, document in enumerate(data, document_number(rank, 0)):
                if duplicate and duplicate[0] == number:
                    reason = "near duplicate" if duplicate[1] else "exact duplicate"
                    self._ledger.drop(self.name, reason, document.id, f"repeats {duplicate[2]}")
                    duplicate = next(duplicates, None)
                elif number in validation:
                    held.write(encode_json({"text": document.text, **document.metadata}))
                else:
                    yield document


class Tokenize(PipelineStep):  # type: ignore[misc]
    type, name = "TOKENIZER", "Megatron token files"

    def __init__(self, ledger: Ledger, layout: Layout, vocabulary: Vocabulary) -> None:
        super().__init__()
        self._ledger, self._layout, self._vocabulary = ledger, layout, vocabulary

    def run(self, data: Documents, rank: int = 0, world_size: int = 1) -> None:
        encoder = load_encoder(self._layout.tokenizer, self._vocabulary)
        parts: dict[str, TokenFiles] = {}
        for document in data:
            if (part := part_of(document)) not in parts:
                prefix = self._layout.shard_tokens(rank) / file_stem(part)
                parts[part] = TokenFiles(self._layout.out, prefix, self._vocabulary.size)
            parts[part].write(encoder.encode(document.text))
        self._ledger.report.token_files = {part: files.close() for part, files in parts.items()}
