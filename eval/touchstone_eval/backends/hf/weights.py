"""Loading weights with transformers, and refusing those that would load only in part."""

import platform
import re
import shutil
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import torch
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, GenerationConfig
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
)
from transformers.utils import logging

from touchstone_core.errors import UserError, require_extra
from touchstone_core.models import read_model_config
from touchstone_eval.backends.local.engine import EngineSpec
from touchstone_eval.backends.local.model_files import adapter_shapes

_EMBEDDINGS = re.compile(r"(embed_tokens|lm_head|wte)(\.base_layer)?\.weight\Z")


def load_model(spec: EngineSpec) -> Any:
    model = _load(spec)
    # The checkpoint's own would bring its sampling and repetition penalty.
    model.generation_config = GenerationConfig()
    if not spec.gpus and spec.dtype == "float32":
        _pack_for_cpu(model)
    return model


def save_merged(spec: EngineSpec, out: Path) -> None:
    """The base with its adapter as one model. It is merged on the CPU."""
    model = _load(spec.model_copy(update={"gpus": 0}))
    # An adapter may hold trained copies of tied embeddings, which loading must not tie again.
    tied = torch.equal(model.get_input_embeddings().weight, model.get_output_embeddings().weight)
    for config in (model.config, model.config.get_text_config()):
        config.tie_word_embeddings = tied and getattr(config, "tie_word_embeddings", False)
    model.save_pretrained(out)
    # vLLM reads the processor of a model that also takes images from the model's folder.
    for pattern in ("*processor*.json", "tokenizer*", "chat_template.*"):
        for file in Path(spec.weights).glob(pattern):
            shutil.copyfile(file, out / file.name)


def _load(spec: EngineSpec) -> Any:
    logging.disable_progress_bar()
    config = read_model_config(Path(spec.weights))
    kind = config.get("model_type")
    shapes = adapter_shapes(Path(spec.adapter)) if spec.adapter else {}
    # A model that also reads images may have no class for text alone, or an adapter that was trained
    # without that class.
    with_images = kind in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES and (
        kind not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or any(".language_model." in name for name in shapes)
    )
    # The fused kernel would leave out Gemma 2's cap on attention scores.
    capped = (config.get("text_config") or config).get("attn_logit_softcapping")
    try:
        model, loaded = (
            AutoModelForImageTextToText if with_images else AutoModelForCausalLM
        ).from_pretrained(
            spec.weights,
            dtype=getattr(torch, spec.dtype),
            device_map={"": "cuda:0"} if spec.gpus else None,
            attn_implementation="eager" if capped else None,
            trust_remote_code=spec.remote_code,
            use_safetensors=True,
            output_loading_info=True,
        )
    except torch.OutOfMemoryError:
        raise UserError(
            f"{spec.weights} does not fit on one GPU. Use the vllm backend, which splits it over several."
        ) from None
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        cure = "Restore or download it again."
        if "trust_remote_code" in str(error):
            cure = "If you trust its code, set remote_code (--remote-code)."
        elif re.search("does not recognize this architecture|Unrecognized configuration class", str(error)):
            cure = (
                f"The installed transformers cannot generate text with a '{kind}' model: try another backend."
            )
        raise UserError(f"Cannot load {spec.weights}: {str(error).splitlines()[0]} {cure}") from None
    if missing := sorted(loaded["missing_keys"]):
        raise UserError(
            f"{spec.weights} lacks {len(missing)} of the weights that its config.json calls for, such as "
            f"{missing[0]}. They would be random. Export or download the model again."
        )
    if spec.adapter:
        _fit_embeddings(model, shapes)
        model = _merge_adapter(model, Path(spec.adapter))
    return model.eval().requires_grad_(False)


def _pack_for_cpu(model: Any) -> None:
    """Where memory allows, keep each matrix in oneDNN's layout too, and spare repacking it on every call."""
    layers = [module for module in model.modules() if type(module) is torch.nn.Linear]
    affordable = sum(layer.weight.nbytes for layer in layers) < psutil.virtual_memory().available / 4
    if affordable and torch.backends.mkldnn.is_available() and platform.machine() == "x86_64":  # type: ignore[no-untyped-call]
        for layer in layers:
            packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight, None)
            layer.forward = partial(_packed_linear, packed, layer.bias)  # type: ignore[method-assign]


def _packed_linear(weight: torch.Tensor, bias: torch.Tensor | None, states: torch.Tensor) -> Any:
    if not states.numel():
        return states.new_empty(*states.shape[:-1], weight.shape[0])
    return torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")


def _fit_embeddings(model: Any, shapes: dict[str, list[int]]) -> None:
    """An adapter that was trained with added tokens holds embeddings of another size than its base."""
    if tokens := [shape[0] for name, shape in shapes.items() if _EMBEDDINGS.search(name)]:
        model.resize_token_embeddings(max(tokens), mean_resizing=False)


def _merge_adapter(model: Any, adapter: Path) -> Any:
    require_extra("models", "A LoRA adapter", "peft")
    from peft import PeftModel

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", message=".*missing adapter keys")
            tuned = PeftModel.from_pretrained(model, adapter)
            # Only this way of loading tells of the tensors that found no layer.
            if unused := tuned.load_adapter(adapter, "default").unexpected_keys:
                raise ValueError(f"it has no layer for {unused[0]}.")
            return tuned.merge_and_unload()
    except (
        OSError,
        ValueError,
        KeyError,
        RuntimeError,
        AttributeError,
        SafetensorError,
        UserWarning,
    ) as error:
        raise UserError(
            f"The adapter {adapter} is damaged or does not fit its base model: {str(error)[:300]}"
        ) from None
