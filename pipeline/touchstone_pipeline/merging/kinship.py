"""Is an Instruct model the base model's own? A login node may lack torch, so this reads the files itself."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from touchstone_core.errors import UserError
from touchstone_core.models import ModelShape, read_model_config, read_model_shape
from touchstone_core.reading import read_text

_DIMENSIONS = (
    *("model_type", "num_hidden_layers", "hidden_size", "intermediate_size"),
    *("num_attention_heads", "num_key_value_heads", "head_size", "tie_word_embeddings"),
)
_SAMPLE_BYTES = 2**18
_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
# Tuning leaves a matrix's correlation near 1, and that of separately trained models is near 0.
_LEAST_CORRELATION = 0.3


def _refusal(why: str) -> UserError:
    return UserError(f"merge.instruct: {why} Name the Instruct model that was tuned from model.base.")


def check_dimensions(base: ModelShape, instruct: Path) -> None:
    if read_model_config(instruct).get("quantization_config"):
        raise _refusal(f"{instruct} is quantised.")
    shape = read_model_shape(instruct)
    for key in _DIMENSIONS:
        if (ours := getattr(base, key)) != (theirs := getattr(shape, key)):
            raise _refusal(f"its {key} is {theirs}, and the base model's is {ours}.")


def check_descriptions(base: Path, instruct: Path) -> None:
    """Needs no weights. Padding may differ, and so may the special tokens that fill it."""
    if (ours := _rope_base(base)) != (theirs := _rope_base(instruct)) and ours and theirs:
        raise _refusal(f"its rope_theta is {theirs:g}, and the base model's is {ours:g}.")
    (words, added), (their_words, their_added) = _tokens(base), _tokens(instruct)
    moved = {token for token, _ in words.items() ^ their_words.items()}
    moved |= {token for token, id in added.items() if their_added.get(token, id) != id}
    if moved:
        raise _refusal(f"the vocabularies differ in {len(moved):,} tokens, such as {min(moved)!r}.")
    rows = read_model_shape(base).vocab_size
    if beyond := [token for token, id in their_added.items() if id >= rows]:
        raise _refusal(f"the base model has no embedding for its token {beyond[0]!r}.")


def check_chat_template(instruct: Path) -> None:
    in_config = _json(instruct / "tokenizer_config.json").get("chat_template")
    if not in_config and not (instruct / "chat_template.jinja").is_file():
        raise _refusal(f"{instruct} has no chat template.")


def check_weights(base: Path, instruct: Path) -> None:
    """Two generations of a model can have the same dimensions and tokenizer, and unrelated weights."""
    ours, theirs = dict(_matrices(base)), dict(_matrices(instruct))
    if lacking := sorted(ours.keys() - theirs.keys()):
        raise _refusal(f"{instruct} lacks {lacking[0]}, or holds it in another type than a float.")

    def samples(name: str) -> tuple[np.ndarray, np.ndarray]:
        a, b = _sample(*ours[name]), _sample(*theirs[name])
        return a[: len(b)], b[: len(a)]

    # A base model's tokenizer often has a chat template too.
    if ours and all(np.array_equal(*samples(name)) for name in ours):
        raise _refusal(f"{instruct} has the base model's own weights.")
    correlations = [np.corrcoef(*samples(name))[0, 1] for name in sorted(ours)[:: max(1, len(ours) // 8)]]
    if correlations and not (middle := np.median(correlations)) >= _LEAST_CORRELATION:
        raise _refusal(f"its weights are unrelated to the base model's (correlation {middle:.2f}).")


def _json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(file))) if file.is_file() else {}
    except (ValueError, TypeError) as error:
        raise UserError(f"{file} is damaged ({error}). Restore it.") from None


def _rope_base(model: Path) -> float | None:
    config = read_model_config(model)
    theta: float | None = (config.get("rope_parameters") or config).get("rope_theta")
    return theta


def _tokens(model: Path) -> tuple[dict[str, int], dict[str, int]]:
    """The ids of its ordinary tokens, and of its added ones."""
    whole = _json(model / "tokenizer.json")
    words = whole.get("model", {}).get("vocab") or _json(model / "vocab.json")
    if not words:
        raise UserError(f"{model} has no tokenizer.json or vocab.json, so its vocabulary cannot be checked.")
    if isinstance(words, list):
        words = {token: id for id, (token, _) in enumerate(words)}
    listed = _json(model / "tokenizer_config.json").get("added_tokens_decoder", {})
    added = {token["content"]: int(id) for id, token in listed.items()}
    added |= {token["content"]: token["id"] for token in whole.get("added_tokens", [])}
    special = set(added.values())
    return {token: id for token, id in words.items() if id not in special}, added


def _matrices(model: Path) -> Iterator[tuple[str, tuple[Path, str, int, int]]]:
    """Each matrix of the layers, with its file, its type and the bytes that it spans."""
    for file in model.glob("model*.safetensors"):
        size = file.stat().st_size
        with file.open("rb") as opened:
            start = 8 + int.from_bytes(opened.read(8), "little")
            header = json.loads(opened.read(start - 8)) if 8 < start <= size else {}
        header.pop("__metadata__", None)
        if not header or start + max(entry["data_offsets"][1] for entry in header.values()) > size:
            raise UserError(f"{file} is cut short or holds no weights. Download it again.")
        for name, entry in header.items():
            if ".layers." in name and len(entry["shape"]) == 2 and entry["dtype"] in _TYPES:
                first, last = entry["data_offsets"]
                yield name, (file, entry["dtype"], start + first, last - first)


def _sample(file: Path, kind: str, start: int, size: int) -> np.ndarray:
    dtype = np.dtype(_TYPES[kind])
    values = np.fromfile(file, dtype, min(size, _SAMPLE_BYTES) // dtype.itemsize, offset=start)
    # NumPy has no bf16, which is the upper half of an fp32.
    return (values.astype("<u4") << 16).view("<f4") if kind == "BF16" else values
