"""A pretraining checkpoint as a Hugging Face model. One CPU process does it, without megatron."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from touchstone_core.errors import TouchstoneError, UserError, require_extra
from touchstone_core.formats.portable import make_portable
from touchstone_core.models import ModelShape, read_model_config, read_model_shape
from touchstone_core.progress import progress
from touchstone_core.store.atomic import atomic_folder
from touchstone_core.store.locking import exclusive
from touchstone_core.store.stored import Stored
from touchstone_core.training.checkpoints import Checkpoint
from touchstone_pretrain.checkpoint_files import (
    DESCRIPTION,
    MODEL,
    OPTIMIZER,
    PROBE,
    STATE,
    TrainingState,
    changed_file,
)
from touchstone_pretrain.convert.model_files import copy_description, write_weights
from touchstone_pretrain.convert.weight_map import megatron_names, pieces, split_layer

if TYPE_CHECKING:
    import torch

_MARK = ".export.json"


class ExportMark(Stored):
    FORMAT = "touchstone-export"

    step: int
    logit_error: float


class ExportDiffers(TouchstoneError):
    def __init__(self, checkpoint: Path, error: float, tolerance: float) -> None:
        super().__init__(
            f"The export of {checkpoint} does not give the trained model's logits (error {error:.2g}, "
            f"allowed {tolerance:g}), so it was not kept. The checkpoint is untouched."
        )
        self.error = error


def export_checkpoint(checkpoint: Path, out: Path) -> dict[str, Any]:
    """Write the model to `out`, which appears only once transformers has given the trained model's logits."""
    require_extra("models", "Exporting a checkpoint", "torch", "transformers", "safetensors")
    state = _intact_state(checkpoint)
    out = out.resolve()
    if out.exists() and any(out.iterdir()) and not (out / _MARK).is_file():
        raise UserError(f"{out} holds something other than an earlier export. Choose a new or empty folder.")
    description = checkpoint / DESCRIPTION
    shape = read_model_shape(description)
    # transformers 5 renamed the key, and other readers know either name.
    dtype_keys = {"dtype", "torch_dtype"} & read_model_config(description).keys() or {"torch_dtype"}
    dtype = {"bf16": "bfloat16", "fp32": "float32"}[state.precision]
    with exclusive(out.parent, f"{out.name}.lock"), atomic_folder(out) as scratch:
        copy_description(description, scratch, **dict.fromkeys(dtype_keys, dtype))
        make_portable(scratch)
        size = write_weights(_tensors(checkpoint / MODEL, shape), scratch)
        error = verify_export(checkpoint, scratch)
        ExportMark(step=state.step, logit_error=error).save(scratch / _MARK)
    return {"step": state.step, "parameters": shape.parameters, "bytes": size, "logit_error": error}


def verify_export(checkpoint: Path, model: Path) -> float:
    """The error of `model` against the logits that Megatron gave when it saved. Raises if that is large."""
    from safetensors.torch import load_file

    from touchstone_pretrain.convert.parity import LOGIT_TOLERANCE, logit_error, reference_logits

    probe = load_file(checkpoint / PROBE)
    logits = reference_logits(model, probe["tokens"].tolist(), probe["positions"].tolist())
    error = logit_error(logits, probe["logits"])
    tolerance = LOGIT_TOLERANCE[TrainingState.load(checkpoint / STATE).precision]
    if not error <= tolerance:
        raise ExportDiffers(checkpoint, error, tolerance)
    return error


def _intact_state(folder: Path) -> TrainingState:
    if not (folder / STATE).is_file():
        raise UserError(
            f"{folder} is not a pretraining checkpoint: it has no {STATE}. "
            "Give a folder named like checkpoints/checkpoint-1000."
        )
    state = TrainingState.load(folder / STATE)
    if not Checkpoint(state.step, folder).complete:
        raise UserError(f"{folder} was not written to the end. Export an earlier checkpoint.")
    needed = {name: digest for name, digest in state.digests.items() if not name.startswith(f"{OPTIMIZER}/")}
    if damage := changed_file(folder, needed):
        raise UserError(
            f"The checkpoint is damaged: {damage}. Restore it, or delete {folder} and run training again."
        )
    return state


def _tensors(folder: Path, shape: ModelShape) -> Iterator[tuple[str, "torch.Tensor"]]:
    from touchstone_pretrain.convert.checkpoint_reader import CheckpointReader

    reader = CheckpointReader(folder)
    names = list(megatron_names(shape))
    with progress("Exporting", len(names), quiet_when_quick=True) as advance:
        for name in names:
            layer, inner = split_layer(name)
            flat = reader.read(name if layer is None else f"decoder.layers.{inner}", layer).flatten()
            tensors: dict[str, torch.Tensor] = {}
            for piece in pieces(name, shape):
                if piece.name not in tensors:
                    tensors[piece.name] = flat.new_empty(piece.whole)
                tensors[piece.name][piece.box] = flat[piece.start : piece.stop].view(piece.size)
            yield from tensors.items()
            advance(1)
