"""Which models can be pretrained, and turning a Llama model into the Qwen2 model that computes the same."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from touchstone_core.errors import UserError, require_extra
from touchstone_core.models import load_tokenizer, read_model_config, read_model_shape
from touchstone_core.store.atomic import atomic_folder
from touchstone_pretrain.convert.model_files import Weights, copy_description, write_weights
from touchstone_pretrain.convert.weight_map import EMBEDDING, HEAD, hugging_face_shapes

if TYPE_CHECKING:
    import torch

_PROBE_TEXT = (
    "Net profit rose 12.5% to EUR 1,234,567 in Q3 2024; they'd  said so.\n\n\t"
    "净利润同比增长１２.５％，央行宣布降息。"
    " Cafe\u0301 café <|im_start|>user\nWHAT'S THE P/E?<|im_end|><|endoftext|>"
)


def needs_adoption(folder: Path) -> bool:
    """Whether `adopt_as_qwen2` must come first. Refuses a model that training would silently change."""
    config = read_model_config(folder)
    kind = config.get("model_type")
    if kind not in ("qwen2", "llama"):
        raise UserError(
            f"{folder} is a '{kind}' model. Pretraining takes Qwen2 and Qwen2.5 models, and Llama models "
            "without rope scaling, such as SmolLM2."
        )
    head_size = read_model_shape(folder).head_size
    rope = _rope(config)
    unsupported = {
        "rope scaling": rope.get("rope_type", rope.get("type", "default")) != "default",
        "partial rotary embeddings": rope.get("partial_rotary_factor", config.get("partial_rotary_factor", 1))
        != 1,
        "sliding-window attention": config.get("use_sliding_window")
        or "sliding_attention" in (config.get("layer_types") or ()),
        "quantised weights": config.get("quantization_config"),
        "an activation other than SiLU": config.get("hidden_act", "silu") != "silu",
        "a head_dim of its own": config.get("head_dim") not in (None, head_size),
        "biases in its output projections": kind == "llama"
        and (config.get("attention_bias") or config.get("mlp_bias")),
    }
    if found := [feature for feature, present in unsupported.items() if present]:
        raise UserError(
            f"{folder / 'config.json'} asks for {' and '.join(found)}, which pretraining does not support. "
            "Start from a model without."
        )
    return bool(kind == "llama")


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    return config.get("rope_scaling") or config.get("rope_parameters") or {}


def rotary_base(config: dict[str, Any]) -> float:
    """transformers 5 nests it, and earlier releases do not."""
    return float(_rope(config).get("rope_theta", config.get("rope_theta", 10_000)))


def check_weights(folder: Path, *, biases: bool = True) -> None:
    """Refuse weights that are not exactly those that the config describes."""
    shape = read_model_shape(folder)
    weights = Weights(folder)
    expected = {
        name: size for name, size in hugging_face_shapes(shape).items() if biases or "bias" not in name
    }
    found = {name: size for name, size in weights.shapes.items() if not name.endswith("rotary_emb.inv_freq")}
    stored_twice = shape.tie_word_embeddings and found.pop(HEAD, None) is not None and EMBEDDING in found
    if stored_twice and not weights.read(HEAD).equal(weights.read(EMBEDDING)):
        raise UserError(
            f"{folder} has an {HEAD} of its own, but its config.json ties it to the embeddings. "
            "Set tie_word_embeddings to false there."
        )
    for name in sorted(expected.keys() | found.keys()):
        if expected.get(name) != found.get(name):
            raise UserError(
                f"The weights in {folder} do not fit its config.json: {name} is {found.get(name, 'absent')} "
                f"and should be {expected.get(name, 'absent')}. Download or copy the model again."
            )


def adopt_as_qwen2(folder: Path, out: Path) -> dict[str, Any]:
    """Write a Llama model as Qwen2 with zero attention biases, and check its logits and token ids."""
    require_extra("models", "Converting a model", "torch", "transformers", "safetensors")
    from touchstone_pretrain.convert.parity import TOLERANCE, logit_error, reference_logits

    if not needs_adoption(folder):
        raise UserError(f"{folder} is a Qwen2 model already.")
    check_weights(folder, biases=False)
    with atomic_folder(out) as scratch:
        copy_description(
            folder, scratch, model_type="qwen2", architectures=["Qwen2ForCausalLM"], use_sliding_window=False
        )
        size = write_weights(_with_zero_biases(folder), scratch)
        tokens = load_tokenizer(folder).encode(_PROBE_TEXT)
        if load_tokenizer(scratch).encode(_PROBE_TEXT) != tokens:
            raise UserError(
                f"The tokenizer of {folder} gives other ids as part of a Qwen2 model. Use another model."
            )
        positions = list(range(len(tokens)))
        error = logit_error(*(reference_logits(model, tokens, positions) for model in (scratch, folder)))
        if not error <= TOLERANCE["fp32"]:
            raise UserError(
                f"{folder} gives other logits as a Qwen2 model (error {error:.2g}). Use another model."
            )
    return {"parameters": read_model_shape(out).parameters, "bytes": size, "logit_error": error}


def _with_zero_biases(folder: Path) -> Iterator[tuple[str, "torch.Tensor"]]:
    weights = Weights(folder)
    like = weights.read(EMBEDDING, (slice(1),))
    for name, size in hugging_face_shapes(read_model_shape(folder)).items():
        yield name, like.new_zeros(size) if name.endswith(".bias") else weights.read(name)
