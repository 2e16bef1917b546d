import json

import pytest

from tests.support.environment import touchstone
from touchstone_core.formats.mix import MIX_CARD_FILE, MixCard
from touchstone_core.training.launch import Launch
from touchstone_pipeline.packaged import CONFIGS
from touchstone_pipeline.run.execute import run_stage
from touchstone_pipeline.stages.mix import STAGE as MIX

TICKETS = f"data.own_tasks=[{CONFIGS}/project/tasks/tickets.yaml]"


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
        for stage in ("model", "data", "mix"):
            run_stage(run, stage, Launch())
        return {source.name for source in MixCard.load(run.path("mix") / MIX_CARD_FILE).sources}

    without = sources(resolve(TICKETS))
    assert (
        "train rows of tickets. To use them, set mix.tasks to [touchstone, tickets]"
        in capsys.readouterr().err
    )
    assert sources(resolve(TICKETS, "mix.tasks=[touchstone, tickets]")) == without | {"tickets"} != without
    assert "train rows of tickets" not in capsys.readouterr().err
