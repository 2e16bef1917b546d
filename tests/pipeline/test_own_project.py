import json
import shutil

import pytest
from click.testing import CliRunner

from tests.support.environment import touchstone
from tests.support.runs import SMALL
from touchstone_core.errors import UserError
from touchstone_core.formats.mix import MIX_CARD_FILE, MixCard
from touchstone_core.training.launch import Launch
from touchstone_pipeline.commands.show import command as show
from touchstone_pipeline.config.files import load_recipe
from touchstone_pipeline.executors.slurm import graph_jobs
from touchstone_pipeline.packaged import CONFIGS, LATEST_EDITION
from touchstone_pipeline.run.execute import run_stage
from touchstone_pipeline.run.plan import plan
from touchstone_pipeline.run.preflight import check_data
from touchstone_pipeline.run.resolve import check_folder
from touchstone_pipeline.run.start import started
from touchstone_pipeline.run.upgrades import Versions
from touchstone_pipeline.stages.mix import STAGE as MIX

TICKETS = f"data.own_tasks=[{CONFIGS}/project/tasks/tickets.yaml]"
ADDED = TICKETS.replace("own_tasks", "added_tasks")


def test_what_init_writes_is_planned_and_imported_as_it_is_and_never_overwritten(tmp_path):
    touchstone("init", tmp_path)
    planned = json.loads(touchstone("plan", "recipe.yaml", "--json", cwd=tmp_path).stdout)
    assert list(planned["stages"]) == ["pretrain", "sft"]
    assert "Tuning is taken to have 12 rows" in " ".join(planned["assumptions"])
    assert planned["stages"]["sft"]["disk_gb"] <= planned["stages"]["sft"]["disk_gb_unevaluated"]
    touchstone("data", "import", "tasks", "--out", "data", cwd=tmp_path)
    (tmp_path / "recipe.yaml").write_text("mine")
    assert "exists already" in touchstone("init", tmp_path, expect=2).stderr
    assert (tmp_path / "recipe.yaml").read_text() == "mine"


def test_a_resolved_recipe_is_the_same_recipe_in_one_file(tmp_path):
    original = str(CONFIGS / "project" / "trial.yaml")
    printed = CliRunner().invoke(show, [original, "--resolved"]).output
    (tmp_path / "whole.yaml").write_text(printed)
    assert "extends" not in printed
    assert load_recipe(str(tmp_path / "whole.yaml")) == load_recipe(original)


@pytest.mark.slow
def test_an_own_task_that_tuning_leaves_out_is_named_with_a_cure_that_works(tmp_path, capsys):
    def sources(*overrides):
        folder, recipe = tmp_path / "run", load_recipe(SMALL, overrides)
        with started({folder: recipe}, folder, on_slurm=False, restart=False, versions=Versions.latest()) as (
            run,
        ):
            for stage in filter(run.stages.get, ("model", "data", "added-tasks", "mix")):
                run_stage(run, stage, Launch())
        return {source.name for source in MixCard.load(run.path("mix") / MIX_CARD_FILE).sources}

    without = sources(TICKETS)
    assert "rows of tickets. To use them, set mix.tasks to [touchstone, tickets]" in capsys.readouterr().err
    assert sources(TICKETS, "mix.tasks=[touchstone, tickets]") == without | {"tickets"} != without
    assert sources(ADDED) == without | {"tickets"}
    assert "train rows of tickets" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("overrides", "cures"),
    [
        (
            [TICKETS, "eval.tasks=[fpb]"],
            ["mix.tasks to [touchstone, tickets]", "eval.tasks to [fpb, tickets]"],
        ),
        ([TICKETS, "eval.tasks=[tickets]", "sft=null"], []),
        ([ADDED, "mix.tasks=[fpb]"], ["mix.tasks to [fpb, tickets]"]),
        ([ADDED, "mix.languages=[zh]"], ["add en to mix.languages"]),
        ([ADDED, "mix.weights={tickets: 0}"], ["raise mix.weights.tickets"]),
    ],
)
def test_plan_names_each_setting_that_leaves_an_own_task_out(overrides, cures):
    warnings = plan(load_recipe(SMALL, overrides), {"pretrain": 1, "sft": 1})["warnings"]
    assert all(
        cure in said for cure, said in zip(cures, [w for w in warnings if "tickets" in w], strict=True)
    )


def test_a_suite_with_nothing_to_tune_on_is_refused(resolve):
    run = resolve("mix.tasks=[fpb, general]")
    with pytest.raises(UserError, match="the suite general has no training data"):
        MIX.check(run.recipe, run.home)


@pytest.mark.parametrize("base", ["model", "pretrain/checkpoints/checkpoint-15"])
def test_a_run_cannot_start_from_a_link_that_it_would_move(tmp_path, base):
    recipe = load_recipe(SMALL, [f"model.base={tmp_path}/run/{base}"])
    check_folder(recipe, tmp_path / "next")
    with pytest.raises(UserError, match="Choose another --out"):
        check_folder(recipe, tmp_path / "run")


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
