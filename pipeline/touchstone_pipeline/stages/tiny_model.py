"""A randomly initialised model and tokenizer, small enough to train on a laptop in seconds."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

_CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
_DIMENSIONS = {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 192,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 2048,
    "max_position_embeddings": 2048,
    "tie_word_embeddings": True,
}


def tiny_dimensions(**overrides: Any) -> dict[str, Any]:
    return {**_DIMENSIONS, **overrides}


def build_tiny_model(texts: Iterable[str], out: Path, model_type: str = "qwen2", **overrides: Any) -> None:
    """Learn a vocabulary from `texts` under Qwen2's splitting rule. `overrides` are config keys."""
    import torch
    from safetensors.torch import save_file
    from transformers import AutoConfig, AutoModelForCausalLM, Qwen2Tokenizer

    dimensions = tiny_dimensions(**overrides)
    tokenizer = Qwen2Tokenizer().train_new_from_iterator(
        [list(texts)],
        dimensions["vocab_size"],
        new_special_tokens=["<|im_start|>", "<|im_end|>"],
        show_progress=False,
    )
    tokenizer.chat_template = _CHATML
    tokenizer.save_pretrained(out)
    end = tokenizer.eos_token_id
    rope = {"rope_type": "default", "rope_theta": 1_000_000.0}
    values = {"bos_token_id": end, "eos_token_id": end, "rope_parameters": rope, **dimensions}
    config = AutoConfig.for_model(model_type, **values)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(config)
    # `save_pretrained` would import DeepSpeed, which takes seconds and prints to standard output.
    weights = {name: parameter.data for name, parameter in model.named_parameters()}
    save_file(weights, out / "model.safetensors", metadata={"format": "pt"})
    config.update({"architectures": [type(model).__name__], "dtype": model.dtype})
    config.save_pretrained(out)
    model.generation_config.save_pretrained(out)
