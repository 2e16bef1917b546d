"""A random model of a stated size, with the target's architecture and tokenizer."""

import shutil
from pathlib import Path

from touchstone_core.errors import require_extra
from touchstone_core.models import ModelShape, read_model_config
from touchstone_core.store.atomic import atomic_folder
from touchstone_pipeline.checkpoint_eval.model_copies import TOKENIZER_FILES, model_files
from touchstone_pipeline.checkpoint_eval.saved_model import SavedModel


def random_shape(target: ModelShape, parameters: int) -> ModelShape:
    """The nearest of a ladder of shapes, by the parameters outside the embeddings."""

    def shape(hidden: int) -> ModelShape:
        head = 64 if hidden >= 256 else 32
        dimensions = {
            "num_hidden_layers": max(2, min(32, hidden // 64)),
            "hidden_size": hidden,
            "intermediate_size": 3 * hidden,
            "num_attention_heads": hidden // head,
            "num_key_value_heads": hidden // head,
            "head_dim": head,
            "tie_word_embeddings": True,
        }
        return target.model_copy(update=dimensions)

    ladder = map(shape, range(64, 4097, 64))
    return min(ladder, key=lambda each: abs(each.parameters - each.embedding_parameters - parameters))


def build_random_model(target: SavedModel, shape: ModelShape, out: Path) -> None:
    """The tokenizer's files are copied as they are, which gives the corpus the key that the target's has."""
    require_extra("models", "A random proxy", "torch", "transformers")
    import torch
    from safetensors.torch import save_file
    from transformers import AutoConfig, AutoModelForCausalLM

    values = read_model_config(target.config_folder) | shape.model_dump()
    # It has an entry for each of the target's layers.
    values.pop("layer_types", None)
    config = AutoConfig.for_model(**values)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    with atomic_folder(out) as scratch:
        weights = {name: parameter.data for name, parameter in model.named_parameters()}
        save_file(weights, scratch / "model.safetensors", metadata={"format": "pt"})
        config.save_pretrained(scratch)
        for file in model_files(target.tokenizer_folder, TOKENIZER_FILES):
            shutil.copyfile(file, scratch / file.name)
