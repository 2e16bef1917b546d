import errno
import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.support.corpus import card_of, chinese, contents, english, read_texts, write_files, write_task
from tests.support.environment import REPOSITORY, touchstone
from touchstone_core.errors import UserError
from touchstone_core.store.locking import Busy, exclusive
from touchstone_data_prep.corpus import card
from touchstone_data_prep.corpus.build import corpus_counts, phases, run_phase
from touchstone_data_prep.corpus.phases import shards, steps
from touchstone_data_prep.corpus.settings import CorpusSettings

pytestmark = pytest.mark.slow

FILES = {
    "filings/a.jsonl": [english(seed, 1200) for seed in range(60)] + ["Too short."],
    "filings/b.jsonl": [english(seed, 1200) for seed in range(50, 80)],
    "general/c.jsonl": [chinese(seed, 1200) for seed in range(60)],
    "tiny/d.jsonl": [english(100), english(101)],
}
SETTINGS = {"shards": 3, "validation_share": 0.1}


def test_each_document_is_in_one_place_however_many_shards(build, tokenizer):
    out, single = build(FILES, **SETTINGS), build({}, out="single", validation_share=0.1)
    train, held = (read_texts(out, tokenizer, split) for split in ("train", "validation"))
    assert sorted(train + held) == sorted(
        {text for texts in FILES.values() for text in texts} - {"Too short."}
    )
    assert (train, held) == tuple(read_texts(single, tokenizer, split) for split in ("train", "validation"))
    counts = corpus_counts(out)
    assert counts["documents_read"] == len(train) + len(held) + counts["dropped"] == 153
    shares = {each.source: each.validation_documents for each in card_of(out).sources}
    assert 8 <= shares["filings"] <= 9 and 6 <= shares["general"] <= 7 and shares["tiny"] == 0
    rows = [json.loads(line) for path in sorted(out.glob("validation/*")) for line in path.open()]
    assert [row["text"] for row in rows] == held
    assert rows[-1] == {"text": held[-1], "source": "general", "domain": "general", "language": "zh"}


def test_phases_run_alone_in_any_order_of_shards(build, tmp_path, tokenizer):
    whole = build(FILES, **SETTINGS)
    settings = CorpusSettings(paths=[tmp_path / "in"], **SETTINGS)
    where = {"tokenizer": tokenizer, "data": None, "out": tmp_path / "array"}
    with pytest.raises(UserError, match="Run the phase 'prepare' first"):
        run_phase(settings, "read", 0, **where)
    run_phase(settings, "prepare", 0, **where)
    with pytest.raises(UserError, match="needs shard 0 of 'read'"):
        run_phase(settings, "clean", 0, **where)
    with pytest.raises(UserError, match="not prepared with these settings"):
        run_phase(settings.model_copy(update={"min_words": 2}), "read", 0, **where)
    for phase, count in phases(settings) * 2:
        for shard in [*reversed(range(count)), 0]:
            run_phase(settings, phase, shard, **where)
    assert contents(tmp_path / "array") == contents(whole)


@pytest.mark.parametrize(
    ("owner", "name", "calls"),
    [
        (steps, "clean_text", 70),
        (shards, "find_duplicates", 2),
        (steps.TokenFiles, "write", 90),
        (card, "write_text", 1),
    ],
)
def test_a_full_disk_loses_no_finished_shard(build, monkeypatch, tmp_path, owner, name, calls):
    whole = contents(build(FILES, out="whole", **SETTINGS))
    real, countdown = getattr(owner, name), iter(range(calls - 1, -1000, -1))

    def failing(*arguments):
        if next(countdown) == 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    monkeypatch.setattr(owner, name, failing)
    with pytest.raises(OSError, match="No space"):
        build({}, **SETTINGS)
    done = {(mark.parts[-3], int(mark.name)) for mark in tmp_path.glob("out/corpus-work/*/completions/*")}
    run_shard, ran = shards.run_shard, set()
    monkeypatch.setattr(shards, "run_shard", lambda *given: (ran.add(given[-2:]), run_shard(*given)))
    assert contents(build({}, **SETTINGS)) == whole
    assert len(done) > 3 and len(done | ran) == 12 and not done & ran


def test_only_a_change_redoes_the_work(build, tmp_path, tokenizer):
    def written():
        return (out / "corpus.json").stat().st_mtime_ns

    out = build({"a/a.txt": english(1), "b/b.txt": english(2)}, shards=2)
    first = written()
    build({"a/a.txt": english(1)}, shards=2, workers=1)
    assert written() == first
    assert read_texts(build({"a/a.txt": english(3)}, shards=2), tokenizer) == [english(3), english(2)]
    (tmp_path / "in/b/b.txt").unlink()
    assert read_texts(build({}, shards=2), tokenizer) == [english(3)]
    assert len(list(out.rglob("*.bin"))) == 1
    next(out.rglob("*.bin")).write_bytes(b"")
    assert read_texts(build({}, shards=2), tokenizer) == [english(3)]
    data = write_task(tmp_path / "data", "task", eval=[english(3, 12)])
    assert read_texts(build({}, shards=2, data=data), tokenizer) == [english(3)[len(english(3, 12)) + 1 :]]


def test_unfinished_work_on_other_inputs_is_not_resumed(build, tokenizer):
    with pytest.raises(UserError, match="could not be read"):
        build({"a.txt": english(1), "b.txt": ""})
    assert read_texts(build({"b.txt": english(2)}), tokenizer) == [english(1), english(2)]


def test_a_folder_in_use_or_with_the_user_s_files_is_refused(build, tmp_path):
    with exclusive(tmp_path / "out", "corpus-lock"), pytest.raises(Busy):
        build({"a.txt": english(1)})
    write_files(tmp_path / "out", {"validation/mine.txt": "precious"})
    with pytest.raises(UserError, match="not from this stage"):
        build({})
    with pytest.raises(UserError, match="both an input and the output"):
        build({}, out="in")
    assert (tmp_path / "out/validation/mine.txt").exists()


def test_the_card_shows_examples_as_text_and_masked(build):
    out = build({"a.jsonl": [english(1), "<img src=x>|ir@example.com"]}, out="odd::name [1]")
    assert r"\<img src=x\>\|\[EMAIL\]" in (out / "data-card.md").read_text()


def test_the_shipped_sample_passes_the_filters(build):
    out = build({}, paths=[REPOSITORY / "pipeline/touchstone_pipeline/sample/corpus"], validation_share=0.01)
    found = card_of(out)
    assert [drop.examples for drop in found.drops] == [["README.md"]]
    assert [(f"{each.domain}-{each.language}", each.validation_documents) for each in found.sources] == [
        (name, 1) for name in ("finance-en", "finance-zh", "general-en", "general-zh")
    ]


def test_the_command_survives_kills_and_ends_with_the_bytes_of_one_worker(build, tmp_path, tokenizer):
    expected = contents(build(FILES, out="whole", shards=12, validation_share=0.1))
    out = tmp_path / "out"
    arguments = ["corpus", tmp_path / "in", "--tokenizer", tokenizer, "--out", out]
    for override in ("shards=12", "corpus.validation_share=0.1", "workers=2", "blend.general_share=0.25"):
        arguments += ["--set", override]

    def stopped_in(phase, stop):
        command = [sys.executable, "-m", "touchstone_pipeline", *map(str, arguments)]
        # A shell starts background commands deaf to Ctrl-C, and their children would inherit that.
        options = {
            "start_new_session": True,
            "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        }
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
            while not (out / "corpus-work" / phase).exists():
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.002)
            children = psutil.Process(process.pid).children()
            stop(process, [child for child in children if "--process-name" in child.cmdline()])
            # The pipe closes only when the workers, which share it, have gone too.
            return process.communicate(timeout=120)[1], process.returncode

    said, code = stopped_in("read", lambda process, _: os.killpg(process.pid, signal.SIGINT))
    assert code == 130 and "Traceback" not in said
    said, code = stopped_in("clean", lambda _, workers: workers[0].kill())
    assert code == 1 and "worker died" in said and "Traceback" not in said
    assert stopped_in("tokenize", lambda process, _: process.kill())[1] == -signal.SIGKILL

    counts = json.loads(touchstone(*arguments, "--json").stdout)
    assert counts["blend"]["parts"]["general:zh"]["weight"] == pytest.approx(0.25)
    assert {name: data for name, data in contents(out).items() if name != "blend.json"} == expected
    assert "Did you mean 'shards'" in touchstone(*arguments, "--set", "shard=2", expect=2).stderr
