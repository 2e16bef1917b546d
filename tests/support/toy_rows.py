"""The quickstart's rows: model-written templates about made-up companies, for each task type and language.

`python -m tests.support.toy_rows` writes them into the package.

A row joins a company, a fact and a detail. Each pair of company and fact belongs to one split, so every
scored row says of a company what no train row says of it.
"""

import gzip
import json
import random
from itertools import permutations, product
from typing import NamedTuple

from touchstone_pipeline.packaged import TOY

ROWS = {"train": 320, "validation": 16, "test": 32}
_CAVEAT = (
    "These are model-written templates, not the benchmark's rows. "
    "A model that scores well has learnt a toy, and nothing of finance."
)


class Toy(NamedTuple):
    """`text` and `answer` are format strings of company, fact, detail and the last two's values."""

    instruction: str
    text: str
    answer: str
    facts: dict[str, str]
    details: dict[str, str]


def _each(words, value=""):
    return dict.fromkeys(words.split("|"), value)


def _classes(phrases):
    return {phrase: label for label, words in phrases.items() for phrase in words.split("|")}


def _options(right, wrong):
    """Every way to hide one right answer among two wrong ones, with its letter."""
    found = {}
    for answer, others, place in product(right.split("|"), permutations(wrong.split("|"), 2), range(3)):
        options = [*others[:place], answer, *others[place:]]
        found["\n".join(map("{}. {}".format, "ABC", options))] = "ABC"[place]
    return found


_COMPANIES = {
    "en": "Tarnwick Orvessa Quillmere Brenlow Halcott Dunmoor Fenwray Maribel Sorrelby Kestwin".split(),
    "zh": "青岚 澄川 栖云 望舒 远帆 松泉 白鹭 南星 禾光 石溪".split(),
}
_MONTHS = _each("January|February|March|April|May|June|July|August|September|October|November|December")
_CITIES = _each("Boston|Denver|Leeds|Oslo|Paris|Madrid|Tokyo|Cairo")
_MONTHS_ZH = _each("一月|二月|三月|四月|五月|六月|七月|八月|九月|十月|年初|年底")
_CITIES_ZH = _each("北京|上海|天津|成都|西安|大连|长沙|合肥")

_ENGLISH = {
    "fpb": Toy(
        "What is the sentiment?",
        "In {detail}, {company} said that {fact}.",
        "{of_fact}",
        _classes(
            {
                "positive": "profit rose|sales grew|orders doubled",
                "negative": "profit fell|sales shrank|orders halved",
                "neutral": "its board met|it moved offices|its report is due",
            }
        ),
        _MONTHS,
    ),
    "fomc": Toy(
        "What is the policy stance?",
        "The {company} central bank will {fact} in {detail}.",
        "{of_fact}",
        _classes(
            {
                "hawkish": "raise rates|tighten credit|sell bonds",
                "dovish": "cut rates|ease credit|buy bonds",
                "neutral": "meet again|publish data|review prices",
            }
        ),
        _MONTHS,
    ),
    "ner": Toy(
        "List the named entities.",
        "In {detail}, {company} signed a loan in {fact} .",
        "{company}, ORG\n{fact}, LOC",
        _CITIES,
        _MONTHS,
    ),
    "finred": Toy(
        # The authors' scorer reads the replies as triples only if the prompt has this format.
        "Extract relation1: word1, word2",
        "In {detail}, {company} said that it {fact}.",
        "{of_fact[0]}: {company}, {of_fact[1]}",
        {f"is based in {city}": ("headquarters_location", city) for city in list(_CITIES)[:4]}
        | {
            f"makes {goods}": ("product_or_material_produced", goods)
            for goods in _each("steel|paper|cars|tea")
        },
        _MONTHS,
    ),
    "cfa": Toy(
        "Choose the correct option.",
        "Which is an asset of {company} in {fact}?\n{detail}",
        "{of_detail}",
        _MONTHS,
        _options("cash|land|inventory", "debt|tax|wages|rent"),
    ),
    "edtsum": Toy(
        "Write a headline.",
        "The board of {company} agreed in {detail} on a plan to {fact}.",
        "{company} to {of_fact}",
        {
            "build a new plant": "Build Plant",
            "buy back its shares": "Repurchase Shares",
            "pay a higher dividend": "Raise Dividend",
            "borrow from investors": "Issue Bonds",
            "let some staff go": "Cut Jobs",
            "take over a rival": "Buy Rival",
            "shut its oldest shops": "Close Stores",
            "go public": "List Shares",
        },
        _MONTHS,
    ),
    "finqa": Toy(
        "Answer the question.",
        "In {fact}, {company} had revenue of {detail} million .\nQuestion: what was revenue?",
        "{of_detail}",
        _MONTHS,
        {"three": "3", "four": "4", "five": "5", "six": "6", "seven": "7", "eight": "8", "nine": "9"},
    ),
    "djia": Toy(
        "Will the index rise (1) or fall (0)?",
        "Top1: {company} {fact} in {detail}",
        "{of_fact}",
        _classes(
            {
                "1": "beats forecasts|wins a large order|hires more staff|lifts its outlook",
                "0": "misses forecasts|defaults on a loan|halts production|warns of losses",
            }
        ),
        _MONTHS,
    ),
}
_CHINESE = {
    "finfe": Toy(
        "判断情感。",
        "{company}公司{detail}{fact}",
        "{of_fact}",
        _classes({"0": "跌停了|亏惨了|没救了", "1": "开会了|改名了|横盘了", "2": "涨停了|赚翻了|太强了"}),
        _MONTHS_ZH,
    ),
    "finnl": Toy(
        "给新闻分类。",
        "{company}公司称，{detail}{fact}。",
        "{of_fact}",
        _classes(
            {
                "中国 大盘": "沪指上涨|深市成交放大",
                "外国 经济": "德国出口下降|美国就业增长",
                "国际 能源": "油价上涨|天然气短缺",
                "政策 房地产": "限购放宽|首付比例下调",
            }
        ),
        _MONTHS_ZH,
    ),
    "finese": Toy(
        "抽取事件主体。",
        "文本: {detail}，{company}公司{fact} 事件类型: {of_fact}",
        "{company}公司",
        _classes(
            {
                "业绩下滑": "利润下降|收入减少",
                "信批违规": "未披露担保|年报造假",
                "高管负面": "董事被查|经理被罚",
                "重组失败": "终止收购|合并被否",
            }
        ),
        _MONTHS_ZH,
    ),
    "finre": Toy(
        "判断实体的关系。",
        "头实体: {company} 尾实体: 大同 句子: {company}{detail}{fact}。",
        "{of_fact}",
        _classes(
            {
                "收购": "买下大同|并购大同",
                "合作": "携手大同|与大同共同开发",
                "纠纷": "起诉大同|向大同索赔",
                "减持": "卖出大同股份|抛售大同股票",
            }
        ),
        _MONTHS_ZH,
    ),
    "fineval-mc": Toy(
        "选择正确的选项。",
        "{company}公司{fact}的资产是____。\n{detail}",
        "{of_detail}",
        _MONTHS_ZH,
        _options("现金|厂房|存货", "借款|税费|工资|利息"),
    ),
    "finna": Toy(
        "写出摘要。",
        "{company}公司{detail}公告，计划{fact}。",
        "{company}拟{of_fact}",
        {
            "新建一座工厂": "建厂",
            "买回部分股份": "回购",
            "向股东派发现金": "分红",
            "向投资者借款": "发债",
            "减少员工人数": "裁员",
            "买下一家同行": "并购",
            "关闭部分门店": "关店",
            "公开发行股票": "上市",
        },
        _MONTHS_ZH,
    ),
    "finqa-cn": Toy(
        "回答问题。",
        "地点是什么？{company}公司{detail}在{fact}建厂。",
        "{fact}",
        _CITIES_ZH,
        _MONTHS_ZH,
    ),
    "astock": Toy(
        "股价涨(1)还是跌(0)？",
        "{company}公司{detail}公告，{fact}。",
        "{of_fact}",
        _classes({"1": "利润增长|中标大单|新药获批|提高分红", "0": "利润下降|债务违约|工厂停产|被立案调查"}),
        _MONTHS_ZH,
    ),
}


def _splits(task, toy, companies):
    rows = {split: [] for split in ROWS}
    for (first, company), (second, fact) in product(enumerate(companies), enumerate(toy.facts)):
        # Each fact meets one company in the test rows, another in validation, and the rest in training.
        split = {0: "test", 1: "validation"}.get((first + second) % len(companies), "train")
        for detail, of_detail in toy.details.items():
            values = {"company": company, "fact": fact, "detail": detail}
            values |= {"of_fact": toy.facts[fact], "of_detail": of_detail}
            text, answer = toy.text.format(**values), toy.answer.format(**values)
            rows[split].append({"instruction": toy.instruction, "input": text, "output": answer})
    # Only `random()` is promised to be the same in every version of Python.
    chance = random.Random(task)
    return {split: sorted(rows[split], key=lambda _: chance.random())[:size] for split, size in ROWS.items()}


def toy_files():
    """Each file's name in the folder, and its text."""
    files = {"partial.txt": f"{_CAVEAT}\n"}
    for language, toys in (("en", _ENGLISH), ("zh", _CHINESE)):
        for task, toy in toys.items():
            for split, rows in _splits(task, toy, _COMPANIES[language]).items():
                lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
                files[f"{task}/{split}.jsonl.gz"] = "".join(lines)
    return files


if __name__ == "__main__":
    for name, text in toy_files().items():
        (TOY / name).parent.mkdir(parents=True, exist_ok=True)
        (TOY / name).write_bytes(
            gzip.compress(text.encode(), mtime=0) if name.endswith(".gz") else text.encode()
        )
