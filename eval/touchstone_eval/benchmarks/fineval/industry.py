"""The industry part: ten tasks on financial texts and clients."""

from typing import Any

from touchstone_eval.benchmarks.fineval.common import dataset, fineval_task
from touchstone_eval.benchmarks.fineval.samples import sample_origins
from touchstone_eval.benchmarks.record import Dataset

# The last two are references that the authors' prompt does not offer.
_TOPICS = "公司 行业 大盘 中国 外国 国际 经济 政策 期货 债券 房地产 外汇 虚拟货币 新冠 能源 政治 其他".split()
_SENTIMENTS = {"积极": ("正面",), "消极": ("负面",), "中性": ("中立",)}
_EVENTS = (
    "增持 收购 发行 订单 重组 转让 注资 借壳 成立 合并 减持 入股 合资 商讨 签约 上市 合作 中标 其他".split()
)
_CLIENTS = """年轻白领 中年企业家 退休老人 金融专业人士 互联网创业者 家庭主妇 学生 自由职业者 领域专家
    高净值人士 中小企业主 事业单位员工""".split()
_PASSAGE = "下面先给出一个问题，其后是一段材料。请依据材料作答，只输出简短的答案。"
_SEVERAL_TOPICS = (
    "The authors ask for two or three topics where each reference has one, which caps their figure. "
    "We ask for one."
)
_UNPAIRED = (
    "The published figure compares every reply with every reference, so it does not measure the answer. "
    "Ours is ROUGE-L against the row's own reference."
)
# The paper's chain-of-thought tables average industry without these.
NO_CHAIN_OF_THOUGHT = ("fineval/industry/finfetext", "fineval/industry/finsales")


def _dataset(name: str, title: str, kind: str, rule: str, instruction: str, **more: Any) -> Dataset:
    made = fineval_task("industry", name, title, kind, f"fineval {rule}", **more)
    instruction = instruction.format("、".join(made.labels))
    return dataset(made, sample_origins, instruction=instruction, sizes={"eval": 30})


# fmt: off
DATASETS = [
    _dataset("finnl", "Text classification (FTC)", "label", "topics",
             "请为下面的金融新闻选出最贴切的一个类别。可选类别：{}。只输出类别。",
             labels=_TOPICS, not_comparable=_SEVERAL_TOPICS),
    _dataset("finfetext", "Sentiment analysis (FSA)", "label", "exact",
             "请判断下面这段金融文本的情感倾向。可选答案：{}。只输出其中一个。",
             labels=_SENTIMENTS),
    _dataset("finre", "Relation extraction (RE)", "label", "first label",
             "请判断下面这段金融文本描述的是哪一种关系或事件。可选答案：{}。只输出其中一个。",
             labels=_EVENTS),
    _dataset("finqa", "Event extraction (FEE)", "text", "span", _PASSAGE, max_new_tokens=128),
    _dataset("finnsp1", "Negative entity (NEE)", "label", "exact",
             "下面的文本是否含有针对某个金融实体的负面信息？是则输出1，否则输出0。只输出一个数字。",
             labels=["0", "1"]),
    _dataset("fincqa", "Causal event extraction (CEE)", "text", "span", _PASSAGE, max_new_tokens=128),
    _dataset("finna", "Summarization (FTS)", "text", "rouge",
             "请用不超过20个字概括下面的金融新闻。只输出摘要。",
             max_new_tokens=128),
    _dataset("fincustomer", "Client portrait (FCP)", "label", "exact",
             "请根据下面的客户描述判断客户的类型。可选类型：{}。只输出其中一个。",
             labels=_CLIENTS),
    _dataset("finsales", "Marketing scripts (MSR)", "text", "rouge",
             "请解释下面这个金融营销术语的含义。",
             max_new_tokens=512, not_comparable=_UNPAIRED),
    _dataset("finsuggestion", "Investment advice (IA)", "text", "rouge",
             "请以金融专家的身份，针对下面的问题给出投资建议。",
             max_new_tokens=512, not_comparable=_UNPAIRED),
]
# fmt: on
