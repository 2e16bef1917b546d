"""An answer kind is one file and one line."""

import re

import pytest

from tests.eval.scoring import toy_kind
from tests.support.environment import REPOSITORY
from tests.support.scored_folders import scored_folder
from touchstone_core.errors import UserError
from touchstone_core.formats.rows import load_rows
from touchstone_eval import compare
from touchstone_eval.benchmarks import TASKS, get_task
from touchstone_eval.importer.stage import import_data
from touchstone_eval.kinds import KINDS
from touchstone_eval.prompts.selection import Asker
from touchstone_eval.results import load_results
from touchstone_eval.settings import EvalSettings
from touchstone_eval.task import Task


def import_dates(folder, *golds):
    (folder / "raw").mkdir()
    (folder / "raw/task.yaml").write_text(
        "id: due\nlanguage: en\nkind: date\ninstruction: When is it due?\nfiles: {eval: rows.csv}\n"
    )
    lines = [f"Invoice {number},{gold}" for number, gold in enumerate(golds)]
    (folder / "raw/rows.csv").write_text("\n".join(["input,output", *lines]))
    import_data(folder / "raw", folder / "data")
    return get_task("due", folder / "data"), load_rows(folder / "data", "due", "eval")


def test_a_new_kind_is_imported_asked_scored_and_compared(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "date", toy_kind.KIND)
    task, rows = import_dates(tmp_path, "2024/3/1", "2024/3/1", "2025.12.31")
    assert [row.output for row in rows] == ["2024-03-01", "2024-03-01", "2025-12-31"]
    assert Asker(task, tmp_path / "data", EvalSettings()).question(rows[0]).max_new_tokens == 12

    for name, replies in {"a": ["soon", "2024-03-02", "2025-12-31"], "b": ["2024年3月1日"] * 3}.items():
        pairs = [(reply, row.output) for reply, row in zip(replies, rows, strict=True)]
        scored_folder(tmp_path / name, {"due": pairs}, definition=task.model_dump(mode="json"))
    result = load_results(tmp_path / "a").tasks["due"]
    assert (result.value, result.unparsed_rows) == (pytest.approx(1 / 3), 1)
    assert result.baseline.name == "always 2024-03-01"
    assert compare(tmp_path / "a", tmp_path / "b").tasks["due"].delta == pytest.approx(1 / 3)


def test_a_new_kind_checks_its_gold_answers(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "date", toy_kind.KIND)
    with pytest.raises(UserError, match="'Friday' is not a date"):
        import_dates(tmp_path, "Friday")


def test_an_unknown_kind_is_refused_at_import_and_in_stored_replies(tmp_path):
    with pytest.raises(UserError, match="no kind 'date'"):
        import_dates(tmp_path, "2024-03-01")
    definition = {"id": "due", "title": "Due", "language": "en", "type": "own", "kind": "date"}
    with pytest.raises(UserError, match="no kind 'date'"):
        scored_folder(tmp_path / "a", {"due": [("x", "x")]}, definition=definition)


def test_every_built_in_task_passes_the_checks_of_its_kind():
    for task in TASKS.values():
        assert Task.checked(task.model_dump(), task.id).headline == task.headline


def test_no_generic_module_tests_a_kinds_name():
    names = "|".join(KINDS)
    test = re.compile(rf"""\.kind (?:[=!]=|(?:not )?in) [(\[{{]?["'](?:{names})["']|match \w+\.kind\b""")
    files = [file for file in (REPOSITORY / "eval").rglob("*.py") if "benchmarks" not in file.parts[-4:]]
    assert len(files) > 50
    assert [file.name for file in files if test.search(file.read_text())] == []
