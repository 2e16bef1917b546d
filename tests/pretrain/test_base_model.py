import json

import pytest

from touchstone_core.errors import UserError
from touchstone_pretrain.convert.weight_check import check_weights
from touchstone_pretrain.job import model_identity
from touchstone_pretrain.model_config import read_pretrainable

CONFIG = {
    "model_type": "qwen2",
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 260,
    "max_position_embeddings": 64,
}


def edit_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps((json.loads(file.read_text()) if file.exists() else CONFIG) | changes))
    return folder


@pytest.mark.parametrize(
    ("name", "head_size", "base", "factor"),
    [
        ("qwen2/Qwen2-7B", 128, 1e6, None),
        ("qwen2/Qwen2-0.5B", 64, 1e6, None),
        ("chat-templates/Qwen3-0.6B", 128, 1e6, None),
        ("chat-templates/Llama-3.1-8B", 128, 5e5, 8),
        ("chat-templates/Llama-3.2-1B-resaved", 64, 5e5, 32),
    ],
)
def test_real_configs_are_taken_as_they_are(shared_data, name, head_size, base, factor):
    config = read_pretrainable(shared_data / name)
    assert (config.shape.head_size, config.rope_base) == (head_size, base)
    assert (config.rope_scaling and config.rope_scaling.factor) == factor


def test_stored_checkpoints_still_know_their_model(shared_data):
    assert model_identity(shared_data / "qwen2" / "Qwen2-7B") == "5c72b2812ec739e9"


def test_a_llama_that_was_stored_as_qwen2_keeps_its_identity_and_no_other_model_has_it(tmp_path):
    plain = model_identity(edit_config(tmp_path))
    assert model_identity(edit_config(tmp_path, head_dim=8, attention_bias=False, mlp_bias=False)) == plain
    scaling = {"rope_type": "llama3", "low_freq_factor": 1, "high_freq_factor": 4}
    changes = [{"head_dim": 16}, {"model_type": "qwen3"}, {"model_type": "llama"}]
    changes += [{"rope_scaling": scaling | {"factor": factor}} for factor in (8, 32)]
    assert len({plain, *(model_identity(edit_config(tmp_path, **each)) for each in changes)}) == 6


@pytest.mark.parametrize(
    ("config", "base"),
    [
        ({"rope_theta": 5e5, "rope_scaling": None}, 5e5),
        ({"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}, 1e6),
        ({}, 1e4),
    ],
)
def test_the_rotary_base_is_found_in_old_and_new_configs(tmp_path, config, base):
    assert read_pretrainable(edit_config(tmp_path, **config)).rope_base == base


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "qwen3_moe"}, "'qwen3_moe' model.*pretrain=null"),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, "rope scaling"),
        ({"model_type": "llama", "rope_parameters": {"rope_type": "llama3"}}, "no valid 'factor'"),
        ({"partial_rotary_factor": 0.5}, "partial rotary"),
        ({"use_sliding_window": True}, "sliding-window"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "sliding-window"),
        ({"quantization_config": {"bits": 4}}, "quantised"),
        ({"hidden_act": "gelu"}, "SiLU"),
        ({"model_type": "qwen3", "attention_bias": True}, "biases"),
        ({"model_type": "llama", "attention_bias": True}, "biases"),
    ],
)
def test_what_training_would_silently_ignore_is_refused(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        read_pretrainable(edit_config(tmp_path, **changes))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_hidden_layers": 1}, r"model\.layers\.1\..* should be absent"),
        ({"num_hidden_layers": 3}, r"model\.layers\.2\..* is absent"),
        ({"vocab_size": 250}, r"is \(260, 32\) and should be \(250, 32\)"),
        ({"tie_word_embeddings": True}, "of its own"),
    ],
)
def test_weights_that_do_not_fit_the_config_are_refused(make_base, changes, message):
    with pytest.raises(UserError, match=message):
        check_weights(edit_config(make_base(), **changes))


@pytest.mark.slow
def test_cut_or_absent_weights_are_refused(make_base):
    file = make_base() / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-10])
    with pytest.raises(UserError, match="cannot be read"):
        check_weights(file.parent)
    file.unlink()
    with pytest.raises(UserError, match=r"has no model\.safetensors"):
        check_weights(file.parent)
