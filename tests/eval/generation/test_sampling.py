"""Seeded samples: what is sent, what is resumed, and whether the draws follow the model's probabilities."""

from types import SimpleNamespace

import pytest

from tests.support.api_server import error
from touchstone_core.errors import TouchstoneError, UserError
from touchstone_eval import evaluate
from touchstone_eval.prompts.question import Sampling
from touchstone_eval.replies import read_replies
from touchstone_eval.settings import EvalSettings
from touchstone_pipeline.config.files import load_recipe
from touchstone_pipeline.stages.mix import run_chat_format
from touchstone_pipeline.stages.registry import STAGE_TYPES

pytestmark = pytest.mark.usefixtures("fpb")


def stored(out):
    return read_replies(out / "fpb" / "replies.jsonl")


def test_a_server_gets_the_sampling_and_the_system_prompt_and_the_result_records_them(ask, server, out):
    settings = {"temperature": 0.7, "top_p": 0.9, "samples": 3, "system_prompt": "Be brief."}
    result = ask(limit=2, **settings).tasks["fpb"]
    assert settings.items() <= result.settings.items()
    bodies = [request.body for request in server.requests]
    assert {(body["temperature"], body["top_p"], body["messages"][0]["content"]) for body in bodies} == {
        (0.7, 0.9, "Be brief.")
    }
    assert len({body["seed"] for body in bodies}) == 6
    header, replies = stored(out)
    assert [(r.id, r.sample) for r in replies] == [(id, n) for id in header.row_ids for n in range(3)]


def test_only_missing_samples_are_asked(ask, server):
    usual = server.respond
    server.respond = lambda request: error(500) if len(server.requests) == 5 else usual(request)
    with pytest.raises(TouchstoneError, match="1 of 24 requests failed"):
        ask(temperature=1, samples=2, api={"attempts": 1, "concurrency": 1})
    server.respond = usual
    for settings, requests in [({"samples": 2}, 1), ({"samples": 3}, 12), ({}, 0), ({"seed": 1}, 12)]:
        ask(temperature=1, **settings)
        assert len(server.requests) == requests


def test_sampled_and_greedy_tasks_are_not_averaged_together(ask, write_task, sentiment_rows):
    write_task("fiqa-sa", eval=sentiment_rows("eval", 3))
    ask()
    assert set(ask("fiqa-sa", temperature=1).tasks) == {"fiqa-sa"}


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({"samples": 4}, "set temperature too"),
        ({"top_p": 0.9}, "set temperature too"),
        ({"temperature": 1, "method": "likelihood"}, "written replies"),
        ({"thinking": True, "method": "likelihood"}, "written replies"),
        ({"temperature": -1}, "temperature"),
    ],
)
def test_sampling_that_would_have_no_effect_is_refused(settings, cure):
    with pytest.raises(UserError, match=cure):
        EvalSettings.checked(settings, "eval")


def test_a_recipe_that_samples_still_compares_its_untuned_models_labels():
    keys = ["temperature=0.6", "samples=4", "thinking=on"]
    recipe = load_recipe("touchstone-gpt-7b", [f"eval.{key}" for key in keys])
    tuned, untuned = recipe.evaluation(tuned=True), recipe.evaluation(tuned=False)
    assert (tuned.samples, tuned.thinking, untuned.samples, untuned.method) == (4, "on", 1, "likelihood")


@pytest.mark.slow
def test_a_runs_mix_tuning_and_evaluations_share_one_date(tiny_model):
    usual, dated = (
        load_recipe("touchstone-gpt-7b", keys) for keys in ([], ["model.template_date=2025-06-01"])
    )
    chat = run_chat_format(SimpleNamespace(recipe=dated, base_tokenizer=lambda: tiny_model))
    evaluations = [dated.evaluation(tuned=tuned).identity(str) for tuned in (True, False)]
    assert {chat.date, *(each["template_date"] for each in evaluations)} == {"2025-06-01"}
    upstream = SimpleNamespace(base=SimpleNamespace(tokenizer="t"), model="base")
    for stage in (STAGE_TYPES["mix"], STAGE_TYPES["sft"]):
        before, after = (stage.inputs(recipe, upstream).values for recipe in (usual, dated))
        assert after.keys() - before.keys() == {"template_date"}
    with pytest.raises(UserError, match=r"Set model\.template_date for both"):
        load_recipe("touchstone-gpt-7b", ["eval.template_date=2025-06-01"])


@pytest.mark.slow
@pytest.mark.parametrize(("temperature", "top_p", "vocabulary"), [(1, 1, 12), (0.6, 0.8, 12), (2, 0.9, 400)])
def test_draws_follow_transformers_own_temperature_and_top_p(temperature, top_p, vocabulary):
    import torch
    from scipy.stats import chisquare
    from transformers import TemperatureLogitsWarper, TopPLogitsWarper

    from touchstone_eval.backends.hf.sampling import next_tokens

    logits, draws = torch.randn(1, vocabulary, generator=torch.Generator().manual_seed(0)), 6000
    warped = TopPLogitsWarper(top_p)(None, TemperatureLogitsWarper(float(temperature))(None, logits))
    expected = warped[0].double().softmax(0)
    samplings = [Sampling(temperature, top_p, number // 60) for number in range(draws)]
    tokens = next_tokens(logits.expand(draws, -1), samplings, [number % 60 for number in range(draws)])
    counts = torch.tensor(tokens).bincount(minlength=vocabulary)
    assert torch.equal(counts > 0, expected > 0)
    assert chisquare(counts[expected > 0], draws * expected[expected > 0]).pvalue > 0.001


@pytest.mark.slow
def test_a_local_sample_depends_on_its_seed_and_not_on_the_batch(lively_model, data, tmp_path, monkeypatch):
    def samples(name, **settings):
        out = tmp_path / name
        settings = {"gpus": 0, "limit": 2, "max_new_tokens": 9, "temperature": 1, "samples": 4} | settings
        evaluate(lively_model, "fpb", data=data, out=out, **settings)
        return {(reply.id, reply.sample): reply.reply for reply in stored(out)[1]}

    together = samples("together")
    assert len(set(together.values())) == 8
    assert samples("alone", batch_tokens=1) == together
    assert samples("more", limit=3, samples=5).items() > together.items()
    monkeypatch.setattr("touchstone_eval.backends.hf.engine._FIRST_PART_TOKENS", 2)
    assert samples("in parts") == together
    monkeypatch.setattr("touchstone_eval.backends.hf.tree_batch.obstacle", lambda model: "the test says so")
    assert samples("padded") == together
