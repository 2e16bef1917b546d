"""The publishers' files of the English sentence, headline and article datasets."""

import json
import math
import random
from collections.abc import Callable, Iterator, Sequence
from heapq import nsmallest
from importlib.resources import files
from itertools import groupby
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import Split
from touchstone_core.reading import as_text, read_json, read_records, read_text
from touchstone_eval.importer import instructions
from touchstone_eval.importer.entities import entity_lines
from touchstone_eval.importer.instructions import INSTRUCTIONS
from touchstone_eval.importer.origin import Draft, Origin, Remarks, file_origin, file_origins

_ANSWERED: tuple[Split, ...] = ("train", "validation", "eval")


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
            start = sum(len(positions[earlier]) for earlier in _ANSWERED[: _ANSWERED.index(split)])
            for number, position in enumerate(positions[split], start):
                drafts[position].key = number
                yield drafts[position]

        return Origin(split, paths, pick)

    if all(path.is_file() for path in paths):
        yield from map(origin, _ANSWERED)


def _lines(path: Path, fallback: str | None = None) -> list[tuple[str, str]]:
    """Each line that is not blank, and where it is."""
    lines = enumerate(read_text(path, fallback=fallback).split("\n"), 1)
    return [(line, f"{path}, line {number}") for number, line in lines if line.strip()]


def fpb(folder: Path) -> Iterator[Origin]:
    path = folder / "Sentences_50Agree.txt"

    def read() -> list[Draft]:
        parted = ((line.rpartition("@"), where) for line, where in _lines(path, "latin-1"))
        return [Draft(0, INSTRUCTIONS["fpb"], text, label, where) for (text, _, label), where in parted]

    return _flare_splits("fpb", [path], read)


def fiqa(folder: Path) -> Iterator[Origin]:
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
                yield Draft(0, instructions.FIQA.format(kind), text, label, f"{path}, item {key}")
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UserError(
            f"{path} is not FiQA's file: each item needs a 'sentence' and an 'info' list with "
            "'sentiment_score'. Download it again."
        ) from None


def headlines(folder: Path) -> Iterator[Origin]:
    path = folder / "headlines.csv"
    questions = list(instructions.HEADLINES.items())

    def origin(split: Split, part: slice) -> Origin:
        def read(_: Remarks) -> Iterator[Draft]:
            records = list(enumerate(read_records(path, ["News", *instructions.HEADLINES])))
            for position, record in records[part]:
                text, where = record.text("News"), record.where
                for key, (column, question) in enumerate(questions, position * len(questions)):
                    flag = record.text(column).strip()
                    yield Draft(key, question, text, {"0": "No", "1": "Yes"}.get(flag, flag), where)

        return Origin(split, [path], read)

    if path.is_file():
        yield from map(origin, _ANSWERED, (slice(7989), slice(7989, 9129), slice(9129, None)))


def fomc(folder: Path) -> Iterator[Origin]:
    """The publisher has three shuffles of one pool. FinBen uses the one with seed 5768."""

    def read(path: Path, _: Remarks) -> Iterator[Draft]:
        for number, record in enumerate(read_records(path, ["sentence", "label"])):
            code = record.text("label").strip()
            label = {"0": "dovish", "1": "hawkish", "2": "neutral"}.get(code, code)
            yield Draft(number, INSTRUCTIONS["fomc"], record.text("sentence"), label, record.where)

    name = "lab-manual-split-combine-{}-5768.xlsx"
    return file_origins(folder, {"train": name.format("train"), "eval": name.format("test")}, read)


def ner(folder: Path) -> Iterator[Origin]:
    def origin(split: Split, name: str, part: slice) -> Iterator[Origin]:
        if (folder / name).is_file():
            yield file_origin(split, folder / name, lambda path, _: _renumbered(_tagged(path)[part]))

    yield from origin("train", "FIN5.txt", slice(408))
    yield from origin("validation", "FIN5.txt", slice(408, None))
    yield from origin("eval", "FIN3.txt", slice(None))


def _renumbered(drafts: list[Draft]) -> list[Draft]:
    for number, draft in enumerate(drafts):
        draft.key = number
    return drafts


def _tagged(path: Path) -> list[Draft]:
    """The sentences of a CoNLL file that name a person, an organization or a place."""
    drafts = []
    lines = enumerate((line.split() for line in read_text(path).split("\n")), 1)
    for filled, group in groupby(lines, key=lambda line: bool(line[1])):
        sentence = list(group) if filled else []
        tags: list[str] = []
        for number, columns in sentence:
            if len(columns) != 4:
                raise UserError(f"{path}, line {number}: expected a word and three tags. Download it again.")
            place, _, kind = columns[-1].partition("-")
            continues = place == "I" and tags and tags[-1][2:] == kind
            tags.append(f"{'I' if continues else 'B'}-{kind}" if kind in ("PER", "ORG", "LOC") else "O")
        words = [columns[0] for _, columns in sentence]
        if answer := entity_lines(words, tags):
            where = f"{path}, line {sentence[0][0]}"
            drafts.append(Draft(0, INSTRUCTIONS["ner"], " ".join(words), answer, where, meta={"tags": tags}))
    return drafts


def finred(folder: Path) -> Iterator[Origin]:
    for split, name in zip(_ANSWERED, ("train", "dev", "test"), strict=True):
        sentences, triples = folder / f"{name}.sent", folder / f"{name}.tup"
        if sentences.is_file() and triples.is_file():
            yield Origin(split, [sentences, triples], _finred_reader(sentences, triples))


def _finred_reader(sentence_file: Path, triple_file: Path) -> Callable[[Remarks], Iterator[Draft]]:
    """FinGPT's prompts: two that extract for each sentence, and two that classify for each triple."""

    def read(_: Remarks) -> Iterator[Draft]:
        sentences, annotations = _lines(sentence_file), _lines(triple_file)
        if len(sentences) != len(annotations):
            raise UserError(
                f"{sentence_file} has {len(sentences):,} lines and {triple_file.name} has "
                f"{len(annotations):,}, so they cannot be paired. Download both again."
            )
        for number, ((text, _place), (line, where)) in enumerate(zip(sentences, annotations, strict=True)):
            triples = [[part.strip() for part in triple.split(" ; ")] for triple in line.split(" | ")]
            if any(len(triple) != 3 for triple in triples):
                raise UserError(f"{where}: expected 'head ; tail ; relation'. Download the file again.")
            answer = "; ".join(f"{relation}: {head}, {tail}" for head, tail, relation in triples)
            prompts = [(wording, answer) for wording in instructions.FINRED_EXTRACTION] + [
                (wording.format(head=head, tail=tail), relation)
                for head, tail, relation in triples
                for wording in instructions.FINRED_CLASSIFICATION
            ]
            for index, (instruction, output) in enumerate(prompts):
                yield Draft(f"{number}-{index}", instruction, text, output, where)

    return read


def djia(folder: Path) -> Iterator[Origin]:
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
                yield Draft(position, INSTRUCTIONS["djia"], text, day.text("Label"), day.where)

        return Origin(split, [path], read)

    if path.is_file():
        yield from (origin("train"), origin("eval"))


def edtsum(folder: Path) -> Iterator[Origin]:
    """EDT's articles, each summarized by its title: in a file a split, or the publisher's one large file."""

    def read(path: Path, _: Remarks) -> Iterator[Draft]:
        for number, record in enumerate(read_records(path, ["title", "text"])):
            text, title = record.text("text", ""), record.text("title", "")
            yield Draft(number, INSTRUCTIONS["edtsum"], text, title, record.where)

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
