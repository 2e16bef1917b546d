"""The reward is `strict`, less what training could exploit."""

import csv

import pytest

from touchstone_core.errors import UserError
from touchstone_eval import strict_reward

NEWS = "Analysts were positive about the firm, whose sales came to 94 million"
REPORT = "Sales were 80 in 2019.\nQuestion: what were sales in 2020, when they came to 94"
MINING = "industry: Glencore, mining"
TABLE = "| year | sales |\n| 2019 | 80 |\nin the year after that sales came to 94"


def reward(task, reply, gold, given="What is it?", **options):
    (earned,) = strict_reward(
        [f"Answer.\n{given}"], [reply], task=task, output=[gold], input=[given], **options
    )
    return earned


@pytest.mark.parametrize(
    ("task", "given", "gold", "reply"),
    [
        ("fpb", NEWS, "positive", "Positive."),
        ("fpb", NEWS, "positive", f'"{NEWS}"\nThe answer is: positive'),
        ("fpb", NEWS, "positive", "<think>negative or neutral?</think>positive"),
        ("fpb", NEWS, "neutral", "It is neutral, without any positive or negative word."),
        ("fpb", NEWS, "neutral", "Neutral.\nIt leaves open whether that is positive or negative."),
        ("finqa", REPORT, "94", "94"),
        ("finqa", REPORT, "94", "The answer is: 94\nLet me check: 80 + 14.\nThe answer is: 94"),
        ("finqa", REPORT, "94", "It is 80 or 90 at first sight.\n80 + 14 = 94\nThe answer is: 94"),
        ("finqa", REPORT, "0.175", "14 / 80 = 0.175, or 17.5%"),
        ("finqa", REPORT, "1234.5", "$1,234.5"),
        ("finqa", REPORT, "-94", "(94)"),
        ("finqa", REPORT, "0", "0"),
        ("finred", "Glencore is in mining", MINING, f"industry\n{MINING}"),
        ("finred", "Glencore is in mining", MINING, f"It may be:\n- employer\n- industry\nAnswer: {MINING}"),
        ("ner", "Ann left", "Ann, PER", "PER:\nAnn\n\nORG:\n\nLOC: none"),
        (
            "ner",
            "Ann Lee joined Acme Holdings",
            "Ann Lee, PER\nAcme Holdings, ORG",
            "Acme Holdings, ORG\nAnn Lee, PER",
        ),
    ],
)
def test_a_right_answer_earns_one(task, given, gold, reply):
    assert reward(task, reply, gold, given) == 1


@pytest.mark.parametrize(
    ("task", "given", "gold", "reply"),
    [
        ("fpb", NEWS, "positive", "negative"),
        ("fpb", NEWS, "positive", ""),
        ("fpb", NEWS, "positive", NEWS),
        ("fpb", NEWS, "positive", "Analysts were positive about the firm"),
        ("fpb", NEWS, "positive", f"You wrote: {NEWS}"),
        ("fpb", NEWS, "positive", "positive, negative, neutral"),
        ("fpb", NEWS, "positive", "neutral or positive"),
        ("finqa", TABLE, "94", TABLE),
        ("finqa", TABLE, "94", "in the year after that sales came to 94"),
        ("finqa", REPORT, "94", "80 or 94"),
        ("finqa", REPORT, "94", "It is 80. Or maybe 94."),
        ("finqa", REPORT, "94", "The answer is 94 or 80."),
        ("finqa", REPORT, "94", "The answer is 94, but it could be 80."),
        ("finqa", REPORT, "94", "The answer is: 80\nThe answer is: 94"),
        ("cpa", "哪项正确？", "A", "答案：B\n答案：A"),
        ("cpa", "哪项正确？", "A", "答案是A，但也可能是B。"),
        ("finqa", REPORT, "94", "Maybe 80. Maybe 94."),
        ("finqa", REPORT, "94", "94, possibly 80"),
        ("finqa", REPORT, "94", "The answer is 80. The answer is 94."),
        ("finqa", REPORT, "94", "Answer: 80\nAnswer: 94"),
        ("finqa", REPORT, "94", r"\boxed{80} \boxed{94}"),
        ("finqa", REPORT, "94", "down 94"),
        ("finqa", REPORT, "-94", "a decrease of 94"),
        ("finqa", REPORT, "94", "yes 94"),
        ("finqa", REPORT, "94", "92, 93, 94"),
        ("finqa", REPORT, "94", "92\n93\n94"),
        ("finqa", REPORT, "94", "94 (80)"),
        ("ner", "Ann joined Acme", "Ann, PER\nAcme, ORG", "Ann, PER"),
        ("ner", "Ann left", "Ann, PER", "Ann, PER\nAnn, ORG\nAnn, LOC"),
        ("ner", "Ann left", "Ann, PER", "Ann, PER or ORG"),
        ("ner", "Ann left", "Ann, PER", "Ann, PER\nORG\nLOC"),
        ("finred", "Glencore is in mining", MINING, f"{MINING}\nemployer"),
        ("finred", "Glencore is in mining", MINING, f"The answer is: employer, owned by; {MINING}"),
        ("finred", "Glencore is in mining", "industry", f"{MINING}\n- Employer."),
        ("ner", "Nobody left", "", "Whatever"),
    ],
)
def test_wrong_copied_listed_hedged_and_partly_right_answers_earn_nothing(task, given, gold, reply):
    assert reward(task, reply, gold, given) == 0


@pytest.mark.slow
def test_a_real_models_right_answers_are_not_taken_for_hedges(shared_data):
    """It names its label first, and often goes on with "no positive or negative sentiment"."""
    file = shared_data / "model-outputs" / "fpb" / "Qwen2-72B-Instruct_26_01_2025.csv"
    rows = csv.DictReader(file.open(encoding="utf-8", newline=""))
    right = [
        row["llm_responses"]
        for row in rows
        if row["actual_labels"] == "1" and row["llm_responses"].strip().startswith("NEUTRAL\n")
    ]
    assert len(right) > 200
    assert [reply for reply in right if not reward("fpb", reply, "neutral")] == []


def test_a_cut_reply_earns_nothing():
    ended, cut = ([[5, last]] for last in (2, 7))
    assert reward("fpb", "positive", "positive", completion_ids=ended, stop_ids=[1, 2]) == 1
    assert reward("fpb", "positive", "positive", completion_ids=cut, stop_ids=[1, 2]) == 0


def test_programs_are_run_for_numbers_and_other_tasks_are_read():
    programs = ["ans = 80 + 14", "ans = 80", "ans = 94 / 0", "ans = [93, 94]", "print(94"]
    programs += ["ans = [True, 94]", "ans = 'down 94'"]
    replies = [*(f"```python\n{program}\n```" for program in programs), "The answer is 94", "positive"]
    earned = strict_reward(
        prompts=[[{"role": "user", "content": REPORT}]] * 9,
        completions=[[{"role": "assistant", "content": reply}] for reply in replies],
        task=["finqa"] * 8 + ["fpb"],
        output=[94] * 8 + ["positive"],
        programs=True,
        trainer_state=None,
    )
    assert earned == [1, *[0] * 7, 1]


def test_mistakes_are_named():
    with pytest.raises(UserError, match="free text"):
        reward("edtsum", "A title", "A title")
    with pytest.raises(UserError, match="a list of 2 for 'output'"):
        strict_reward(["a", "b"], ["1", "2"], task="finqa", output="12")
    with pytest.raises(UserError, match="needs completion_ids"):
        reward("fpb", "positive", "positive", stop_ids=[2])
