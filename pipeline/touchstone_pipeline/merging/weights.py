"""Write one merged model.

mergekit gets one tensor at a time. Its whole-model command reads `+` and `@` in a path as its own syntax,
leaves out tensors that its tables lack, such as a Llama's biases, and refuses unequal padding.
"""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from mergekit.io import LazyTensorLoader, TensorWriter
from mergekit.merge_methods import merge_tensors

from touchstone_core.errors import UserError
from touchstone_core.formats.portable import make_portable
from touchstone_core.models import read_model_config, read_model_shape
from touchstone_core.progress import progress
from touchstone_core.store.atomic import atomic_folder, write_json
from touchstone_core.training.saved_models import read_generation, stop_ids_in, write_generation
from touchstone_pipeline.checkpoint_eval.model_copies import TOKENIZER_FILES, model_files
from touchstone_pipeline.merging.methods import METHODS, SHARD_BYTES
from touchstone_pipeline.merging.settings import MergeSettings

_EMBEDDINGS, _OUTPUT = "model.embed_tokens.weight", "lm_head.weight"
# A model with tied embeddings may store either, or both.
_TIED = {_EMBEDDINGS: [_OUTPUT], _OUTPUT: [_EMBEDDINGS]}


def write_merged(
    settings: MergeSettings, weight: float, models: Sequence[Path], out: Path, *, chat_from: Path
) -> None:
    """`models` are the base, the trained and perhaps the Instruct one. `chat_from` gives the tokenizer."""
    trained = models[1]
    loaders = [LazyTensorLoader.from_disk(str(model)) for model in models]
    arguments = METHODS[settings.method].arguments(weight, settings.density)
    names, vocabulary = loaders[1].index.tensor_paths, read_model_shape(trained).vocab_size
    with atomic_folder(out) as folder, progress(f"Merging at {weight:g}", len(names)) as advance:
        writer = TensorWriter(str(folder), SHARD_BYTES)
        for name in names:
            tensors = [
                each.get_tensor(name, aliases=_TIED.get(name), raise_on_missing=False) for each in loaders
            ]
            for model, tensor in zip(models, tensors, strict=True):
                if not _fits(tensor, tensors[1], vocabulary):
                    raise UserError(
                        f"{model} has no tensor {name} like that of {trained}: they cannot merge."
                    )
            writer.save_tensor(name, _merged(tensors, arguments))
            advance(1)
        writer.finalize()
        _describe(folder, trained, chat_from, models[1:])


def _fits(tensor: torch.Tensor | None, trained: torch.Tensor, vocabulary: int) -> bool:
    """Only a tensor with a row for each token may differ in length."""
    start = int(trained.shape[:1] == (vocabulary,))
    return tensor is not None and tensor.shape[start:] == trained.shape[start:]


def _merged(tensors: Sequence[torch.Tensor], arguments: dict[str, Any]) -> torch.Tensor:
    """In fp32, and rounded once. Rows that another model lacks stay as they were trained."""
    merged = tensors[1].clone()
    if merged.is_floating_point():
        shared = slice(min(map(len, tensors))) if merged.dim() else ...
        merged[shared] = merge_tensors([each[shared] for each in tensors], dtype=torch.float32, **arguments)
    return merged


def _describe(folder: Path, trained: Path, chat_from: Path, sources: Sequence[Path]) -> None:
    own = {*model_files(trained, ("*_config.json", "*.py"))} - {*model_files(trained, TOKENIZER_FILES)}
    for file in (*own, *model_files(chat_from, TOKENIZER_FILES)):
        shutil.copyfile(file, folder / file.name)
    chat_config = read_model_config(chat_from)
    ids = {key: chat_config[key] for key in ("bos_token_id", "eos_token_id") if key in chat_config}
    write_json(folder / "config.json", read_model_config(trained) | ids)
    # A merged model may end its answer as any of its parts did.
    configs = (
        read(model) for model in (chat_from, *sources) for read in (read_generation, read_model_config)
    )
    write_generation(folder, read_generation(chat_from), stop_ids_in(*configs))
    make_portable(folder)
