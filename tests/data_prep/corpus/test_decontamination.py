from collections import Counter

import pytest

from tests.support.corpus import card_of, chinese, drops_of, english, read_texts, write_task
from touchstone_core.errors import UserError
from touchstone_data_prep.corpus.decontaminate.benchmark_index import build_index
from touchstone_data_prep.corpus.decontaminate.passages import Decontaminator

SENTENCE = "Inflation has eased over the past year but remains elevated."
CHINESE = "央行宣布下调存款准备金率零点五个百分点。"
PASSAGE = (
    "Costs fell. The company closed two plants in the north during the spring. Sales rose. "
    "Its managers expect the savings to reach $40 million within three years. All is well."
)
LONG = (
    "Participants generally judged that risks to the outlook for economic activity were weighted to the "
    "downside, although several noted that household balance sheets remained strong and that hiring had "
    "been resilient"
)
NAME, OTHER_NAME = "国电浙江北仑第一发电有限公司", "内蒙古伊利实业集团股份有限公司"
ROWS = [
    SENTENCE,
    CHINESE,
    PASSAGE,
    LONG + ", on balance, across most districts.",
    "the firm 's net sales rose 5.2 % to eur 3.4 mn , it said . margins were thin .",
    "下列各项中属于金融资产的是哪一项？\nA. 以公允价值计量且其变动计入当期损益的金融资产\nB. 存货",
    "文本: 地浦科技子公司隐瞒安全事故半年未披露 事件类型: 信批违规",
    "头实体: 甲钢股份 尾实体: 甲钢集团 句子: 甲钢股份昨日公告。将向甲钢集团购买矿石。",
    "Top1: b'Mayors of eight cities call on the province to cut taxes'\nTop2: Oil falls",
    "sales were flat .\nQuestion: what was the change in wholesale credit exposure that year?",
    f"头实体: {NAME} 尾实体: 国电大渡河流域水电开发建设总厂 句子: 公司董事会昨日决定向其增资五亿元。",
    f"{OTHER_NAME}\n本公司董事会保证本公告内容真实、准确、完整。",
    "BETWEEN:\nThe Bank of New York Mellon Trust Company, N.A.\nas the trustee for the holders of the notes",
    "小米入股华申瑞利汽车科技有限公司",
    "12.8",
    "Rates rose again this week.",
    "Selected figures are shown for the last eight years.\n2011 2012 2013 2014 2015 2016 2017 2018",
]


@pytest.fixture(scope="module")
def cut(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    build_index(write_task(folder / "data", "task", eval=ROWS), folder / "index")
    decontaminator = Decontaminator(folder / "index")
    return lambda text: decontaminator.cut(text, Counter())[0]


@pytest.mark.parametrize(
    "passage",
    [
        SENTENCE,
        f"“{SENTENCE.upper()}”",
        SENTENCE.replace(" the ", "\nthe  "),
        CHINESE,
        "央行宣布，下调存款准备\n金率零点五个百分点！",
        PASSAGE,
        "The company closed two plants in the north during the spring.",
        LONG + ".",
        "地浦科技子公司隐瞒安全事故半年未披露。",
        "甲钢股份昨日公告。将向甲钢集团购买矿石。",
        "小米入股华申瑞利汽车科技有限公司。",
        f"{OTHER_NAME}\n本公司董事会保证本公告内容真实、准确、完整。",
        f"As Mr. Smith of Acme Inc. put it in the U.S. Senate, {SENTENCE[:-1]}, at 3.5 percent.",
        f"The minutes of the long meeting that was held at the Federal\nReserve say: {LONG}, and\nso on.",
        f"有人指出，{CHINESE[:-1]}，并称“影响有限。”",
        "Mayors of eight cities call on the province to cut taxes.",
        "What was the change in wholesale credit exposure that year?",
        "The firm's net sales rose ５.２% to EUR 3.4 mn, it said.",
        f"{SENTENCE} {CHINESE}",
    ],
)
def test_the_whole_passage_goes_and_its_surroundings_stay(cut, passage):
    assert cut(f"Some costs. {passage} Its owner left.") == "Some costs.\nIts owner left."
    assert cut(f"会议结束。{passage}市场上涨。") == "会议结束。\n市场上涨。"
    assert cut(passage) == ""


@pytest.mark.parametrize(
    "text",
    [
        "The ratio was 12.8 in March. Rates rose again this week.",
        "Inflation has eased over the past year, but wages have not.",
        "The firm's net sales rose 7.9% to EUR 3.4 mn, it said.",
        "以公允价值计量且其变动计入当期损益的金融资产 | 1,200",
        f"2007年4月，公司收购国电集团持有的{NAME}70%的股权。",
        "公司持有国电大渡河流域水电开发建设总厂的股权。",
        f"{OTHER_NAME}（下称伊利）上涨。\n{OTHER_NAME}",
        "The trustee is The Bank of New York Mellon Trust Company, N.A., of Dallas.",
        "Year 2011 2012 2013 2014 2015 2016 2017 2018",
        "",
    ],
)
def test_short_rows_and_mere_likeness_cut_nothing(cut, text):
    assert cut(text) == text


def test_a_cut_stops_at_the_lines_of_a_list_or_a_table(cut):
    above, below = "A headline that is long enough to pass for a wrapped line of prose", "Another headline"
    assert cut(f"{above}\n{SENTENCE[:-1]}\n{below}") == f"{above}\n{below}"
    assert cut(f"sales | 5\nnote | {SENTENCE[:-1]} | 7\ncosts | 6") == "sales | 5\ncosts | 6"
    endless = "word " * 1000
    assert cut(endless + SENTENCE[:-1] + " " + endless).split() == endless.split() * 2


def test_a_sentence_that_a_cut_brings_together_goes_too(cut):
    first, second = "Inflation has eased over the", "Past year but remains elevated."
    assert cut(f"Yes. {first}\n\n{CHINESE}\n\n{second} No.") == "Yes.\nNo."


def test_hits_are_recorded_by_task_and_row(build, tmp_path, tokenizer):
    ask = "Read the following sentence carefully and say whether it is hawkish or dovish."
    rows = [{"input": text, "instruction": ask} for text in (SENTENCE, "12.8", english(7), SENTENCE)]
    write_task(tmp_path / "data", "en", eval=rows, train=[english(1)])
    summary = {"input": chinese(8), "output": chinese(9, 30)}
    data = write_task(tmp_path / "data", "zh/news", eval=[summary], validation=[{"instruction": CHINESE}])
    given = {
        "a.jsonl": [f"{english(1)} {SENTENCE} {ask}", SENTENCE, f"{CHINESE}{chinese(1)}{chinese(9, 30)}"]
    }
    out = build(given, data=data)
    assert read_texts(out, tokenizer) == [f"{english(1)}\n{ask}", chinese(1)]
    assert drops_of(out) == {"nothing left but benchmark text": 1}
    assert {task: found.model_dump() for task, found in card_of(out).contamination.items()} == {
        "en": {"checked": 3, "unchecked": 1, "hits": {"eval-0": 2, "eval-3": 2}},
        "zh/news": {"checked": 2, "unchecked": 0, "hits": {"eval-0": 1, "validation-0": 1}},
    }
    out = build(given, data=data, decontaminate=False)
    assert read_texts(out, tokenizer) == given["a.jsonl"] and not card_of(out).contamination


def test_a_benchmark_of_short_rows_is_all_unchecked(build, tmp_path):
    out = build({"a.txt": english(1)}, data=write_task(tmp_path / "data", "finfe", eval=["12.8"]))
    assert card_of(out).contamination["finfe"].unchecked == 1


def test_a_folder_without_tasks_is_refused(build, tmp_path):
    with pytest.raises(UserError, match="holds no benchmark task"):
        build({"a.txt": english(1)}, data=tmp_path / "in")
