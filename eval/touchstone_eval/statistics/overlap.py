"""ROUGE and BLEU, as `strict` and as the papers compute them."""

import logging
import math
import re
import unicodedata
import warnings
from collections import Counter
from functools import cache, lru_cache
from importlib.metadata import version
from typing import Any

from rapidfuzz.distance import LCSseq

from touchstone_eval.statistics.metrics import BLEU_ORDERS, f1

_CJK = "\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U0002ffff"
_TOKEN = re.compile(rf"[{_CJK}]|[^\W_{_CJK}]+")
ROUGES = ("rouge1", "rouge2", "rougeL")


def tokenize(text: str) -> list[str]:
    """Each Chinese character, and each other run of letters and digits. On ASCII, rouge-score's own split."""
    return _TOKEN.findall(unicodedata.normalize("NFKC", text).lower())


def rouge_l(reply: list[str], gold: list[str]) -> float:
    """The libraries fill the whole table of this in Python, which takes most of a suite's scoring time."""
    return f1(len(gold), len(reply), LCSseq.similarity(reply, gold)) if reply and gold else 0.0


class _Pretokenized:
    @staticmethod
    def tokenize(tokens: list[str]) -> list[str]:
        return tokens


@cache
def _rouge_scorer() -> Any:
    from rouge_score.rouge_scorer import RougeScorer

    return RougeScorer(["rouge1", "rouge2"], tokenizer=_Pretokenized())


def strict_rouge(reply: str, gold: str) -> dict[str, float]:
    said, wanted = tokenize(reply), tokenize(gold)
    if said == wanted and reply:
        # A one-word reference has no bigram, and would score 0 against itself.
        return dict.fromkeys(ROUGES, 1.0)
    scores = _rouge_scorer().score(wanted, said)
    return {name: float(score.fmeasure) for name, score in scores.items()} | {"rougeL": rouge_l(said, wanted)}


@cache
def _bleu_scorer(language: str) -> Any:
    from sacrebleu import BLEU

    # Given references, it can state its signature before it has scored anything.
    return BLEU(tokenize="zh" if language == "zh" else "13a", force=True, references=[["-"]])


def bleu_counts(reply: str, gold: str, language: str) -> dict[str, float]:
    score = _bleu_scorer(language).corpus_score([reply], [[gold]])
    matched = {f"matched:{order}": score.counts[order - 1] for order in BLEU_ORDERS}
    grams = {f"grams:{order}": score.totals[order - 1] for order in BLEU_ORDERS}
    return {**matched, **grams, "gold length": score.ref_len}


def strict_signatures(language: str) -> dict[str, str]:
    rouge = (
        f"F, mean over rows, as rouge-score {version('rouge-score')}; tokens: Chinese characters and "
        "lower-cased words, no stemming"
    )
    return dict.fromkeys(ROUGES, rouge) | {
        "bleu": f"corpus, sacrebleu {_bleu_scorer(language).get_signature()}"
    }


@cache
def _jieba_and_rouge() -> tuple[Any, Any]:
    with warnings.catch_warnings():
        # Both have invalid escapes in their source, and jieba imports pkg_resources.
        warnings.simplefilter("ignore")
        import jieba
        from rouge_chinese import Rouge

    jieba.setLogLevel(logging.CRITICAL)
    return jieba, Rouge(metrics=["rouge-1", "rouge-2"])


@lru_cache(maxsize=1 << 16)
def _cut(run: str) -> str:
    return " ".join(_jieba_and_rouge()[0].cut(run))


def paper_rouge(reply: str, gold: str) -> dict[str, float]:
    _, rouge = _jieba_and_rouge()
    # No word of jieba's spans a space, so each English word need be cut only once.
    said, wanted = (" ".join(map(_cut, re.findall(" |[^ ]+", text))) for text in (reply, gold))
    if not (said.strip() and wanted.strip()):
        return dict.fromkeys(ROUGES, 0.0)
    scores = rouge.get_scores(said, wanted)[0]
    # As the package splits them, where a blank line is an empty word.
    words = [
        [word for sentence in rouge.cut_sent(text) if sentence for word in sentence.split() or [""]]
        for text in (said, wanted)
    ]
    return {"rouge1": scores["rouge-1"]["f"], "rouge2": scores["rouge-2"]["f"], "rougeL": rouge_l(*words)}


def paper_bleu(reply: str, gold: str) -> float:
    """NLTK's `sentence_bleu` with smoothing method 3. Counting slices of the text is far quicker."""
    from nltk.translate.bleu_score import brevity_penalty

    product, unmatched_orders = 1.0, 0
    for order in BLEU_ORDERS:
        said, wanted = (
            Counter([text[at : at + order] for at in range(len(text) - order + 1)]) for text in (reply, gold)
        )
        matched = sum(min(said[gram], wanted[gram]) for gram in said.keys() & wanted.keys())
        if not matched and order == 1:
            return 0.0
        unmatched_orders += not matched
        product *= (matched or 0.5**unmatched_orders) / max(1, said.total())
    return float(brevity_penalty(len(gold), len(reply))) * math.pow(product, 1 / len(BLEU_ORDERS))


def paper_signatures() -> dict[str, str]:
    rouge = (
        f"F, mean over rows, as rouge-chinese {version('rouge-chinese')}; words by jieba {version('jieba')}"
    )
    bleu = f"mean of sentence BLEU over characters, smoothing method 3, as nltk {version('nltk')}"
    return dict.fromkeys(ROUGES, rouge) | {"bleu": bleu}
