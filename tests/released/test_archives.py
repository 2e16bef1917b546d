"""What earlier releases stored opens whole: it is reused, scored, reported on and trained further."""

import json
import shutil
import tarfile

import pytest

from tests.released.archive import ARCHIVES
from tests.support.environment import touchstone
from tests.support.runs import modification_times
from touchstone_core.training.log import read_log
from touchstone_eval import evaluate, score
from touchstone_eval.results import load_results
from touchstone_pipeline.run.folder import Run

pytestmark = pytest.mark.slow


@pytest.fixture(params=sorted(ARCHIVES.iterdir()), ids=lambda archive: archive.name)
def stored(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def arm(stored, name):
    return Run.open(stored / "study" / "arms" / name / "seed-0")


def losses(stage):
    return [record.loss for record in read_log(stage)[1] if record.loss is not None]


def test_the_study_redoes_nothing_and_is_reported(stored):
    stages = stored / "study" / "stages"
    before = modification_times(stages)
    touchstone("ablate", "study.yaml", "--out", "study", cwd=stored)
    after = modification_times(stages)
    assert {file.name for file in after if after[file] != before.get(file)} <= {"README.md"}
    assert "lora" in (stored / "study" / "report.html").read_text()
    statuses = json.loads(touchstone("status", stored / "study", "--json").stdout)["stages"]
    assert {status["state"] for status in statuses} == {"completed"}


def test_replies_are_reused_and_score_the_same_under_the_same_scorer(stored, monkeypatch):
    monkeypatch.chdir(stored)
    run = arm(stored, "lora")
    out = run.folder / "eval" / "final"
    before, rescored = load_results(out), score(out)
    assert list(rescored.tasks) == ["fpb", "finfe"]
    assert rescored.scorer_version > before.scorer_version or rescored.scalars() == before.scalars()

    monkeypatch.setattr("touchstone_eval.backends.hf.engine.load_model", None)
    settings = run.record.config["eval"] | {"perplexity": None}
    adapter = run.path("sft") / "checkpoints" / "checkpoint-4"
    evaluate(adapter, settings.pop("tasks"), data=run.path("data"), out=out, **settings)
    assert not list(out.rglob("superseded-*"))


def test_both_trainers_go_on_from_their_checkpoints_to_the_same_losses(stored):
    run = arm(stored, "full")
    expected = {stage: losses(run.path(stage)) for stage in ("pretrain", "sft")}
    shutil.rmtree(run.path("sft") / "model")
    for stage in expected:
        (run.path(stage) / "manifest.json").unlink()
        shutil.rmtree(run.path(stage) / "checkpoints" / "checkpoint-4")
    shutil.copytree(run.home / "stages", stored / "run" / "stages", symlinks=True)
    for stage in expected:
        assert "from step 2" in touchstone(stage, "recipe.yaml", "--out", "run", cwd=stored).stderr
        assert losses(stored / "run" / stage) == pytest.approx(expected[stage], abs=1e-4)
