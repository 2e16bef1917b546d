"""A training stage is one file and one line, and everything else follows from them."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.environment import REPOSITORY, touchstone
from tests.support.runs import SMALL, set_flags, weights
from touchstone_eval.replies import REPLIES_FILE, read_replies
from touchstone_eval.results import load_scored
from touchstone_pipeline.packaged import SAMPLE

WITH_STAGE = ["pretrain=null", "shrink.steps=2", "eval.tasks=[fpb]", "mix.tasks=[fpb]"]


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """Runs the command from a copy of the pipeline that has the toy stage."""
    root = tmp_path_factory.mktemp("extended")
    package = shutil.copytree(REPOSITORY / "pipeline" / "touchstone_pipeline", root / "touchstone_pipeline")
    shutil.copytree(REPOSITORY / "configs", package / "configs")
    shutil.copy(Path(__file__).with_name("toy_stage.py"), package / "stages" / "shrink.py")
    table = package / "stages" / "registry.py"
    table.write_text(table.read_text().replace('    "sft",\n', '    "sft",\n    "shrink",\n'))
    return lambda *arguments: touchstone(*arguments, env=os.environ | {"PYTHONPATH": str(root)}, cwd=root)


def test_it_is_planned_and_gets_a_slurm_job_with_resources_of_its_own(extended, tmp_path):
    flags = set_flags(*WITH_STAGE, "cluster.stages.shrink.nodes=3")
    planned = json.loads(extended("plan", SMALL, *flags, "--json").stdout)["stages"]
    assert [(name, stage["gpus"]) for name, stage in planned.items()] == [("sft", 1), ("shrink", 3)]
    extended("submit", SMALL, *flags, "--dry-run", "--out", tmp_path)
    (script,) = tmp_path.rglob("shrink-*.sbatch")
    assert "#SBATCH --nodes=3" in script.read_text()


def test_it_changes_no_recipe_that_does_not_ask_for_it(extended):
    assert list(json.loads(extended("plan", SMALL, "--json").stdout)["stages"]) == ["pretrain", "sft"]


@pytest.mark.slow
def test_its_checkpoints_are_tuned_models_with_their_leaks_and_the_last_is_the_runs(extended, tmp_path):
    leaked_row = (SAMPLE / "benchmark" / "fpb" / "test.jsonl").read_text().splitlines()[0]
    (tmp_path / "leak.jsonl").write_text(leaked_row)
    tuning = [
        "sft.steps=1",
        "local.cpu_processes=1",
        "mix.keep_leaked=true",
        f"mix.general=[{tmp_path}/leak.jsonl]",
    ]
    run = tmp_path / "run"
    flags = set_flags(*WITH_STAGE, *tuning, "hooks.untuned.shots=1", "wandb.mode=disabled")
    extended("run", SMALL, *flags, "--out", run)

    def asked(model):
        header, _ = read_replies(run / "eval" / model / "fpb" / REPLIES_FILE)
        return header.settings["shots"], [row.leaked for row in load_scored(run / "eval" / model, "fpb")]

    shots, leaks = asked("sft-1")
    assert (shots, leaks[0]) == (0, True)
    assert asked("shrink-1") == asked("shrink-2") == (0, leaks)
    assert asked("base") == (1, [False] * len(leaks))
    assert (run / "eval" / "final").resolve() == (run / "eval" / "shrink-2").resolve()
    assert weights(run / "model") == weights(run / "shrink" / "checkpoints" / "checkpoint-2")
    assert weights(run / "model") != weights(run / "sft" / "model")
    assert "Shrinking the weights" in (run / "report.html").read_text()
