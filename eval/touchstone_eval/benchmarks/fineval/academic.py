"""The academic part: multiple-choice questions on 34 subjects."""

from collections.abc import Iterator
from pathlib import Path

from touchstone_core.formats.rows import Split
from touchstone_eval.benchmarks.fineval.common import CHOICE, dataset, exam_origin, fineval_task
from touchstone_eval.benchmarks.record import Dataset
from touchstone_eval.importer.origin import Origin

# Each group's subjects, with their Chinese names and their rows in `val` and `test`. `dev` has five.
GROUPS = {
    "Finance": {
        "central_banking": ("中央银行学", 28, 86),
        "commercial_bank_finance": ("商业银行金融学", 20, 71),
        "corporate_finance": ("公司金融学", 36, 97),
        "finance": ("金融学", 25, 129),
        "financial_engineering": ("金融工程学", 26, 74),
        "financial_markets": ("金融市场学", 39, 98),
        "insurance": ("保险学", 33, 75),
        "international_finance": ("国际金融学", 17, 66),
        "investments": ("投资学", 38, 102),
        "monetary_finance": ("货币金融学", 43, 112),
    },
    "Economy": {
        "econometrics": ("计量经济学", 18, 60),
        "international_economics": ("国际经济学", 20, 110),
        "macroeconomics": ("宏观经济学", 31, 101),
        "microeconomics": ("微观经济学", 40, 91),
        "political_economy": ("政治经济学", 23, 76),
        "public_finance": ("财政学", 40, 94),
        "statistics": ("统计学", 35, 100),
    },
    "Accounting": {
        "accounting": ("会计", 36, 79),
        "advanced_financial_accounting": ("高级财务会计", 21, 51),
        "auditing": ("审计学", 32, 100),
        "corporate_strategy_and_risk_management": ("公司战略与风险管理", 33, 96),
        "cost_accounting": ("成本会计学", 34, 109),
        "economic_law": ("经济法", 25, 66),
        "financial_management": ("财务管理学", 24, 101),
        "intermediate_financial_accounting": ("中级财务会计", 26, 81),
        "management_accounting": ("管理会计学", 29, 49),
        "tax_law": ("税法", 45, 93),
    },
    "Certificate": {
        "banking_practitioner_qualification_certificate": ("银行从业资格证", 116, 299),
        "certified_management_accountant": ("管理会计师", 18, 101),
        "certified_practising_accountant": ("注册会计师", 34, 101),
        "china_actuary": ("中国精算师", 37, 102),
        "fund_qualification_certificate": ("基金从业资格证", 68, 179),
        "futures_practitioner_qualification_certificate": ("期货从业资格证", 39, 109),
        "securities_practitioner_qualification_certificate": ("证券从业资格证", 22, 82),
    },
}
SUBJECTS = [subject for group in GROUPS.values() for subject in group]


def file_of(raw: Path, subject: str, part: str) -> Path | None:
    """In our layout, or as the publisher's archive unpacks."""
    places = ("fineval/academic", "fineval", "fineval/FinEval_V2_no_test_ans", "fineval-mc")
    paths = (raw / place / part / f"{subject}_{part}.csv" for place in places)
    return next((path for path in paths if path.is_file()), None)


def _find(dataset: Dataset, raw: Path) -> Iterator[Origin]:
    parts: dict[Split, str] = {"train": "dev", "eval": "val", "unanswered": "test"}
    for split, part in parts.items():
        if path := file_of(raw, dataset.task.id.rpartition("/")[2], part):
            yield exam_origin(split, path)


DATASETS = [
    dataset(
        fineval_task(
            "academic",
            name,
            name.replace("_", " ").capitalize(),
            "option",
            "fineval option",
            subject_group=group,
        ),
        _find,
        instruction=CHOICE.format(chinese),
        sizes={"train": 5, "eval": val, "unanswered": test},
    )
    for group, subjects in GROUPS.items()
    for name, (chinese, val, test) in subjects.items()
]
