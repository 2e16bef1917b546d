"""Make a model that transformers 5 saved load the same in transformers 4.57, which many tools still use."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from touchstone_core.store.atomic import write_json

Document = dict[str, Any]


def make_portable(folder: Path) -> None:
    """Call on a model or adapter as it is written. Never on a stored one: its replies are keyed by its files.

    transformers 5 reads the result as before. Files that need no change keep their bytes.
    """
    _rewrite(folder / "config.json", _with_rope_keys)
    _rewrite(folder / "tokenizer_config.json", _with_tokenizer_keys)


def _rewrite(file: Path, change: Callable[[Document], Document]) -> None:
    if file.is_file():
        before = json.loads(file.read_bytes())
        if (after := change(before)) != before:
            write_json(file, after)


def _with_rope_keys(config: Document) -> Document:
    """4.57 ignores `rope_parameters`, and would silently take a base of 10,000 and no scaling."""
    config = {
        key: _with_rope_keys(value) if key.endswith("_config") and isinstance(value, dict) else value
        for key, value in config.items()
    }
    rope = config.get("rope_parameters") or {}
    if str(config.get("model_type")).startswith("gemma3") and "sliding_attention" in rope:
        config["rope_local_base_freq"] = rope["sliding_attention"]["rope_theta"]
        rope = rope["full_attention"]
    # Where both are given, `rope_scaling` also wins in transformers 5.
    if "rope_theta" not in rope or config.get("rope_scaling"):
        return config
    config |= {key: rope[key] for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    scaling = {
        key: value for key, value in rope.items() if key not in ("rope_theta", "partial_rotary_factor")
    }
    return config | ({"rope_scaling": scaling} if scaling not in ({}, {"rope_type": "default"}) else {})


def _with_tokenizer_keys(config: Document) -> Document:
    config = dict(config)
    # To 4.57 this key is a mapping of names to tokens, and a list stops it from loading.
    if isinstance(config.get("extra_special_tokens"), list):
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    if config.get("tokenizer_class") == "TokenizersBackend":
        config["tokenizer_class"] = "PreTrainedTokenizerFast"
        # 4.57 would add `token_type_ids`, which `generate` refuses.
        config.setdefault("model_input_names", ["input_ids", "attention_mask"])
    return config
