import shutil

import pytest

from tests.support.runs import SMALL
from touchstone_core.store.fingerprint import FileDigests
from touchstone_pipeline.config.files import load_recipe
from touchstone_pipeline.packaged import SAMPLE
from touchstone_pipeline.run.resolve import resolve_run


@pytest.fixture
def own_sample(tmp_path):
    """A copy of the sample that a test may change, and the overrides that point the small recipe at it."""
    folder = shutil.copytree(SAMPLE, tmp_path / "sample")
    overrides = [f"data.raw={folder}/benchmark", f"corpus.paths.0={folder}/corpus"]
    return folder, [*overrides, f"mix.general.0={folder}/instructions"]


@pytest.fixture
def resolve(tmp_path):
    """The small recipe's run under some overrides, with its keys and nothing done."""

    def run_with(*overrides):
        folder = tmp_path / "run"
        return resolve_run(load_recipe(SMALL, overrides), folder, folder, FileDigests())

    return run_with
