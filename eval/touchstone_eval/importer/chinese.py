"""The publishers' files of the seven FinCUGE datasets and of AStock."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import Split
from touchstone_core.reading import as_text, read_json, read_records
from touchstone_eval.importer.instructions import INSTRUCTIONS
from touchstone_eval.importer.origin import Draft, Origin, Remarks, file_origins

# The fields of a row in each dataset, and the input that Table 7 makes of them.
_FINCUGE = {
    "finfe": (("text", "answer"), "{text}"),
    "finnl": (("text", "answer"), "{text}"),
    "finese": (("id", "text", "event", "answer"), "文本: {text} 事件类型: {event}"),
    "finre": (("head", "tail", "answer", "text"), "头实体: {head} 尾实体: {tail} 句子: {text}"),
    "finna": (("answer", "text"), "{text}"),
    "finqa-cn": (("text", "answer"), "{text}"),
    "fincqa": (("text", "answer"), "{text}"),
}


def fincuge_finders() -> dict[str, Callable[[Path], Iterator[Origin]]]:
    return {task: _fincuge(task) for task in _FINCUGE}


def _fincuge(task: str) -> Callable[[Path], Iterator[Origin]]:
    fields, layout = _FINCUGE[task]

    def draft(number: int, values: object, names: tuple[str, ...], where: str) -> Draft:
        if not isinstance(values, list) or len(values) != len(names) or not all(map(_is_scalar, values)):
            raise UserError(f"{where}: expected [{', '.join(names)}], as FinCUGE has. Download it again.")
        row = {
            name: "" if value is None else as_text(value) for name, value in zip(names, values, strict=True)
        }
        text = layout.format(**row) if row["text"].strip() else ""
        return Draft(number, INSTRUCTIONS[task], text, row.get("answer", ""), where)

    def answered(path: Path, _: Remarks) -> Iterator[Draft]:
        rows = read_json(path)
        if not isinstance(rows, list):
            raise UserError(f"{path} should hold one JSON array, as FinCUGE's files do. Download it again.")
        for number, values in enumerate(rows):
            yield draft(number, values, fields, f"{path}, item {number + 1}")

    def unanswered(path: Path, _: Remarks) -> Iterator[Draft]:
        names = tuple(name for name in fields if name not in ("id", "answer"))
        for number, record in enumerate(read_records(path, ["id", "input"])):
            values = record["input"] if isinstance(record["input"], list) else [record["input"]]
            problem = draft(number, values, names, record.where)
            problem.meta["source_id"] = record.text("id")
            yield problem

    def find(folder: Path) -> Iterator[Origin]:
        yield from file_origins(folder, {"train": "train_list.json", "eval": "eval_list.json"}, answered)
        yield from file_origins(folder, {"unanswered": "problem_list.json"}, unanswered)

    return find


def _is_scalar(value: object) -> bool:
    return not isinstance(value, list | dict)


def astock(folder: Path) -> Iterator[Origin]:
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
            yield Draft(number, INSTRUCTIONS["astock"], record.text("text_a"), label, record.where)
