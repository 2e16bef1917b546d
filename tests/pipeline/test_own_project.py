import json
import shutil

import pytest

from tests.support.environment import touchstone
from touchstone_core.errors import UserError
from touchstone_core.formats.mix import MIX_CARD_FILE, MixCard
from touchstone_core.training.launch import Launch
from touchstone_pipeline.executors.slurm import graph_jobs
from touchstone_pipeline.packaged import CONFIGS, LATEST_EDITION
from touchstone_pipeline.run.execute import run_stage
from touchstone_pipeline.run.preflight import check_data
from touchstone_pipeline.stages.mix import STAGE as MIX

TICKETS = f"data.own_tasks=[{CONFIGS}/project/tasks/tickets.yaml]"
ADDED = TICKETS.replace("own_tasks", "added_tasks")


def test_what_init_writes_is_planned_and_imported_as_it_is_and_never_overwritten(tmp_path):
    touchstone("init", tmp_path)
    planned = json.loads(touchstone("plan", "recipe.yaml", "--json", cwd=tmp_path).stdout)
    assert list(planned["stages"]) == ["pretrain", "sft"]
    touchstone("data", "import", "tasks", "--out", "data", cwd=tmp_path)
    (tmp_path / "recipe.yaml").write_text("mine")
    assert "exists already" in touchstone("init", tmp_path, expect=2).stderr
    assert (tmp_path / "recipe.yaml").read_text() == "mine"


@pytest.mark.slow
def test_an_own_task_that_tuning_leaves_out_is_named_with_a_cure_that_works(resolve, capsys):
    def sources(run):
        MIX.check(run.recipe, run.home)
        for stage in filter(run.stages.get, ("model", "data", "added-tasks", "mix")):
            run_stage(run, stage, Launch())
        return {source.name for source in MixCard.load(run.path("mix") / MIX_CARD_FILE).sources}

    without = sources(resolve(TICKETS))
    assert (
        "train rows of tickets. To use them, set mix.tasks to [touchstone, tickets]"
        in capsys.readouterr().err
    )
    assert sources(resolve(TICKETS, "mix.tasks=[touchstone, tickets]")) == without | {"tickets"} != without
    assert "train rows of tickets" not in capsys.readouterr().err
    assert sources(resolve(ADDED)) == without | {"tickets"}
    assert "train rows of tickets" not in capsys.readouterr().err


@pytest.mark.slow
def test_a_suites_cap_holds_for_each_of_its_tasks_that_has_none(resolve):
    run = resolve("mix.tasks=[fpb, finfe, fomc]", "mix.caps={fpb: 3, touchstone: 2}", "mix.general=[]")
    MIX.check(run.recipe, run.home)
    for stage in ("model", "data", "mix"):
        run_stage(run, stage, Launch())
    rows = {
        source.name: source.train_rows for source in MixCard.load(run.path("mix") / MIX_CARD_FILE).sources
    }
    assert rows == {"fpb": 3, "finfe": 2, "fomc": 2}


def test_an_added_task_moves_only_the_keys_of_tuning_and_evaluation(resolve):
    before, after = resolve(), resolve(ADDED)
    moved = {name for name, stage in before.stages.items() if stage != after.stages[name]}
    assert moved == {"mix", "sft", "eval-base", "eval-pretrain", "eval-sft"}
    jobs = {job.name: job for job in graph_jobs([after])}
    search = after.stages["leak-search"].id
    assert jobs[f"{search}-search"].array == 2
    for name in ("eval-pretrain", "eval-sft"):
        assert f"{search}-collect" in jobs[after.stages[name].id].after_ok


def test_an_added_task_that_would_change_the_runs_own_data_is_refused(resolve, own_sample):
    folder, overrides = own_sample
    inside = shutil.copytree(CONFIGS / "project" / "tasks", folder / "benchmark" / "tickets")
    for changes, message in [
        ([ADDED, TICKETS], "has a task 'tickets' already"),
        ([*overrides, f"data.added_tasks=[{inside}/tickets.yaml]"], "lies in data.raw"),
    ]:
        run = resolve(*changes)
        with pytest.raises(UserError, match=message):
            check_data(run.recipe, run.home, LATEST_EDITION)
