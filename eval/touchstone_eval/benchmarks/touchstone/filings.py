"""FinQA and ConvFinQA: questions on a page of a company's filing, laid out as FinBen lays them out."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from touchstone_core.formats.rows import Split
from touchstone_core.reading import Record, read_records
from touchstone_eval.benchmarks.record import Dataset, Grouping
from touchstone_eval.benchmarks.touchstone.common import QUESTIONS, english, source
from touchstone_eval.benchmarks.touchstone.finder import Finder
from touchstone_eval.benchmarks.touchstone.gold_programs import to_python
from touchstone_eval.benchmarks.touchstone.prompted import is_prompted, task_folders
from touchstone_eval.importer.origin import Draft, Origin, Remarks, file_origins

_PAGE = ["pre_text", "post_text", "table"]
_HISTORY = "\nConversations: "
_QUESTION = "\nQuestion: "
_PLACEHOLDER = re.compile(r"\{answer\d+\}")
_OPEN_TURN = re.compile(r"^q\d+: (.*?) ?\{answer\d+\}", re.MULTILINE)
_ANSWER_CUE = "The answer is:"


def _finqa(folder: Path) -> Iterator[Origin]:
    names: dict[Split, str] = {"train": "train.json", "validation": "dev.json", "eval": "test.json"}
    for place in (folder, folder / "dataset"):
        yield from file_origins(place, names, _questions)


def _convfinqa(folder: Path) -> Iterator[Origin]:
    """The publisher's test split has no answers. FinBen's test split is the publisher's dev."""
    for place in (folder, folder / "data"):
        yield from file_origins(place, {"train": "train.json", "eval": "dev.json"}, _conversations)


def _questions(path: Path, _: Remarks) -> Iterator[Draft]:
    for number, record in enumerate(read_records(path, [*_PAGE, "qa"])):
        try:
            table = ("|" + "|".join(cells) + "|" for cells in record["table"])
            page = "\n".join([" ".join(record["pre_text"]), *table, " ".join(record["post_text"])])
            text, answer = page + _QUESTION + record["qa"]["question"], _spelt(record["qa"]["exe_ans"])
        except (KeyError, TypeError):
            raise _not_published(record, "'qa' with 'question' and 'exe_ans'") from None
        yield Draft(number, text, answer, record.where, program=_program(record["qa"].get("program"), record))


def _conversations(path: Path, _: Remarks) -> Iterator[Draft]:
    number = 0
    for record in read_records(path, [*_PAGE, "annotation"]):
        try:
            page = " ".join([*record["pre_text"], _html(record["table"]), *record["post_text"]])
            annotation = record["annotation"]
            turns = list(zip(annotation["dialogue_break"], annotation["exe_ans_list"], strict=True))
        except (KeyError, TypeError, ValueError):
            raise _not_published(record, "'annotation' with an answer for each 'dialogue_break'") from None
        history, programs = "", dict(enumerate(annotation.get("turn_program") or ()))
        for turn, (question, answer) in enumerate(turns):
            text = f"{page}{_HISTORY}{history}{_QUESTION}{question}"
            yield Draft(
                number, text, _spelt(answer), record.where, program=_program(programs.get(turn), record)
            )
            history += f"\nq{turn}: {question} {_spelt(answer)}"
            number += 1


def _program(program: object, record: Record) -> str | None:
    return None if program is None else to_python(str(program), record["table"])


def _gold_programs(
    find: Callable[[Path], Iterator[Origin]], dataset: Dataset, raw: Path
) -> Iterator[tuple[str, str]]:
    """Only the publisher's file has them, whichever copy the rows were imported from."""
    for origin in (origin for folder in task_folders(raw, dataset) for origin in find(folder)):
        if origin.split == "train" and not is_prompted(origin.files[0]):
            yield from ((draft.input, draft.program) for draft in origin.read(Remarks()) if draft.program)


def _spelt(answer: Any) -> str:
    """Python's own spelling, `688.0` and `1e-05`, which the authors' scorer searches replies for."""
    return "" if answer is None else str(answer)


def _html(table: Sequence[Sequence[str]]) -> str:
    rows = ("".join(f"<td>{cell}</td>" for cell in (number, *cells)) for number, cells in enumerate(table, 1))
    return "<table class='wikitable'>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"


def _not_published(record: Record, needs: str) -> Exception:
    return record.error(f"expected lists of text and {needs}, as the publisher has. Download the file again.")


def _page_of(text: str) -> str:
    return text.partition(_HISTORY)[0].partition(_QUESTION)[0]


def _bare_answer(output: str) -> str:
    return re.sub(rf"(?i)^\s*{_ANSWER_CUE}", "", output).strip()


def _cued(_: Split, answer: str) -> str | None:
    """The authors' scorer takes what follows the cue as the gold answer."""
    bare = _bare_answer(answer)
    return _ANSWER_CUE + bare if re.search(r"(?i)\d|^(yes|no)$", bare) else None


def _fill_earlier_answers(_: Split, drafts: Iterable[Draft], remarks: Remarks) -> Iterator[Draft]:
    """FinBen's ConvFinQA rows hold `{answer0}` for an earlier answer, which that turn's own row has."""
    turns = [(draft, _conversation(draft.input)) for draft in drafts]
    answers = {asked: _bare_answer(draft.output) for draft, asked in reversed(turns)}
    for draft, asked in turns:
        # Two conversations on one page can open alike, so the nearest earlier row wins.
        answers[asked] = _bare_answer(draft.output)
        earlier = [answers.get(asked[:length], "") for length in range(2, len(asked))]
        between = _PLACEHOLDER.split(draft.input)
        if len(between) != len(earlier) + 1 or not all(earlier):
            remarks.drop("an earlier answer of the conversation is not in the file", draft.where)
            continue
        draft.input = "".join(text + answer for text, answer in zip(between, [*earlier, ""], strict=True))
        yield draft


def _conversation(text: str) -> tuple[str, ...]:
    """The page, each earlier question that waits for its answer, and the question now asked."""
    questions = [*_OPEN_TURN.findall(text), text.rpartition(_QUESTION)[2].removesuffix("\nAnswer:")]
    return (_page_of(text), *(question.strip() for question in questions))


FINQA = Dataset(
    task=english(
        "finqa",
        "FinQA",
        "flare-finqa",
        QUESTIONS,
        "number",
        "gold as pattern",
        max_new_tokens=512,
        gold_decimals=5,
    ),
    source=source("finqa", "FinQA, Chen et al. 2021", "MIT"),
    find=Finder(_finqa),
    gold_programs=partial(_gold_programs, _finqa),
    instruction="Please answer the given financial question based on the context.",
    sizes={"train": 6251, "validation": 883, "eval": 1147},
    grouping=Grouping.by_text(_page_of),
    gold=_cued,
)
CONVFINQA = Dataset(
    task=english(
        "convfinqa",
        "ConvFinQA",
        "flare-convfinqa",
        QUESTIONS,
        "number",
        "gold as pattern",
        max_new_tokens=512,
        gold_decimals=5,
    ),
    source=source("convfinqa", "ConvFinQA, Chen et al. 2022", "MIT"),
    find=Finder(_convfinqa, finish=_fill_earlier_answers, unused="test.json"),
    gold_programs=partial(_gold_programs, _convfinqa),
    instruction="In the context of this series of interconnected finance-related queries and the additional "
    "information provided by the pretext, table data, and posttext from a company's financial filings, "
    "please provide a response to the final question. This may require extracting information from the "
    "context and performing mathematical calculations. Please take into account the information "
    "provided in the preceding questions and their answers when formulating your response:",
    sizes={"train": 8890, "validation": 2210, "eval": 1490},
    grouping=Grouping.by_text(_page_of, in_prompt=r"(?s)\A(.+?)\n(?:Conversations|Question):"),
    gold=_cued,
)
