"""What a prompt's question asks for, as far as that changes how a reply is read."""

import re
from dataclasses import dataclass, field

_ASKED = re.compile(r"(?:\b(?:question|q)|问题|题目) ?[:：]")
_CUE = re.compile(r"\s*(?:answer|assistant|a|答案|回答) ?[:：]?\s*\Z|<\|[^>]{1,30}>", re.I)
_LONGEST = 500
_PERCENT = re.compile(
    r"percent|%|portion|what share|\b(?:rate|roi|margin|growth|yield|return)\b"
    r"|百分|比例|比重|率|占|[增涨跌降]幅"
)
_WHEN = re.compile(r"\b(?:which|what) (?:\w+ )?year\b|^\W*when\b|哪一?年|何年|何时|年份")
# A question that gives a ratio or an amount, as "if the payout ratio is 40%" does, may ask for money.
_RATIO = re.compile(
    r"\A(?!.*(?:\$|\d%|\d\.\d|\bif\b)).*(?:\b(?:ratio|turnover)\b|\bwhat (?:percent|share)|as a %|% margin)"
)
_CHANGE = re.compile(
    r"chang|[ie]n?crease|differen|gr[eo]w|declin|\b(?:more|less|r[io]se|f[ae]ll)\b|[增减变差涨跌]"
)
YEAR = re.compile(r"(?<![\d$.,])(?:19|20)\d\d(?![.,]?\d)")
_UNIT = re.compile(r"(?:(?:\bin |\()(?:[^\s\d]+ )?|\b(?=\w+s\b))(thousand|million|billion)|多少(万|亿)")
POWERS = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12, "百": 2, "千": 3, "万": 4, "亿": 8}
_WORD = re.compile(
    r"\b(?!(?:the|and|for|what|was|are|were|how|much|many|did|does|from|that|this|with|usd|round|answer"
    r"|(?:thousand|[mb]illion|unit|decimal|place)s?)\b)[a-z]{3,6}|(?:19|20)\d\d|[\u4e00-\u9fff]"
)
_OPTION = re.compile(r"(?<![A-Za-z\d])[(（]?([A-H])[.:：、．)）]")
_ASKS_FALSE = re.compile(
    r"\b(?:not|except|incorrect|false|inaccurate|least)\b|错误|有误|[无毋][需须关]|除外|除了|没有"
    r"|不(?!同|动产|良|确定|变|考虑|足|超过|低于|高于|少于|断|仅)"
)


@dataclass(frozen=True)
class NumberQuestion:
    percent: bool = False
    year: bool = False
    # The power of ten of the unit that it asks for, as in "in USD millions".
    power: int = 0
    # These are of the sentence that asks, without the definitions that follow it.
    words: frozenset[str] = frozenset()
    change: bool = True
    ratio: bool = False
    # From the first year that it names to the last.
    years: range = range(0)

    @classmethod
    def of(cls, prompt: str) -> "NumberQuestion":
        """The question follows its label, or else is the last line, or the first where only that asks."""
        end = _CUE.sub("", prompt[-3 * _LONGEST :]).lower().strip()
        *labelled, text = _ASKED.split(end)
        if not labelled and "question:" in prompt.lower():
            text = prompt.lower().rpartition("question:")[2]
        elif not labelled and len(end) > _LONGEST:
            first, text = prompt[:_LONGEST].lower().partition("\n")[0], end[-_LONGEST:].rpartition("\n")[2]
            text = first if "?" in first and "?" not in text else text
        text = text[:_LONGEST]
        unit = _UNIT.search(text)
        power = POWERS[unit[1] or unit[2]] if unit else 0
        asking = next((part for part in re.findall(r"(?:[^.?]|\.\S)*[.?]", text) if part[-1] == "?"), text)
        # A long prompt's last line that asks nothing may be a part of the filing.
        asking = asking if labelled or "?" in asking or len(end) <= _LONGEST else ""
        years = [int(year) for year in YEAR.findall(asking)]
        return cls(
            percent=bool(_PERCENT.search(text)),
            year=bool(_WHEN.search(text)),
            power=power,
            words=words_in(re.sub(r"\(using.*?\)", "", asking)),
            ratio=not unit and bool(_RATIO.search(asking)),
            change=not asking or bool(_CHANGE.search(asking)),
            years=range(min(years), max(years) + 1) if years else range(0),
        )

    def share_in(self, lower: str) -> float:
        """The share of its words that a text has."""
        return len(words_in(lower) & self.words) / max(1, len(self.words))

    def is_about_other_years(self, lower: str) -> bool:
        # A fiscal year may end early in the next one.
        years = [int(year) for year in YEAR.findall(re.sub(r"(?:jan|feb)\S* \d\d?, \d{4}", "", lower))]
        return bool(years and self.years) and not any(year in self.years for year in years)


def words_in(lower: str) -> frozenset[str]:
    """Those that tell a subject, cut to six letters so that an ending does not count."""
    return frozenset(_WORD.findall(lower))


@dataclass(frozen=True)
class Asking:
    """How a question with options is put."""

    # It asks which option is false, so that calling one false chooses it.
    false: bool = False
    # Its last words before the blank, which a reply may repeat and complete.
    lead_in: str = ""


@dataclass(frozen=True)
class OptionQuestion:
    stem: str = ""
    options: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, prompt: str) -> "OptionQuestion":
        """The options are the prompt's last run of letters from A on, each with a text."""
        runs: list[list[re.Match[str]]] = [[]]
        for mark in _OPTION.finditer(prompt):
            if mark[1] == "A":
                runs.append([])
            if mark[1] == chr(ord("A") + len(runs[-1])):
                runs[-1].append(mark)
        for run in reversed(runs):
            ends = [*(mark.start() for mark in run[1:]), len(prompt)]
            texts = {m[1]: prompt[m.end() : end].strip(" ,\n") for m, end in zip(run, ends, strict=False)}
            if len(texts) > 1 and all(texts.values()):
                return cls(
                    prompt[: run[0].start()], {k: text.partition("\n")[0] for k, text in texts.items()}
                )
        return cls(prompt)

    @property
    def asking(self) -> Asking:
        """Its last clause tells."""
        stem = re.sub(r"(?i)choices|options|选项[:：]", "", self.stem[-300:]).lower()
        clauses = [
            part for part in re.split(r"[,，。?？:：\n]|\. ", stem) if len(re.findall(r"\w", part)) > 2
        ]
        last = clauses[-1] if clauses else ""
        lead_in = re.search(r"([\u4e00-\u9fff]{3})[\W_]*\Z", last)
        return Asking(bool(_ASKS_FALSE.search(last)), lead_in[1] if lead_in else "")
