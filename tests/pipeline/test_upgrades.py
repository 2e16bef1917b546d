"""Each test begins a run, and then plays a later release."""

import shutil
from functools import partial
from types import SimpleNamespace

import pytest

from tests.support.runs import SMALL, leave_checkpoints
from touchstone_core.errors import UserError
from touchstone_core.formats.rows import imported_tasks
from touchstone_core.store.manifest import write_manifest
from touchstone_core.training.checkpoints import checkpoint_at
from touchstone_core.training.log import StepRecord, log_step
from touchstone_eval.benchmarks import DATASETS
from touchstone_pipeline import packaged
from touchstone_pipeline.commands._runs import requested_run
from touchstone_pipeline.run import preflight, upgrades
from touchstone_pipeline.run.start import started
from touchstone_pipeline.stages import data
from touchstone_pipeline.stages.registry import STAGE_TYPES

DATA_STAGES = ("model", "data", "corpus", "blend", "mix")


@pytest.fixture
def start(tmp_path):
    def start(*overrides, upgrade=False, restart=False, out="run", on_slurm=False, config=SMALL):
        packaged.say_newer.cache_clear()
        folder, recipe, versions = requested_run(config, tmp_path / out, overrides, upgrade)
        with started({folder: recipe}, folder, on_slurm=on_slurm, restart=restart, versions=versions) as (
            run,
        ):
            return run

    return start


def half_trained(run):
    for name in DATA_STAGES:
        write_manifest(run.path(name), name, run.stages[name].key, {}, {}, {})
    leave_checkpoints(run, "pretrain", [900], total=1000)
    log_step(run.path("pretrain"), StepRecord(step=900, seconds_left=4000))
    return run


def keys(run):
    return {name: stage.key for name, stage in run.stages.items()}


def revise(monkeypatch, name):
    monkeypatch.setattr(STAGE_TYPES[name], "revisions", (*STAGE_TYPES[name].revisions, "mends tables"))


@pytest.fixture
def next_edition(tmp_path, monkeypatch):
    """Moves the built-ins to a folder where a test may change them, after keeping today's as an edition."""

    def release():
        configs = shutil.copytree(packaged.CONFIGS, tmp_path / "configs")
        earlier = configs / "earlier" / str(packaged.LATEST_EDITION)
        shutil.copytree(configs / "recipes", earlier / "recipes")
        for name in ("sample", "toy"):
            today = getattr(packaged, name.upper())
            shutil.copytree(today, earlier / name)
            monkeypatch.setattr(packaged, name.upper(), shutil.copytree(today, tmp_path / name))
        monkeypatch.setattr(packaged, "CONFIGS", configs)
        monkeypatch.setattr(packaged, "_EARLIER", earlier.parent)
        for module in (packaged, upgrades):
            monkeypatch.setattr(module, "LATEST_EDITION", int(earlier.name) + 1)
        return earlier

    return release


def test_a_newer_stage_is_announced_and_taken_only_on_request(start, monkeypatch, capsys):
    first = half_trained(start())
    revise(monkeypatch, "corpus")
    assert keys(start()) == keys(first)
    assert "newer corpus stage (it mends tables)" in capsys.readouterr().err

    with pytest.raises(UserError, match=r"this release's corpus stage.*--restart"):
        start(upgrade=True)
    assert keys(start()) == keys(first)

    upgraded = start(upgrade=True, restart=True)
    assert keys(upgraded) == keys(start(out="fresh")) == keys(start())
    assert upgraded.stages["pretrain"].key != first.stages["pretrain"].key


def test_a_stage_that_is_still_to_be_made_takes_todays_revision(start, monkeypatch, capsys):
    first = half_trained(start())
    revise(monkeypatch, "mix")
    changed = start("mix.max_length=256")
    assert changed.stages["mix"].revision == first.stages["mix"].revision + 1
    assert changed.stages["pretrain"].key == first.stages["pretrain"].key
    assert "Stage mix is still to be made" in capsys.readouterr().err
    assert keys(start()) == keys(first)


def test_submitting_again_keeps_the_stages_that_queued_jobs_are_for(start, monkeypatch):
    first = half_trained(start())
    revise(monkeypatch, "sft")
    jobs = {first.stages["sft"].id: SimpleNamespace(active=True)}
    monkeypatch.setattr("touchstone_pipeline.executors.slurm.job_states", lambda *_, **__: jobs)
    assert keys(start(on_slurm=True)) == keys(first)
    with pytest.raises(UserError, match="has Slurm jobs under way"):
        start(on_slurm=True, upgrade=True)
    jobs.clear()
    assert start(on_slurm=True).stages["sft"].revision == first.stages["sft"].revision + 1


def test_checkpoints_that_a_copy_left_without_marks_are_not_passed_over(start, monkeypatch):
    first = half_trained(start())
    checkpoint_at(first.path("pretrain"), 900).mark_file.unlink()
    revise(monkeypatch, "pretrain")
    assert keys(start()) == keys(first)


def test_finished_training_whose_checkpoints_were_deleted_is_redone_only_on_request(start, monkeypatch):
    first = half_trained(start())
    write_manifest(first.path("pretrain"), "pretrain", first.stages["pretrain"].key, {}, {}, {})
    shutil.rmtree(first.path("pretrain") / "checkpoints")
    revise(monkeypatch, "corpus")
    assert keys(start()) == keys(first)
    with pytest.raises(UserError, match=r"reached step 1,000.*--restart"):
        start(upgrade=True)


def test_a_deleted_corpus_costs_no_training_and_is_not_remade_under_unfinished_training(start, monkeypatch):
    first = half_trained(start())
    shutil.rmtree(first.path("corpus"))
    revise(monkeypatch, "corpus")
    run = start()
    assert keys(run) == keys(first)
    with pytest.raises(UserError, match=r"pretrain began on revision \d of stage corpus"):
        upgrades.check_remaking(run, "corpus")


def test_a_study_whose_arms_differ_in_revision_is_warned_of(start, monkeypatch, capsys):
    first = half_trained(start())
    revise(monkeypatch, "mix")
    upgrades.announce_revisions([first, start("mix.max_length=256")], upgrades.Versions.of(first.home))
    assert "differ by more than their settings" in capsys.readouterr().err


def test_a_run_keeps_its_built_in_recipe_and_sample(start, next_edition, capsys):
    start = partial(start, config="quickstart")
    first = half_trained(start())
    next_edition()
    recipe = packaged.CONFIGS / "recipes" / "quickstart.yaml"
    (packaged.TOY / "partial.txt").write_text("Other words.")
    recipe.write_text(recipe.read_text().replace("steps: 30", "steps: 31"))
    (packaged.SAMPLE / "corpus" / "finance-en" / "more.txt").write_text("Rates rose.")

    assert keys(start()) == keys(first)
    said = capsys.readouterr().err
    assert "newer built-in recipes/quickstart.yaml" in said
    assert "newer sample" in said
    assert "newer toy" in said
    upgraded = start(upgrade=True, restart=True)
    assert upgraded.recipe.pretrain.steps == 31
    assert upgraded.stages["model"].key != first.stages["model"].key
    assert keys(start()) == keys(upgraded)


@pytest.mark.parametrize("there_before", [False, True])
def test_a_run_keeps_its_set_of_datasets(start, own_sample, monkeypatch, capsys, there_before):
    """`fomc` plays a dataset that a later release adds. Its folder comes then, or was there all along."""
    sample, overrides = own_sample
    overrides = [*overrides, "eval.tasks=[fpb]"]
    fomc, aside = sample / "benchmark" / "fomc", sample / "aside"
    if not there_before:
        fomc.rename(aside)
    with monkeypatch.context() as before:
        before.setattr(data, "DATASETS", {id: each for id, each in DATASETS.items() if id != "fomc"})
        before.setattr(data, "datasets_of", lambda edition: list(data.DATASETS))
        first = half_trained(start(*overrides))
    if not there_before:
        aside.rename(fomc)

    def datasets_of(edition):
        return [id for id in DATASETS if id != "fomc" or edition > first.record.edition]

    for module in (data, preflight):
        monkeypatch.setattr(module, "datasets_of", datasets_of)
    monkeypatch.setattr(upgrades, "LATEST_EDITION", first.record.edition + 1)
    run = start(*overrides)
    assert keys(run) == keys(first)
    assert "newer set of datasets (with fomc)" in capsys.readouterr().err
    run.check_files_unchanged("data")
    shutil.rmtree(run.data)
    data.STAGE.build(run)
    assert {"fpb", "fomc"} & set(imported_tasks(run.data)) == {"fpb"}
    with pytest.raises(UserError, match="began before fomc was added"):
        start(*overrides, "eval.tasks=[fomc]")
    assert start(*overrides, upgrade=True, restart=True).stages["data"].key != first.stages["data"].key


def test_a_run_of_a_later_release_is_refused(start, monkeypatch):
    with monkeypatch.context() as later:
        revise(later, "corpus")
        start()
    with pytest.raises(UserError, match="begun by a later release"):
        start()
