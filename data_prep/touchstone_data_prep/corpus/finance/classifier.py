"""A linear classifier of finance text, and the step that keeps only what it accepts."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from datatrove.data import Document
from datatrove.pipeline.base import PipelineStep
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.svm import LinearSVC

from touchstone_data_prep.corpus.ledger import NO_CLASSIFIER, Ledger
from touchstone_data_prep.corpus.phases.steps import excerpt

# Words alone teach a classifier the style of the few sources that it sees: all that is unlike its
# encyclopedia passes for finance. These model-written terms mean the same in a source that it has not seen.
_ENGLISH = """
    accounting acquisition amortization annuity asset audit auditor bank banking bankruptcy bond borrower
    borrowing broker budget capital cash collateral commodity corporation credit creditor currency debt
    default deficit deposit depreciation derivative dividend earning economic economy equity exchange expense
    export finance financial financing fiscal fund funding gdp hedge income inflation insurance insurer
    investment investor issuer lender lending liability liabilities liquidity loan market maturity merger
    monetary mortgage payment pension portfolio profit quarterly rate recession revenue securities
    shareholder stock stockholder subsidiary subsidiaries tariff tax trading transaction treasury
    unemployment valuation volatility yield
"""
_CHINESE = """
    金融 银行 央行 货币 利率 汇率 利息 贷款 存款 信贷 借款 债券 债务 债权 负债 资产 资本 资金 融资 投资 证券
    股票 股份 股东 股权 股价 股市 持股 控股 市值 上市 基金 期货 期权 保险 保费 信托 担保 抵押 质押 外汇 票据
    结算 清算 支付 交易 财务 财政 预算 会计 审计 税收 纳税 税率 税务 关税 利润 净利 盈利 亏损 收益 营收 收入
    成本 分红 业绩 同比 环比 通胀 物价 价格 经济 市场 贸易 公司 企业 董事 并购 收购 重组 破产 现金 金额 亿元
    万元 涨停 跌停 减持 增持 證券 銀行 貨幣 貸款 債券 資產 資本 投資 股東 保險 財務 經濟 市場 企業 利潤
"""
_TERMS = frozenset((*_ENGLISH.split(), *(f"{word}s" for word in _ENGLISH.split()), *_CHINESE.split()))
# An English word, or any two Chinese characters in a row, which needs no word splitter.
_WORD = re.compile(r"(?=([\u3400-\u9fff]{2}|(?<![a-z])[a-z]{2,}))")
_HASHING = HashingVectorizer(analyzer=iter, n_features=2**18, alternate_sign=False, binary=True)
_TERM_WEIGHT = 10
PASSAGE_CHARACTERS = {"zh": 400, "en": 1000}
_PASSAGES = 8
_DOCUMENTS_AT_ONCE = 64


class Features(NamedTuple):
    """A sparse row for each passage, and how many passages each document has."""

    rows: Any
    counts: list[int]

    @staticmethod
    def joined(parts: list["Features"]) -> "Features":
        rows = sparse.vstack([part.rows for part in parts], format="csr")
        return Features(rows, [count for part in parts for count in part.counts])


def features(documents: list[Document]) -> Features:
    """Of a few passages across each document, so that a long one costs no more than a short one."""
    words, counts = [], []
    for document in documents:
        text, length = document.text, PASSAGE_CHARACTERS[document.metadata["language"]]
        counts.append(count := min(_PASSAGES, max(1, len(text) // length)))
        starts = (len(text) * number // count for number in range(count))
        words += [_WORD.findall(text[start : start + length].lower()) for start in starts]
    shares = [[sum(map(_TERMS.__contains__, each)) / max(len(each), 1)] for each in words]
    return Features(sparse.hstack([_HASHING.transform(words), _TERM_WEIGHT * np.sqrt(shares)], "csr"), counts)


def fit(found: Features, is_finance: np.ndarray, sources: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The weights and then the intercept. Both domains count the same, as do the sources within one."""
    labels, names = (
        np.repeat(each[chosen], np.array(found.counts)[chosen]) for each in (is_finance, sources)
    )
    passages = Counter(zip(labels.tolist(), names.tolist(), strict=True))
    in_domain = Counter(label for label, _ in passages)
    weights = [
        1 / passages[label, name] / in_domain[label] for label, name in zip(labels, names, strict=True)
    ]
    model = LinearSVC(C=3, dual=False, intercept_scaling=10)
    model.fit(found.rows[np.repeat(chosen, found.counts)], labels, weights)
    return np.append(model.coef_, model.intercept_)


def scores(found: Features, weights: np.ndarray) -> np.ndarray:
    """For each document, the sum over its passages. Above 0 is finance."""
    documents = np.repeat(np.arange(len(found.counts)), found.counts)
    return np.bincount(documents, found.rows @ weights[:-1] + weights[-1])


class KeepFinance(PipelineStep):  # type: ignore[misc]
    type, name = "FILTER", "finance"

    def __init__(self, sources: set[str], ledger: Ledger, classifiers: Path) -> None:
        super().__init__()
        self._sources, self._ledger = sources, ledger
        with np.load(classifiers) as saved:
            self._weights = dict(saved)

    def run(self, data: Iterable[Document], rank: int = 0, world_size: int = 1) -> Iterator[Document]:
        rest = iter(data)
        while batch := list(islice(rest, _DOCUMENTS_AT_ONCE)):
            judged = {at: each for at, each in enumerate(batch) if each.metadata["source"] in self._sources}
            reasons: dict[int, str | None] = dict.fromkeys(judged, NO_CLASSIFIER)
            for language, weights in self._weights.items():
                if places := [at for at, each in judged.items() if each.metadata["language"] == language]:
                    found = scores(features([batch[at] for at in places]), weights)
                    for at, score in zip(places, found, strict=True):
                        reasons[at] = None if score > 0 else "not finance"
            for at, document in enumerate(batch):
                if reason := reasons.get(at):
                    example = excerpt(document.text) if self._ledger.wants_example(self.name, reason) else ""
                    self._ledger.drop(self.name, reason, document.id, excerpt=example)
                else:
                    yield document
