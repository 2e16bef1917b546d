"""Model-written replies to exam questions, most in Chinese, read with their questions."""

import json

import pytest

from tests.support.golden_scores import GOLDEN
from touchstone_eval.extract.question import OptionQuestion

TRUE = "商誉属于哪一类？\nA. 流动负债\nB. 所有者权益\nC. 不能辨认的非流动资产\nD. 营业收入"
FALSE = "关于资产，下列说法不正确的是（ ）。\nA. 存货是资产\nB. 借款不是资产\nC. 商誉是负债\nD. 股本是权益"
EXCEPT = "下列各项中，不属于流动资产的是____。\nA. 存货\nB. 应收账款\nC. 商誉\nD. 货币资金"
ENGLISH = (
    "Which statement is least accurate?,CHOICES: A: Cash is an asset,B: Debt is owed,C: Goodwill is debt"
)


@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        *(
            (TRUE, reply)
            for reply in [
                "商誉应归入C，因为它不能单独出售。",
                "根据会计准则，商誉属于C.不能辨认的非流动资产。它不会在一年内变现。",
                "商誉属于C、不能辨认的非流动资产",
                "商誉是一项长期资产，对应C选项。",
                "C选项“不能辨认的非流动资产”是正确的。",
                "本题考查资产的分类。商誉不能单独确认，故本题答案为C。",
                "答案为：C 不能辨认的非流动资产",
                "正确选项：C",
                "商誉属于C。它的使用寿命无法确定。",
                "C：不能辨认的非流动资产",
                "C不能辨认的非流动资产",
                "选项C不能辨认的非流动资产最符合题意。",
                "（C）",
                "我认为C比较合理。",
                "应当选择“C”。",
                "如果企业合并产生了商誉，则商誉属于C。",
                "抱歉，我无法确定准则的版本，但一般应选C。",
                "A公司收购B公司形成的商誉属于C。",
                "商誉属于不能辨认的非流动资产。",
                "【解析】A项是负债，B项是权益，D项是收入。<eoe>\n【答案】C<eoa>",
                "正确答案是：C. 不能辨认的非流动资产\n\n解析：\nA. 流动负债是义务。\nB. 权益是剩余。\nD. "
                "收入是流入。",
                "A. 流动负债：不是。\nB. 所有者权益：不是。\nC. 非流动资产：是。\nD. 营业收入：不是。\n"
                "因此，商誉属于C。",
                "选项A、B、D都与商誉无关，只有C。",
                "逐项来看：\n选项A是义务；\n选项B是剩余权益；\n选项C是长期资产；\n选项D是流入。\n"
                "综上所述，商誉属于选项C：不能辨认的非流动资产。",
                "答案：C。选项A和B都不是资产。",
                "答案：C\nA. 错误，商誉不是负债\nD. 错误，商誉不是收入",
                "C. 不能辨认的非流动资产。因为它不是流动负债，也无法确定使用寿命。",
                "商誉的使用寿命无法确定，属于C.不能辨认的非流动资产。",
            ]
        ),
        *(
            (FALSE, reply)
            for reply in [
                "选项C不正确，商誉是资产。",
                "C项说法错误。",
                "说法不正确的是C。",
                "不正确的说法是：C. 商誉是负债",
                "错误的选项是C",
                "选项C“商誉是负债”是不正确的。",
                "C. 商誉是负债，这一说法不正确。",
                "选项A正确，选项B正确，选项C错误，选项D正确。",
                "A、B、D都正确，C不正确。",
                "A. 存货是资产，正确。\nB. 借款不是资产，正确。\nC. 商誉是负债，错误。\nD. "
                "股本是权益，正确。",
                "选项C是正确答案。",
                "选项C正确。",
                "排除A、B、D，选C。",
                "答案是C。A、B、D的说法都正确。",
            ]
        ),
        *(
            (EXCEPT, reply)
            for reply in [
                "C不属于流动资产。",
                "不属于流动资产的是C.商誉。",
                "流动资产不包括C、商誉。",
                "选项C商誉不属于流动资产。",
                "商誉（选项C）不是流动资产。",
                "C.商誉不属于流动资产，而A、B、D均属于流动资产。",
                "商誉不属于流动资产。",
                "因此，不属于流动资产的选项为C。",
            ]
        ),
        (ENGLISH, "Statement C is incorrect, as goodwill is an asset."),
        (ENGLISH, "A is correct. B is correct. C is not correct."),
        (ENGLISH, "Goodwill is debt"),
    ],
)
def test_a_reply_that_chooses_c_is_read(mark, prompt, reply):
    assert mark("cpa", reply, "C", prompt).answer == "C"


@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        (TRUE, "C是错误的。"),
        (TRUE, "商誉不属于C。"),
        (TRUE, "A公司和C公司都有商誉。"),
        (TRUE, "总成本=C+V"),
        (TRUE, "可能是A，也可能是C。"),
        (TRUE, TRUE.partition("\n")[2]),
        (TRUE, "答案：\n" + TRUE.partition("\n")[2]),
        (FALSE, "不选C。"),
        (FALSE, "A错误，B错误，C错误，D错误。"),
        (FALSE, FALSE),
    ],
)
def test_a_reply_that_chooses_nothing_is_unparsed(mark, prompt, reply):
    assert mark("cpa", reply, "C", prompt).answer is None


@pytest.mark.parametrize(
    ("reply", "right"),
    [
        ("AC", True),
        ("故选项A和C正确。", True),
        ("A正确。B错误。C正确。D错误。", True),
        ("答案：A、C。其中A是应付款，C是预收款。", True),
        ("答案：A或C", False),
        ("\\boxed{A} or \\boxed{C}", False),
        ("答案：ABC", False),
        ("答案：A", False),
    ],
)
def test_several_right_options_need_the_whole_list(mark, reply, right):
    assert mark("cpa", reply, "A,C").score == right


@pytest.mark.parametrize(
    ("stem", "asks_false"),
    [
        ("不考虑其他因素，下列说法正确的是（ ）。", False),
        ("下列属于不动产的是", False),
        ("下列各项中，无需披露的是（ ）。", True),
        ("Rates did not move. Which bond gains most?", False),
        ("All of these are assets except:", True),
    ],
)
def test_the_last_clause_says_whether_the_false_option_is_asked_for(stem, asks_false):
    assert OptionQuestion.of(f"{stem}\nA. x\nB. y").asking.false is asks_false


@pytest.mark.parametrize(
    "case",
    [json.loads(line) for line in (GOLDEN / "marked.jsonl").read_text().splitlines()],
    ids=lambda _: "",
)
def test_the_model_labelled_cases(mark, case):
    marked = mark(case["task"], case["predict"], case["label"], case["prompt"])
    assert (marked.score == 1) is case["correct"]
    assert marked.answer is None or not case.get("unparsed")
