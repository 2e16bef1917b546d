"""Model-written long replies, to questions on filings and to Chinese exam questions."""

import json

import pytest

from tests.support.golden_scores import GOLDEN
from tests.support.scored_folders import strict_scorer
from touchstone_eval.benchmarks import TASKS
from touchstone_eval.replies import Reply

CASES = [json.loads(line) for line in (GOLDEN / "free_form.jsonl").read_text().splitlines()]


def marked(task, prompt, reply, gold):
    row = Reply(id="1", prompt=prompt, reply=reply, gold=gold)
    return strict_scorer(TASKS[task].model_copy(update={"gold_decimals": None}), [row]).mark(reply, row)


@pytest.mark.parametrize("case", CASES, ids=lambda _: "")
def test_a_reply_is_credited_with_its_answer_and_no_other(case):
    asked = case["task"], case["prompt"], case["reply"]
    other = marked(*asked, case["wrong"])
    assert other.score == 0
    assert marked(*asked, case["answer"]).score == 1 if case["answer"] else other.answer is None


@pytest.mark.parametrize(
    "reply",
    [
        "Dividing gives 0.972.\n\nAs a percentage:\n\n$$\n0.972 \\times 100 \\approx 97",
        "The share is\n\\[ 59 / 61 \\approx 0.97",
        "269 / 169 is 1, with a remainder of 100 (269 - 169",
        "Okay, let's see. Maybe the table helps. For 2007 it's $97 million; 2008 is $7",
    ],
)
def test_a_reply_that_stops_in_a_formula_a_bracket_or_a_thought_is_unparsed(reply):
    assert marked("finqa", "", reply, "97").answer is None


FILING = "Total current assets and other lines of the statement.\n" * 40 + "Restated for 2016 and 2015"
ASKED = "What was inventory in FY2019, in USD millions?"


@pytest.mark.parametrize("prompt", [f"Read the filing.\nQuestion: {ASKED}\n{FILING}", f"{ASKED}\n{FILING}"])
def test_a_question_before_a_long_filing_still_tells_the_unit_and_year(prompt):
    reply = "At February 1, 2020, inventory was $5.174 billion. In 2016 it was $4.9 billion."
    assert marked("finqa", prompt, reply, "5174").score == 1


def test_a_filings_last_line_is_not_taken_for_the_question():
    assert marked("finqa", FILING, "In 2016 it was 49. In 2019 it was 51.", "51").score == 1
