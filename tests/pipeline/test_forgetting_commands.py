"""The terminal gives the verdict on general ability, and says that it is of a sample."""

import json

from click.testing import CliRunner

from tests.support.general_results import general_results
from tests.support.runs import leave_checkpoints, record_run
from touchstone_core.store.manifest import write_manifest
from touchstone_pipeline.checkpoint_eval.models import all_models
from touchstone_pipeline.commands import compare, score, status
from touchstone_pipeline.run.outputs import refresh

VERDICT = "The loss of general ability is real: bits per byte 2.000 to 2.200 (worse)"
SAMPLE = "Scored on a sample of rows: mmlu 40 of 1,000"


def said(module, *arguments):
    done = CliRunner().invoke(module.command, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0
    return " ".join(done.stdout.split())


def test_a_runs_summary_and_status_judge_each_checkpoint_as_it_is_scored(resolve):
    run = resolve()
    record_run(run)
    leave_checkpoints(run, "pretrain", [10, 20, 30])
    for model, extra in zip(all_models(run), (0, 0, 4), strict=False):
        general_results(model.folder / "eval", right=30, extra_bits={"mmlu": extra})
        write_manifest(model.folder, model.evaluation_stage, "key", {}, {}, {"save_id": model.save_id})
    refresh(run)
    judged = json.loads((run.folder / "summary.json").read_text())["forgetting"]["models"]
    assert {name: each["lost"] for name, each in judged.items()} == {
        "pretrain-10": False,
        "pretrain-20": True,
    }
    printed = said(status, run.folder)
    assert f"pretrain-20 against the base model. {VERDICT}" in printed and SAMPLE in printed


def test_two_folders_are_judged_and_one_shows_its_bits(tmp_path):
    base = general_results(tmp_path / "base", right=30)
    tuned = general_results(tmp_path / "tuned", right=30, extra_bits={"mmlu": 4})
    assert VERDICT in (printed := said(compare, base, tuned)) and SAMPLE in printed
    assert not json.loads(said(compare, tuned, base, "--json"))["forgetting"]["models"]["B"]["lost"]
    assert "mmlu 2.4000 40 of 1,000" in said(score, tuned)
