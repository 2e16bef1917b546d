"""A recipe's own datatrove steps: loading them from the user's file, and counting what they drop."""

import inspect
import sys
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from datatrove.data import Document
from datatrove.pipeline.base import PipelineStep
from datatrove.pipeline.filters.base_filter import BaseFilter, get_filter_result

from touchstone_core.errors import TouchstoneError, UserError, did_you_mean
from touchstone_core.store.fingerprint import FileDigests, fingerprint
from touchstone_data_prep.corpus.ledger import Ledger
from touchstone_data_prep.corpus.phases.steps import excerpt
from touchstone_data_prep.corpus.settings import CorpusSettings, OwnStep

_NO_REASON = "dropped"


def step_digests(settings: CorpusSettings) -> list[str]:
    return [FileDigests().of_file(step.file) for step in settings.steps]


def load_step(step: OwnStep) -> Any:
    module = ModuleType(f"touchstone_step_{fingerprint(str(step.file))}")
    module.__file__ = str(step.file)
    # Dataclasses look their module up by name.
    sys.modules[module.__name__] = module
    with _blaming(step, "could not be loaded"):
        # Not imported, which would leave bytecode beside the file and might take a stale copy of it.
        exec(compile(step.file.read_bytes(), step.file, "exec"), vars(module))
        found = vars(module).get(step.name)
        if found is None:
            names = [name for name, value in vars(module).items() if callable(value)]
            raise UserError(f"{step.file} has no step '{step.name}'. {did_you_mean(step.name, names)}")
        if not (inspect.isclass(found) and issubclass(found, PipelineStep)):
            raise UserError(f"'{step.name}' in {step.file} must be a subclass of datatrove's PipelineStep.")
        return found(**step.arguments)


@contextmanager
def _blaming(step: OwnStep, failure: str) -> Iterator[None]:
    try:
        yield
    except (TouchstoneError, MemoryError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if Path(frame.filename) == step.file]
        where = f"{step.file}, line {lines[-1]}" if lines else step.file
        # A failure of the machine is worth another try, which a user's mistake does not get.
        kind = TouchstoneError if isinstance(error, OSError) else UserError
        raise kind(f"{where}: the step {step.name} {failure}: {type(error).__name__}: {error}") from None


class Counted(PipelineStep):  # type: ignore[misc]
    """Runs a user's step. A document that goes in and never comes out is entered as dropped."""

    type, name = "FILTER", "a recipe's own step"

    def __init__(self, step: OwnStep, ledger: Ledger) -> None:
        super().__init__()
        self._spec, self._step, self._ledger = step, load_step(step), ledger
        self._inside: Counter[str] = Counter()
        self._parts: set[tuple[str, str]] = set()

    def run(self, data: Iterable[Document], rank: int = 0, world_size: int = 1) -> Iterator[Document]:
        if isinstance(self._step, BaseFilter):
            self._note_reasons()
        with _blaming(self._spec, "failed"):
            for document in self._step(self._entering(data), rank, world_size):
                if (document.metadata.get("source"), document.metadata.get("language")) not in self._parts:
                    raise ValueError(f"{document.id} has lost the 'source' and 'language' of its metadata.")
                if not document.text.strip():
                    self._drop(document, "no text left")
                    continue
                self._ledger.edits[f"documents added by {self._spec.name}"] += not self._leave(document)
                yield document
        for location in self._inside.elements():
            self._ledger.drop(self._spec.name, _NO_REASON, location)

    def _entering(self, data: Iterable[Document]) -> Iterator[Document]:
        for document in data:
            self._inside[document.id] += 1
            self._parts.add((document.metadata["source"], document.metadata["language"]))
            yield document

    def _leave(self, document: Document) -> bool:
        """Whether a document of this id went in."""
        count = self._inside.pop(document.id, 0)
        if count > 1:
            self._inside[document.id] = count - 1
        return count > 0

    def _drop(self, document: Document, reason: str) -> None:
        self._leave(document)
        example = excerpt(document.text) if self._ledger.wants_example(self._spec.name, reason) else ""
        self._ledger.drop(self._spec.name, reason, document.id, excerpt=example)

    def _note_reasons(self) -> None:
        """datatrove tells a filter's reason only to its statistics, and not with the document."""
        filter_batch = self._step.filter_batch

        def noting(batch: list[Document]) -> Any:
            results = list(filter_batch(batch))
            for document, (is_kept, reason) in zip(batch, map(get_filter_result, results), strict=True):
                if not is_kept:
                    self._drop(document, str(reason or _NO_REASON))
            return results

        self._step.filter_batch = noting
