"""What a prompt's question asks for, as far as that changes how a reply is read."""

import re
from dataclasses import dataclass, field

_ASKED = re.compile(r"(?:\b(?:question|q)|问题|题目) ?[:：]")
_CUE = re.compile(r"\s*(?:answer|assistant|a|答案|回答) ?[:：]?\s*\Z|<\|[^>]{1,30}>", re.I)
_LONGEST = 500
_PERCENT = re.compile(
    r"percent|%|portion|\b(?:rate|roi|margin|growth|yield|return)\b|百分|比例|比重|率|占|[增涨跌降]幅"
)
_YEAR = re.compile(r"\b(?:which|what) (?:\w+ )?year\b|^\W*when\b|哪一?年|何年|何时|年份")
_UNIT = re.compile(r"\bin (?:\S+ )?(thousand|million|billion)s?\b|多少(万|亿)")
POWERS = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12, "百": 2, "千": 3, "万": 4, "亿": 8}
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
    words: frozenset[str] = frozenset()

    @classmethod
    def of(cls, prompt: str) -> "NumberQuestion":
        """The question follows its label, or else is the last line, or the first where only that asks."""
        end = _CUE.sub("", prompt[-3 * _LONGEST :]).lower().strip()
        *labelled, text = _ASKED.split(end)
        if not labelled and len(end) > _LONGEST:
            first, text = prompt[:_LONGEST].lower().partition("\n")[0], end[-_LONGEST:].rpartition("\n")[2]
            text = first if "?" in first and "?" not in text else text
        text, unit = text[:_LONGEST], _UNIT.search(text)
        power = POWERS[unit[1] or unit[2]] if unit else 0
        return cls(bool(_PERCENT.search(text)), bool(_YEAR.search(text)), power, words_in(text))


def words_in(lower: str) -> frozenset[str]:
    return frozenset(re.findall(r"[a-z]{4,}|\d{4}|[\u4e00-\u9fff]", lower))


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
    def asks_false(self) -> bool:
        """Whether it asks which option is false or does not belong. Its last clause tells."""
        clauses = re.split(
            r"[,，。?？:：\n]|\. ", re.sub(r"(?i)choices|options|选项[:：]", "", self.stem[-300:])
        )
        asking = [clause for clause in clauses if len(re.findall(r"\w", clause)) > 2]
        return bool(asking and _ASKS_FALSE.search(asking[-1].lower()))
