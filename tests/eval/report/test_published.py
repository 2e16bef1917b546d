import pytest

from tests.support.environment import need, shared_path
from touchstone_eval.benchmarks import SUITES
from touchstone_eval.benchmarks.fineval import PART_SIZES
from touchstone_eval.benchmarks.fineval.report import fineval_scores
from touchstone_eval.benchmarks.touchstone.report import touchstone_scores


def printed(paper, number):
    path = shared_path().parent / "papers" / f"{paper}.txt"
    need(path.is_file(), f"the text of the paper, {path}")
    body = path.read_text("utf-8").split(f"\nTable {number}:")[1].split("\n\n")[1]
    return [line.split("\t") for line in body.splitlines()]


@pytest.mark.parametrize(("language", "number"), [("en", 5), ("zh", 6)])
def test_golden_touchstone_figures_are_the_papers(language, number):
    header, *lines = printed("golden-touchstone", number)
    ours = touchstone_scores(language)
    assert [list(row.scores.values()) for row in ours] == [list(map(float, line[3:])) for line in lines]
    assert [name.replace("Touchstone-", "Touchstone ") for name in ours[0].scores] == header[3:]
    assert list(dict.fromkeys(row.task for row in ours)) == SUITES[language]


@pytest.mark.parametrize("number", [1, 5, 6, 7])
def test_fineval_figures_are_the_papers(number):
    width = 5 if number == 1 else 4
    expected = {line[0]: list(map(float, line[-width:])) for line in printed("fineval", number)[1:]}
    assert {model: list(row.values()) for model, row in fineval_scores(number).items()} == expected


@pytest.mark.parametrize("number", [1, 5, 6, 7])
def test_fineval_columns_give_the_printed_weighted_average(number):
    rows = fineval_scores(number)
    assert len(rows) == 19
    for row in rows.values():
        average = row.pop("average")
        weighted = sum(PART_SIZES[part] * row[part] for part in row) / sum(PART_SIZES[part] for part in row)
        assert weighted == pytest.approx(average, abs=0.1)
