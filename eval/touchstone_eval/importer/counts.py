"""How many rows each dataset should have, so that a cut or altered file is noticed."""

from touchstone_core.formats.rows import Split

# Train, valid and test, as Golden Touchstone's Tables 3 and 4 print them.
PAPER: dict[str, tuple[int, int | None, int]] = {
    "fpb": (3100, 776, 970),
    "fiqa-sa": (750, 188, 235),
    "headlines": (71900, 10300, 20500),
    "fomc": (1984, None, 496),
    "lendingclub": (9417, 1345, 2691),
    "ner": (408, 103, 98),
    "finred": (27558, None, 5112),
    "cfa": (1884, 100, 20),
    "edtsum": (8000, None, 2000),
    "finqa": (6251, 883, 1147),
    "convfinqa": (8890, 2210, 1490),
    "djia": (1591, None, 398),
    "finfe": (16157, 2020, 2020),
    "finnl": (7071, 884, 884),
    "finese": (14252, 1781, 1782),
    "finre": (13486, 1489, 3727),
    "fineval-mc": (1071, 170, 3340),
    "cpa": (6268, 1444, 6),
    "finna": (28800, 3600, 3600),
    "finqa-cn": (19906, 2469, 2480),
    "fincqa": (21965, 2741, 2745),
    "astock": (11815, 1477, 1477),
}
# Their test splits have no answers, so the paper scored the split that it calls valid.
SCORED_ON_VALID = frozenset(
    ["cfa", "finfe", "finnl", "finese", "finre", "fineval-mc", "cpa", "finna", "finqa-cn", "fincqa"]
)
_UNROUNDED: dict[str, dict[Split, int]] = {"headlines": {"train": 71901, "validation": 10260, "eval": 20547}}

# These are split by position in one file. The digest of the eval answers shows a file that was reordered.
EVAL_ANSWERS = {
    "fpb": "a87971045c6f0e71",
    "fiqa-sa": "48f1ee2f2124092c",
    "headlines": "0ec1cf0ff9ce092c",
    "djia": "60c5900d56993b5b",
}

# The rows of each FinEval academic subject in `val` and `test`; `dev` has five.
ACADEMIC = {
    "accounting": (36, 79),
    "advanced_financial_accounting": (21, 51),
    "auditing": (32, 100),
    "banking_practitioner_qualification_certificate": (116, 299),
    "central_banking": (28, 86),
    "certified_management_accountant": (18, 101),
    "certified_practising_accountant": (34, 101),
    "china_actuary": (37, 102),
    "commercial_bank_finance": (20, 71),
    "corporate_finance": (36, 97),
    "corporate_strategy_and_risk_management": (33, 96),
    "cost_accounting": (34, 109),
    "econometrics": (18, 60),
    "economic_law": (25, 66),
    "finance": (25, 129),
    "financial_engineering": (26, 74),
    "financial_management": (24, 101),
    "financial_markets": (39, 98),
    "fund_qualification_certificate": (68, 179),
    "futures_practitioner_qualification_certificate": (39, 109),
    "insurance": (33, 75),
    "intermediate_financial_accounting": (26, 81),
    "international_economics": (20, 110),
    "international_finance": (17, 66),
    "investments": (38, 102),
    "macroeconomics": (31, 101),
    "management_accounting": (29, 49),
    "microeconomics": (40, 91),
    "monetary_finance": (43, 112),
    "political_economy": (23, 76),
    "public_finance": (40, 94),
    "securities_practitioner_qualification_certificate": (22, 82),
    "statistics": (35, 100),
    "tax_law": (45, 93),
}


def paper_counts(task: str) -> dict[Split, int]:
    """The paper's figures under our names for the splits. Empty for a task that it does not have."""
    if task not in PAPER:
        return {}
    train, valid, test = PAPER[task]
    if valid is None:
        return {"train": train, "eval": test}
    if task in SCORED_ON_VALID:
        return {"train": train, "eval": valid, "unanswered": test}
    return {"train": train, "validation": valid, "eval": test}


def whole_size(task: str, split: Split) -> int | None:
    return (_UNROUNDED.get(task) or paper_counts(task)).get(split)
