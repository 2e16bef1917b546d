"""The seven Chinese datasets of FinCUGE. Their test rows have no answers, so the paper scores `eval`."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import Split
from touchstone_core.reading import as_text, read_json, read_records
from touchstone_eval.benchmarks.record import Dataset, Grouping
from touchstone_eval.benchmarks.touchstone.common import (
    CLASSIFICATION,
    ENTITIES,
    QUESTIONS,
    RELATIONS,
    SENTIMENT,
    SUMMARY,
    as_published,
    chinese,
    source,
)
from touchstone_eval.benchmarks.touchstone.finder import Finder
from touchstone_eval.importer.origin import Draft, Origin, Remarks, file_origins

_CREDIT = "FinCUGE, Lu et al. 2023"
_FINFE_SENTIMENTS = {
    "0": ("消极", "负面", "负向", "negative"),
    "1": ("中性", "中立", "neutral"),
    "2": ("积极", "正面", "正向", "positive"),
}
_FINNL_TOPICS = (
    "中国 外国 国际 公司 行业 大盘 经济 政策 政治 期货 债券 房地产 外汇 虚拟货币 新冠 能源".split()
)
# The instruction lists them in another order.
_FINNL_OFFERED = "公司 行业 大盘 中国 外国 国际 经济 政策 政治 期货 债券 房地产 外汇 虚拟货币 新冠 能源"
_FINRE_RELATIONS = {
    "unknown": ("未知",),
    **dict.fromkeys(
        """注资 拥有 纠纷 自己 增持 重组 买资 签约 持股 交易 入股 转让 成立 分析 合作 帮助 发行 商讨 合并
        竞争 订单 减持 合资 收购 借壳 欠款 被发行 被转让 被成立 被注资 被持股 被拥有 被收购 被帮助
        被借壳 被买资 被欠款 被增持 拟收购 被减持 被分析 被入股 被拟收购""".split(),
        (),
    ),
}
_CHINESE_QUESTION = (
    "请根据下面提出的一个问题，问题后的材料内会有相应的答案。请找出答案并直接输出，不需要输出任何解释，"
    "多个答案之间用逗号分隔。"
)
_BY_PASSAGE = Grouping.by_pattern(r"[^？]*？(.+)")


def _reader(columns: str, layout: str = "{text}") -> Callable[[Path], Iterator[Origin]]:
    """`columns` are a row's fields in order, and `layout` the input that the paper makes of them."""
    fields = tuple(columns.split())

    def draft(number: int, values: object, names: tuple[str, ...], where: str) -> Draft:
        if not isinstance(values, list) or len(values) != len(names) or not all(map(_is_scalar, values)):
            raise UserError(f"{where}: expected [{', '.join(names)}], as FinCUGE has. Download it again.")
        row = {
            name: "" if value is None else as_text(value) for name, value in zip(names, values, strict=True)
        }
        text = layout.format(**row) if row["text"].strip() else ""
        return Draft(number, text, row.get("answer", ""), where)

    def answered(path: Path, _: Remarks) -> Iterator[Draft]:
        rows = read_json(path)
        if not isinstance(rows, list):
            raise UserError(f"{path} should hold one JSON array, as FinCUGE's files do. Download it again.")
        for number, values in enumerate(rows):
            yield draft(number, values, fields, f"{path}, item {number + 1}")

    def unanswered(path: Path, _: Remarks) -> Iterator[Draft]:
        names = tuple(name for name in fields if name not in ("id", "answer"))
        for number, record in enumerate(read_records(path, ["id", "input"])):
            values = record["input"] if isinstance(record["input"], list) else [record["input"]]
            problem = draft(number, values, names, record.where)
            problem.meta["source_id"] = record.text("id")
            yield problem

    def find(folder: Path) -> Iterator[Origin]:
        yield from file_origins(folder, {"train": "train_list.json", "eval": "eval_list.json"}, answered)
        yield from file_origins(folder, {"unanswered": "problem_list.json"}, unanswered)

    return find


def _is_scalar(value: object) -> bool:
    return not isinstance(value, list | dict)


def _counting_strays(split: Split, drafts: Iterable[Draft], remarks: Remarks) -> Iterator[Draft]:
    strays = 0
    for draft in drafts:
        strays += bool(draft.input.strip()) and not set(draft.output.split()) <= set(_FINNL_TOPICS)
        yield draft
    if strays and split != "unanswered":
        remarks.notes.append(f"{strays:,} {split} rows have a stray label, kept as published.")


FINFE = Dataset(
    task=chinese("finfe", "FinFE", "finfe", SENTIMENT, "label", "name, else digit", labels=_FINFE_SENTIMENTS),
    source=source("finfe", _CREDIT),
    find=Finder(_reader("text answer")),
    instruction="以下是股民论坛中的一则股民评论,其中包含有感性的情感输出和理性的涨跌预测等内容。"
    "请判断这则评论的情感倾向：0表示消极，1表示中性，2表示积极。只输出一个数字。",
    sizes={"train": 16157, "eval": 2020, "unanswered": 2020},
)
FINNL = Dataset(
    task=chinese(
        "finnl", "FinNL", "finnl", CLASSIFICATION, "set", "gold as substrings", labels=_FINNL_TOPICS
    ),
    source=source("finnl", _CREDIT),
    find=Finder(_reader("text answer"), finish=_counting_strays),
    instruction="把接下来输入的金融新闻分类为一个或多个与其描述内容相关的类别。"
    f"可选类别：{_FINNL_OFFERED}。只输出类别，多个类别之间用空格分隔。",
    sizes={"train": 7071, "eval": 884, "unanswered": 884},
    gold=as_published,
)
FINESE = Dataset(
    task=chinese("finese", "FinESE", "finese", ENTITIES, "span", "gold as substrings"),
    source=source("finese", _CREDIT),
    find=Finder(_reader("id text event answer", "文本: {text} 事件类型: {event}")),
    instruction="给定一段文本T,和文本所属的事件类型S,从文本T中抽取指定事件类型S的事件主体。"
    "只输出主体的名称；如果事件类型是“其他”，输出NaN。",
    sizes={"train": 14252, "eval": 1781, "unanswered": 1782},
    grouping=Grouping.by_pattern(r"文本[:：] ?(.*?)\s*事件类型[:：]"),
    gold=as_published,
)
FINRE = Dataset(
    task=chinese("finre", "FinRE", "finre", RELATIONS, "span", "gold as substrings", labels=_FINRE_RELATIONS),
    source=source("finre", _CREDIT),
    find=Finder(_reader("head tail answer text", "头实体: {head} 尾实体: {tail} 句子: {text}")),
    instruction="给定句子和其中的头尾实体,要求你预测头尾实体之间的关系。"
    f"可选关系：{' '.join(_FINRE_RELATIONS)}。只输出一个关系；两者没有所列关系时输出unknown。",
    sizes={"train": 13486, "eval": 1489, "unanswered": 3727},
    grouping=Grouping.by_pattern(r".*?句子[:：] ?(.*)"),
)
FINNA = Dataset(
    task=chinese("finna", "FinNA", "finna", SUMMARY, "text", "summary", max_new_tokens=128),
    source=source("finna", _CREDIT),
    find=Finder(_reader("answer text")),
    instruction="请对根据接下来的输入的中文短新闻进行摘要总结,请直接开始总结，不需要输出任何解释",
    sizes={"train": 28800, "eval": 3600, "unanswered": 3600},
)
FINQA_CN = Dataset(
    task=chinese("finqa-cn", "FinQA-CN", "finqa", QUESTIONS, "set", "gold as substrings", max_new_tokens=128),
    source=source("finqa-cn", _CREDIT),
    find=Finder(_reader("text answer")),
    instruction=f"{_CHINESE_QUESTION}如果材料没有给出所问的内容，输出“无相应参数”；"
    "如果没有发生所问类型的事件，输出“无指定类型事件发生”。",
    sizes={"train": 19906, "eval": 2469, "unanswered": 2480},
    grouping=_BY_PASSAGE,
    gold=as_published,
)
FINCQA = Dataset(
    task=chinese("fincqa", "FinCQA", "fincqa", QUESTIONS, "set", "gold as substrings", max_new_tokens=128),
    source=source("fincqa", _CREDIT),
    find=Finder(_reader("text answer")),
    instruction=f"{_CHINESE_QUESTION}因果事件写作“原因导致结果”，多个事件之间用分号分隔。"
    "如果材料没有给出所问的内容，输出“无参数”。",
    sizes={"train": 21965, "eval": 2741, "unanswered": 2745},
    grouping=_BY_PASSAGE,
    gold=as_published,
)
