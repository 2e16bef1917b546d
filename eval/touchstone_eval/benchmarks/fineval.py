"""The 62 tasks of FinEval. Ids end in the publisher's file names."""

from typing import Any

from touchstone_eval.task import OPTIONS, AnswerKind, PaperRule, Task

# The paper weights its average by each part's full number of questions, not by the rows it scored.
PART_SIZES = {"academic": 4661, "industry": 1434, "security": 1640, "agent": 616}

# Each group's subjects, with their Chinese names.
ACADEMIC_SUBJECTS = {
    "Finance": {
        "central_banking": "中央银行学",
        "commercial_bank_finance": "商业银行金融学",
        "corporate_finance": "公司金融学",
        "finance": "金融学",
        "financial_engineering": "金融工程学",
        "financial_markets": "金融市场学",
        "insurance": "保险学",
        "international_finance": "国际金融学",
        "investments": "投资学",
        "monetary_finance": "货币金融学",
    },
    "Economy": {
        "econometrics": "计量经济学",
        "international_economics": "国际经济学",
        "macroeconomics": "宏观经济学",
        "microeconomics": "微观经济学",
        "political_economy": "政治经济学",
        "public_finance": "财政学",
        "statistics": "统计学",
    },
    "Accounting": {
        "accounting": "会计",
        "advanced_financial_accounting": "高级财务会计",
        "auditing": "审计学",
        "corporate_strategy_and_risk_management": "公司战略与风险管理",
        "cost_accounting": "成本会计学",
        "economic_law": "经济法",
        "financial_management": "财务管理学",
        "intermediate_financial_accounting": "中级财务会计",
        "management_accounting": "管理会计学",
        "tax_law": "税法",
    },
    "Certificate": {
        "banking_practitioner_qualification_certificate": "银行从业资格证",
        "certified_management_accountant": "管理会计师",
        "certified_practising_accountant": "注册会计师",
        "china_actuary": "中国精算师",
        "fund_qualification_certificate": "基金从业资格证",
        "futures_practitioner_qualification_certificate": "期货从业资格证",
        "securities_practitioner_qualification_certificate": "证券从业资格证",
    },
}
_SECURITY_SUBJECTS = {
    "appsafe": "Application security",
    "crypsafe": "Cryptography",
    "malware": "Malware analysis",
    "memsafe": "Memory safety",
    "netwrksafe": "Network security",
    "pentest": "Penetration testing",
    "reveng": "Reverse engineering",
    "sftwrsafe": "Software security",
    "syssafe": "System security",
    "vulnrb": "Vulnerabilities",
    "websafe": "Web security",
}
_AGENT_TASKS = {
    "fincot": "Reasoning",
    "finrag": "Retrieval-augmented answering",
    "fintask": "Task planning",
    "findiag": "Multi-turn dialogue",
    "findoc": "Multi-document answering",
    "apiutil": "API use",
    "apifind": "API retrieval",
}

# The last two are references that the authors' prompt does not offer.
_TOPICS = "公司 行业 大盘 中国 外国 国际 经济 政策 期货 债券 房地产 外汇 虚拟货币 新冠 能源 政治 其他".split()
_SENTIMENTS = {"积极": ("正面",), "消极": ("负面",), "中性": ("中立",)}
_EVENTS = (
    "增持 收购 发行 订单 重组 转让 注资 借壳 成立 合并 减持 入股 合资 商讨 签约 上市 合作 中标 其他".split()
)
_CLIENTS = """年轻白领 中年企业家 退休老人 金融专业人士 互联网创业者 家庭主妇 学生 自由职业者 领域专家
    高净值人士 中小企业主 事业单位员工""".split()

_SEVERAL_TOPICS = (
    "The authors ask for two or three topics where each reference has one, which caps their figure. "
    "We ask for one."
)
_UNPAIRED = (
    "The published figure compares every reply with every reference, so it does not measure the answer. "
    "Ours is ROUGE-L against the row's own reference."
)
_WRONG_TEXT_JUDGED = (
    "The published figure comes from judging the reference in place of the reply. Ours judges the reply."
)


def _task(part: str, name: str, title: str, kind: AnswerKind, rule: PaperRule, **more: Any) -> Task:
    id, type = f"fineval/{part}/{name}", f"fineval {part}"
    if kind in ("label", "option"):
        more = {"labels": OPTIONS, "metric": "accuracy", **more}
    return Task(id=id, title=title, language="zh", type=type, kind=kind, paper_rule=rule, **more)


# fmt: off
FINEVAL = (
    *(
        _task("academic", name, name.replace("_", " ").capitalize(), "option", "fineval option",
              subject_group=group)
        for group, subjects in ACADEMIC_SUBJECTS.items()
        for name in subjects
    ),
    _task("industry", "finnl", "Text classification (FTC)", "label", "fineval topics",
          labels=_TOPICS, not_comparable=_SEVERAL_TOPICS),
    _task("industry", "finfetext", "Sentiment analysis (FSA)", "label", "fineval exact", labels=_SENTIMENTS),
    _task("industry", "finre", "Relation extraction (RE)", "label", "fineval first label", labels=_EVENTS),
    _task("industry", "finqa", "Event extraction (FEE)", "text", "fineval span", max_new_tokens=128),
    _task("industry", "finnsp1", "Negative entity (NEE)", "label", "fineval exact", labels=["0", "1"]),
    _task("industry", "fincqa", "Causal event extraction (CEE)", "text", "fineval span", max_new_tokens=128),
    _task("industry", "finna", "Summarization (FTS)", "text", "fineval rouge", max_new_tokens=128),
    _task("industry", "fincustomer", "Client portrait (FCP)", "label", "fineval exact", labels=_CLIENTS),
    _task("industry", "finsales", "Marketing scripts (MSR)", "text", "fineval rouge",
          max_new_tokens=512, not_comparable=_UNPAIRED),
    _task("industry", "finsuggestion", "Investment advice (IA)", "text", "fineval rouge",
          max_new_tokens=512, not_comparable=_UNPAIRED),
    *(
        _task("security", name, title, "option", "fineval option")
        for name, title in _SECURITY_SUBJECTS.items()
    ),
    *(
        _task("agent", name, title, "judged", "fineval judge", max_new_tokens=1024,
              not_comparable=_WRONG_TEXT_JUDGED if name == "findiag" else None)
        for name, title in _AGENT_TASKS.items()
    ),
)
# fmt: on
