"""The quickstart has changed, and must still take the settings that release 0.1.0's took."""

import pytest

from touchstone_core.errors import UserError
from touchstone_pipeline.config.files import load_recipe
from touchstone_pipeline.executors import machine
from touchstone_pipeline.packaged import LATEST_EDITION
from touchstone_pipeline.run.plan import plan
from touchstone_pipeline.run.preflight import check_data
from touchstone_pipeline.run.start import local_world_sizes


@pytest.fixture(autouse=True)
def no_gpus(monkeypatch):
    monkeypatch.setattr(machine, "visible_gpus", list)


@pytest.mark.parametrize(
    "overrides",
    [
        "sft.global_batch_size=2",
        "sft.global_batch_size=48",
        "sft.global_batch_size=100",
        "sft.global_batch_size=99 pretrain.global_batch_size=6 local.cpu_processes=3",
        "local.cpu_processes=8",
        "pretrain.tensor_parallel=2",
        "pretrain.pipeline_parallel=2",
        "pretrain.transformer_engine=true",
        "eval.tasks=[touchstone]",
        "data.raw=${sample}/benchmark",
    ],
)
def test_a_new_run_is_accepted(tmp_path, overrides):
    recipe = load_recipe("quickstart", overrides.split())
    check_data(recipe, tmp_path, LATEST_EDITION)
    for stage, planned in plan(recipe, local_world_sizes(recipe))["stages"].items():
        assert machine.local_launch(recipe, stage).world_size == planned["gpus"]


def test_a_task_that_the_toy_lacks_is_not_to_be_fetched_into_the_package(tmp_path):
    with pytest.raises(UserError, match="--out RAW` gets them"):
        check_data(load_recipe("quickstart", ["eval.tasks=[fineval]"]), tmp_path, LATEST_EDITION)
