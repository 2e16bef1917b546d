"""Training a classifier for each language on a sample of the other sources, and testing it."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import xxhash
from datatrove.data import Document

from touchstone_core.errors import UserError
from touchstone_core.formats.corpus import ClassifierTest, SourceTest
from touchstone_core.progress import progress
from touchstone_data_prep.corpus.finance.classifier import PASSAGE_CHARACTERS, Features, features, fit, scores
from touchstone_data_prep.corpus.layout import Input, Layout, Plan
from touchstone_data_prep.corpus.ledger import EXAMPLES, Ledger
from touchstone_data_prep.corpus.phases import steps
from touchstone_data_prep.corpus.read.files import ReadInputs
from touchstone_data_prep.corpus.settings import CorpusSettings

# The limits of one source's sample.
_DOCUMENTS, _CHARACTERS, _INPUT_BYTES = 300, 20_000_000, 2**30
_FOLDS = 12
_LEAST_DOCUMENTS = 5


class _Example(NamedTuple):
    source: str
    shown: str
    features: Features


def train_classifiers(
    settings: CorpusSettings, layout: Layout, plan: Plan, inputs: Iterable[Input]
) -> dict[str, ClassifierTest]:
    """Saves the weights of each language that has enough finance and general text."""
    examples = defaultdict(list)
    for document in _sample(settings, layout, plan, inputs):
        if (language := document.metadata["language"]) in PASSAGE_CHARACTERS:
            shown = f"{document.id}: {steps.excerpt(document.text)}"
            examples[language].append(_Example(document.metadata["source"], shown, features([document])))
    weights, tests = {}, {}
    for language, found in sorted(examples.items()):
        is_finance = np.array([plan.sources[each.source].domain == "finance" for each in found])
        if min(is_finance.sum(), (~is_finance).sum()) >= _LEAST_DOCUMENTS:
            weights[language], tests[language] = _train_and_test(found, is_finance)
    if not tests:
        raise UserError(
            f"'finance_only' learns from the corpus's other sources, and they must hold {_LEAST_DOCUMENTS} "
            "finance and as many general documents in English or in Chinese. Add some, or remove that key."
        )
    np.savez(layout.classifiers, **weights)  # type: ignore[arg-type]
    return tests


def _sample(
    settings: CorpusSettings, layout: Layout, plan: Plan, inputs: Iterable[Input]
) -> Iterator[Document]:
    """The first documents of the inputs whose names have the least hashes, cleaned as the corpus is."""
    heaps: dict[str, list[tuple[int, int, Input]]] = defaultdict(list)
    for number, item in enumerate(inputs):
        if not item.left_out and item.source not in settings.finance_only():
            push = heapq.heappush if len(heaps[item.source]) < _DOCUMENTS else heapq.heappushpop
            push(heaps[item.source], (-xxhash.xxh32_intdigest(item.name.encode()), number, item))
    with (
        TemporaryDirectory() as scratch,
        closing(Ledger(Path(scratch))) as ledger,
        progress("Sampling sources for the finance classifier", len(heaps)) as advance,
    ):
        cleaning = [
            step(settings, ledger) for step in (steps.Clean, steps.FilterQuality, steps.FilterLanguage)
        ]
        if plan.decontaminate:
            cleaning.append(steps.Decontaminate(settings, ledger, layout.benchmarks))
        for heap in heaps.values():
            documents = _first_documents([item for *_, item in sorted(heap, reverse=True)], plan, ledger)
            for step in cleaning:
                documents = step.run(documents)
            yield from documents
            advance(1)


def _first_documents(items: list[Input], plan: Plan, ledger: Ledger) -> Iterator[Document]:
    items = items[: np.searchsorted(np.cumsum([item.size for item in items]), _INPUT_BYTES) + 1]
    count = characters = 0
    for number, item in enumerate(items):
        share = (_DOCUMENTS - count) // (len(items) - number)
        for document in islice(ReadInputs([item], plan.sources, ledger).run(None), share):
            count, characters = count + 1, characters + len(document.text)
            yield document
            if characters > _CHARACTERS:
                return


def _train_and_test(examples: list[_Example], is_finance: np.ndarray) -> tuple[np.ndarray, ClassifierTest]:
    """A document is judged by a classifier that has not seen its source, if its domain has another."""
    sources = np.array([each.source for each in examples])
    rows = Features.joined([each.features for each in examples])
    folds, tested = np.zeros(len(examples), dtype=int), list[SourceTest]()
    for domain, members in (("finance", is_finance), ("general", ~is_finance)):
        counts = Counter(sources[members].tolist())
        for source, count in sorted(counts.items()):
            is_alone = len(counts) == 1
            folds[sources == source] = (np.arange(count) if is_alone else len(tested)) % _FOLDS
            tested.append(
                SourceTest(source=source, domain=domain, documents=count, held_out_whole=not is_alone)
            )
    kept = np.zeros(len(examples), dtype=bool)
    for fold in np.unique(folds):
        kept[folds == fold] = (scores(rows, fit(rows, is_finance, sources, folds != fold)) > 0)[folds == fold]
    for each in tested:
        each.kept = int(kept[sources == each.source].sum())
    outcomes = {
        "finance, kept": is_finance & kept,
        "finance, wrongly dropped": is_finance & ~kept,
        "general, wrongly kept": ~is_finance & kept,
        "general, dropped": ~is_finance & ~kept,
    }
    hits = int((is_finance & kept).sum())
    return fit(rows, is_finance, sources, folds >= 0), ClassifierTest(
        precision=hits / max(int(kept.sum()), 1),
        recall=hits / int(is_finance.sum()),
        sources=tested,
        examples={
            name: _spread([examples[at].shown for at in np.flatnonzero(of)]) for name, of in outcomes.items()
        },
    )


def _spread(shown: list[str]) -> list[str]:
    return shown[:: max(1, len(shown) // EXAMPLES)][:EXAMPLES]
