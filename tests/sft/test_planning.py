"""Settings, row order and estimates, none of which needs an engine."""

import subprocess
import sys
from collections import Counter
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from touchstone_core.errors import TouchstoneError, UserError
from touchstone_core.gpus import A100, H100
from touchstone_core.models import ModelShape
from touchstone_core.training.batches import check_batch
from touchstone_sft.batches import deal_by_tokens, deal_in_turn, padded_tokens, step_batches
from touchstone_sft.estimate import estimate_tuning
from touchstone_sft.pass_through import check_attention
from touchstone_sft.settings import SftSettings
from touchstone_sft.speed import estimate_speed
from touchstone_sft.stage import check_folder_name
from touchstone_sft.worker import work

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


@pytest.mark.parametrize(
    ("rows", "micro", "ranks", "most"),
    [(128, 2, 32, 0.65), (128, 1, 32, 0.9), (64, 8, 2, 0.7), (6, 3, 2, 1), (4, 4, 1, 1)],
)
def test_dealing_by_tokens_shortens_the_slowest_rank_and_needs_no_more_memory(rows, micro, ranks, most):
    lengths = np.random.default_rng(0).lognormal(4.5, 1, 4000).clip(8, 4096).astype(int).tolist()
    slowest = np.zeros(2)
    for batch in step_batches(lengths, 30, rows, seed=0):
        dealt, in_turn = deal_by_tokens(batch, lengths, micro, ranks), deal_in_turn(batch, micro, ranks)
        assert sorted(row for mine in dealt for each in mine for row in each) == sorted(batch)
        tokens = np.array(
            [[[padded_tokens(b, lengths) for b in mine] for mine in way] for way in (dealt, in_turn)]
        )
        assert tokens[0].max() <= tokens[1].max()
        slowest += tokens.sum(axis=2).max(axis=1)
    assert slowest[0] <= most * slowest[1]


def test_the_estimate_knows_that_short_steps_waste_a_cluster():
    def speed(gpu=A100, ranks=32, **values):
        return estimate_speed(SftSettings(micro_batch_size=2, **values), QWEN2_7B, ranks, 4096, gpu, None)

    assert speed().step_tokens / 32 == pytest.approx(590, rel=0.05)
    assert 0.05 < speed().mfu < 0.15
    assert speed(H100).step_seconds < speed().step_seconds and speed(H100).mfu < speed().mfu
    assert speed().mfu < speed(global_batch_size=1024).mfu < 0.5 * 3 / 4


def test_an_attention_that_llamafactory_lacks_is_refused():
    check_attention({"flash_attn": "fa2"})
    with pytest.raises(UserError, match=r"'fa3'\. Choose one of"):
        check_attention({"flash_attn": "fa3"})


def test_state_is_sharded_as_in_the_zero_paper_with_fp32_gradients():
    parameters = 7_615_616_512
    for stage, bytes_each in ((1, 6 + 12 / 32), (2, 2 + 16 / 32), (3, 18 / 32)):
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


def test_running_out_of_memory_names_the_settings_that_help(monkeypatch):
    torch = SimpleNamespace(cuda=Mock(), OutOfMemoryError=MemoryError)
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(
        sys.modules, "touchstone_sft.engine.workflow", Mock(train=Mock(side_effect=MemoryError))
    )
    with pytest.raises(TouchstoneError, match=r"out of memory.*sft.micro_batch_size"):
        work(None)
