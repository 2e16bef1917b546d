"""GRPO on a tiny model, with the real TRL and DeepSpeed. `benchmarks/rl_checks.py` has the costlier cases."""

import json
import sys
from types import SimpleNamespace

import pytest

from tests.support.environment import need, touchstone, wait_until
from tests.support.reports import table
from tests.support.rl_driver import Case, outcome, run_cases, variant
from tests.support.rl_task import RL, TASK, write_recipe
from tests.support.runs import start_touchstone, weights
from touchstone_core.errors import UserError
from touchstone_core.training.checkpoints import checkpoint_at
from touchstone_core.training.launch import Launch
from touchstone_core.training.log import read_log
from touchstone_eval import compare, evaluate
from touchstone_eval.backends.local.model_files import ModelFiles
from touchstone_eval.backends.model import Model
from touchstone_pipeline.run.folder import Run
from touchstone_pipeline.run.status import statuses
from touchstone_pipeline.stages.rl import STAGE
from touchstone_rl.install import check_install
from touchstone_rl.stage import finish_job, prepare_job

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """A run that was killed between two checkpoints, and then finished."""
    try:
        check_install([sys.executable], gpus=False)
    except UserError:
        need(False, "TRL, which ./with-env installs")
    folder = tmp_path_factory.mktemp("rl")
    arguments = [write_recipe(folder), "--out", folder / "run", "--set", "hooks.checkpoints=final"]
    process = start_touchstone("rl", *arguments, log=folder / "log")
    wait_until(lambda: process.poll() is not None or len(read_log(folder / "run" / "rl")[1]) > 13)
    process.kill()
    assert process.wait() == -9, (folder / "log").read_text()
    told = touchstone("run", *arguments).stderr
    return SimpleNamespace(run=Run.open(folder / "run"), told=told)


@pytest.fixture(scope="module")
def cases(killed, tmp_path_factory):
    """The same job in other ways, each in the folder of its name."""
    folder, job = tmp_path_factory.mktemp("cases"), STAGE.job(killed.run)
    short = {"steps": 4, "global_batch_size": 16, "micro_batch_size": 8}
    deepspeed = short | {"zero_stage": 2, "precision": "bf16", "learning_rate": 1e-6}
    # No reply of one token has both a label and an end.
    factory, arguments = job.questions
    hopeless = job.model_copy(
        update={"questions": (factory, arguments | {"asking": arguments["asking"] | {"max_new_tokens": 1}})}
    )
    run_cases(
        [
            Case(job=variant(job, folder / "unbroken")),
            Case(job=variant(job, folder / "shuffled", shuffle_rewards=True)),
            Case(job=variant(job, folder / "vllm", **short), vllm=True),
            Case(job=variant(job, folder / "garbled", **short), vllm=True, garbled=True),
            Case(job=variant(hopeless, folder / "hopeless", **short | {"steps": 5})),
            Case(job=variant(job, folder / "deepspeed", **deepspeed)),
            Case(job=variant(job, folder / "stopped", **deepspeed), stop_after=1),
            Case(job=variant(job, folder / "stopped", **deepspeed)),
            Case(job=variant(job, folder / "paused", **short), stop_after=1),
        ],
        folder / "launch",
        processes=1,
    )
    return folder


def gain(before, after):
    return compare(before, after).tasks[TASK]


def test_it_raises_the_held_out_score_by_more_than_the_paired_interval(killed):
    results = killed.run.folder / "eval"
    difference = gain(results / "base", results / "final")
    assert difference.low > 0 and not difference.marks


def test_a_shuffled_reward_does_not_and_evaluation_asks_the_very_tokens_that_rl_does(
    killed, cases, monkeypatch
):
    run, model = killed.run, cases / "shuffled" / "model"
    evaluate(model, data=run.data, out=cases / "scores", tasks=[TASK], max_new_tokens=4)
    assert gain(run.folder / "eval" / "base", cases / "scores").low <= 0
    asked, real = [], Model.prompt
    monkeypatch.setattr(Model, "prompt", lambda *given: asked.append(real(*given)) or asked[-1])
    evaluate(model, data=run.data, out=cases / "train", tasks=[TASK], max_new_tokens=4, split="train")
    trained_on = {tuple(prompt) for prompt, _, _ in outcome(cases / "unbroken")["fed"]}
    assert trained_on == {tuple(prompt.ids) for prompt in asked}


def test_a_killed_run_ends_with_the_same_weights_and_curve(killed, cases):
    assert "RL goes on from step" in killed.told
    assert weights(killed.run.folder / "model") == weights(cases / "unbroken" / "model")
    curves = (
        [(r.step, r.reward) for r in read_log(out)[1]] for out in (killed.run.path("rl"), cases / "unbroken")
    )
    assert next(curves) == next(curves)


def test_under_deepspeed_in_bf16_tiny_steps_add_up_and_a_stopped_run_ends_the_same(killed, cases):
    import torch

    assert len(outcome(cases / "stopped")["fed"]) == 2 * 16
    assert weights(cases / "stopped" / "model") == weights(cases / "deepspeed" / "model")
    (file,) = checkpoint_at(cases / "deepspeed", 4).folder.rglob("*optim_states.pt")
    state = torch.load(file, weights_only=False)["optimizer_state_dict"]
    masters = torch.cat(state["single_partition_of_fp32_groups"])
    assert (masters != masters.bfloat16()).float().mean() > 0.9


@pytest.mark.parametrize("name", ["unbroken", "vllm"])
def test_replies_end_at_the_chat_formats_token_and_the_right_ones_are_preferred(killed, cases, name):
    encoder = ModelFiles(killed.run.base_model()).encoder(killed.run.recipe.eval)
    (end,) = encoder.encode("<|im_end|>")
    assert end != encoder.tokenizer.eos_token_id
    fed = outcome(cases / name)["fed"]
    assert all(end not in reply[:-1] for _, reply, _ in fed)
    gold = {
        row["input"]: row["output"]
        for row in map(json.loads, (killed.run.data / TASK / "train.jsonl").open())
    }
    preferred = [(prompt, reply) for prompt, reply, advantage in fed if advantage > 0]
    assert preferred
    for prompt, reply in preferred:
        text = encoder.decode(prompt, special=False).splitlines()[2]
        assert gold[text] in encoder.decode(reply, special=False) and reply[-1] == end


def test_it_warns_when_no_group_has_any_spread(killed, cases, capsys):
    (warning,) = (cases / "hopeless" / "logs").glob("*.warning")
    assert "100% of the replies cut" in warning.read_text()
    assert not list((cases / "shuffled" / "logs").glob("*.warning"))
    finish_job(variant(STAGE.job(killed.run), cases / "hopeless", steps=5))
    assert "In 100% of the groups" in capsys.readouterr().err


def test_it_stops_at_once_when_vllm_writes_with_other_weights(cases):
    assert all(record.vllm_gap < 1e-3 for record in read_log(cases / "vllm")[1])
    assert outcome(cases / "garbled")["error"] == "TouchstoneError" and not read_log(cases / "garbled")[1]


def test_it_does_not_resume_on_another_number_of_processes(killed, cases):
    assert outcome(cases / "paused")["error"] == "Paused"
    with pytest.raises(UserError, match="cannot resume on 2"):
        prepare_job(variant(STAGE.job(killed.run), cases / "paused"), Launch(2))


def test_the_report_shows_the_reward_and_the_model_is_portable(killed):
    folder = killed.run.folder
    lines = table(folder, "reward-rl")
    records = read_log(folder / "rl")[1]
    assert len(lines) == RL["steps"]
    assert [float(line["Unparsed"]) for line in lines] == pytest.approx(
        [record.unparsed_share for record in records], abs=1e-3
    )
    (status,) = (each for each in statuses([killed.run], folder) if each.stage == "rl")
    assert status.reward == records[-1].reward
    config = json.loads((folder / "model" / "config.json").read_text())
    assert (config["rope_theta"], config["use_cache"]) == (1_000_000, True)
