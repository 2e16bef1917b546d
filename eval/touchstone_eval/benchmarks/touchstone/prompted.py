"""Files whose rows are already prompts: the authors' instruction/input/output, FinBen's flare, and PIXIU."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import Split
from touchstone_core.reading import RECORD_SUFFIXES, Record, as_text, format_suffix, read_records
from touchstone_eval.benchmarks.record import Dataset
from touchstone_eval.importer.origin import Draft, Origin, Remarks, first_record, is_unanswered
from touchstone_eval.task import Task

_PROMPT_KEYS = ("instruction", "input", "query", "conversations")
_OTHER_ANSWER_KEYS = ("answer", "label", "response", "target")
_SPLIT_IN_NAME = re.compile(
    r"(?:^|[-_. ])(train|validation|valid|val|dev|eval|test)(?:_data|_list)?(-\d+-of-\d+(?:-\w+)?)?$"
)
_SCAFFOLD = re.compile(r"\s*\n\s*(?:Text|Context): ?")
# PIXIU's early files of these two ask each row ten times, in ten wordings.
_TEN_WORDINGS = ("fiqa-sa", "ner")


def task_folders(raw: Path, dataset: Dataset) -> list[Path]:
    """Named by our id or as the authors name it, also under their `EN-benchmark` and its Chinese twin."""
    task, parents = dataset.task, [raw, *sorted(raw.glob("*[Bb]enchmark"))]
    names = dict.fromkeys([task.id, task.original_folder or task.id, *dataset.other_folders])
    folders = [parent / name for parent in parents for name in names if (parent / name).is_dir()]
    return [path for path in folders if path.name != "finqa" or _finqa_language(path) == task.language]


def _finqa_language(folder: Path) -> str:
    """The authors' `finqa` is the Chinese dataset and ours the English one, so look inside."""
    for path in _data_files(folder):
        record = first_record(path, *_PROMPT_KEYS)
        if path.name.endswith("_list.json") or (record and re.search(r"[一-鿿]{4}", str(record.fields))):
            return "zh"
    return "en"


def _data_files(folder: Path) -> list[Path]:
    paths = sorted(folder.glob("[!.~]*"))
    return [path for path in paths if path.is_file() and format_suffix(path) in RECORD_SUFFIXES]


def is_prompted(path: Path) -> bool:
    return first_record(path, "instruction", "output", "query", "conversations") is not None


def in_authors_form(origin: Origin) -> bool:
    return first_record(origin.files[0], "output") is not None


def prompted_origins(folder: Path, dataset: Dataset, ignore: set[Path]) -> list[Origin]:
    """The files in `folder` whose names say their split."""
    named: dict[str, list[list[Path]]] = defaultdict(list)
    for name, paths in _named_files(folder, dataset.task, ignore):
        named[name if name in ("train", "test", "eval") else "valid"].append(paths)
    for copies in named.values():
        if len({_stem(paths[0]) for paths in copies}) > 1:
            names = " and ".join(paths[0].name for paths in copies)
            raise UserError(f"{folder} has several files for one split: {names}. Keep one.")
    origins = {name: [_origin(dataset, paths) for paths in copies] for name, copies in named.items()}
    splits = _splits(dataset, origins)
    return [replace(origin, split=splits[name]) for name in splits for origin in origins.get(name, [])]


def _stem(path: Path) -> str:
    return path.name.lower().rpartition(format_suffix(path))[0]


def _named_files(folder: Path, task: Task, ignore: set[Path]) -> Iterator[tuple[str, list[Path]]]:
    shards: dict[str, list[Path]] = defaultdict(list)
    whole_names = (task.id, (task.original_folder or "").lower())
    for path in _data_files(folder):
        match = _SPLIT_IN_NAME.search(_stem(path))
        if path in ignore:
            continue
        if match and match[2]:
            shards[match[1]].append(path)
        elif match:
            yield match[1], [path]
        elif folder.name == "flare" or _stem(path) in whole_names:
            if re.search(r"train|(?<![a-z])(?:val|dev)", _stem(path)):
                raise UserError(
                    f"{path} would be scored as the test split. End its name in the split that it is."
                )
            yield "test", [path]
    yield from shards.items()


def _splits(dataset: Dataset, origins: dict[str, list[Origin]]) -> dict[str, Split]:
    """What each file name stands for. Where the test rows have no answers, the paper scored `valid`."""
    splits: dict[str, Split] = {"train": "train", "valid": "validation", "eval": "validation", "test": "eval"}
    answers = ("output", "conversations", *_OTHER_ANSWER_KEYS)
    if "test" in origins and is_unanswered(origins["test"][0].files[0], _PROMPT_KEYS, answers):
        splits["test"] = "unanswered"
    answered_test = "test" in origins and splits["test"] == "eval"
    if "eval" in origins and not answered_test:
        splits["eval"] = "eval"
    elif "unanswered" in dataset.sizes:
        for name in [name for name in ("valid", "eval") if name in origins]:
            size = dataset.sizes["eval"]
            if not answered_test or sum(1 for _ in origins[name][0].read(Remarks())) == size:
                return {"train": "train", name: "eval", "test": "unanswered"}
    return splits


def _origin(dataset: Dataset, paths: Sequence[Path]) -> Origin:
    step = 10 if paths[0].parent.name == "pixiu" and dataset.task.id in _TEN_WORDINGS else 1

    def read(_: Remarks) -> Iterator[Draft]:
        # One export of flare's ConvFinQA calls its prompts `text`.
        keys = (*_PROMPT_KEYS, "text") if dataset.task.id == "convfinqa" else _PROMPT_KEYS
        records = chain.from_iterable(read_records(path, [keys]) for path in paths)
        for number, record in enumerate(islice(records, 0, None, step)):
            yield _draft(dataset, record, number if step > 1 else _key(record, number))

    return Origin("eval", paths, read, published=False)


def _key(record: Record, position: int) -> str | int:
    """flare's `fomc481` is row 481 of the publisher's split, whichever sample it turns up in."""
    given = record.text("id", "").strip()
    return re.sub(r"^[a-z]+(?=\d+$)", "", given) if given else position


def _draft(dataset: Dataset, record: Record, key: str | int) -> Draft:
    if record.first("instruction", "input"):
        instruction, text, answer = _authors_row(dataset, record)
    elif "conversations" in record:
        try:
            query, answer = (as_text(turn["value"]) for turn in record["conversations"])
        except (KeyError, TypeError, ValueError):
            raise record.error(
                "'conversations' must be a question and an answer, each with a 'value'."
            ) from None
        instruction, text = _parted(query, None)
    else:
        answer = record.text("answer", "")
        instruction, text = _parted(record.text(record.first("query") or "text"), record.text("text", ""))
    draft = Draft(key, text, answer, record.where, instruction, record.text("group", "").strip() or None)
    if dataset.task.kind == "entities" and isinstance(tags := record.get("label"), list):
        draft.meta["tags"] = tags
    return draft


def _authors_row(dataset: Dataset, record: Record) -> tuple[str, str, str]:
    if "instruction" not in record and dataset.instruction is None:
        raise record.error(f"'instruction' is missing, and {dataset.task.title} has several to choose from.")
    instruction = record.text("instruction", "") if "instruction" in record else dataset.instruction or ""
    if "output" not in record and (other := record.first(*_OTHER_ANSWER_KEYS)):
        raise record.error(f"'output' is missing. If '{other}' is the answer, rename it.")
    text, answer = record.text("input", ""), record.text("output", "")
    whole_prompt = not text.strip() and instruction.strip() != dataset.instruction
    # Only the input is matched for leaks and cut to fit, so a prompt that is all instruction moves there.
    return ("", instruction, answer) if whole_prompt else (instruction, text, answer)


def _parted(query: str, text: str | None) -> tuple[str, str]:
    """A flare query is an instruction, `Text:` or `Context:`, the input, and `Answer:`."""
    *instruction, body = _SCAFFOLD.split(re.sub(r"\s*Answer:\s*$", "", query), maxsplit=1)
    return "".join(instruction), text if text and body == f"'{text}'" else body
