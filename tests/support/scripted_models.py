"""Real Qwen2 weights that say what a test wants, under a real model's chat template."""

import json
from itertools import pairwise

from tests.support.environment import shared_path

END = "<|im_end|>"
# Its last words would be read as an answer.
THOUGHT = [f" hm{number}" for number in range(97)] + [" which sounds", " positive,", " so"]


def real_template(name):
    return (shared_path() / "chat-templates" / name / "chat_template.jinja").read_text()


def build_scripted_model(folder, template, scripts, special=(), context=2048):
    """After each token of a script, the model writes the next. Each piece of a script is one token."""
    import torch
    from safetensors.torch import save_file
    from tokenizers.pre_tokenizers import ByteLevel
    from transformers import Qwen2Config, Qwen2ForCausalLM, Qwen2Tokenizer

    alphabet = {token: id for id, token in enumerate([*sorted(ByteLevel.alphabet()), "<|endoftext|>"])}
    tokenizer = Qwen2Tokenizer(vocab=alphabet, merges=[])
    tokenizer.add_tokens(["<|im_start|>", END, *special], special_tokens=True)
    known = {END, *special}
    tokenizer.add_tokens(sorted({piece for script in scripts for piece in script if len(piece) > 1} - known))
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)

    config = Qwen2Config(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
        max_position_embeddings=context,
        eos_token_id=tokenizer.convert_tokens_to_ids(END),
    )
    weights = {name: torch.zeros_like(value) for name, value in Qwen2ForCausalLM(config).state_dict().items()}
    states = torch.randn(len(tokenizer), 64, generator=torch.Generator().manual_seed(0))
    weights |= {"model.embed_tokens.weight": states, "model.norm.weight": torch.ones(64)}
    pairs = {pair for script in scripts for pair in pairwise(script)}
    for [token], [following] in (map(tokenizer.encode, pair) for pair in pairs):
        weights["lm_head.weight"][following] += states[token] / states[token].norm()
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config.to_dict()))
    return folder
