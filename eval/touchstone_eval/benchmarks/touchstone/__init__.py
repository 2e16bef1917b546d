"""Golden Touchstone: 22 datasets in English and Chinese.

The English instructions come from PIXIU and FinBen (Xie et al.), CALM (Feng et al.) and FinGPT (Yang et al.).
CFA, DJIA and the Chinese ones open with the words of the paper's Table 7, which cuts them short.
docs/reproducing.md says which words are the benchmark's and which are ours.
"""

from dataclasses import replace

from touchstone_eval.benchmarks.record import Benchmark, deferred
from touchstone_eval.benchmarks.touchstone import classification, exams, extraction, filings, fincuge, news
from touchstone_eval.benchmarks.touchstone.common import TASK_TYPES

__all__ = ["BENCHMARK", "TASK_TYPES"]

# In the order of the paper's Tables 3 and 4.
# fmt: off
_DATASETS = (
    classification.FPB, classification.FIQA, classification.HEADLINES, classification.FOMC,
    classification.LENDINGCLUB, extraction.NER, extraction.FINRED, exams.CFA, news.EDTSUM, filings.FINQA,
    filings.CONVFINQA, news.DJIA,
    fincuge.FINFE, fincuge.FINNL, fincuge.FINESE, fincuge.FINRE, exams.FINEVAL_MC, exams.CPA, fincuge.FINNA,
    fincuge.FINQA_CN, fincuge.FINCQA, news.ASTOCK,
)
# fmt: on


def _ids(language: str | None = None, type: str | None = None) -> list[str]:
    tasks = (dataset.task for dataset in _DATASETS)
    return [task.id for task in tasks if language in (None, task.language) and type in (None, task.type)]


_LANGUAGES = {language: _ids(language) for language in ("en", "zh")}
BENCHMARK = Benchmark(
    name="touchstone",
    title="Golden Touchstone",
    datasets=[
        replace(
            d,
            official_scorer=deferred("touchstone.scorer:official_scorer"),
            paper_sizes=d.paper_sizes or d.sizes,
        )
        for d in _DATASETS
    ],
    counts_in_overall=True,
    has_training_data=True,
    suites=_LANGUAGES,
    averages=_LANGUAGES
    | {
        f"{language}/{type}" if language else type: _ids(language, type)
        for type in TASK_TYPES
        for language in (None, *_LANGUAGES)
    },
    parts={"en": "English", "zh": "Chinese"},
    task_types=TASK_TYPES,
    published_tables=deferred("touchstone.report:published_tables"),
)
