"""The source text behind a row, which several rows can share."""

import re

from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.importer.filings import page_of

_PASSAGE = re.compile(r"[^？]*？(.+)", re.DOTALL)
_INSIDE_INPUT = {
    "finese": re.compile(r"文本[:：] ?(.*?)\s*事件类型[:：]", re.DOTALL),
    "finre": re.compile(r".*?句子[:：] ?(.*)", re.DOTALL),
    "finqa-cn": _PASSAGE,
    "fincqa": _PASSAGE,
    "fineval/security": re.compile(r"(.*?)\nA\. ", re.DOTALL),
}
_ASKED_SEVERAL_TIMES = ("headlines", "finred", "fiqa-sa", "finqa", "convfinqa", *_INSIDE_INPUT)
# CFA Level II asks several questions after one long case.
_CASE_CHARACTERS = 400


def source_text(task: str, text: str) -> str:
    """A row's input without the question or entities that are asked about."""
    if task in ("finqa", "convfinqa"):
        return page_of(text)
    pattern = _INSIDE_INPUT.get(_family(task))
    match = pattern.match(text) if pattern else None
    return match[1].strip() if match else text


def group_of(task: str, text: str) -> str | None:
    if task == "cfa" and len(text) > 2 * _CASE_CHARACTERS:
        return fingerprint(text[:_CASE_CHARACTERS])
    return fingerprint(source_text(task, text)) if _family(task) in _ASKED_SEVERAL_TIMES else None


def _family(task: str) -> str:
    return task.rpartition("/")[0] or task
