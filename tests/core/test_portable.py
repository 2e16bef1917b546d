"""Models that transformers 5 saved, against the real transformers 4.57."""

import json
import shutil

import pytest

from tests.support.environment import touchstone
from tests.support.old_transformers import assert_same_in_old_transformers, describe
from tests.support.runs import modification_times
from touchstone_core.formats.portable import make_portable

pytestmark = pytest.mark.slow

LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SCALED = {"rope_theta": 5e5, "original_max_position_embeddings": 512}
FAMILIES = {
    "llama": {"rope_parameters": {"rope_type": "llama3", **LLAMA3, **SCALED}},
    "qwen3": {"rope_parameters": {"rope_type": "yarn", "factor": 4.0, **SCALED}},
    "phi3": {"rope_parameters": {"rope_type": "default", "rope_theta": 3e4, "partial_rotary_factor": 0.5}},
    "gemma3_text": {
        "layer_types": ["sliding_attention", "full_attention"],
        "rope_parameters": {
            "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 2e6},
            "sliding_attention": {"rope_type": "default", "rope_theta": 2e4},
        },
    },
}


def test_every_family_is_the_same_model_in_both_versions(tiny_model, tmp_path):
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

    own = AutoTokenizer.from_pretrained(tiny_model)
    # Llama 3's tokenizer has no class of its own.
    generic = PreTrainedTokenizerFast(
        tokenizer_object=own.backend_tokenizer,
        eos_token="<|im_end|>",
        extra_special_tokens=["<|im_start|>"],
        chat_template=own.chat_template,
    )
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 16}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 2048}
    folders = [shutil.copytree(tiny_model, tmp_path / "qwen2")]
    for family, rope in FAMILIES.items():
        config = AutoConfig.for_model(family, vocab_size=384, pad_token_id=0, eos_token_id=1, **sizes, **rope)
        AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / family)
        (own if family == "qwen3" else generic).save_pretrained(tmp_path / family)
        folders.append(tmp_path / family)
    for folder in folders:
        before = describe(folder)
        make_portable(folder)
        assert describe(folder) == before, folder
    written = modification_times(tmp_path)
    for folder in folders:
        make_portable(folder)
    assert modification_times(tmp_path) == written
    assert_same_in_old_transformers(folders)


def test_export_copies_a_stored_model_and_leaves_it_as_it_was(tiny_model, tmp_path):
    before = {file.name: file.read_bytes() for file in tiny_model.iterdir()}
    touchstone("export", tiny_model, "--out", tmp_path / "copy")
    assert json.loads((tmp_path / "copy" / "config.json").read_bytes())["rope_theta"] == 1e6
    assert {file.name for file in (tmp_path / "copy").iterdir()} == set(before)
    assert "new or empty" in touchstone("export", tiny_model, "--out", tiny_model, expect=2).stderr
    assert {file.name: file.read_bytes() for file in tiny_model.iterdir()} == before
