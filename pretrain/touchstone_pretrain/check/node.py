"""A short real run that shows whether this machine trains correctly, how fast, and in how much memory."""

from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import torch

from touchstone_core.progress import say, warn
from touchstone_core.store.atomic import remove_folder
from touchstone_core.training.checkpoints import checkpoint_at
from touchstone_core.training.launch import Launch
from touchstone_core.training.log import StepRecord, read_log
from touchstone_pretrain.check.random_inputs import (
    QWEN2_HALF_BILLION,
    TINY_SHAPE,
    write_random_corpus,
    write_random_model,
)
from touchstone_pretrain.convert.export import ExportDiffers, export_checkpoint
from touchstone_pretrain.convert.parity import LOGIT_TOLERANCE
from touchstone_pretrain.estimate import estimate_pretraining
from touchstone_pretrain.model_config import read_pretrainable
from touchstone_pretrain.settings import PretrainSettings
from touchstone_pretrain.stage import pretrain

_STEPS, _SAVED_STEP = 7, 4
# A GPU's attention kernels add up gradients in no fixed order, so there a rerun is close and not equal.
_GPU_RESUME_TOLERANCE = {"fp32": 1e-4, "bf16": 5e-3}


@dataclass(frozen=True)
class Measurement:
    value: float | None
    # None where the value is only reported.
    limit: float | None = None

    @property
    def passed(self) -> bool | None:
        return None if self.limit is None else self.value is not None and self.value <= self.limit


@dataclass(frozen=True)
class NodeReport:
    device: str
    processes: int
    parameters: int
    measurements: dict[str, Measurement]
    # The fast paths that were measured. None where the training log names them.
    kernels: list[str] | None = None

    @property
    def passed(self) -> bool:
        return all(measurement.passed is not False for measurement in self.measurements.values())


def check_node(
    model: Path | None, overrides: dict[str, Any], processes: int | None, work: Path
) -> NodeReport:
    """Train a few steps on random tokens, export, then train the last steps again from a checkpoint."""
    gpus = torch.cuda.device_count()
    if not gpus:
        warn("PyTorch finds no GPU, so this checks the CPU path only.")
    launch = Launch(processes_per_node=processes or gpus or 1)
    settings = _settings(overrides, launch.world_size, on_gpu=gpus > 0)
    shape = read_pretrainable(model).shape if model else QWEN2_HALF_BILLION if gpus else TINY_SHAPE
    estimate = estimate_pretraining(settings, shape, launch.world_size, 0)
    if model is None:
        write_random_model(model := work / "base", shape)
    write_random_corpus(work / "corpus", shape.vocab_size, estimate.tokens, settings.sequence_length)

    def train() -> list[StepRecord]:
        pretrain(settings, base=model, blend=work / "corpus", out=work / "run", launch=launch, seed=0)
        return [record for record in read_log(work / "run")[1] if record.loss is not None]

    say(f"Training {shape.parameters:,} parameters for {_STEPS} steps.")
    unbroken = train()
    final = checkpoint_at(work / "run", _STEPS).folder
    say("Comparing logits with transformers.")
    try:
        error = export_checkpoint(final, work / "export")["logit_error"]
    except ExportDiffers as differs:
        error = differs.error
    remove_folder(final)
    drift = max(
        abs((one.loss or 0) - (other.loss or 0)) for one, other in zip(unbroken, train(), strict=True)
    )
    # The first steps also compile kernels and allocate.
    speed, share = ([getattr(each, key) for each in unbroken[2:]] for key in ("tokens_per_second", "mfu"))
    measurements = {
        "logit_error": Measurement(error, LOGIT_TOLERANCE[settings.precision]),
        "resumed_loss_difference": Measurement(
            drift, _GPU_RESUME_TOLERANCE[settings.precision] if gpus else 0.0
        ),
        "tokens_per_second": Measurement(median(speed)),
        "mfu": Measurement(median(share) if all(share) else None),
        # A CPU process's memory is mostly its libraries, which the estimate does not count.
        "peak_memory_gb": Measurement(
            unbroken[-1].memory_gb, estimate.memory.total / 2**30 if gpus else None
        ),
        "estimated_memory_gb": Measurement(estimate.memory.total / 2**30),
    }
    device = torch.cuda.get_device_name() if gpus else "CPU"
    return NodeReport(device, launch.world_size, shape.parameters, measurements)


def _settings(overrides: dict[str, Any], processes: int, on_gpu: bool) -> PretrainSettings:
    defaults = {
        "sequence_length": 4096 if on_gpu else 128,
        "global_batch_size": 8 * processes,
        # Large enough for a lost optimizer state to show in the next loss.
        "learning_rate": 1e-4,
        "warmup_ratio": 0,
    }
    fixed = {"steps": _STEPS, "save_every": _SAVED_STEP, "keep_last": 2, "time_limit_minutes": None}
    return PretrainSettings.checked({**defaults, **overrides, **fixed}, "--set")
