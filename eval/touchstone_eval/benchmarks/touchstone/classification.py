"""The English sentiment and classification datasets, as FinBen builds them."""

import json
from collections.abc import Callable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import Split
from touchstone_core.reading import as_text, read_json, read_records
from touchstone_eval.benchmarks.record import Dataset, Grouping
from touchstone_eval.benchmarks.touchstone.common import CLASSIFICATION, SENTIMENT, english, source
from touchstone_eval.benchmarks.touchstone.finder import Finder
from touchstone_eval.fetch.sources import HubSplit
from touchstone_eval.importer.origin import ANSWERED, Draft, Origin, Remarks, file_origins, located_lines

_SENTIMENTS = ["positive", "negative", "neutral"]
_FIQA = "What is the sentiment of the following financial {}: Positive, Negative, or Neutral?"
# In flare's order, which is not the order of the publisher's columns: column, name, lead sentence.
_HEADLINE_TOPICS = (
    ("PriceOrNot", "Price or Not", "Consider whether the headline mentions the price of gold."),
    ("DirectionUp", "Direction Up", "Look for indications that the price of gold is increasing."),
    ("DirectionDown", "Direction Down", "Look for indications that the price of gold is decreasing."),
    ("DirectionConstant", "Direction Constant", "Look for indications that the price of gold is stable."),
    ("PastPrice", "PastPrice", "Consider whether the headline references past prices of gold."),
    ("FuturePrice", "FuturePrice", "Look for any mention of future gold prices."),
    ("PastNews", "PastNews", "Consider whether the headline discusses past events related to gold."),
    ("FutureNews", "FutureNews", "Look for any references to future events concerning gold."),
    ("AssetComparision", "Asset Comparision", "Consider if the headline compares gold with other assets."),
)
# The doubled full stop and the spelling are flare's.
_HEADLINE_QUESTIONS = {
    column: f"{lead}. Does the news headline indicate a {name} in the context of gold commodities? "
    "Your answer should be Yes or No."
    for column, name, lead in _HEADLINE_TOPICS
}


def _flare_splits(task: str, paths: Sequence[Path], read: Callable[[], list[Draft]]) -> Iterator[Origin]:
    """FinBen's shuffled splits, which flare_splits.json holds as positions in the publisher's files."""

    def origin(split: Split) -> Origin:
        def pick(_: Remarks) -> Iterator[Draft]:
            positions = json.loads(files(__package__).joinpath("flare_splits.json").read_bytes())[task]
            drafts, whole = read(), sum(map(len, positions.values()))
            if len(drafts) != whole:
                raise UserError(
                    f"{' and '.join(map(str, paths))}: found {len(drafts):,} rows, and the benchmark's "
                    f"split needs the publisher's {whole:,}. Download the data again."
                )
            start = sum(len(positions[earlier]) for earlier in ANSWERED[: ANSWERED.index(split)])
            for number, position in enumerate(positions[split], start):
                drafts[position].key = number
                yield drafts[position]

        return Origin(split, paths, pick)

    if all(path.is_file() for path in paths):
        yield from map(origin, ANSWERED)


def _fpb(folder: Path) -> Iterator[Origin]:
    path = folder / "Sentences_50Agree.txt"

    def read() -> list[Draft]:
        parted = ((line.rpartition("@"), where) for line, where in located_lines(path, "latin-1"))
        return [Draft(0, text, label, where) for (text, _, label), where in parted]

    return _flare_splits("fpb", [path], read)


FPB = Dataset(
    task=english("fpb", "FPB", "flare-fpb", SENTIMENT, "label", "first word", labels=_SENTIMENTS),
    source=source("fpb", "Financial PhraseBank, Malo et al. 2014", "CC BY-NC-SA 3.0 (non-commercial)"),
    find=Finder(_fpb),
    instruction="Analyze the sentiment of this statement extracted from a financial news article. "
    "Provide your answer as either negative, positive, or neutral.",
    sizes={"train": 3100, "validation": 776, "eval": 970},
    eval_digest="a87971045c6f0e71",
)


def _fiqa(folder: Path) -> Iterator[Origin]:
    paths = {kind: folder / f"task1_{kind}_ABSA_train.json" for kind in ("headline", "post")}

    def read() -> list[Draft]:
        return [draft for kind, path in paths.items() for draft in _fiqa_targets(path, kind)]

    return _flare_splits("fiqa-sa", list(paths.values()), read)


def _fiqa_targets(path: Path, kind: str) -> Iterator[Draft]:
    try:
        for key, item in read_json(path).items():
            for target in item["info"]:
                score = float(target["sentiment_score"])
                label = "negative" if score < -0.1 else "positive" if score >= 0.1 else "neutral"
                text = as_text(item["sentence"])
                yield Draft(0, text, label, f"{path}, item {key}", _FIQA.format(kind))
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UserError(
            f"{path} is not FiQA's file: each item needs a 'sentence' and an 'info' list with "
            "'sentiment_score'. Download it again."
        ) from None


FIQA = Dataset(
    task=english("fiqa-sa", "FiQA-SA", "fiqasa", SENTIMENT, "label", "first word", labels=_SENTIMENTS),
    source=source("fiqa-sa", "FiQA 2018, Maia et al."),
    find=Finder(_fiqa),
    instruction=_FIQA.format("post"),
    sizes={"train": 750, "validation": 188, "eval": 235},
    eval_digest="48f1ee2f2124092c",
    grouping=Grouping.by_text(),
)


def _headlines(folder: Path) -> Iterator[Origin]:
    path = folder / "headlines.csv"
    questions = list(_HEADLINE_QUESTIONS.items())

    def origin(split: Split, part: slice) -> Origin:
        def read(_: Remarks) -> Iterator[Draft]:
            records = list(enumerate(read_records(path, ["News", *_HEADLINE_QUESTIONS])))
            for position, record in records[part]:
                text, where = record.text("News"), record.where
                for key, (column, question) in enumerate(questions, position * len(questions)):
                    flag = record.text(column).strip()
                    yield Draft(key, text, {"0": "No", "1": "Yes"}.get(flag, flag), where, question)

        return Origin(split, [path], read)

    if path.is_file():
        yield from map(origin, ANSWERED, (slice(7989), slice(7989, 9129), slice(9129, None)))


HEADLINES = Dataset(
    task=english(
        "headlines",
        "Headlines",
        "flare-headlines",
        CLASSIFICATION,
        "label",
        "first word",
        labels=["Yes", "No"],
    ),
    source=source(
        "headlines", "Sinha and Khandait 2021", "CC BY-SA 3.0 by PIXIU's list; this copy is CC BY-NC 4.0"
    ),
    find=Finder(_headlines),
    sizes={"train": 71901, "validation": 10260, "eval": 20547},
    paper_sizes={"train": 71900, "validation": 10300, "eval": 20500},
    eval_digest="0ec1cf0ff9ce092c",
    grouping=Grouping.by_text(in_prompt=r"(?is)\byes\b[^\n]{0,40}?\bno\b[^\n]{0,200}\n(.+)"),
)


def _fomc(folder: Path) -> Iterator[Origin]:
    """The publisher has three shuffles of one pool. FinBen uses the one with seed 5768."""

    def read(path: Path, _: Remarks) -> Iterator[Draft]:
        for number, record in enumerate(read_records(path, ["sentence", "label"])):
            code = record.text("label").strip()
            label = {"0": "dovish", "1": "hawkish", "2": "neutral"}.get(code, code)
            yield Draft(number, record.text("sentence"), label, record.where)

    name = "lab-manual-split-combine-{}-5768.xlsx"
    return file_origins(folder, {"train": name.format("train"), "eval": name.format("test")}, read)


FOMC = Dataset(
    task=english(
        "fomc",
        "FOMC",
        "flare-fomc",
        CLASSIFICATION,
        "label",
        "first word",
        labels=["hawkish", "dovish", "neutral"],
    ),
    source=source("fomc", "Shah et al. 2023", "CC BY-NC 4.0 (non-commercial)"),
    find=Finder(_fomc),
    instruction="Review the sentence from a central bank's communiqué. Designate it as HAWKISH if it "
    "expresses a tightening of monetary policy, DOVISH if it reveals an easing of monetary policy, or "
    "NEUTRAL if the stance is detached. Your response should return only HAWKISH, DOVISH, or NEUTRAL.",
    sizes={"train": 1984, "eval": 496},
)

_LOANS: dict[Split, int] = {"train": 9417, "validation": 1345, "eval": 2691}
LENDINGCLUB = Dataset(
    task=english(
        "lendingclub",
        "LendingClub",
        "cra-lendingclub",
        CLASSIFICATION,
        "label",
        "first word",
        labels=["good", "bad"],
        metric="mcc",
    ),
    source=source(
        "lendingclub",
        "CALM, Feng et al. 2023",
        "none stated for the loan records",
        # The only copy on GitHub lacks 243 of the test rows.
        hub=tuple(HubSplit("daishen/cra-lendingclub", split, rows) for split, rows in _LOANS.items()),
    ),
    # It is published as prompts.
    find=Finder(),
    instruction="Assess the client's loan status based on the following loan records from Lending Club. "
    "Respond with only 'good' or 'bad', and do not provide any additional information. For instance, 'The "
    "client has a stable income, no previous debts, and owns a property.' should be classified as 'good'.",
    sizes=_LOANS,
    note="'Last Payment Amount' in the input largely gives the outcome away.",
)
