"""Rehearse a recipe's pretraining without a GPU: the real trainer on fake CUDA tensors, as one rank of many.

    python benchmarks/gpu_rehearsal.py [RECIPE] [--set KEY=VALUE]... [--world-size N] [--rank R] [--json]

It proves devices, shapes and the memory of tensors. It proves no numbers, and nothing about the order of
collectives, compiled kernels or Transformer Engine. It exits with 1 if it finds a fault.
"""

import argparse
import gc
import json
import logging
import sys
import traceback
import warnings
from contextlib import redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

# It must come before the engine.
from fake_cuda import aten, fake_gpu

# isort: split
import numpy as np
from megatron.core import parallel_state

from touchstone_pretrain.check.rank import alone_as_rank
from touchstone_pretrain.engine.checkpointing import sharded_weights
from touchstone_pretrain.engine.data import PackedSequence
from touchstone_pretrain.engine.kernels.comparison import confirm_kernels
from touchstone_pretrain.engine.optimizer import sharded_state
from touchstone_pretrain.engine.trainer import Trainer
from touchstone_pretrain.engine.world import model_parallel
from touchstone_pretrain.estimate import stage_memory
from touchstone_pretrain.layout import check_layout

_DOCUMENTS = 8
_ATTENTION = (
    aten._flash_attention_forward.default,
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_efficient_attention.default,
)


def rehearse(config, settings, world_size, rank=0):
    """The start-up check, two steps, a validation, and all of a save but the writing."""
    check_layout(settings, config.shape, world_size)
    stage = rank * settings.pipeline_parallel // world_size
    result = {
        "peak_gib": None,
        "planned_gib": stage_memory(settings, config.shape, world_size, stage).tensors / 2**30,
        "attention_calls_per_layer": None,
        "kernels": None,
    }
    # So low that every step clips.
    settings = settings.model_copy(update={"max_gradient_norm": 1e-6})
    with alone_as_rank(rank, world_size), fake_gpu() as watch:
        try:
            kernels = confirm_kernels(config, settings, watch.faults.add)
            with model_parallel(settings, 0):
                calls = _train(Trainer(config, settings, kernels, steps=1000, base=None), watch)
            result |= {
                "peak_gib": watch.peak / 2**30,
                "attention_calls_per_layer": calls,
                "kernels": kernels.names,
            }
        except Exception as error:
            traceback.print_exc()
            watch.faults.add(f"{type(error).__name__}: {error}")
            parallel_state.destroy_model_parallel()
    gc.collect()
    return result | {"faults": sorted(watch.faults)}


def _train(trainer, watch):
    settings = trainer.settings
    sequence = PackedSequence.random(
        np.random.default_rng(0), trainer.shape.vocab_size, settings.sequence_length, _DOCUMENTS
    )
    # Enough to fill the pipeline. More micro batches would take no more memory.
    share = settings.global_batch_size // trainer.replicas
    batch = [sequence] * min(share, settings.pipeline_parallel * settings.micro_batch_size)
    # The first step makes the optimizer's state, so the second has the peak.
    trainer.train_step(batch)
    watch.calls.clear()
    trainer.train_step(batch)
    passes = len(trainer.model.decoder.layers) * len(batch) // settings.micro_batch_size
    calls = sum(watch.calls[operator] for operator in _ATTENTION) / passes
    # Only the last stage has losses to report.
    with patch(f"{Trainer.__module__}.from_all", lambda rows: [rows, [("held out", 1.0, 1.0)]]):
        trainer.validate(SimpleNamespace(held_out=lambda *_: ([("held out", sequence)], 1)))
    trainer.probe(sequence.tokens[:256])
    with trainer.evaluating():
        sharded_weights(trainer)
        sharded_state(trainer.optimizer, trainer.model, trainer.shape)
    return calls


def main():
    from touchstone_core.errors import UserError
    from touchstone_pipeline.config.files import load_recipe
    from touchstone_pipeline.stages.base_model import pretrainable_config

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipe", nargs="?", default="touchstone-gpt-7b")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--world-size", type=int, default=32)
    parser.add_argument("--rank", type=int, default=0)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    if not 0 <= options.rank < options.world_size:
        parser.error("--rank must be at least 0, and less than --world-size.")
    try:
        recipe = load_recipe(options.recipe, options.set)
        if not recipe.pretrain:
            parser.error(f"{options.recipe} has no pretraining.")
        with redirect_stdout(sys.stderr):
            config = pretrainable_config(recipe.model.base)
            result = rehearse(config, recipe.pretrain, options.world_size, options.rank)
    except UserError as error:
        parser.error(str(error))
    lines = (
        f"{name}: {value:.4g}" if isinstance(value, float) else f"{name}: {value}"
        for name, value in result.items()
    )
    print(json.dumps(result) if options.json else "\n".join(lines))
    return 1 if result["faults"] else 0


if __name__ == "__main__":
    sys.exit(main())
