"""Failures of the file system, of single documents, and what mending a file costs."""

import errno
import io
import json
from pathlib import Path

import pytest

from tests.support.corpus import card_of, contents, english, read_texts, write_files
from touchstone_core.errors import TouchstoneError, UserError
from touchstone_core.store import fingerprint
from touchstone_core.store.fingerprint import FileDigests
from touchstone_data_prep.corpus.build import build_corpus, run_phase
from touchstone_data_prep.corpus.phases import blocks, shards, steps
from touchstone_data_prep.corpus.read import retries
from touchstone_data_prep.corpus.settings import CorpusSettings

FILES = {f"{n:02d}.jsonl": [english(3 * n + row) for row in range(3)] for n in range(40)}


@pytest.fixture
def ran(monkeypatch):
    """The shards whose steps are run from here on."""

    def noting(phase, pipeline):
        return lambda *given: (found.append((phase, given[-1])), pipeline(*given))[1]

    found = []
    for phase in ("read", "clean"):
        monkeypatch.setitem(shards._PIPELINES, phase, noting(phase, shards._PIPELINES[phase]))
    return found


class _Failing(io.FileIO):
    def readinto(self, buffer):
        raise OSError(errno.EIO, "Input/output error")


@pytest.mark.parametrize("fault", ["missing", "denied", "read error"])
@pytest.mark.parametrize("times", [2, 3])
def test_a_file_that_fails_for_a_while_is_never_set_aside(build, monkeypatch, tokenizer, fault, times):
    real, openings = Path.open, []

    def failing(path, *arguments, **options):
        openings.extend([path] * (path.name == "b.txt"))
        if path.name != "b.txt" or len(openings) > times:
            return real(path, *arguments, **options)
        if fault == "read error":
            return io.BufferedReader(_Failing(path))
        raise OSError(errno.ENOENT if fault == "missing" else errno.EACCES, "No")

    monkeypatch.setattr(retries, "WAIT_SECONDS", (0, 0))
    files = {"a.txt": english(1), "b.txt": english(2)}
    monkeypatch.setattr(
        Path,
        "open",
        lambda path, mode="r", *more, **options: (failing if mode == "rb" else real)(
            path, mode, *more, **options
        ),
    )
    if times == 3:
        with pytest.raises(TouchstoneError, match=r"b\.txt .*Run again") as failure:
            build(files, max_unreadable_share=1)
        assert failure.value.exit_code == 1
    assert read_texts(build(files, max_unreadable_share=1), tokenizer) == list(files.values())


def test_links_that_lead_nowhere_are_set_aside(build, tmp_path, tokenizer):
    folder = write_files(tmp_path / "in", {"a.txt": english(1)})
    (folder / "loop.txt").symlink_to("loop.txt")
    (folder / "lost.txt").symlink_to("nowhere")
    assert FileDigests().of_path(folder)
    out = build({}, max_unreadable_share=1)
    assert [item.location for item in card_of(out).set_aside] == ["loop.txt", "lost.txt"]


def test_files_that_the_run_has_digested_are_not_read_for_that_again(monkeypatch, tmp_path, tokenizer):
    monkeypatch.setattr(fingerprint, "_SETTLED_NANOSECONDS", -(10**9))
    folder, digests = write_files(tmp_path / "in", FILES), FileDigests(tmp_path / "cache")
    for path in (folder, tokenizer.parent):
        digests.of_path(path)
    digests.save()
    monkeypatch.setattr(fingerprint, "_content_digest", pytest.fail)
    where = {"tokenizer": tokenizer, "data": None, "out": tmp_path / "out"}
    run_phase(CorpusSettings(paths=[folder]), "prepare", 0, digests=FileDigests(tmp_path / "cache"), **where)


def test_a_document_that_breaks_a_step_costs_only_itself(build, monkeypatch, tokenizer):
    monkeypatch.setattr(steps, "clean_text", lambda text, _: text if "Boom" not in text else [][0])
    out = build({"a.jsonl": [*map(english, range(9)), "Boom"]})
    [item] = card_of(out).set_aside
    assert len(read_texts(out, tokenizer)) == 9
    assert item.location == "a.jsonl, line 10" and "IndexError" in item.reason
    with pytest.raises(UserError, match="3 documents could not be processed"):
        build({"a.jsonl": [english(1), "Boom", "Boom", "Boom"]})


@pytest.mark.parametrize("folder", ["out", "another"])
def test_mending_a_file_redoes_only_its_shards(build, monkeypatch, ran, tmp_path, tokenizer, folder):
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 100)
    first = build(FILES | {"05.jsonl": "{broken"}, shards=4)
    write_files(tmp_path / "in", {"05.jsonl": [english(500)]})
    ran.clear()
    settings = CorpusSettings(paths=[tmp_path / "in"], shards=4, validation_share=0)
    build_corpus(settings, tokenizer=tokenizer, data=None, out=tmp_path / folder, others=[first])
    assert ran == [("read", 0), ("clean", 0)]
    assert contents(tmp_path / folder) == contents(build({}, out="fresh", shards=4))


def test_kept_shards_do_not_outlive_a_change_of_settings(build, ran, tokenizer):
    files = {"a.jsonl": [{"text": english(1), "note": english(2, 12) + " Mail a@example.com."}], "b.txt": ""}
    with pytest.raises(UserError, match="could not be read"):
        build(files)
    assert read_texts(build({}, max_unreadable_share=1), tokenizer) == [english(1)]
    assert ran == [("read", 0), ("clean", 0)]
    assert "[EMAIL]" in read_texts(build({}, max_unreadable_share=1, text_fields=["note"]), tokenizer)[0]
    out = build({}, max_unreadable_share=1, text_fields=["note"], mask_personal_data=False)
    assert "a@example.com" in read_texts(out, tokenizer)[0]


def test_unfinished_work_of_an_earlier_revision_is_done_again(build, ran, tmp_path, tokenizer):
    paths = [write_files(tmp_path / "in", {"a.txt": english(1)})]
    settings = CorpusSettings(paths=paths, shards=1, validation_share=0)
    where = {"tokenizer": tokenizer, "data": None, "out": tmp_path / "out"}
    for phase in ("prepare", "read"):
        run_phase(settings, phase, 0, **where)
    plan = tmp_path / "out/corpus-work/plan.json"
    plan.write_text(json.dumps({k: v for k, v in json.loads(plan.read_text()).items() if k != "revision"}))
    (plan.parent / "read/00000/key.txt").unlink()
    with pytest.raises(UserError, match="this release"):
        run_phase(settings, "clean", 0, **where)
    build({})
    assert ran == [("read", 0), ("read", 0), ("clean", 0)]
