import pytest

from tests.support.scored_folders import strict_scorer
from touchstone_eval.benchmarks import TASKS
from touchstone_eval.extract.numbers import read_number
from touchstone_eval.replies import Reply


@pytest.mark.parametrize(
    ("reply", "number"),
    [
        ("It is 72, in total, roughly", "72"),
        ("$1,234,567.50", "1234567.50"),
        ("＄１，２３４，５６７．５０", "1234567.50"),
        ("Out of 100, growth was 14.1%", "14.1%"),
        ("about 14.1 percent", "14.1%"),
        ("The answer is 25.14. We took 60.94 less 35.8.", "25.14"),
        ("The answer is approximately **$3.2 million**, from 2 units.", "3.2"),
        ("The answer is 60.94 - 35.8 = 25.14, over 2 years", "25.14"),
        ("Answer: (120 - 100) / 100 = 0.2 = 20%. Done in 2 steps", "20%"),
        ("Answer: In 2019, the ratio was 0.5.\nSee note 7", "0.5"),
        ("So $\\boxed{-12.5\\%}$ over 3 years", "-12.5%"),
        ("\\boxed{1{,}234}", "1234"),
        ("[FINAL_ANSWER]-18.31%[/FINAL_ANSWER]\nLet me check 100 again", "-18.31%"),
        ("答案：约为3.5亿元，见第2页", "3.5"),
        ("25.14\n\nFirst take 60.94, then subtract 35.8.", "25.14"),
        ("14.5% (from 100 to 114.5)", "14.5%"),
        ("1. Take 60.94.\n2. Subtract 35.8 to get 25.14", "25.14"),
        ("60.94 - 35.8 = 25.14", "25.14"),
        ("60.94 - 35.8 = **25.14**", "25.14"),
        ("2*3", None),
        ("Answer: the change is 25.14 (60.94 - 35.8).", "25.14"),
        ("Answer: revenue grew 14.5% in 2015.", "14.5%"),
        ("Answer: it rose by 12 from 2014 to 2015.", "12"),
        ("Answer: it was $5.2 million as of December 31, 2015.", "5.2"),
        ("Revenue grew 14.5% in 2015.", "14.5%"),
        ("The change is 25.14 (60.94 - 35.8).", "25.14"),
        ("The answer is either 10 or 20.", None),
        ("It rose from 1500 to 2000", "2000"),
        ("It was set in 2015", None),
        ("The answer is 5. Wait, actually it is 6.", "6"),
        ("The answer is 5. Let me recheck 2 + 4. The answer is 6.", "6"),
        ("The answer is 5. If tax were included, the answer would be 7.", "5"),
        ("Answer: 0.4651\nOn my calculator the result is 0.4650.", "0.4651"),
        ("Final answer: the growth of Acme, Inc. in 2016 is 1.31 percent\nFrom 2 years", "1.31%"),
        ("Answer: the ratio is 0.5, up from 0.4 in 2014.", "0.5"),
        ("10, 20, 30", None),
        ("1\n2\n3\n4", None),
        ("0.1 0.2 0.3", None),
        ("1.5\nFrom 3 and 2", "1.5"),
        ("The answer is 10, 20, 30.", None),
        ("The answer is 5, not 6.", "5"),
        ("It is 5, not 6.", "5"),
        ("The answer is 0.145 or 14.5%.", "0.145"),
        ("The answer is $1.2 billion, or $1,200 million.", "1.2"),
        ("The answer is 5 or 6.", None),
        ("5\n\nQuestion: and in 2016?\nAnswer: 7", "5"),
        ("<think>The answer is 4.</think>It comes to 5", "5"),
        ("−3.2", "-3.2"),
        ("The change was –3.2%", "-3.2%"),
        ("-$3.2 million", "-3.2"),
        ("The answer is $-3.2", "-3.2"),
        ("The answer is $(3.2) million", "-3.2"),
        ("The answer is:-8095.0", "-8095.0"),
        ("negative 3.2", "-3.2"),
        ("变动为-3.2", "-3.2"),
        ("10 minus 3", None),
        ("- 3.2", "3.2"),
        ("pages 10-12", None),
        ("1e-05", "0.00001"),
        ("about .5", "0.5"),
        ("USD100", "100"),
        ("It was 7 in Q4 of FY2015", "7"),
        ("I cannot answer without the 2015 figures.", None),
        ("I can't be sure, but about 12", "12"),
        ("none", None),
        ("#DIV/0!", None),
        ("It was 12. I took it from the accounts of 3M.", "12"),
        ("The filing does not mention any, so the amount is 0.", "0"),
        ("", None),
    ],
)
def test_the_stated_number_is_read_else_the_conclusions(reply, number):
    read = read_number(reply).number
    assert (read and str(read)) == number


@pytest.mark.parametrize(
    ("reply", "gold", "right"),
    [
        ("2015", "5", False),
        ("-3.2", "3.2", False),
        ("3.2", "-3.2", False),
        ("105", "1.5", False),
        ("5.0", "5.00", True),
        ("0", "0.0", True),
        ("The answer is 3/4", "0.75", True),
        ("The answer is 3/4", "3.0", False),
        ("\\boxed{\\frac{1}{3}}", "0.33333", True),
        ("0.14", "0.14464", True),
        ("0.15", "0.14464", False),
        ("0.1", "0.14464", False),
        ("0.10", "0.1004", True),
        ("0.140", "0.14464", False),
        ("14%", "0.14464", True),
        ("5%", "0.052", False),
        ("5%", "0.05", True),
        ("14.5%", "14.464", True),
        ("14.5", "0.14464", False),
        ("0.145", "14.464", False),
        ("0.13", "0.125", True),
        ("1200", "1234.0", False),
        ("1,234", "1234.4", True),
        ("5.04", "5.0", False),
        ("14.4640%", "0.14464", True),
        ("14.4642%", "0.14464", True),
        ("14.4652%", "0.14464", False),
        ("0.000001", "0.0", False),
        ("$1.2 million", "1234567.0", True),
        ("$1.2 million", "1200.0", False),
        ("a 9.7% decrease", "-0.097", True),
        ("Costs fell, and profit rose by 9.7%", "-0.097", False),
        ("Revenue less loan losses is 30", "-30.0", False),
        ("14.46%", "14%", True),
        ("1.25 × 10⁶", "1250000.0", True),
        ("6⅜", "6.375", True),
        ("百分之14.5", "0.145", True),
        ("The answer to whether it exceeded 500 is no.", "no", True),
        ("$173.2 million", "173.2", True),
        ("0.00001", "1e-05", True),
        ("14%", "14%", True),
        ("0.14", "14%", True),
        ("Yes, 5.2 exceeds 4.1", "yes", True),
        ("5.2 is more than 4.1, so the answer is no", "yes", False),
        ("No.", "no", True),
        ("There is no change: 0", "no", False),
        ("Yes, it grew 14.5%", "0.145", True),
        ("The answer is no. It was 5", "5", False),
        ("yes or no", "yes", False),
    ],
)
def test_a_number_is_right_at_the_coarser_precision(mark, reply, gold, right):
    assert mark("finqa", reply, f"The answer is:{gold}").score == right


TURNOVER = "What is the FY2019 fixed asset turnover ratio for Lumen Air? Round to two decimal places."
CAPEX = "What is the FY2018 capital expenditure amount (in USD millions) for 3M?"
MARGIN = "What is the FY2017 - FY2019 3 year average operating margin (as a %) for Boeing?"
BILLIONS = "What is the year end FY2018 net PPNE for Harbor? Answer in USD billions."


@pytest.mark.parametrize(
    ("question", "reply", "gold", "rule"),
    [
        (CAPEX, "The FY2018 capital expenditure for 3M was $1,577 million.", "$1577.00", "only sentence"),
        (
            CAPEX,
            "3M spent $1,577 million in FY2018, compared to $1,373 million in 2017.",
            "1577",
            "only sentence",
        ),
        (CAPEX, "Capital expenditure was $1.577 billion.", "1577", "only sentence"),
        (
            CAPEX,
            "The amount is $1,577 million. This is found on page 60, beside the 1,373 of 2017.",
            "1577",
            "opening sentence",
        ),
        (
            CAPEX,
            "The FY2018 capital expenditure amount is $1,577 million. The prior year shows 1,373.",
            "1577",
            "opening sentence",
        ),
        (
            CAPEX,
            "The statement does not explicitly give capex. However, purchases of PP&E were $1,577 million.",
            "1577",
            "last amount",
        ),
        (
            CAPEX,
            "Sure! In the statement:\n\nPurchases of PP&E: $(1,577)\n\nSo, 3M's capex was $1,577 million. I "
            "hope this helps!",
            "1577",
            "conclusion",
        ),
        (
            CAPEX,
            "Based on the 10-K for the year ended December 31, 2018, capex was 1,577 (in USD millions).",
            "1577",
            "only sentence",
        ),
        (CAPEX, "Capex rose from $1,373 million in 2017 to $1,577 million in 2018.", "1577", "only sentence"),
        (BILLIONS, "Net PP&E was $8,738 million, or approximately $8.74 billion.", "8.74", "only sentence"),
        (BILLIONS, "Net PP&E: $8,738 million\n\nIn billions:\n8,738 / 1,000 = 8.738", "8.74", "last amount"),
        (
            TURNOVER,
            "The ratio is 24.26. This is calculated by dividing revenue of $6,489 by average PP&E ((253 + "
            "282) / 2 = 267.5).",
            "24.26",
            "opening sentence",
        ),
        (
            TURNOVER,
            "Revenue: $6,489 million\nAverage PP&E = (253 + 282) / 2 = 267.5\nRatio = 6,489 / 267.5 = "
            "24.258\n\nRounded to two decimal places, the ratio is 24.26.",
            "24.26",
            "last amount",
        ),
        (
            TURNOVER,
            "Ratio = 6,489 / 267.5 = 24.26\n\nThis means that each $1 of assets brought in about $24 of "
            "sales.",
            "24.26",
            "opening sentence",
        ),
        (
            TURNOVER,
            "Therefore, the ratio is 24.26. Note that I cannot determine leases, which were 12 in 2018.",
            "24.26",
            "conclusion",
        ),
        (
            TURNOVER,
            "With revenue of $6,489 million and PP&E of $267.5 million, the ratio comes to 24.26.",
            "24.26",
            "only sentence",
        ),
        (
            TURNOVER,
            "1. Revenue is 6,489.\n2. Average PP&E is 267.5.\n3. The ratio is 24.26:1.",
            "24.26",
            "last amount",
        ),
        (TURNOVER, "To find the answer:\n\n253 + 282 = 535\n6,489 / 267.5 = 24.26", "24.26", "last amount"),
        (
            TURNOVER,
            "Answer: we need revenue of 6,489 first.\nThen 6,489 / 267.5 = 24.26.",
            "24.26",
            "last amount",
        ),
        (
            TURNOVER,
            "Therefore, the ratio is 24.26. This indicates that the company is very",
            "24.26",
            "conclusion",
        ),
        (
            MARGIN,
            "The margins were 10.1%, 11.9% and 8.0%, giving a 3 year average of 10.0%.",
            "10.0%",
            "only sentence",
        ),
        (
            MARGIN,
            "Boeing's operating margin averaged 10.0% over the 3 years, on revenue of $90 billion.",
            "10.0%",
            "only sentence",
        ),
        (
            MARGIN,
            "FY2017: 10.1%\nFY2018: 11.9%\nFY2019: 8.0%\n\nThe 3-year average is:\n\n(10.1% + 11.9% + 8.0%) "
            "/ 3 = 10.0%",
            "10.0%",
            "last amount",
        ),
        (MARGIN, "Income rose by $30 million, a margin of 10.0%.", "10.0%", "only sentence"),
        ("What was the backlog (USD millions)?", "It was $6.1 billion.", "6100", "only sentence"),
        (CAPEX, "It was 900 + 677 = $1,577 million. Sales grew faster, at 25%.", "1577", "last amount"),
        (
            CAPEX,
            "Plants took $900 million and stores $677 million, for a combined $1,577 million.",
            "1577",
            "only sentence",
        ),
        (MARGIN, "It was 10.0%. Excluding restructuring, it was 11.2%.", "10.0%", "opening sentence"),
        (TURNOVER, "Ratio ≈ 24.26\n\nCaveats:\n- PP&E is net.\n- A peer has 3.1.", "24.26", "last amount"),
        (CAPEX, "I wasn't able to find it. The filing mentions awards of $1,577 million.", "1577", None),
        (TURNOVER, "6,489 / 267.5 = **24.26x**", "24.26", "only sentence"),
        (CAPEX, "It bought 2.4 million meters for $1.577 billion.", "1577", "only sentence"),
        ("What share of sales is Europe's?", "Europe sold $91 million, or 18.2%.", "18.2%", "only sentence"),
        (CAPEX, "I'm sorry, but the text only gives revenue of $1,577 million.", "1577", None),
        (CAPEX, "Revenue was $1,577 million. The cash flow statement is not provided.", "1577", None),
        (CAPEX, "I cannot calculate it. The text lists sales of 1,577.", "1577", None),
        (TURNOVER, "Revenue is 6,489. Average PP&E is 267.5. So the ratio is 6,489 /", "267.5", None),
        (
            TURNOVER,
            "Revenue is 6,489. Average PP&E is 267.5. Dividing these gives approximately",
            "267.5",
            None,
        ),
        (TURNOVER, "Let me see. Wait, let me redo it. I need to add 253 and 282. That is 535", "535", None),
    ],
)
def test_a_conclusion_is_found_among_working_and_comments(question, reply, gold, rule):
    row = Reply(id="1", prompt=f"Question: {question}", reply=reply, gold=gold)
    marked = strict_scorer(TASKS["finqa"].model_copy(update={"gold_decimals": None}), [row]).mark(reply, row)
    assert (marked.score, marked.rule, marked.inferred) == (bool(rule), rule, bool(rule))


@pytest.mark.parametrize(
    ("keys", "reply", "gold", "right"),
    [
        ({}, "94.4", "94", True),
        ({}, "94.4", "94.0", False),
        ({}, "60%", "1", False),
        ({}, "100%", "1", True),
        ({}, "0.3", "0", False),
        ({}, "268%", "268 million", False),
        ({}, "$14 million", "14%", False),
        ({}, "3,200,000", "$3.2 million", True),
        ({}, "3.2 billion", "$3.2 million", False),
        ({}, "$381.6 million", "$382.00", True),
        ({}, "$8.74 billion", "$8.70", True),
        ({}, "$1,577 million", "$1580.00", False),
        ({}, "$2.4 billion", "$2.00", False),
        ({}, "$8.74", "$8.70", False),
        ({}, "$381.6 million", "382.00", False),
        ({"gold_decimals": 2}, "$381.6 million", "$382.00", False),
        ({}, "-3.25", "3.25-", True),
        ({}, "1204", "(1,204)", False),
        ({"gold_decimals": 2}, "94.4", "94", False),
        ({"tolerance": 0.002}, "1002", "1000", True),
        ({"tolerance": 0.002}, "14", "14.4", False),
    ],
)
def test_a_gold_answer_is_as_precise_as_written_unless_its_task_says_otherwise(keys, reply, gold, right):
    task = TASKS["finqa"].model_copy(update={"gold_decimals": None, **keys})
    row = Reply(id="1", prompt="", reply=reply, gold=gold)
    assert strict_scorer(task, [row]).mark(reply, row).score == right


@pytest.mark.parametrize(
    ("reply", "answer"), [("Revenue is 120. Costs are 90.", None), ("Answer: 30\nAs 12", "30")]
)
def test_a_reply_that_hit_its_limit_counts_only_if_it_had_answered(reply, answer):
    row = Reply(id="1", prompt="", reply=reply, gold="30", reply_cut=True)
    assert strict_scorer(TASKS["finqa"], [row]).mark(reply, row).answer == answer
