import json

import pytest

from tests.support.environment import touchstone
from tests.support.scored_folders import scored_folder, write_replies
from touchstone_core.errors import UserError
from touchstone_eval.results import load_results
from touchstone_eval.scoring import score
from touchstone_eval.statistics import compare


def rows(right, total=100, group_size=0, **fields):
    """Numeric answers, right on the rows whose index is in `right`."""
    return [
        (
            "5" if index in right else "6",
            "5",
            {"group": str(index // group_size) if group_size else None, **fields},
        )
        for index in range(total)
    ]


def test_the_difference_is_b_minus_a_with_the_rows_that_flipped(tmp_path):
    a = scored_folder(tmp_path / "a", {"finqa": rows(range(50)), "finese": rows(range(50))})
    b = scored_folder(tmp_path / "b", {"finqa": rows(range(1, 71)), "finese": rows(range(50))})
    comparison = compare(a, b)
    changed, same = comparison.tasks["finqa"], comparison.tasks["finese"]
    assert (changed.a, changed.b, changed.delta) == (0.5, 0.7, 0.2)
    # The normal interval of these paired differences is 0.2 ± 0.083.
    assert (changed.low, changed.high) == pytest.approx((0.117, 0.283), abs=0.012)
    assert changed.significant and changed.p_adjusted == 2 * changed.p
    assert (changed.fixed, changed.broken) == ([f"row-{index}" for index in range(50, 71)], ["row-0"])
    assert (same.delta, same.low, same.high, same.p) == (0, 0, 0, 1)
    assert comparison.overall.delta == pytest.approx(load_results(b).overall - load_results(a).overall)
    assert comparison == compare(a, b)
    assert (comparison.regressions(), compare(b, a).regressions()) == ([], ["finqa", "overall"])
    assert compare(b, a).regressions(tolerance=0.15) == ["finqa"]


def test_rows_that_belong_together_count_once(tmp_path):
    found = {}
    for size in (0, 10):
        a = scored_folder(tmp_path / f"a{size}", {"convfinqa": rows(range(50), group_size=size)})
        b = scored_folder(tmp_path / f"b{size}", {"convfinqa": rows(range(70), group_size=size)})
        found[size] = compare(a, b).tasks["convfinqa"]
    assert found[0].significant and not found[10].significant
    assert found[10].high - found[10].low > 3 * (found[0].high - found[0].low)


def test_groups_that_only_one_side_knows_count_in_either_order(tmp_path):
    grouped = scored_folder(tmp_path / "a", {"convfinqa": rows(range(50), group_size=10)})
    bare = scored_folder(tmp_path / "b", {"convfinqa": rows(range(70))})
    for sides in ((grouped, bare), (bare, grouped)):
        assert compare(*sides, allow_different=True).tasks["convfinqa"].p == 0.5
    assert load_results(grouped).tasks["convfinqa"].notes == []
    assert "too narrow" in load_results(bare).tasks["convfinqa"].notes[0]


def test_three_rows_prove_nothing(tmp_path):
    a, b = (scored_folder(tmp_path / str(right), {"finqa": rows(range(right), 3)}) for right in (0, 3))
    found = compare(a, b).tasks["finqa"]
    assert (found.delta, found.p, found.low) == (1, 0.25, 0)


def test_rows_pair_by_id_and_not_by_place(tmp_path):
    named = [
        (reply, gold, {"id": f"q{index}", "prompt": ""})
        for index, (reply, gold, _) in enumerate(rows(range(30)))
    ]
    a, b = (
        scored_folder(tmp_path / "a", {"finqa": named}),
        scored_folder(tmp_path / "b", {"finqa": named[::-1]}),
    )
    found = compare(a, b).tasks["finqa"]
    assert (found.low, found.high, found.fixed) == (0, 0, [])


def test_seeds_that_disagree_widen_the_interval(tmp_path):
    def arm(name, *rights):
        return [
            scored_folder(tmp_path / f"{name}{n}", {"finqa": rows(range(r))}) for n, r in enumerate(rights)
        ]

    base = arm("base", 50, 50, 50)
    steady, erratic = (
        compare(base, arm(name, *rights)).overall
        for name, rights in (("s", (69, 70, 71)), ("e", (45, 70, 95)))
    )
    assert steady.delta == erratic.delta == 0.2
    assert steady.significant and not erratic.significant


@pytest.mark.parametrize(
    ("other", "conflict", "shared"),
    [
        (rows(range(50), 80), "different rows", 80),
        ([("7", "7"), *rows(range(50))[1:]], "different rows", 99),
        (rows(range(50), prompt="Reworded"), "different prompts", 100),
    ],
)
def test_unlike_results_are_refused_or_marked(tmp_path, other, conflict, shared):
    a, b = (
        scored_folder(tmp_path / "a", {"finqa": rows(range(50))}),
        scored_folder(tmp_path / "b", {"finqa": other}),
    )
    with pytest.raises(UserError, match=f"{conflict}: finqa"):
        compare(a, b)
    comparison = compare(a, b, allow_different=True)
    assert comparison.tasks["finqa"].n == shared
    assert conflict in comparison.tasks["finqa"].marks and conflict in comparison.overall.marks


def test_another_scorer_version_is_refused_until_rescored(tmp_path, monkeypatch):
    a = scored_folder(tmp_path / "a", {"finqa": rows(range(50))})
    monkeypatch.setattr("touchstone_eval.scoring.scorer.SCORER_VERSION", 1000)
    b = scored_folder(tmp_path / "b", {"finqa": rows(range(50))}, settings={"shots": 5})
    with pytest.raises(UserError, match="different scorer versions"):
        compare(a, b)
    score(a, out=a)
    assert compare(a, b).tasks["finqa"].marks == ["asked differently (shots)"]


def test_another_metric_and_tasks_on_one_side(tmp_path):
    labels = [("positive", "positive"), ("negative", "negative")] * 10
    a = scored_folder(tmp_path / "a", {"fpb": labels, "finqa": rows([]), "finese": rows([])})
    b = scored_folder(tmp_path / "b", {"fpb": [("positive", gold) for _, gold in labels], "finqa": rows([])})
    comparison = compare(a, b, metric="mcc")
    assert (comparison.tasks["fpb"].delta, comparison.overall) == (-1, None)
    assert (set(comparison.skipped), comparison.lost) == ({"finqa", "finese"}, ["finese"])
    with pytest.raises(UserError, match="Did you mean 'mcc'"):
        compare(a, b, metric="mc")
    with pytest.raises(UserError, match="no scored task in common"):
        compare(a, scored_folder(tmp_path / "c", {"cfa": [("A", "A")]}))
    write_replies(tmp_path / "unscored", "fpb", labels)
    with pytest.raises(UserError, match="not a results folder"):
        compare(a, tmp_path / "unscored")


@pytest.mark.slow
def test_the_command_is_a_gate(tmp_path):
    good = scored_folder(tmp_path / "good", {"finese": rows(range(80))})
    bad = scored_folder(tmp_path / "bad", {"finese": [("\x1b[2J", "5"), *rows(range(50))[1:]]})
    found = json.loads(touchstone("compare", good, bad, "--json").stdout)["tasks"]["finese"]
    assert found["low"] < found["delta"] == -0.31 < found["high"] < 0 < found["p"] < 0.01
    failed = touchstone("compare", good, bad, "--fail-on-regression", expect=1)
    assert "worse on finese" in failed.stderr and "31 broken" in failed.stdout and "\x1b" not in failed.stdout
    assert "better" in touchstone("compare", bad, good, "--fail-on-regression").stdout
    more = scored_folder(tmp_path / "more", {"finese": rows(range(80)), "finqa": rows([])})
    assert "no score for finqa" in touchstone("compare", more, good, "--fail-on-regression", expect=1).stderr


def test_tiny_tasks_keep_to_the_metrics_range_and_add_up_to_a_sample(tmp_path):
    tasks = [
        f"fineval/security/{name}"
        for name in ("malware", "pentest", "reveng", "vulnrb", "websafe", "syssafe")
    ]
    a = scored_folder(tmp_path / "a", dict.fromkeys(tasks, (("A", "A"), ("A", "B"))))
    b = scored_folder(tmp_path / "b", dict.fromkeys(tasks, (("A", "A"), ("B", "B"))))
    comparison = compare(a, b)
    one = comparison.tasks[tasks[0]]
    assert (one.low, one.high, one.marks) == (-1, 1, ["too few rows for an interval"])
    assert -0.2 < comparison.overall.low < comparison.overall.delta == 0.5
