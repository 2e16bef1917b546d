import pytest

from touchstone_data_prep.mix.examples import Example, turn
from touchstone_data_prep.mix.leaks import LeakIndex

SENTENCE = "Operating profit rose to EUR 13.1 mn from EUR 8.7 mn in the corresponding period ."
QUESTION = (
    "下列各项中，不属于借款费用的是（ ）。\nA. 外币借款汇兑差额\nB. 发行股票支付的佣金\nC. 债券折价的摊销额"
)
PASSAGE = "甲公司昨日公告，因涉嫌信息披露违法违规，公司及其控股股东已被证监会立案调查，股票将继续停牌"


def found(data, request, subject="", answer="yes"):
    example = Example("x", [turn("user", request), turn("assistant", answer)], subject, "x")
    return {(row.task, row.id) for row in LeakIndex(data).find(example)}


@pytest.mark.parametrize(
    ("scored", "request_"),
    [
        (SENTENCE, "What do you make of this: “OPERATING profit rose to EUR13.1 mn from EUR 8.7 mn in the\n"
                   "corresponding period.” Be brief"),
        (QUESTION, "单选题：下列各项中,不属于借款费用的是____ (1)债券折价的摊销额 (2)发行股票支付的佣金 "
                   "(3)外币借款汇兑差额"),
        (f"文本: {PASSAGE} 事件类型: 其他", f"文本: {PASSAGE} 事件类型: 涉嫌违法"),
        (f"被查的是谁？{PASSAGE}", f"请总结：{PASSAGE}。"),
        ("收入增长１２．５％，利润下降３％，毛利率持平", "分析：收入增长12.5%,利润下降3%,毛利率持平"),
        ("gold rises 1% in asia", "Is it about prices?\nText: Gold rises 1% in Asia\nAnswer:"),
        ("12.8", "Classify it.\n12.8"),
    ],
)  # fmt: skip
def test_a_row_is_found_under_other_wording(add_task, scored, request_):
    assert found(add_task("t", eval=[scored]), request_) == {("t", "eval-0")}


@pytest.mark.parametrize(
    ("scored", "request_"),
    [
        (SENTENCE, SENTENCE.replace("13.1", "14.1")),
        (QUESTION, "下列各项中，不属于借款费用的是（ ）。\nA. 借款利息\nB. 辅助费用\nC. 权益性融资费用"),
        ("12.8", "Round this number.\n12.8"),
        ("gold rises", "Explain why gold rises when rates fall."),
        ("，，，，，", "Classify it.\n有人亏急了。"),
    ],
)
def test_a_likeness_is_not_a_leak(add_task, scored, request_):
    assert found(add_task("t", eval=[scored]), request_) == set()


def test_short_rows_match_the_input_of_another_task(add_task):
    data = add_task("t", eval=["12.8", "，，，"], validation=["涨停"])
    assert found(data, "Other wording.\n涨停！", subject="涨停！") == {("t", "validation-0")}
    assert found(data, "Other wording.\n，，，", subject="，，，") == {("t", "eval-1")}


def test_a_row_inside_an_answer_is_found(add_task):
    assert found(add_task("t", eval=[SENTENCE]), "Write some news.", answer=SENTENCE) == {("t", "eval-0")}


def test_a_task_s_template_does_not_match_its_other_rows(add_task):
    template = "Read the client's record below with care, weigh every attribute, and rate the risk. " * 5
    data = add_task(
        "t",
        eval=[
            f"{template}\nThe loan is for {n} dollars, over five years, at a fixed rate." for n in range(20)
        ],
    )
    assert found(data, f"{template}\nThe loan is for 77 dollars, over five years, at a fixed rate.") == set()
    assert found(data, "The loan is for 7 dollars, over five years, at a fixed rate.") == {("t", "eval-7")}
