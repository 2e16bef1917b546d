import json
import shutil

import pytest

from touchstone_core.errors import UserError
from touchstone_core.models import load_tokenizer
from touchstone_pretrain.convert.base_model import adopt_as_qwen2, check_weights, needs_adoption, rotary_base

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


@pytest.mark.parametrize("name", ["Qwen2-7B", "Qwen2-0.5B"])
def test_the_real_qwen2_configs_are_taken_as_they_are(shared_data, name):
    assert needs_adoption(shared_data / "qwen2" / name) is False
    assert rotary_base(json.loads((shared_data / "qwen2" / name / "config.json").read_text())) == 1e6


@pytest.mark.parametrize(
    ("config", "base"),
    [
        ({"rope_theta": 5e5, "rope_scaling": None}, 5e5),
        ({"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}, 1e6),
        ({}, 1e4),
    ],
)
def test_the_rotary_base_is_found_in_old_and_new_configs(config, base):
    assert rotary_base(config) == base


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "qwen3"}, "'qwen3' model"),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, "rope scaling"),
        ({"model_type": "llama", "rope_parameters": {"rope_type": "llama3"}}, "rope scaling"),
        ({"partial_rotary_factor": 0.5}, "partial rotary"),
        ({"use_sliding_window": True}, "sliding-window"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "sliding-window"),
        ({"quantization_config": {"bits": 4}}, "quantised"),
        ({"hidden_act": "gelu"}, "SiLU"),
        ({"head_dim": 16}, "head_dim"),
        ({"model_type": "llama", "attention_bias": True}, "biases"),
    ],
)
def test_what_training_would_silently_ignore_is_refused(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        needs_adoption(edit_config(tmp_path, **changes))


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


@pytest.mark.slow
def test_smollm2_becomes_a_qwen2_model_with_the_same_logits_and_ids(real_model, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    assert needs_adoption(real_model)
    adopt_as_qwen2(real_model, out := tmp_path / "adopted")
    assert not needs_adoption(out)
    check_weights(out)
    text = "Operating profit fell 3.25% to 1,200 million. 营业利润下降。"
    ids = load_tokenizer(real_model).encode(text)
    assert load_tokenizer(out).encode(text) == ids
    llama, qwen = (
        AutoModelForCausalLM.from_pretrained(each, dtype=torch.float32) for each in (real_model, out)
    )
    assert type(qwen).__name__ == "Qwen2ForCausalLM"
    with torch.no_grad():
        torch.testing.assert_close(qwen(torch.tensor([ids])).logits, llama(torch.tensor([ids])).logits)
    shutil.rmtree(out)
