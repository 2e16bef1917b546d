import json

import pytest

from touchstone_core.errors import UserError
from touchstone_core.store.atomic import atomic_file, atomic_folder
from touchstone_core.store.journal import append_to_journal, read_journal, write_journal
from touchstone_core.store.stored import Stored
from touchstone_core.training.log import StepRecord, log_step, planned_steps, read_log, start_log


class Note(Stored):
    FORMAT = "note"
    text: str


class LaterNote(Stored):
    FORMAT = "note"
    VERSION = 2
    lines: list[str]

    @classmethod
    def migrate(cls, body, version):
        return {"lines": body["text"].splitlines()}


def test_an_older_version_is_migrated_and_a_newer_one_refused(tmp_path):
    Note(text="净利\nprofit").save(tmp_path / "old.json")
    assert LaterNote.load(tmp_path / "old.json").lines == ["净利", "profit"]
    LaterNote(lines=[]).save(tmp_path / "new.json")
    with pytest.raises(UserError, match=r"version 2.*Upgrade"):
        Note.load(tmp_path / "new.json")


@pytest.mark.parametrize(
    ("content", "cause"),
    [("{", "damaged"), ("[]", "not a note"), ('{"format": "note", "version": 1}', "text: Field required")],
)
def test_a_damaged_document_is_named(tmp_path, content, cause):
    (tmp_path / "note.json").write_text(content)
    with pytest.raises(UserError, match=rf"note\.json.*{cause}"):
        Note.load(tmp_path / "note.json")


def test_a_failed_write_keeps_the_old_content_and_leaves_no_scratch(tmp_path):
    (tmp_path / "file").write_text("old")
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "kept").touch()
    with pytest.raises(RuntimeError), atomic_file(tmp_path / "file") as file:
        file.write(b"new")
        raise RuntimeError
    with pytest.raises(RuntimeError), atomic_folder(tmp_path / "folder") as scratch:
        (scratch / "new").touch()
        raise RuntimeError
    assert (tmp_path / "file").read_text() == "old"
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "folder", "kept"]


def test_a_journal_cut_anywhere_keeps_its_whole_records(tmp_path):
    path, records = tmp_path / "journal", [{"reply": "涨\u2028\n"}, {"reply": "\ud800"}, {"reply": ""}]
    write_journal(path, Note(text="header"))
    start = path.stat().st_size
    append_to_journal(path, records)
    content = path.read_bytes()
    assert [json.loads(line) for line in content.splitlines()[1:]] == records
    for length in range(start, len(content) + 1):
        path.write_bytes(content[:length])
        assert read_journal(path, Note)[1] == records[: content[start:length].count(b"\n")]


def test_a_resumed_log_forgets_the_steps_that_are_trained_again(tmp_path):
    start_log(tmp_path, 10, resumed_step=0)
    for step in range(6):
        log_step(tmp_path, StepRecord(step=step, loss=1.0))
    start_log(tmp_path, 10, resumed_step=3)
    assert [record.step for record in read_log(tmp_path)[1]] == [0, 1, 2, 3]
    assert planned_steps(tmp_path) == 10
