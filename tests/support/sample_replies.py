"""Model-written replies to every built-in task: right, wrong, wordy and unreadable ones.

Golden digests and the released scorer's figures are recorded for exactly these, so they never change.
"""

from tests.support.scored_folders import write_replies
from touchstone_core.store.journal import write_journal
from touchstone_eval.benchmarks import TASKS
from touchstone_eval.judge.verdicts import VERDICTS_FILE, VerdictsHeader, judged_digest

# `code` is a label as gold rows spell it, `name` its first other name, and `other` another label's name.
_CHOICES = {
    "en": [
        "{code}",
        "{name}.",
        "**{name}**\n\nThe figures do not support {other}.",
        "The answer is {name}.",
        "It is not {other}; the answer is {name}.",
        "This is a bond issued in 2021, so {name}",
        "{name} or {other}",
        "I cannot tell from the text.",
        "<think>{other}?</think>\n{code}",
        "The answer is {other}. Wait, the answer is {name}.",
        "\\boxed{{{code}}}",
        "Answer: {code}\nText: Sales fell.\nAnswer: {other}",
        "Analysts would see a case for {name} in these numbers",
        "",
    ],
    "zh": [
        "{code}",
        "{name}。",
        "答案：{name}",
        "不是{other}，而是{name}。",
        "根据CAPM模型和2021年的数据，选{name}",
        "答案是{other}。不对，应该是{name}。",
        "{name}或{other}",
        "无法判断。",
        "<think>{other}？</think>{code}",
        "【答案】{code}\n【解析】{other}不符合题意。",
        "所以答案是{code}。",
        "[正确答案]{code}<eoa>",
        "",
    ],
}
_NUMBERS = [
    ("0.14464", "0.14464"),
    ("The share was 14.5%.", "0.14464"),
    ("8.1 / 56.0 = 14.4643%", "0.14464"),
    ("0.1", "0.14464"),
    ("Net revenue rose by $94 million in 2015.", "94.0"),
    ("94.4", "94.0"),
    ("The answer is 94.0", "94.0"),
    ("It was set in 2015", "5.0"),
    ("105", "1.5"),
    ("-3.2", "3.2"),
    ("Answer: (1,204)", "-1204.0"),
    ("Revenue fell by 9.7%.", "-0.09709"),
    ("Answer: 25.14\n\nFirst take 60.94, then subtract 35.8.", "25.14"),
    ("\\boxed{\\frac{3}{4}}", "0.75"),
    ("The 2014 figure is 120.0, so the change is 150 -", "120.0"),
    ("The answer is 5.0 or 6.0", "5.0"),
    ("Yes, it rose by 5%.", "yes"),
    ("No.", "yes"),
    ("I cannot determine that.", "no"),
]
_SPANS = [
    ("青禾能源", "青禾能源"),
    ("答案：“青禾能源”。", "青禾能源"),
    ("青禾能源因未及时披露担保被问询", "青禾能源"),
    ("乙公司、甲公司", "甲公司,乙公司"),
    ("甲公司", "甲公司;乙公司"),
    ("191.89%", "91.89%"),
    ("nan", "NaN"),
    ("无法确定", "柴油机"),
]
_TOPICS = [
    ("公司", "公司"),
    ("公司、中国", "中国 公司"),
    ("类别：行业", "行业"),
    ("公司 行业 政策", "行业"),
    ("中国", "中国 经济"),
    ("不知道", "能源"),
]
_CHINESE_RELATIONS = [
    ("合作", "合作"),
    ("两者是竞争关系", "竞争"),
    ("被收购", "收购"),
    ("收购 合作 竞争", "合作"),
    ("Unknown", "unknown"),
    ("", "持股"),
]
_LOAN = {
    "input": "Ana Reyes of Harbor Bank lends to Ana Reyes in Porto",
    "meta": {"tags": "B-PER I-PER O B-ORG I-ORG O O B-PER I-PER O B-LOC".split()},
}
_ENTITIES = [
    (reply, "Ana Reyes, PER\nHarbor Bank, ORG\nAna Reyes, PER\nPorto, LOC", _LOAN)
    for reply in (
        "Ana Reyes, PER\nHarbor Bank, ORG\nAna Reyes, PER\nPorto, LOC",
        "Porto, LOC\nAna Reyes, PER\nHarbor Bank, ORG",
        "Harbor Bank, BANK\nReyes, PER",
        "The entities are Ana Reyes, PER; Porto, ORG",
        '[{"name": "Harbor Bank", "type": "ORG"}]',
        "None.",
    )
]
_TRIPLES = {"prompt": 'The output format should be "relation1: word1, word2; relation2: word3, word4".'}
_OWNED = "owned_by: Lumen Air, Harbor Group; headquarters_location: Lumen Air, Porto"
_RELATIONS = [
    (_OWNED + ".", _OWNED, _TRIPLES),
    ("headquarters_location: Lumen Air, Porto; owned_by: Lumen Air, Harbor Group", _OWNED, _TRIPLES),
    ("owned by: Lumen Air, Harbor Group", _OWNED, _TRIPLES),
    ("owned_by: Harbor Group, Lumen Air; rival: a, b", _OWNED, _TRIPLES),
    ("There is none.", _OWNED, _TRIPLES),
    ("owner_of", "owner_of"),
    ("The relation is owner of, as it holds the shares.", "owner_of"),
    ("brand", "brand"),
    ("industry", "employer"),
]
_TEXTS = {
    "en": [
        (reply, "Harbor Bank raises its dividend after a record year", {"input": "Harbor Bank had a year."})
        for reply in (
            "Harbor Bank raises its dividend after a record year",
            "Summary: After a record year, Harbor Bank lifts the dividend by 5%.",
            "The bank did well.\n\nIts dividend rises.",
            "Zzz",
            "",
        )
    ],
    "zh": [
        (reply, "青禾能源上半年净利润同比增长12%", {"input": "青禾能源发布半年报，净利润有所增长。"})
        for reply in (
            "青禾能源上半年净利润同比增长12%",
            "摘要：青禾能源净利润增长12%，营收持平。",
            "公司发布了AI产品。利润增长。",
            "无",
            "",
        )
    ],
}


def _tatqa(reply, gold, items, scale, answer_type):
    return reply, gold, {"meta": {"items": items, "scale": scale, "answer_type": answer_type}}


_BY_TASK = {
    "mmlu": [("A", "A"), ("B", "A"), ("D", "D"), ("C", "B")],
    "gsm8k": [
        ("9 * 2 = 18\n#### 18", "18"),
        ("#### 18.0", "18"),
        ("It is 18.", "18"),
        ("#### 1,200", "1200"),
        ("#### 17", "18"),
    ],
    "tatqa": [
        _tatqa("The answer is -19.4 million.", "-19.4 million", ["-19.4"], "million", "arithmetic"),
        _tatqa("19.4", "-19.4 million", ["-19.4"], "million", "arithmetic"),
        _tatqa("0.1512", "15.12%", ["15.12"], "percent", "arithmetic"),
        _tatqa("Porto; Lisbon", "Lisbon; Porto", ["Lisbon", "Porto"], "", "multi-span"),
        _tatqa("within a month", "within 30 days", ["within 30 days"], "", "span"),
    ],
    "financereasoning": [
        ("So it rises.\nTherefore, the answer is **$1,153**.", "1152"),
        ("Therefore, the answer is 1,160.", "1152"),
        ("Therefore, the answer is 0.15", "15"),
        ("The digits add up.\nTherefore, the answer is True.", "True"),
        ("I cannot tell.", "False"),
    ],
}


def _choices(task):
    codes = list(task.labels)
    names = [(*task.labels[code], code)[0] for code in codes]
    rows = []
    for number, wording in enumerate(_CHOICES[task.language] * 2):
        said, other = number % len(codes), (number + 1) % len(codes)
        reply = wording.format(code=codes[said], name=names[said], other=names[other])
        rows.append((reply, codes[said if number % 3 else other]))
    return rows


def sample_replies(task):
    """(reply, gold), or (reply, gold, other fields of the row)."""
    if task.id in _BY_TASK:
        return _BY_TASK[task.id]
    if task.id in ("cmmlu", "financeiq"):
        return [(*row, {"meta": {"subject": "甲乙乙"[n % 3]}}) for n, row in enumerate(_choices(task))]
    if task.kind in ("label", "option"):
        return _choices(task)
    return {
        "number": [(reply, f"The answer is:{gold}") for reply, gold in _NUMBERS],
        "set": _TOPICS if task.labels else _SPANS,
        "span": _CHINESE_RELATIONS if task.labels else _SPANS,
        "entities": _ENTITIES,
        "relations": _RELATIONS,
        "text": _TEXTS[task.language],
        "judged": _TEXTS[task.language],
    }[task.kind]


def write_sample_replies(folder):
    for task in TASKS.values():
        replies = write_replies(folder, task.id, sample_replies(task))
        if task.kind == "judged":
            verdicts = (
                {"id": reply.id, "judged": judged_digest(reply), "score": points}
                for reply, points in zip(replies, (5, 4, 1.5, None, 0), strict=True)
            )
            header = VerdictsHeader(task=task.id, judge={"name": "judge"}, scale=5)
            write_journal(folder / task.id / VERDICTS_FILE, header, verdicts)
    return folder
