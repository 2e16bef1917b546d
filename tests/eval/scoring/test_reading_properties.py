"""What must hold for any reply, on generated ones."""

import itertools
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from touchstone_eval.benchmarks import TASKS
from touchstone_eval.extract import claims, labels, wording
from touchstone_eval.extract.labels import LabelReader
from touchstone_eval.extract.numbers import read_number

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)

LABEL_TASKS = ["fpb", "headlines", "fomc", "lendingclub", "cfa", "djia", "finfe", "cpa", "astock"]
READERS = {task: LabelReader.of(TASKS[task].labels) for task in LABEL_TASKS}
STATEMENTS = [
    "{}",
    "{}.",
    "The answer is {}.",
    "Answer: {}",
    "答案：{}",
    "答案是{}。",
    "\\boxed{{{}}}",
    "Final answer: ({})",
]
DRESSINGS = [
    str,
    str.upper,
    str.lower,
    "**{}**".format,
    "\n  {}\n".format,
    lambda text: "".join(chr(ord(c) + 0xFEE0) if c.isascii() and c.isalnum() else c for c in text),
]
FRAGMENTS = [
    *"A B a 0 1 2 , . : ; ( ) % - − $ * _ { } \" ' =".split(),
    *"\\ / 、 。 ， ： İ ß \ud800 \x00 1e99 00.5 9,999".split(),
    *"positive|not |no|Yes|the answer is |答案|积极|<think>|</think>".split("|"),
    *"\\boxed{|PER|owned_by|wait|和|\n| ".split("|"),
]


@st.composite
def two_labels(draw):
    task = draw(st.sampled_from(LABEL_TASKS))
    first, second = draw(st.permutations(list(TASKS[task].labels)))[:2]
    names = (draw(st.sampled_from([label, *TASKS[task].labels[label][:1]])) for label in (first, second))
    return READERS[task], first, *names


@seeded
@given(two_labels(), st.sampled_from(STATEMENTS), st.sampled_from(DRESSINGS))
def test_case_markdown_width_and_thinking_do_not_matter(drawn, statement, dress):
    reader, label, name, other = drawn
    reply = statement.format(dress(name).strip())
    assert reader.read(reply).label == label
    assert reader.read(f"<think>The answer is {other}.</think>\n{reply}").label == label


@seeded
@given(
    two_labels(), st.sampled_from(STATEMENTS[1:]), st.sampled_from(["Wait, the answer is {}.", "更正：{}"])
)
def test_a_correction_wins(drawn, statement, correction):
    reader, label, name, other = drawn
    assert reader.read(f"{statement.format(other)}\n{correction.format(name)}").label == label


@seeded
@given(
    two_labels(), st.sampled_from(["Some would say {}.", "It is not {}.", "有人认为是{}。", "Why not {}?"])
)
def test_a_passing_mention_loses_wherever_it_stands(drawn, mention):
    reader, label, name, other = drawn
    parts = [f"The answer is {name}.", mention.format(other)]
    assert {reader.read(" ".join(order)).label for order in itertools.permutations(parts)} == {label}


@seeded
@given(
    st.data(),
    st.sampled_from([", ", " or ", "/", "、", "或", "\n", " ", "; ", " and "]),
    st.sampled_from(STATEMENTS),
)
def test_a_list_of_labels_is_no_answer(data, separator, statement):
    task = data.draw(st.sampled_from(LABEL_TASKS))
    listed = separator.join(data.draw(st.permutations(list(TASKS[task].labels))))
    assert READERS[task].read(statement.format(listed)).label is None


@seeded
@given(
    st.decimals(-(10**9), 10**9, places=2).filter(bool),
    st.sampled_from(["{:,}", "{}", "${:,}", "{:,} million"]),
    # The last of the statements has brackets, which make a number negative.
    st.sampled_from([*STATEMENTS[:-1], "From 17 and 4 we get {}", "Answer: {}\nWe divided 17 by 4."]),
    st.sampled_from("-−"),
)
def test_a_number_survives_its_formatting(value, form, statement, minus):
    assert read_number(statement.format(form.format(value).replace("-", minus))).number.value == value


@seeded
@given(st.decimals(10, 10**6, places=5), st.integers(0, 5))
def test_a_rounded_gold_is_right_and_its_neighbours_are_wrong(mark, gold, places):
    step = Decimal(1).scaleb(-places)
    rounded = gold.quantize(step)
    scores = [
        mark("finqa", f"{reply:f}", f"{gold}").score for reply in (rounded, rounded + 2 * step, -rounded)
    ]
    assert scores == [1, 0, 0]


@seeded
@given(
    st.lists(
        st.text("甲乙丙丁公司银行和", min_size=2, max_size=5).map("{}厂".format),
        min_size=2,
        max_size=5,
        unique=True,
    ),
    st.randoms(),
    st.sampled_from([",", "，", "、", "; ", "\n"]),
    st.sampled_from(["{}", "“{}”", "'{}'"]),
    st.sampled_from(["{}", "答案：{}。", "The answer is {}."]),
)
def test_a_set_is_right_in_any_order_and_wrong_with_one_more_or_less(
    mark, items, random, separator, quote, cue
):
    extra, *gold = items

    def score(answers):
        reply = separator.join(quote.format(item) for item in random.sample(answers, len(answers)))
        return mark("finqa-cn", cue.format(reply), ",".join(gold)).score

    assert [score(gold), score([*gold, extra]), score(gold[1:])] == [1, 0, 0]


@seeded
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=14).map("".join))
def test_any_text_gets_a_score_and_its_reading_ignores_the_gold(mark, reply):
    golds = {
        "cfa": "AB",
        "finfe": "02",
        "finqa": ["1", "9999"],
        "finese": ["甲", "A"],
        "finnl": ["中国", "公司"],
        "ner": ["A, PER", "B, ORG"],
        "finred": ["owned_by: A, B", "brand: B, A"],
    }
    for task, pair in golds.items():
        first, second = (mark(task, reply, gold) for gold in pair)
        assert first.answer == second.answer
        assert 0 <= first.score <= 1


@pytest.mark.parametrize("unit", ["A. x B. y ", "not A, wait, ", "答案是A项", "A\n"])
def test_wording_is_sought_only_near_a_mention(monkeypatch, unit):
    """So the work grows with the reply's length, and not with its square."""
    longest = []

    class Watched:
        def __init__(self, pattern):
            self.pattern = pattern

        def search(self, text, *bounds):
            longest.append(len(text))
            return self.pattern.search(text, *bounds)

    for name in [name for name in vars(wording) if name.endswith("_BEFORE")]:
        monkeypatch.setattr(wording, name, Watched(getattr(wording, name)))
    assert claims.wording is labels.wording is wording
    LabelReader.of(TASKS["cfa"].labels).read("Well now: " + unit * 200)
    assert 0 < max(longest) <= wording.REACH


@pytest.mark.parametrize(
    ("task", "answer", "unit"),
    [
        ("finqa", "5", " dollars"),
        ("finqa", "5", "+(1"),
        ("finfe", "2", "的"),
        ("cfa", "B", " really"),
        ("fpb", "neutral", " is"),
    ],
)
def test_a_model_stuck_in_a_loop_does_not_hang_the_reader(mark, task, answer, unit):
    """A pattern that can match the loop in two ways would never finish here."""
    reply = f"The answer is {answer}.\nSo {answer}{unit * 200} x"
    assert mark(task, f"{answer}{unit * 200} x\n{reply}", answer).score == 1
    assert mark(task, f"The answer is {answer}{unit * 200} x", answer).score in (0, 1)
