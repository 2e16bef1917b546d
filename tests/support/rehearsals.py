"""Runs every rehearsal of `test_rehearsal.py` in one process, which the fake GPU spoils for other work."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))

from gpu_rehearsal import fake_gpu, rehearse

# isort: split
import torch

from touchstone_pipeline.config.files import load_recipe
from touchstone_pipeline.stages.base_model import pretrainable_config
from touchstone_pretrain.check.rank import check_rank
from touchstone_pretrain.engine import model, trainer


def inputs(recipe="touchstone-gpt-7b", base=None, layers=None, **settings):
    recipe = load_recipe(recipe, [])
    config = pretrainable_config(base or recipe.model.base)
    if layers:
        config = replace(config, shape=config.shape.model_copy(update={"num_hidden_layers": layers}))
    return config, recipe.pretrain.model_copy(update=settings)


def bounds_as(change):
    real = model.describe_documents

    def describe(*arguments):
        documents = real(*arguments)
        return replace(documents, bounds=change(documents.bounds))

    return patch.object(model, "describe_documents", describe)


def sum_on_the_cpu(_, value):
    torch.distributed.all_reduce(total := torch.zeros(()))
    return total


def weigh_on_the_cpu(_, losses, weights):
    return (losses * weights.cpu()).mean(), losses.detach().sum(1)


PLANTS = {
    "collective": patch.object(trainer.Trainer, "_sum_over_replicas", sum_on_the_cpu),
    "mixed": patch.object(trainer.Trainer, "_losses", weigh_on_the_cpu),
    "bounds": bounds_as(torch.Tensor.long),
}


def main(layouts, out):
    results = {}
    for name, layout in layouts.items():
        place = layout.pop("world_size", 32), layout.pop("rank", 0)
        results[name] = rehearse(*inputs(**layout), *place)
    for name, plant in PLANTS.items():
        with plant:
            results[name] = rehearse(*inputs(layers=1, fast_kernels=name == "bounds"), 32)
    with fake_gpu() as watch:
        report = check_rank(*inputs(layers=1, global_batch_size=32), 32)
    measurements = {
        name: [measurement.value, measurement.passed] for name, measurement in report.measurements.items()
    }
    results["check-gpu"] = {"faults": sorted(watch.faults), "kernels": report.kernels, **measurements}
    out.write_text(json.dumps(results))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), Path(sys.argv[2]))
