"""A stage's key names its folder. If one moves, a stored run does that stage and all later ones again."""

import json
from pathlib import Path

import pytest

from touchstone_core.store.fingerprint import FileDigests
from touchstone_pipeline.config.files import load_recipe
from touchstone_pipeline.run.graph import build_graph
from touchstone_pipeline.stages.base_model import BaseSource, locate_base

# A recipe with its overrides, and the keys that release 0.1.0 gave its stages.
KEYS = json.loads(Path(__file__).with_name("stage_keys.json").read_text())


def keys(case):
    name, *overrides = case.split()
    recipe = load_recipe(name, overrides, edition=1)
    if name == "quickstart":
        base, digest = locate_base("tiny", FileDigests(), edition=1), FileDigests().of_path
    else:
        base, digest = BaseSource(weights="weights", tokenizer="tokenizer"), lambda path, _: path.name
    stages = build_graph(recipe, base, digest, edition=1, choose=lambda forms: forms[0])
    return {name: stage.key for name, stage in stages.items()}


@pytest.mark.parametrize("case", KEYS)
def test_stages_keep_their_released_keys_and_order(case):
    assert list(keys(case).items()) == list(KEYS[case].items())
