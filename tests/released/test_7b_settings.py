"""The 7B recipe's layout has changed, and it must still run where release 0.1.0's did."""

import pytest

from touchstone_pipeline.config.files import load_recipe
from touchstone_pipeline.run.plan import plan


@pytest.mark.parametrize(("batch", "tensor_parallel"), [(16, 2), (48, 2), (32, 1), (1024, 1)])
def test_32_gpus_take_any_multiple_of_16_sequences(batch, tensor_parallel):
    recipe = load_recipe("touchstone-gpt-7b", [f"pretrain.global_batch_size={batch}"])
    assert plan(recipe, {"pretrain": 32, "sft": 32})["stages"]["pretrain"]["steps"] == 10**11 // 4096 // batch
    assert recipe.pretrain.on(32).tensor_parallel == tensor_parallel


def test_it_fits_one_node_as_it_is():
    stages = plan(load_recipe("touchstone-gpt-7b"), {"pretrain": 8, "sft": 8})["stages"]
    assert all(stage["fits"]["80gb"] for stage in stages.values())
