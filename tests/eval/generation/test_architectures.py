"""Checkpoints of today's architectures, loaded from disk and compared with eager `generate`."""

import pytest

from tests.eval.generation.test_engine import (
    GROUPED,
    SIZES,
    STOP_IDS,
    branching_prompts,
    collect,
    plain_reply,
)
from touchstone_core.errors import UserError
from touchstone_core.models import locate_model
from touchstone_eval.backends.local.engine import EngineSpec, Generation
from touchstone_eval.prompts.question import Sampling

pytestmark = pytest.mark.slow

TEXT = {**SIZES, **GROUPED, "initializer_range": 0.3}
VISION = {"hidden_size": 16, "intermediate_size": 16}
ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1], "partial_rotary_factor": 1.0}
LINEAR = {
    f"linear_{key}": 8 for key in ("key_head_dim", "value_head_dim", "num_key_heads", "num_value_heads")
}
CONFIGS = {
    "qwen3": TEXT | {"head_dim": 16},
    # A cap this low changes every reply.
    "gemma2": TEXT
    | {"attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 1, "tie_word_embeddings": False},
    "gpt_oss": TEXT | {"num_local_experts": 2, "num_experts_per_tok": 1},
    "qwen3_5_text": TEXT
    | LINEAR
    | {"layer_types": ["linear_attention", "full_attention"], "rope_parameters": ROPE},
    "mistral3": {
        "text_config": TEXT | {"model_type": "mistral"},
        "vision_config": VISION | {"model_type": "pixtral", "num_hidden_layers": 1, "num_attention_heads": 2},
        "image_token_index": 0,
    },
    "qwen3_vl": {
        "text_config": TEXT | {"rope_parameters": ROPE},
        "vision_config": VISION
        | {"depth": 1, "num_heads": 2, "out_hidden_size": 32, "deepstack_visual_indexes": []},
    },
}


def saved(architecture, folder):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, GenerationConfig

    torch.manual_seed(0)
    config = CONFIGS[architecture]
    auto = AutoModelForImageTextToText if "vision_config" in config else AutoModelForCausalLM
    model = auto.from_config(AutoConfig.for_model(architecture, **config), attn_implementation="eager")
    model.generation_config = GenerationConfig()
    model.save_pretrained(folder)
    return model.eval().requires_grad_(False)


def spec_of(folder, adapter):
    fixed = {"tokenizer": "", "dtype": "float32", "stop_ids": STOP_IDS, "context_tokens": 1024}
    return EngineSpec(weights=str(folder), adapter=adapter, **fixed)


def engine_of(folder, adapter=None):
    from touchstone_eval.backends.hf.engine import TransformersEngine

    return TransformersEngine(spec_of(folder, adapter))


JOBS = [Generation(ids, 5) for ids in branching_prompts(0, 7) if len(ids) < 200]


@pytest.mark.parametrize("architecture", CONFIGS)
def test_a_checkpoint_loads_and_gives_eager_generates_replies_in_one_batch(architecture, tmp_path):
    model = saved(architecture, tmp_path)
    expected, engine, rows = [plain_reply(model, job) for job in JOBS], engine_of(tmp_path), []
    assert len(set(map(tuple, expected))) > 2
    with engine._model.get_input_embeddings().register_forward_hook(
        lambda _, ids, out: rows.append(len(out))
    ):
        assert collect(engine.generate(JOBS)) == expected
    assert max(rows) == (len(JOBS) if engine.obstacle else 1)


@pytest.mark.parametrize("architecture", ["gemma2", "gpt_oss", "qwen3_5_text"])
def test_samples_share_their_prompt_without_the_tree_too(architecture, tmp_path, monkeypatch):
    monkeypatch.setitem(CONFIGS, architecture, CONFIGS[architecture] | {"sliding_window": 12})
    saved(architecture, tmp_path)
    engine, embedded = engine_of(tmp_path), []
    jobs = [job._replace(sampling=Sampling(1, 1, seed)) for job in JOBS[:2] for seed in range(4)]
    with engine._model.get_input_embeddings().register_forward_hook(
        lambda _, ids, out: embedded.append(out.shape)
    ):
        together = collect(engine.generate(jobs))
    assert engine.obstacle and [rows for rows, tokens, _ in embedded if tokens > 20] == [2]
    assert together == [collect(engine.generate([job]))[0] for job in jobs]


def test_an_adapter_may_bring_added_tokens(tmp_path):
    from peft import LoraConfig, get_peft_model

    model = saved("qwen3", tmp_path / "base")
    model.resize_token_embeddings(70, mean_resizing=False)
    lora = LoraConfig(
        target_modules=["q_proj"], init_lora_weights=False, modules_to_save=["embed_tokens", "lm_head"]
    )
    tuned = get_peft_model(model, lora).eval()
    tuned.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    jobs = [Generation([69, 68, *job.ids], 5) for job in JOBS]
    engine = engine_of(tmp_path / "base", str(tmp_path / "adapter"))
    assert collect(engine.generate(jobs)) == [plain_reply(tuned.base_model, job) for job in jobs]


WITH_IMAGES = {
    "qwen3_5": CONFIGS["qwen3_vl"] | {"text_config": CONFIGS["qwen3_5_text"]},
    "mistral3": CONFIGS["mistral3"],
    "gemma3": {
        "text_config": TEXT | {"tie_word_embeddings": False},
        "tie_word_embeddings": False,
        "vision_config": VISION | {"num_hidden_layers": 1, "num_attention_heads": 2},
    },
}


@pytest.mark.parametrize("architecture", WITH_IMAGES)
def test_an_adapter_of_the_class_with_images_is_applied_or_refused(architecture, tmp_path, monkeypatch):
    """LlamaFactory tunes that class. For vLLM, such an adapter is merged."""
    from peft import LoraConfig, get_peft_model
    from safetensors.torch import load_file, save_file

    from touchstone_eval.backends.hf.weights import save_merged

    monkeypatch.setitem(CONFIGS, architecture, WITH_IMAGES[architecture])
    base, adapter, jobs = tmp_path / "base", tmp_path / "adapter", JOBS[:3]
    model = saved(architecture, base)
    untuned = [plain_reply(model, job) for job in jobs]
    lora = LoraConfig(target_modules=r".*language_model.*down_proj", init_lora_weights=False, lora_alpha=256)
    tuned = get_peft_model(model, lora).eval()
    tuned.save_pretrained(adapter)
    expected = [plain_reply(tuned.base_model, job) for job in jobs]
    assert collect(engine_of(base, str(adapter)).generate(jobs)) == expected != untuned

    (base / "preprocessor_config.json").write_text("{}")
    save_merged(spec_of(base, str(adapter)), tmp_path / "merged")
    assert (tmp_path / "merged" / "preprocessor_config.json").is_file()
    assert collect(engine_of(tmp_path / "merged").generate(jobs)) == expected

    tensors = load_file(adapter / "adapter_model.safetensors")
    moved = {name.replace("down_proj", "up_proj"): tensor.clone() for name, tensor in tensors.items()}
    for unfit in (moved, moved | tensors):
        save_file(unfit, adapter / "adapter_model.safetensors")
        with pytest.raises(UserError, match="does not fit its base"):
            engine_of(base, str(adapter))


def test_mistrals_second_copy_of_the_weights_is_not_downloaded(monkeypatch, tmp_path):
    from huggingface_hub.utils import filter_repo_objects

    files, taken = ["config.json", "model-00001-of-00001.safetensors", "consolidated.safetensors"], []

    def download(name, **patterns):
        taken.extend(filter_repo_objects(files, **patterns))
        return tmp_path

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    locate_model("mistralai/Mistral-7B-Instruct-v0.3")
    assert taken == files[:2]


def test_an_unknown_architecture_is_not_called_a_bad_download(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "next_year"}')
    with pytest.raises(UserError, match="cannot generate text with a 'next_year' model"):
        engine_of(tmp_path)
