import json

import pytest

from touchstone_core.errors import UserError
from touchstone_core.models import read_model_shape


@pytest.mark.slow
@pytest.mark.parametrize("family", ["mistral", "mixtral", "qwen3_moe", "gemma3", "phi3", "gpt2", "bloom"])
def test_any_family_has_about_the_parameters_that_transformers_builds(tmp_path, family):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.for_model(family)
    config.save_pretrained(tmp_path)
    with torch.device("meta"):
        built = AutoModelForCausalLM.from_config(config.get_text_config()).num_parameters()
    # A feed-forward block without a gate has two matrices, and is counted with three.
    assert read_model_shape(tmp_path).parameters == pytest.approx(
        built, rel=0.25 if family == "gpt2" else 0.01
    )


@pytest.mark.parametrize(
    ("config", "message"), [({"model_type": "llama"}, "no valid 'num_hidden_layers'"), ({}, "no valid")]
)
def test_a_config_without_dimensions_is_refused(tmp_path, config, message):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=message):
        read_model_shape(tmp_path)
