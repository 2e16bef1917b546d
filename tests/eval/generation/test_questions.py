"""Shots, chain of thought and cuts, before any tokenizer."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import Row
from touchstone_eval.benchmarks import TASKS
from touchstone_eval.prompts.question import CUT_MARK, Question, shorten
from touchstone_eval.prompts.selection import Asker
from touchstone_eval.settings import EvalSettings

FILLER = " Revenue rose in the year ." * 300


def row(id, input, output="A", **more):
    return Row(id=id, instruction="Choose.", input=input, output=output, **more)


def within(characters):
    return lambda question: sum(len(message["content"]) for message in question.messages) <= characters


def test_a_shot_is_never_the_row_its_copy_or_its_sibling(write_task, data):
    asked = row("eval-1", "Gold rises, again", group="g")
    train = [
        row("t1", "gold rises again!"),
        row("t2", "Other words", group="g"),
        row("t3", "Oil"),
        row("t4", "Tin"),
    ]
    write_task("fineval/academic/auditing", train=train)
    asker = Asker(TASKS["fineval/academic/auditing"], data, EvalSettings(shots=3))
    assert [shot for shot, _ in asker.question(asked).shots] == ["Choose.\nOil", "Choose.\nTin"]
    assert [shot for shot, _ in asker.question(row("eval-2", "Zinc")).shots] == [t.prompt for t in train[:3]]


def test_shots_are_seeded_and_shared_by_all_rows(fpb, data):
    def shots(seed, text):
        return Asker(TASKS["fpb"], data, EvalSettings(shots=3, seed=seed)).question(row("e", text)).shots

    assert shots(0, "one") == shots(0, "two") != shots(1, "one")


def test_a_missing_train_split_is_said(write_task, data, capsys):
    write_task("cpa", eval=[row("e", "x")])
    assert Asker(TASKS["cpa"], data, EvalSettings(shots=5)).question(row("e", "x")).shots == ()
    assert "cpa has no train split" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("task", "shot", "answer"),
    [
        (
            "fineval/academic/auditing",
            row("t", "题", "C", meta={"explanation": "1. 因为"}),
            "1. 因为\n答案：C",
        ),
        ("finqa", row("t", "Sum?", "The answer is:0.5"), "The answer is: 0.5"),
    ],
)
def test_under_chain_of_thought_shots_reason_and_end_as_asked(write_task, data, task, shot, answer):
    write_task(task, train=[shot])
    question = Asker(TASKS[task], data, EvalSettings(shots=1, chain_of_thought=True)).question(row("e", "x"))
    assert question.shots == ((f"{shot.prompt}\n{question.closing}", answer),)
    assert question.max_new_tokens == TASKS[task].max_new_tokens + 512


def test_likelihood_offers_the_rows_own_options_and_leaves_open_tasks_to_generation(data):
    three = row("e", "x", meta={"options": {"A": "a", "B": "b", "C": "c"}})
    by_likelihood = EvalSettings(method="likelihood")
    assert Asker(TASKS["cfa"], data, by_likelihood).question(three).choices == ("A", "B", "C")
    for task in ("finqa", "ner", "finnl"):
        assert Asker(TASKS[task], data, by_likelihood).solver.name == "generate"


def test_shots_are_dropped_whole_before_the_context_is_touched():
    question = Question("", "Do.", "c" * 50, 8, shots=(("a" * 40, "A"), ("b" * 40, "B")))
    assert shorten(question, within(100), "") == question.without_last_shot()


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    st.integers(200, 4000),
    st.sampled_from(
        [
            (
                "",
                "\nQuestion: what was the change in net revenue from 2014 to 2015, in percent?",
            ),
            (
                "",
                " By how many percent did the revenue rise between these two years? Answer:",
            ),
            (
                "",
                "\n下列哪一项不属于该公司本年度的收入？\nA. 利息收入\nB. 租金收入\nC. 股利收入\nD. 税",
            ),
            ("", "\n问题：这些因素将如何影响公司的未来发展？\n回答字数在100字以内"),
            ("江苏金沙地理信息股份有限公司公司上市事件对应的证券代码是什么？", ""),
            ("头实体: 深圳光电 尾实体: 京东方", " 事件类型: 其他"),
        ]
    ),
)
def test_a_cut_takes_the_middle_and_no_more_than_it_must(limit, ends):
    opening, closing = ends
    question = Question("", "Answer the question.", opening + FILLER + closing, 8)
    short = shorten(question, within(limit), "")
    head, tail = short.context.split(CUT_MARK)
    assert short.cut and len(short.text) == limit
    assert question.context.startswith(head) and question.context.endswith(tail)
    least = question.keeping(0).text
    assert least.startswith(f"Answer the question.\n{opening}") and least.endswith(closing.strip())
    assert len(least) < len(opening + closing) + 80


def test_options_keep_their_stem_when_it_ends_a_long_paragraph():
    ending = " Given all of the above, the inventory ratio is most likely:\nA. rising\nB. falling\nC. flat"
    assert Question("", "", FILLER + ending, 8).keeping(0).text.endswith(ending)


def test_a_question_that_cannot_fit_is_refused_by_row():
    question = Question("finqa, row 7", "Answer.", FILLER + "\nQuestion: " + "why " * 30, 8)
    with pytest.raises(UserError, match="finqa, row 7: the instruction and question alone do not fit"):
        shorten(question, within(100), "100 tokens")
