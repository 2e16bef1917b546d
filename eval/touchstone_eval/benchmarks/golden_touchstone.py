"""The 22 datasets of Golden Touchstone, in the order of the paper's Tables 3 and 4."""

from typing import Any

from touchstone_eval.task import OPTIONS, AnswerKind, PaperRule, Task

TASK_TYPES = SENTIMENT, CLASSIFICATION, ENTITIES, RELATIONS, CHOICE, SUMMARY, QUESTIONS, STOCKS = (
    "sentiment analysis",
    "classification",
    "entity extraction",
    "relation extraction",
    "multiple choice",
    "summarization",
    "question answering",
    "stock movement prediction",
)

_SENTIMENTS = ["positive", "negative", "neutral"]
_ENTITY_TYPES = {
    "PER": ("person", "people", "persons"),
    "ORG": ("organization", "organisation", "organizations", "organisations"),
    "LOC": ("location", "locations"),
}
# Spelt as in FinRED's triples. Its list of relations, which prompts quote, spells two of them otherwise.
_FINRED_RELATIONS = {
    "product_or_material_produced": ("product/material produced",),
    "director_/_manager": ("director or manager",),
    **dict.fromkeys(
        """manufacturer distributed_by industry position_held original_broadcaster owned_by founded_by
        distribution_format headquarters_location stock_exchange currency parent_organization
        chief_executive_officer owner_of operator member_of employer chairperson platform subsidiary
        legal_form publisher developer brand business_division location_of_formation creator""".split(),
        (),
    ),
}
_FINNL_TOPICS = (
    "中国 外国 国际 公司 行业 大盘 经济 政策 政治 期货 债券 房地产 外汇 虚拟货币 新冠 能源".split()
)
_FINRE_RELATIONS = {
    "unknown": ("未知",),
    **dict.fromkeys(
        """注资 拥有 纠纷 自己 增持 重组 买资 签约 持股 交易 入股 转让 成立 分析 合作 帮助 发行 商讨 合并
        竞争 订单 减持 合资 收购 借壳 欠款 被发行 被转让 被成立 被注资 被持股 被拥有 被收购 被帮助
        被借壳 被买资 被欠款 被增持 拟收购 被减持 被分析 被入股 被拟收购""".split(),
        (),
    ),
}


def _task(id: str, title: str, folder: str, type: str, kind: AnswerKind, rule: PaperRule, **more: Any) -> Any:
    return dict(id=id, title=title, original_folder=folder, type=type, kind=kind, paper_rule=rule, **more)


# The first other name of a coded label is the one that the authors' scorer looks for.
_DJIA_MOVES = {
    "0": ("decrease", "decreases", "fall", "falls", "decline", "declines", "drop", "drops", "down"),
    "1": ("rise", "rises", "increase", "increases", "up"),
}
_FINFE_SENTIMENTS = {
    "0": ("消极", "负面", "负向", "negative"),
    "1": ("中性", "中立", "neutral"),
    "2": ("积极", "正面", "正向", "positive"),
}
_ASTOCK_MOVES = {"0": ("下跌", "看跌", "跌"), "1": ("上涨", "看涨", "涨")}

# fmt: off
_ENGLISH = (
    _task("fpb", "FPB", "flare-fpb", SENTIMENT, "label", "first word", labels=_SENTIMENTS),
    _task("fiqa-sa", "FiQA-SA", "fiqasa", SENTIMENT, "label", "first word", labels=_SENTIMENTS),
    _task("headlines", "Headlines", "flare-headlines", CLASSIFICATION, "label", "first word",
          labels=["Yes", "No"]),
    _task("fomc", "FOMC", "flare-fomc", CLASSIFICATION, "label", "first word",
          labels=["hawkish", "dovish", "neutral"]),
    _task("lendingclub", "LendingClub", "cra-lendingclub", CLASSIFICATION, "label", "first word",
          labels=["good", "bad"], metric="mcc"),
    _task("ner", "NER", "flare-ner", ENTITIES, "entities", "entity tags",
          labels=_ENTITY_TYPES, max_new_tokens=256),
    _task("finred", "FinRED", "fingpt-finred", RELATIONS, "relations", "relations by position",
          labels=_FINRED_RELATIONS, max_new_tokens=256),
    _task("cfa", "CFA", "CFA-multiple_choice", CHOICE, "option", "first word", labels=OPTIONS),
    _task("edtsum", "EDTSUM", "flare-edtsum", SUMMARY, "text", "summary", max_new_tokens=256),
    _task("finqa", "FinQA", "flare-finqa", QUESTIONS, "number", "gold as pattern", max_new_tokens=512),
    _task("convfinqa", "ConvFinQA", "flare-convfinqa", QUESTIONS, "number", "gold as pattern",
          max_new_tokens=512),
    _task("djia", "DJIA", "DJIA_stock_prediction", STOCKS, "label", "digit, else word", labels=_DJIA_MOVES),
)
_CHINESE = (
    _task("finfe", "FinFE", "finfe", SENTIMENT, "label", "name, else digit", labels=_FINFE_SENTIMENTS),
    _task("finnl", "FinNL", "finnl", CLASSIFICATION, "set", "gold as substrings", labels=_FINNL_TOPICS),
    _task("finese", "FinESE", "finese", ENTITIES, "span", "gold as substrings"),
    _task("finre", "FinRE", "finre", RELATIONS, "span", "gold as substrings", labels=_FINRE_RELATIONS),
    _task("fineval-mc", "FinEval", "Fineval-multiple_choice", CHOICE, "option", "first letter",
          labels=OPTIONS),
    _task("cpa", "CPA", "CPA", CHOICE, "option", "first letter", labels=OPTIONS),
    _task("finna", "FinNA", "finna", SUMMARY, "text", "summary", max_new_tokens=128),
    _task("finqa-cn", "FinQA-CN", "finqa", QUESTIONS, "set", "gold as substrings", max_new_tokens=128),
    _task("fincqa", "FinCQA", "fincqa", QUESTIONS, "set", "gold as substrings", max_new_tokens=128),
    _task("astock", "AStock", "stockA_prediction", STOCKS, "label", "name, else digit", labels=_ASTOCK_MOVES),
)
# fmt: on

GOLDEN_TOUCHSTONE = (
    *(Task(language="en", **record) for record in _ENGLISH),
    *(Task(language="zh", **record) for record in _CHINESE),
)
