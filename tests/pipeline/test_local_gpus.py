"""A local run on a machine with GPUs, up to its first stage. A script answers for nvidia-smi."""

import os

import pytest

from tests.support.runs import SMALL
from touchstone_core.store.manifest import write_manifest
from touchstone_pipeline.commands._runs import requested_run
from touchstone_pipeline.config.files import load_recipe
from touchstone_pipeline.executors.machine import visible_gpus
from touchstone_pipeline.run.plan import local_memory_warnings, plan
from touchstone_pipeline.run.start import started
from touchstone_pipeline.stages.base_model import base_shape

NVIDIA_SMI = r"""#!/bin/sh
case $1 in
-L) printf 'GPU 0: Large (UUID: GPU-aa11)\nGPU 1: Small (UUID: GPU-bb22)\nGPU 2: Shy (UUID: GPU-cc33)\n' ;;
*) printf '0, GPU-aa11, 81559 MiB\n1, GPU-bb22, 512 MiB\n2, GPU-cc33, [N/A]\n' ;;
esac
"""


@pytest.fixture
def show_gpus(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    visible_gpus.cache_clear()
    yield lambda names: monkeypatch.setenv("CUDA_VISIBLE_DEVICES", names)
    visible_gpus.cache_clear()


def test_a_run_warns_of_each_unfinished_stage_that_would_not_fit(show_gpus, tmp_path, capsys):
    show_gpus("0,1")
    folder, recipe, versions = requested_run(SMALL, tmp_path / "run", [], upgrade=False)
    with started({folder: recipe}, folder, on_slurm=False, restart=False, versions=versions) as (run,):
        said = capsys.readouterr().err
    for name, stage in plan(recipe, {"pretrain": 2, "sft": 2})["stages"].items():
        assert f"{name} needs about {stage['memory_gb']} GB a GPU, and one of this machine's has 0.5" in said
    write_manifest(run.path("pretrain"), "pretrain", run.stages["pretrain"].key, {}, {}, {})
    (left,) = local_memory_warnings(run, base_shape("tiny"))
    assert left.startswith("Stage sft")


@pytest.mark.parametrize(("names", "warned"), [("0,1", False), ("1,0", True), ("GPU-bb", True), ("2", False)])
def test_only_the_gpus_that_train_count(show_gpus, resolve, names, warned):
    show_gpus(names)
    assert any(local_memory_warnings(resolve("local.gpus=1"), base_shape("tiny"))) == warned


@pytest.mark.parametrize("gpus", [1, 2, 4, 8])
def test_the_quickstart_suits_the_usual_numbers_of_gpus(gpus):
    planned = plan(load_recipe("quickstart"), {"pretrain": gpus, "sft": gpus})
    assert (planned["stages"]["sft"]["gpus"], planned["warnings"]) == (gpus, [])
