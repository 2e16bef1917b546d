"""The CUDA path on fake tensors: its devices, shapes and memory. See `benchmarks/gpu_rehearsal.py`."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support.environment import REPOSITORY, need

pytestmark = pytest.mark.slow

# Beside the whole 7B recipe, the real widths with a few layers, as a layer takes most of a second.
LAYOUTS = {
    "7b": {},
    "tensor": {"recipe": "qwen3-8b", "layers": 2, "tensor_parallel": 2, "micro_batch_size": 2},
    "first-stage": {"base": "meta-llama/Llama-3.1-8B", "layers": 2, "pipeline_parallel": 2},
    "last-stage": {"layers": 4, "pipeline_parallel": 2, "rank": 31, "recompute_layers": 1},
    "one-gpu": {"recipe": "qwen3-0.6b", "layers": 2, "world_size": 1},
    "fp32": {"layers": 1, "precision": "fp32"},
}


@pytest.fixture(scope="module")
def rehearsed(tmp_path_factory):
    need(find_spec("megatron"), "the train extra")
    out = tmp_path_factory.mktemp("rehearsals") / "results.json"
    command = [sys.executable, "-m", "tests.support.rehearsals", json.dumps(LAYOUTS), out]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(out.read_text())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_layout_has_a_device_fault_and_each_is_estimated_closely(rehearsed, layout):
    result = rehearsed[layout]
    assert result["faults"] == []
    assert result["planned_gib"] == pytest.approx(result["peak_gib"], rel=0.05)


def test_the_7b_recipe_fits_with_one_attention_call_a_layer(rehearsed):
    assert 60 < rehearsed["7b"]["peak_gib"] <= 66
    assert rehearsed["7b"]["attention_calls_per_layer"] == 1
    assert rehearsed["fp32"]["attention_calls_per_layer"] == 8


@pytest.mark.parametrize(
    ("plant", "fault"),
    [("collective", "is on the CPU"), ("mixed", "two different devices"), ("bounds", "not int32")],
)
def test_a_planted_fault_is_caught(rehearsed, plant, fault):
    [found] = rehearsed[plant]["faults"]
    assert fault in found


def test_check_gpu_measures_one_rank_on_the_fast_path(rehearsed):
    report = rehearsed["check-gpu"]
    assert report["faults"] == [] and "packed_attention" in report["kernels"]
    assert report["peak_memory_gb"] == [pytest.approx(report["estimated_tensors_gb"][0], rel=0.05), True]
