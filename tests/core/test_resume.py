"""The rules that both trainers share: what is resumed, what is kept, and when the clock asks for a save."""

import shutil
from itertools import pairwise

import pytest

from touchstone_core.errors import UserError
from touchstone_core.training.checkpoints import checkpoint_at, complete_checkpoints, prune
from touchstone_core.training.log import StepRecord, log_step, start_log
from touchstone_core.training.resume import find_resume_point, set_aside_checkpoints
from touchstone_core.training.schedule import SaveSchedule


def save(stage, step, marked=True, temporary=False):
    checkpoint = checkpoint_at(stage, step)
    (checkpoint.folder / f"global_step{step}").mkdir(parents=True)
    (checkpoint.folder / f"global_step{step}" / "optim_states.pt").write_text("moments")
    (checkpoint.folder / "model.safetensors").write_text(f"weights of {step}")
    if marked:
        checkpoint.mark_complete(temporary=temporary)
    return checkpoint


def lose_optimizer(checkpoint):
    shutil.rmtree(checkpoint.folder / f"global_step{checkpoint.step}")


def all_weights(stage):
    return sorted(file.read_text() for file in stage.rglob("model.safetensors"))


def test_a_damaged_checkpoint_is_set_aside_and_only_an_unfinished_save_is_deleted(tmp_path):
    lose_optimizer(save(tmp_path, 1))
    intact = save(tmp_path, 2)
    lose_optimizer(save(tmp_path, 3))
    save(tmp_path, 4, marked=False)
    point = find_resume_point(tmp_path)
    assert point.checkpoint == intact and len(all_weights(tmp_path)) == 4
    point.clear_the_way()
    assert all_weights(tmp_path) == ["weights of 1", "weights of 2", "weights of 3"]
    assert [found.step for found in complete_checkpoints(tmp_path)] == [1, 2]
    [damage] = set_aside_checkpoints(tmp_path).values()
    assert damage.endswith("global_step3/optim_states.pt is missing")


def test_training_never_starts_over_by_itself(tmp_path):
    lose_optimizer(checkpoint := save(tmp_path, 1))
    with pytest.raises(UserError, match="No checkpoint is intact"):
        find_resume_point(tmp_path)
    assert checkpoint.damage(weights_only=True) is None
    (checkpoint.folder / "model.safetensors").write_text("cut")
    assert "has 3 bytes" in checkpoint.damage(weights_only=True)


def test_a_copy_without_dot_files_is_not_taken_for_an_unfinished_save(tmp_path):
    start_log(tmp_path, 9, resumed_step=0)
    log_step(tmp_path, StepRecord(step=3, loss=1))
    unmarked = save(tmp_path, 3, marked=False)
    assert find_resume_point(tmp_path).unfinished == unmarked
    log_step(tmp_path, StepRecord(step=4, loss=1))
    with pytest.raises(UserError, match=r"checkpoint-3/\.complete\.json is missing"):
        find_resume_point(tmp_path)


def test_a_stages_only_checkpoint_outlives_a_copy_without_dot_files(tmp_path):
    start_log(stage := tmp_path / "stage", 9, resumed_step=0)
    log_step(stage, StepRecord(step=3, loss=1))
    save(stage, 3)
    copy = shutil.copytree(stage, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    with pytest.raises(UserError, match=r"copy without dot files\. Nothing was deleted"):
        find_resume_point(copy)


@pytest.mark.parametrize(("keep_last", "scheduled"), [(1, [20]), (2, [10, 20]), (None, [10, 20])])
def test_a_temporary_save_goes_once_a_newer_one_is_whole_and_displaces_none(tmp_path, keep_last, scheduled):
    for step in (10, 13, 20, 23, 26):
        save(tmp_path, step, temporary=step % 10 > 0)
    save(tmp_path, 29, marked=False)
    prune(tmp_path, keep_last)
    assert [found.step for found in complete_checkpoints(tmp_path)] == [*scheduled, 26]


def minutes_at_saves(step_minutes, save_minutes, every_minutes):
    """For each save of 2,000 steps: when it began and when it was whole."""
    now, saves = 0, [(0, 0)]
    schedule = SaveSchedule(2000, 1000, every_minutes, clock=lambda: 60 * now)
    for step in range(1, 2001):
        now += step_minutes
        if schedule.overdue() or schedule.scheduled(step):
            now += save_minutes
            saves.append((now - save_minutes, now))
            schedule.saved()
    return saves


@pytest.mark.parametrize(("step_minutes", "save_minutes"), [(0.7, 4), (7, 1), (25, 9)])
def test_a_crash_loses_at_most_the_interval(step_minutes, save_minutes):
    # The first save has not been timed when it begins.
    saves = minutes_at_saves(step_minutes, save_minutes, 60)[1:]
    gaps = [after[1] - before[1] for before, after in pairwise(saves)]
    assert 60 - step_minutes <= max(gaps) <= 60


def test_a_slow_disk_leaves_time_to_train_and_null_saves_only_at_steps():
    assert len(minutes_at_saves(1, 90, 60)) < 2000 / 25
    assert len(minutes_at_saves(1, 1, None)) == 1 + 2
