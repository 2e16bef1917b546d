"""The quickstart on the real engines. It is killed in each training stage on its way."""

import json
import shutil

import psutil
import pytest

from tests.support.environment import is_running, touchstone, wait_until
from tests.support.runs import modification_times, set_flags, start_touchstone
from tests.support.toy_rows import ROWS
from tests.support.wandb_files import read_parts
from touchstone_core.formats.mix import MIX_CARD_FILE, MixCard
from touchstone_core.formats.rows import load_rows
from touchstone_core.formats.summaries import RunSummary
from touchstone_core.training.checkpoints import complete_checkpoints
from touchstone_core.training.log import read_log
from touchstone_eval.benchmarks.touchstone import TASK_TYPES
from touchstone_eval.results import load_results

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def killed_run(tmp_path_factory):
    """The folder, and for each training stage its first checkpoint's files when the run was killed."""
    folder = tmp_path_factory.mktemp("run") / "it's 一个 run"
    log, saved = folder.with_name("output.log"), {}
    for stage in ("pretrain", "sft"):
        process = start_touchstone("run", "quickstart", "--out", folder, log=log)
        wait_until(lambda: complete_checkpoints(folder / stage) or process.poll() is not None, 1200)  # noqa: B023
        assert process.poll() is None, log.read_text()
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        process.wait()
        wait_until(lambda: not any(is_running(child.pid) for child in descendants), 60)  # noqa: B023
        assert not (folder / stage / "manifest.json").exists()
        saved[stage] = modification_times(complete_checkpoints((folder / stage).resolve())[0].folder)
    return folder, saved, touchstone("run", "quickstart", "--out", folder)


@pytest.fixture
def folder(killed_run):
    return killed_run[0]


@pytest.mark.parametrize(("stage", "steps"), [("pretrain", 30), ("sft", 600)])
def test_a_killed_stage_goes_on_from_its_checkpoint(killed_run, stage, steps):
    folder, saved, _ = killed_run
    kept = {file: time for file, time in saved[stage].items() if "exported" not in file.parent.name}
    assert kept.items() <= modification_times((folder / stage).resolve()).items()
    records = read_log(folder / stage)[1]
    assert [record.step for record in records if record.loss is not None] == list(range(1, steps + 1))
    held_out = [record.validation_loss for record in records if record.validation_loss is not None]
    assert held_out[-1] < held_out[0] - 0.3


def test_the_folder_holds_what_the_real_engines_write(folder):
    assert list((folder / "corpus").rglob("*.idx"))
    assert list((folder / "pretrain" / "checkpoints" / "checkpoint-30").rglob("*.distcp"))
    shards = (folder / "sft" / "checkpoints" / "checkpoint-600").rglob("zero_pp_rank_*optim_states.pt")
    assert list(shards)
    assert (folder / "model" / "README.md").is_file()


def test_every_checkpoint_is_scored_on_all_task_types_in_both_languages(folder):
    summary = RunSummary.load(folder / "summary.json")
    names = ["base", "pretrain-15", "pretrain-30", "sft-200", "sft-400", "sft-600"]
    assert summary.finished
    assert [model.name for model in summary.models] == names
    results = {name: load_results(folder / "eval" / name) for name in names}
    assert len({result.model["weights"] for result in results.values()}) == len(names)
    covered = {(task.type, task.language) for task in results["sft-600"].tasks.values()}
    assert covered == {(type, language) for type in TASK_TYPES for language in ("en", "zh")}
    assert (folder / "eval" / "final").resolve() == (folder / "eval" / "sft-600").resolve()
    assert "sft-600" in (folder / "report.html").read_text()


def test_the_model_learns_every_task_from_rows_that_are_not_the_scored_ones(folder):
    before, after = (load_results(folder / "eval" / name).tasks for name in ("pretrain-30", "final"))
    for id, task in after.items():
        assert before[id].value < 0.5 <= task.value, id
        assert task.beats_baseline, id
        assert not task.leaked_rows, id
    # Asked in another template, this model scores 0.30. With two of its matrices swapped, it scores 0.77.
    assert sum(task.value for task in after.values()) / len(after) > 0.9
    sources = {source.name: source for source in MixCard.load(folder / "mix" / MIX_CARD_FILE).sources}
    assert {sources[id].train_rows + sources[id].validation_rows for id in after} == {ROWS["train"]}


def test_the_model_that_the_user_gets_answers_in_plain_transformers(folder):
    from transformers import pipeline

    rows = load_rows(folder / "data", "edtsum", "eval")
    chats = [[{"role": "user", "content": row.prompt}] for row in rows]
    replies = pipeline("text-generation", str(folder / "model"))(chats, do_sample=False, max_new_tokens=32)
    answers = [reply["generated_text"][-1]["content"] for (reply,) in replies]
    assert sum(answer == row.output for answer, row in zip(answers, rows, strict=True)) >= len(rows) / 2


def test_the_terminal_the_report_and_the_model_card_say_that_it_has_learnt_a_toy(killed_run):
    folder, _, done = killed_run
    assert f"Report: {folder / 'report.html'}" in done.stdout
    lines = done.stdout.replace(str(folder), "runs/quickstart").splitlines()
    assert len(lines) < 24
    assert max(map(len, lines)) <= 80
    screen = " ".join(done.stdout.split())
    for id, task in load_results(folder / "eval" / "final").tasks.items():
        assert f" {id} {task.value:.3f} " in screen
    assert "has learnt a toy" in screen
    report = (folder / "report.html").read_text()
    assert "has learnt a toy" in report.partition('id="leaderboard"')[0]
    assert "has learnt a toy" in report.partition('id="published"')[2].partition("<table")[0]
    card = (folder / "model" / "README.md").read_text()
    assert "has learnt a toy" in card
    assert "data_licenses" not in card and "CC BY" not in card


def test_wandb_has_each_curve_whole_and_each_checkpoint(folder):
    # A kill can leave a file that W&B had not yet written to.
    parts = [part for part in read_parts(folder) if part["run"]]
    assert len({part["run"][0]["run_group"] for part in parts}) == 1
    rows = [row for part in parts for row in part["rows"]]
    scored = sorted(row["checkpoint_step"] for row in rows if "checkpoint_step" in row)
    assert scored == [0, 15, 30, 200, 400, 600]
    losses = {}
    for part in parts:
        steps = (row["step"] for row in part["rows"] if "train/loss" in row)
        losses.setdefault(part["run"][0]["run_id"], set()).update(steps)
    assert sorted(map(sorted, filter(None, losses.values()))) == [list(range(1, 31)), list(range(1, 601))]


def test_a_second_run_redoes_nothing_even_in_a_moved_folder(folder):
    moved = folder.rename(folder.with_name("moved"))
    try:
        before = modification_times(moved)
        touchstone("run", "quickstart", "--out", moved)
        assert modification_times(moved) == before
        stages = json.loads(touchstone("status", moved, "--json").stdout)["stages"]
        assert {stage["state"] for stage in stages} == {"completed"}
    finally:
        moved.rename(folder)


def test_a_changed_tuning_setting_redoes_only_tuning_and_loses_nothing(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy", symlinks=True)
    before, old = modification_times(copy / "stages"), {path.name for path in (copy / "stages").iterdir()}
    flags = set_flags("sft.steps=2", "wandb.mode=disabled")
    touchstone("run", "quickstart", "--out", copy, *flags)
    new = {path.name.rpartition("-")[0] for path in (copy / "stages").iterdir() if path.name not in old}
    assert new == {"sft", "eval-sft"}
    assert before.items() <= modification_times(copy / "stages").items()
    links = {path.name for path in (copy / "eval").iterdir()}
    assert links == {"base", "pretrain-15", "pretrain-30", "sft-2", "final"}
