import re

import pytest

from tests.support.environment import need
from tests.support.scored_folders import write_replies
from touchstone_eval.benchmarks.fineval import PART_SIZES, by_part_size
from touchstone_eval.scoring import score


def write_share(folder, task, right, rows, answer="A", **header):
    write_replies(
        folder, task, [(answer if index < right else "", answer) for index in range(rows)], **header
    )


def test_strict_averages_by_type_then_language_and_paper_by_dataset(tmp_path):
    for task, right, answer in (
        ("finqa", 4, "5"),
        ("convfinqa", 2, "5"),
        ("finqa-cn", 1, "甲"),
        ("finese", 0, "甲"),
        ("fincqa", 3, "甲"),
    ):
        write_share(tmp_path, task, right, 4, answer)
    averages = score(tmp_path).averages
    assert {
        name: averages[name].strict for name in ("en", "zh/question answering", "zh", "question answering")
    } == {
        "en": 0.75,
        "zh/question answering": 0.5,
        "zh": 0.25,
        "question answering": 0.625,
    }
    whole = averages["touchstone"]
    assert whole == averages["overall"] and whole.low < whole.strict == 0.5 < whole.high
    assert averages["zh"].paper == pytest.approx(1 / 3)
    assert len(whole.missing) == 17 and not averages["question answering"].missing


def test_the_papers_figure_takes_mcc_for_stocks_and_accuracy_elsewhere(tmp_path):
    write_replies(tmp_path, "astock", [("0", "0"), ("0", "1")])
    write_replies(tmp_path, "finfe", [("0", "0"), ("0", "1")])
    tasks = score(tmp_path).tasks
    assert (tasks["astock"].paper_figure, tasks["finfe"].paper_figure) == pytest.approx((1 / 6, 5 / 12))


def test_fineval_pools_academic_items_and_weights_parts_by_their_full_size(tmp_path):
    write_share(tmp_path, "fineval/academic/finance", 6, 6)
    write_share(tmp_path, "fineval/academic/insurance", 0, 2)
    write_share(tmp_path, "fineval/academic/tax_law", 0, 4)
    write_share(tmp_path, "fineval/security/malware", 6, 6)
    write_share(tmp_path, "fineval/security/pentest", 1, 2)
    write_share(tmp_path, "finese", 0, 2)
    results = score(tmp_path)
    expected = {
        "fineval/academic/Finance": 0.75,
        "fineval/academic/Accounting": 0,
        "fineval/academic": 0.5,
        "fineval/security": 0.75,
        "fineval": (0.5 * 4661 + 0.75 * 1640) / (4661 + 1640),
    }
    assert {name: results.averages[name].strict for name in expected} == pytest.approx(expected)
    assert results.overall == pytest.approx(expected["fineval"] / 2)
    assert results.averages["overall"].paper is None


def test_the_papers_industry_average_drops_sentiment_under_chain_of_thought(tmp_path):
    write_share(tmp_path, "fineval/industry/finfetext", 0, 2, "积极", settings={"chain_of_thought": True})
    write_share(tmp_path, "fineval/industry/finre", 2, 2, "收购", settings={"chain_of_thought": True})
    industry = score(tmp_path).averages["fineval/industry"]
    assert (industry.strict, industry.paper) == (0.5, 1) and "finfetext" in industry.notes[0]


@pytest.mark.parametrize(("table", "parts"), [(1, 4), (5, 3), (6, 3), (7, 3)])
def test_the_weighted_average_is_the_one_in_finevals_tables(shared_data, table, parts):
    paper = shared_data.parent / "papers/fineval.txt"
    need(paper.is_file(), "the text of the FinEval paper")
    lines = paper.read_text().partition(f"\nTable {table}: ")[2].splitlines()
    figures = re.compile(rf"((?:\t[\d.]+){{{parts + 1}}})\s*$")
    rows = [list(map(float, match[1].split())) for line in lines[:24] if (match := figures.search(line))]
    assert len(rows) == 19
    weights = by_part_size({part: {part: 1.0} for part in list(PART_SIZES)[:parts]})
    for *columns, printed in rows:
        average = sum(weight * column for weight, column in zip(weights.values(), columns, strict=True))
        assert average == pytest.approx(printed, abs=0.1)
