"""Where the authors' scorers and `strict` part ways, each is as documented."""

import pytest

from tests.support.scored_folders import scored_folder, write_replies
from touchstone_eval.results import load_scored
from touchstone_eval.scoring import score

TRIPLES = {"prompt": 'The output format should be "relation1: word1, word2; relation2: word3, word4".'}
OPTIONS = {"meta": {"options": {"A": "现金", "B": "存货", "C": "商誉", "D": "债券"}}}


@pytest.mark.parametrize(
    ("task", "row", "paper", "strict"),
    [
        ("finqa", ("2015", "The answer is:5"), 1, 0),
        ("finqa", ("-3.2", "The answer is:3.2"), 1, 0),
        ("finqa", ("105", "The answer is:1.5"), 1, 0),
        ("finqa", ("5.0", "The answer is:5.00"), 0, 1),
        ("finqa", ("(5", "The answer is:(5"), 1, 1),
        ("cfa", ("This is a bond, so C", "C"), 0, 1),
        ("cpa", ("根据CAPM模型，选B", "B"), 0, 1),
        ("astock", ("2023年走势不明", "0"), 1, 0),
        ("djia", ("Rise", "1"), 1, 1),
        ("finnl", ("公司 行业 宏观 政策", "行业"), 1, 0),
        ("finred", ("brand: c, d; owned_by: a, b", "owned_by: a, b; brand: c, d", TRIPLES), 0, 1),
        ("finred", ("owned_by: a, b", "owned_by: a, b; brand: c, d", TRIPLES), 1, 2 / 3),
        ("finred", ("owner_of", "owner_of"), 0, 1),
        ("fineval/academic/finance", ("答案是A。不对，答案是B", "B"), 0, 1),
        ("fineval/academic/finance", ("答案是A，再算一遍。所以答案是B。", "B"), 1, 1),
        ("fineval/academic/finance", ("CPI上涨", "C"), 1, 0),
        ("fineval/academic/finance", ("应该是存货", "B", OPTIONS), 1, 1),
        ("fineval/security/malware", ("选项(B)是正确的。", "B"), 0, 1),
        ("fineval/industry/finfetext", ("积极。", "积极"), 1, 1),
        ("fineval/industry/finfetext", ("情感是积极", "积极"), 0, 1),
        ("fineval/industry/finnl", ("公司，行业", "公司"), 2 / 3, 0),
        ("fineval/industry/finnl", ("公司\n", "公司"), 0, 1),
        ("fineval/industry/finre", ("不是收购，而是合并", "合并"), 0, 1),
    ],
)
def test_one_reply_under_both_protocols(tmp_path, task, row, paper, strict):
    [scored] = load_scored(scored_folder(tmp_path, {task: [row]}), task)
    assert (scored.paper_score, scored.score) == pytest.approx((paper, strict))
    assert scored.protocols_differ == ((paper == 1) != (strict == 1))


def test_unread_replies_score_the_same_every_time_alone_or_in_a_suite(tmp_path):
    rows = [("no idea", gold) for gold in ["positive", "negative"] * 5] + [("neutral", "neutral")] * 3
    write_replies(tmp_path, "fpb", rows)
    alone = score(tmp_path).tasks["fpb"]
    write_replies(tmp_path, "fiqa-sa", rows)
    assert score(tmp_path).tasks["fpb"] == alone
    assert alone.paper["accuracy"] == alone.strict["accuracy"] == pytest.approx(3 / 13)
    assert alone.paper["weighted_f1"] < alone.strict["weighted_f1"]


def test_several_right_options_need_all_of_them(tmp_path):
    rows = [("答案：ABD", "A,B,D"), ("A", "A,B,D"), ("C", "C"), ("A,C", "C")]
    assert [row.score for row in load_scored(scored_folder(tmp_path, {"cpa": rows}), "cpa")] == [1, 0, 1, 0]


@pytest.mark.slow
def test_finevals_span_f1_needs_an_unbroken_run_and_rouge_l_does_not(tmp_path):
    write_replies(tmp_path, "fineval/industry/finqa", [("新一代国产AI芯片", "新一代AI芯片")])
    result = score(tmp_path).tasks["fineval/industry/finqa"]
    assert (result.paper["span_f1"], result.value) == pytest.approx((2 * 3 / 14, 2 * 6 / 14))


@pytest.mark.slow
def test_after_asked_for_reasoning_only_the_answer_is_scored(tmp_path):
    for task, gold in (("fineval/industry/finqa", "铁矿石"), ("fineval/industry/finfetext", "积极")):
        write_replies(
            tmp_path,
            task,
            [(f"先读材料，再找出处。\n答案：{gold}", gold)],
            settings={"chain_of_thought": True},
        )
    assert [(task.paper_figure, task.value) for task in score(tmp_path).tasks.values()] == [(1, 1), (1, 1)]


@pytest.mark.slow
def test_marketing_answers_are_scored_against_their_own_reference(tmp_path):
    task, golds = "fineval/industry/finsales", ["制定价格的策略", "开发新的金融产品"]
    write_replies(tmp_path / "paired", task, zip(golds, golds, strict=True))
    write_replies(tmp_path / "shuffled", task, zip(golds[::-1], golds, strict=True))
    paired, shuffled = score(tmp_path / "paired"), score(tmp_path / "shuffled")
    assert paired.tasks[task].paper["rougeL"] == 1 > 0.3 > shuffled.tasks[task].paper["rougeL"]
    assert paired.tasks[task].not_comparable and task in paired.averages["fineval"].notes[0]
