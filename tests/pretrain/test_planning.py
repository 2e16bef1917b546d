"""Layouts, estimates and the weight table: all that works without torch."""

import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from touchstone_core.errors import UserError
from touchstone_core.models import ModelShape, read_model_shape
from touchstone_pretrain.convert.weight_map import Piece, hugging_face_shapes
from touchstone_pretrain.estimate import estimate_pretraining
from touchstone_pretrain.layout import check_layout
from touchstone_pretrain.settings import PretrainSettings
from touchstone_pretrain.throughput import mfu

QWEN2_7B = ModelShape(
    num_hidden_layers=28,
    hidden_size=3584,
    intermediate_size=18944,
    num_attention_heads=28,
    num_key_value_heads=4,
    vocab_size=152_064,
    max_position_embeddings=131_072,
)


def estimate(**settings):
    return estimate_pretraining(PretrainSettings(**settings), QWEN2_7B, 32, 100 * 10**9)


@pytest.mark.parametrize(
    ("settings", "processes", "message"),
    [
        ({"tensor_parallel": 8}, 32, r"key-value heads \(4\)\. Nearest valid: 4\."),
        ({"tensor_parallel": 3}, 32, r"Nearest valid: 2 or 4\."),
        ({"tensor_parallel": 2}, 1, r"number of processes \(1\)\. Nearest valid: 1\."),
        ({"tensor_parallel": 2, "sequence_length": 4095}, 32, r"sequence_length \(4095\)"),
        ({"pipeline_parallel": 8}, 32, r"layers \(28\)\. Nearest valid: 4\."),
        ({"pipeline_parallel": 4, "tensor_parallel": 4}, 8, r"tensor_parallel=4 \(2\)\. Nearest valid: 2\."),
        ({"global_batch_size": 1000}, 32, r"Nearest valid: 992 or 1024\."),
        ({"global_batch_size": 8}, 32, r"Nearest valid: 32\."),
        ({"micro_batch_size": 3}, 32, r"960 or 1056; or set pretrain\.micro_batch_size to 2 or 4\."),
        ({"sequence_length": 200_000}, 32, r"Nearest valid: 131072\."),
        ({"transformer_engine": True, "precision": "fp32"}, 32, "needs pretrain.precision=bf16"),
    ],
)
def test_an_impossible_layout_is_refused_with_the_nearest_valid_values(settings, processes, message):
    with pytest.raises(UserError, match=message):
        check_layout(PretrainSettings(**settings), QWEN2_7B, processes)


def test_the_7b_recipe_in_numbers():
    found = estimate()
    assert (found.steps, found.tokens) == (23_841, 23_841 * 1024 * 4096)
    assert found.flops / found.tokens == pytest.approx(47e9, rel=0.01)
    assert found.gpu_hours(0.5) / 32 / 24 == pytest.approx(11, rel=0.01)
    assert (found.export_bytes, found.checkpoint_bytes) == (2 * 7_615_616_512, 14 * 7_615_616_512)
    assert 40 < found.memory.total / 2**30 < 80
    assert estimate(tensor_parallel=4).memory.total / 2**30 < 40


def test_the_first_pipeline_stage_holds_a_micro_batch_for_each_stage():
    staged, whole = estimate(pipeline_parallel=4).memory, estimate().memory
    assert staged.activations == pytest.approx(whole.activations, rel=0.02)


@pytest.mark.parametrize(
    ("name", "peak"),
    [
        ("NVIDIA A100-SXM4-80GB", 312e12),
        ("NVIDIA H100 80GB HBM3", 989e12),
        ("NVIDIA H100 PCIe", 756e12),
        ("NVIDIA H200", 989e12),
    ],
)
def test_mfu_uses_the_devices_own_peak(name, peak):
    assert mfu(peak / 2, name, "bf16") == 0.5
    assert mfu(peak / 2, name, "fp32") is None


@pytest.mark.parametrize(
    "name", ["NVIDIA Z900", "NVIDIA RTX A1000", "NVIDIA A100-SXM4-40GB MIG 1g.5gb", "CPU"]
)
def test_an_unknown_device_has_no_mfu(name):
    assert mfu(1e14, name, "bf16") is None


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("qwen2/Qwen2-7B", 7_615_616_512),
        ("qwen2/Qwen2-0.5B", 494_032_768),
        ("chat-templates/Qwen3-8B", 8_190_735_360),
        ("chat-templates/Qwen3-0.6B", 596_049_920),
        ("chat-templates/Llama-3.1-8B", 8_030_261_248),
        ("chat-templates/Llama-3.2-1B-resaved", 1_235_814_400),
    ],
)
def test_the_weight_table_covers_the_real_models(shared_data, name, count):
    shape = read_model_shape(shared_data / name)
    assert sum(map(math.prod, hugging_face_shapes(shape).values())) == shape.parameters == count


@examples(derandomize=True, deadline=None)
@given(st.integers(0, 45), st.integers(0, 45))
def test_the_boxes_of_a_range_hold_exactly_its_elements(start, stop):
    whole = np.arange(120).reshape(10, 12)
    piece = Piece("weight", whole.shape, offset=(2, 6), size=(5, 6), start=7)
    flat = [None] * 7 + whole[piece.box].flatten().tolist()
    covered = [value for box in piece.within(start, stop) for value in whole[box.box].flatten().tolist()]
    assert covered == flat[max(start, 7) : stop]


def test_planning_and_launching_import_no_torch():
    modules = ", ".join(f"touchstone_pretrain.{name}" for name in ("stage", "convert.export", "estimate"))
    check = (
        f"import sys, {modules}; sys.exit(bool({{'torch', 'megatron', 'safetensors'}} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
