"""The datasets of news: EDTSUM's articles to summarize, and DJIA's and AStock's moves to predict."""

import math
import random
from collections.abc import Iterator
from heapq import nsmallest
from pathlib import Path

from touchstone_core.formats.rows import Split
from touchstone_core.reading import read_records
from touchstone_eval.benchmarks.record import Dataset
from touchstone_eval.benchmarks.touchstone.common import STOCKS, SUMMARY, chinese, english, source
from touchstone_eval.benchmarks.touchstone.finder import Finder
from touchstone_eval.fetch.sources import HubSplit
from touchstone_eval.importer.origin import Draft, Origin, Remarks, file_origin, file_origins

# The first other name of a coded label is the one that the authors' scorer looks for.
_DJIA_MOVES = {
    "0": ("decrease", "decreases", "fall", "falls", "decline", "declines", "drop", "drops", "down"),
    "1": ("rise", "rises", "increase", "increases", "up"),
}
_ASTOCK_MOVES = {"0": ("下跌", "看跌", "跌"), "1": ("上涨", "看涨", "涨")}


def _edtsum(folder: Path) -> Iterator[Origin]:
    """EDT's articles, each summarized by its title: in a file a split, or the publisher's one large file."""

    def read(path: Path, _: Remarks) -> Iterator[Draft]:
        for number, record in enumerate(read_records(path, ["title", "text"])):
            text, title = record.text("text", ""), record.text("title", "")
            yield Draft(number, text, title, record.where)

    def drawn(split: Split) -> Origin:
        def draw(path: Path, remarks: Remarks) -> list[Draft]:
            remarks.lacks.append(
                "our own draw from EDT's articles, since FinBen's is not published as a list"
            )
            lottery = random.Random(0)
            usable = (draft for draft in read(path, remarks) if draft.input.strip() and draft.output.strip())
            chosen = nsmallest(10_000, usable, key=lambda _: lottery.random())
            held_out = math.ceil(len(chosen) / 5)
            return chosen[:held_out] if split == "eval" else chosen[held_out:]

        return file_origin(split, folder / "evaluate_news.json", draw)

    for suffix in (".json", ".jsonl", ".csv"):
        yield from file_origins(folder, {"train": f"train{suffix}", "eval": f"test{suffix}"}, read)
    if (folder / "evaluate_news.json").is_file():
        yield from (drawn("train"), drawn("eval"))


EDTSUM = Dataset(
    task=english("edtsum", "EDTSUM", "flare-edtsum", SUMMARY, "text", "summary", max_new_tokens=256),
    source=source(
        "edtsum",
        "EDT, Zhou et al. 2021, as FinBen selected it",
        "see its page on the hub",
        hub=(
            HubSplit("TheFinAI/flare-edtsum", "eval", 2000, "e37154379a3162faf9d7b7a9cd1d582f2ae19adb"),
            HubSplit("TheFinAI/edtsum_train", "train", 8000),
        ),
    ),
    find=Finder(_edtsum),
    instruction="You are given a text that consists of multiple sentences. Your task is to perform "
    "abstractive summarization on this text. Use your understanding of the content to express the main ideas "
    "and crucial details in a shorter, coherent, and natural sounding text.",
    sizes={"train": 8000, "eval": 2000},
)


def _djia(folder: Path) -> Iterator[Origin]:
    path = folder / "Combined_News_DJIA.csv"

    def origin(split: Split) -> Origin:
        def read(remarks: Remarks) -> Iterator[Draft]:
            from numpy.random import RandomState

            days = list(read_records(path, ["Label", "Top1"]))
            columns = [f"Top{rank}" for rank in range(1, 26) if days and f"Top{rank}" in days[0]]
            if len(columns) < 25:
                remarks.lacks.append(f"{len(columns)} of each day's 25 headlines")
            if len(days) != 1989:
                remarks.lacks.append(f"drawn from {len(days):,} days, not 1,989, so the split differs")
            # What scikit-learn's train_test_split(test_size=0.2, random_state=42) draws.
            order = RandomState(42).permutation(len(days)).tolist()
            held_out = math.ceil(len(days) * 0.2)
            for position in order[:held_out] if split == "eval" else order[held_out:]:
                day = days[position]
                news = ((column, day.text(column).strip()) for column in columns)
                text = "\n".join(f"{column}: {headline}" for column, headline in news if headline)
                yield Draft(position, text, day.text("Label"), day.where)

        return Origin(split, [path], read)

    if path.is_file():
        yield from (origin("train"), origin("eval"))


DJIA = Dataset(
    task=english(
        "djia", "DJIA", "DJIA_stock_prediction", STOCKS, "label", "digit, else word", labels=_DJIA_MOVES
    ),
    source=source(
        "djia",
        "Daily News for Stock Market Prediction, Aaron7Sun 2016",
        "see its page on Kaggle",
        by_hand="Download Combined_News_DJIA.csv from https://www.kaggle.com/datasets/aaron7sun/stocknews "
        "and put it in {folder}. The copy that could be pinned keeps only 3 of each day's 25 headlines.",
    ),
    find=Finder(_djia),
    instruction="Please predict the next rise or fall of DJIA Adj based on the next input of the day's 25 "
    "most popular news items. Answer 1 for a rise or no change, or 0 for a decrease. Give the digit only.",
    sizes={"train": 1591, "eval": 398},
    eval_digest="60c5900d56993b5b",
    published_note="The label is the same day's move. The split is inferred from the paper's two examples.",
)


def _astock(folder: Path) -> Iterator[Origin]:
    names: dict[Split, str] = {"train": "train.csv", "validation": "val.csv", "eval": "test.csv"}
    return file_origins(folder, names, _stock_news)


def _stock_news(path: Path, remarks: Remarks) -> Iterator[Draft]:
    """The file's own `label` has three classes and is not the paper's, which compares two prices."""
    for number, record in enumerate(read_records(path, ["text_a", "original_price", "close5"])):
        try:
            change = float(record.text("close5")) - float(record.text("original_price"))
        except ValueError:
            change = math.nan
        if math.isnan(change):
            remarks.drop("a price is missing", record.where)
        else:
            label = "1" if change >= 0 else "0"
            yield Draft(number, record.text("text_a"), label, record.where)


ASTOCK = Dataset(
    task=chinese(
        "astock", "AStock", "stockA_prediction", STOCKS, "label", "name, else digit", labels=_ASTOCK_MOVES
    ),
    source=source("astock", "Astock, Zou et al. 2022"),
    find=Finder(_astock),
    instruction="在考量了公司的相关公告之后,请根据新闻对股票数据的影响对该公司股票的表现进行分类。"
    "预测五个交易日后的收盘价：0表示下跌，1表示上涨或持平。只输出一个数字。",
    sizes={"train": 11815, "validation": 1477, "eval": 1477},
    published_note="The label is our reading of the paper: "
    "the fifth day's close is not below the first price.",
)
