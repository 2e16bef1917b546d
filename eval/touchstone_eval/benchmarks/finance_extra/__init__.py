"""What finance teams report beside Golden Touchstone: TAT-QA, FinanceIQ, FinanceReasoning and CMIN."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from touchstone_core.formats.rows import Split
from touchstone_core.reading import read_records
from touchstone_eval.benchmarks.general import exams
from touchstone_eval.benchmarks.record import Asking, Benchmark, Dataset, Grouping, deferred
from touchstone_eval.benchmarks.touchstone import BENCHMARK as TOUCHSTONE
from touchstone_eval.benchmarks.touchstone.finder import Finder
from touchstone_eval.benchmarks.weights import equally
from touchstone_eval.fetch.sources import UNSTATED, DatasetSource, read_pins
from touchstone_eval.importer.origin import Draft, Origin, Remarks, file_origins
from touchstone_eval.task import Task

_PINS = read_pins(Path(__file__).with_name("pins.tsv"))
_QUESTION = "\nQuestion: "
_BY_PAGE = Grouping.by_text(lambda text: text.rpartition(_QUESTION)[0] or text)


def _tatqa(_: Dataset, raw: Path) -> Iterator[Origin]:
    names: dict[Split, str] = {"validation": "tatqa_dataset_dev.json", "eval": "tatqa_dataset_test_gold.json"}
    for folder in (raw / "tatqa", raw / "tatqa/dataset_raw"):
        yield from file_origins(folder, names, _tatqa_pages)


def _tatqa_pages(path: Path, _: Remarks) -> Iterator[Draft]:
    for record in read_records(path, ["table", "paragraphs", "questions"]):
        try:
            table = ("|" + "|".join(cells) + "|" for cells in record["table"]["table"])
            page = "\n".join([*table, *(paragraph["text"] for paragraph in record["paragraphs"])])
            yield from [_tatqa_question(question, page, record.where) for question in record["questions"]]
        except (KeyError, TypeError):
            raise record.error(
                "expected TAT-QA's table, paragraphs and answered questions. Download it again."
            ) from None


def _tatqa_question(question: dict[str, Any], page: str, where: str) -> Draft:
    answer, scale = question["answer"], question["scale"]
    items = [str(item) for item in (answer if isinstance(answer, list) else [answer])]
    unit = {"": "", "percent": "%"}.get(scale, f" {scale}")
    gold = "; ".join(item if unit.strip() in item else item + unit for item in items)
    meta = {"items": items, "scale": scale, "answer_type": question["answer_type"]}
    return Draft(question["uid"], page + _QUESTION + question["question"], gold, where, meta=meta)


TATQA = Dataset(
    task=Task(
        id="tatqa",
        title="TAT-QA",
        language="en",
        type="question answering",
        kind="number_or_text",
        max_new_tokens=256,
    ),
    source=DatasetSource("tatqa", "TAT-QA, Zhu et al. 2021", "CC BY 4.0", _PINS["tatqa"]),
    find=_tatqa,
    instruction="Answer the question from the table and the text. Give the answer alone: words copied from "
    "them, or a number with its scale (thousand, million, billion or %). Separate several answers with "
    "semicolons.",
    sizes={"validation": 1668, "eval": 1663},
    grouping=_BY_PAGE,
    official_scorer=deferred("finance_extra.scorer:tatqa"),
)

FINANCEIQ = Dataset(
    task=exams.task("financeiq", "FinanceIQ", "zh"),
    source=DatasetSource(
        "financeiq", "FinanceIQ, Du Xiaoman 2023", "CC BY-NC-SA 4.0 (non-commercial)", _PINS["financeiq"]
    ),
    find=exams.by_subject(exams.with_header, exams.CHINESE_INSTRUCTION.format),
    sizes={"train": 50, "eval": 7123},
    official_scorer=exams.CHINESE_SCORER,
    asking=exams.CHINESE_ASKING,
)


def _financereasoning(_: Dataset, raw: Path) -> Iterator[Origin]:
    def read(path: Path, _: Remarks) -> Iterator[Draft]:
        for record in read_records(path, ["question_id", "question", "ground_truth"]):
            # A question without a context has "" or "[]".
            context, question = record.text("context", "").strip(), record.text("question")
            text = question if context in ("", "[]") else context + _QUESTION + question
            yield Draft(record.text("question_id"), text, str(record["ground_truth"]), record.where)

    for folder in (raw / "financereasoning", raw / "financereasoning/data/FinanceReasoning"):
        yield from file_origins(folder, {"eval": "hard.json"}, read)


FINANCEREASONING = Dataset(
    task=Task(
        id="financereasoning",
        title="FinanceReasoning (hard)",
        language="en",
        type="arithmetic",
        kind="number_or_text",
        tolerance=0.002,
        max_new_tokens=2048,
    ),
    source=DatasetSource(
        "financereasoning", "FinanceReasoning, BUPT Reasoning Lab", UNSTATED, _PINS["financereasoning"]
    ),
    find=_financereasoning,
    instruction="Work through this question on finance step by step. "
    'End with "Therefore, the answer is" and the value alone.',
    sizes={"eval": 238},
    grouping=_BY_PAGE,
    official_scorer=deferred("finance_extra.scorer:financereasoning"),
    asking=Asking(reasons=True),
)


def _cmin(id: str, replaced: str) -> Dataset:
    """Golden Touchstone's authors put it in another dataset's place, and score it by that one's rule."""
    [earlier] = (dataset for dataset in TOUCHSTONE.datasets if dataset.task.id == replaced)
    names = {"id": id, "title": id.upper(), "original_folder": f"{id.upper()}-Windows-test"}
    by_hand = (
        f"Download the {id.upper()} files from https://huggingface.co/datasets/IDEA-FinAI/Golden-Touchstone "
        "and put them in {folder}, each with its split at the end of its name."
    )
    return Dataset(
        task=earlier.task.model_copy(update=names),
        source=DatasetSource(
            id, "CMIN, as Golden Touchstone's authors prepared it", "see its page on the hub", by_hand=by_hand
        ),
        find=Finder(),
        other_folders=[id.upper()],
        official_scorer=earlier.official_scorer,
    )


BENCHMARK = Benchmark(
    name="finance-extra",
    title="More finance benchmarks",
    datasets=[
        *(replace(dataset, paper_sizes=dataset.sizes) for dataset in (TATQA, FINANCEIQ, FINANCEREASONING)),
        _cmin("cmin-us", "djia"),
        _cmin("cmin-cn", "astock"),
    ],
    counts_in_overall=False,
    weigh=equally,
)
