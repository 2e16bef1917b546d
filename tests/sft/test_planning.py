"""Settings, row order and estimates, none of which needs an engine."""

import subprocess
import sys
from collections import Counter

import pytest

from touchstone_core.errors import UserError
from touchstone_core.models import ModelShape
from touchstone_core.training.batches import check_batch
from touchstone_sft.batches import step_batches
from touchstone_sft.estimate import estimate_tuning
from touchstone_sft.settings import SftSettings
from touchstone_sft.stage import check_folder_name

QWEN2_7B = ModelShape(
    num_hidden_layers=28,
    hidden_size=3584,
    intermediate_size=18944,
    num_attention_heads=28,
    num_key_value_heads=4,
    vocab_size=152064,
    max_position_embeddings=131072,
)


@pytest.mark.parametrize(
    ("key", "cure"),
    [
        ("template", "evaluation's tokens"),
        ("neat_packing", "evaluation's tokens"),
        ("save_total_limit", "keep_last"),
        ("per_device_train_batch_size", "micro_batch_size"),
        ("report_to", "metrics.jsonl"),
        ("hf_hub_token", "no token is written"),
    ],
)
def test_arguments_that_break_a_guarantee_are_refused(key, cure):
    with pytest.raises(UserError, match=f"'{key}' cannot be passed through.*{cure}"):
        SftSettings.checked({"llamafactory": {key: 1}}, "test")


def test_passed_arguments_are_checked_and_typed():
    given = {"adam_epsilon": "1e-6", "use_dora": "false", "lora_target": ["q_proj", "v_proj"], "tf32": None}
    typed = {"adam_epsilon": 1e-6, "use_dora": False, "lora_target": "q_proj,v_proj"}
    assert SftSettings(llamafactory=given).llamafactory == typed
    with pytest.raises(UserError, match="Did you mean 'lora_alpha'"):
        SftSettings.checked({"llamafactory": {"lora_alpah": 1}}, "test")
    with pytest.raises(UserError, match="'max_grad_norm' is 'high'"):
        SftSettings.checked({"llamafactory": {"max_grad_norm": "high"}}, "test")


@pytest.mark.parametrize(
    ("values", "rows", "steps"),
    [
        ({}, 300_000, 7032),
        ({"epochs": 1.1, "global_batch_size": 1}, 100, 110),
        ({"steps": 5}, 9, 5),
        ({}, 1, 1),
    ],
)
def test_steps(values, rows, steps):
    assert SftSettings(**values).total_steps(rows) == steps


@pytest.mark.parametrize(
    ("batch", "micro", "cure"),
    [
        (100, 1, ": 96 or 128."),
        (16, 1, ": 32."),
        (192, 4, ": 128 or 256; or set sft.micro_batch_size to 3 or 6."),
    ],
)
def test_an_impossible_batch_gets_the_nearest_valid_ones(batch, micro, cure):
    with pytest.raises(UserError) as refusal:
        check_batch("sft", SftSettings(global_batch_size=batch, micro_batch_size=micro), replicas=32)
    assert str(refusal.value).endswith(cure)


def test_each_epoch_has_every_row_once_in_a_new_order():
    lengths = [row % 7 for row in range(12)]
    batches = step_batches(lengths, steps=9, batch_size=4, seed=1)
    epochs = [[row for batch in batches[start : start + 3] for row in batch] for start in (0, 3, 6)]
    assert all(Counter(epoch) == Counter(range(12)) for epoch in epochs)
    assert epochs[0] != epochs[1]
    assert all(lengths[batch[0]] >= lengths[batch[-1]] for batch in batches)
    assert step_batches(lengths, 2, 4, seed=1) == batches[:2] != step_batches(lengths, 2, 4, seed=2)


def test_state_is_sharded_as_in_the_zero_paper():
    parameters = 7_615_616_512
    for stage, bytes_each in ((1, 4 + 12 / 32), (2, 2 + 14 / 32), (3, 16 / 32)):
        memory = estimate_tuning(SftSettings(zero_stage=stage), QWEN2_7B, 32, 2048, 300_000).memory
        assert memory["weights"] + memory["gradients"] + memory["optimizer"] == bytes_each * parameters


def test_a_folder_that_engines_would_read_as_a_pattern_is_refused(tmp_path):
    check_folder_name(tmp_path / "我的 run (1)")
    for name in ("run [1]", "x $HOME", "${HOME}", "a::b"):
        with pytest.raises(UserError, match="as a pattern"):
            check_folder_name(tmp_path / name)


def test_planning_and_preflight_import_no_engine():
    program = (
        "import sys, touchstone_sft.stage, touchstone_data_prep.mix.build;"
        "print({'torch', 'transformers', 'llamafactory', 'datatrove', 'ahocorasick'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
