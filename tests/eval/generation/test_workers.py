"""Engines in other processes. vLLM needs a GPU, so here a stand-in checks what it is sent, and no more."""

import json
import sys

import psutil
import pytest

from tests.support.api_server import Response
from touchstone_core.errors import StageFailed, UserError
from touchstone_core.models import load_tokenizer
from touchstone_eval import evaluate
from touchstone_eval.backends.local import workers
from touchstone_eval.backends.local.engine import Continuation, EngineSpec, Generation
from touchstone_eval.backends.local.worker_process import widest_split
from touchstone_eval.replies import read_replies

pytestmark = pytest.mark.slow

STAND_IN = """
import json, os
from types import SimpleNamespace as SamplingParams, SimpleNamespace as Box

def record(**call):
    with open(os.environ["VLLM_CALLS"], "a") as file:
        print(json.dumps(call), file=file)

class LLM:
    def __init__(self, **options):
        if options["max_model_len"] == 999:
            raise ValueError("not enough memory for the KV cache")
        record(**options, path=os.environ["PATH"])

    def generate(self, prompts, sampling_params, *, lora_request, use_tqdm):
        for at, prompt in enumerate(prompts):
            ids = prompt["prompt_token_ids"]
            own = sampling_params[at] if isinstance(sampling_params, list) else sampling_params
            record(ids=ids, **vars(own))
            reply = Box(token_ids=json.loads(os.environ["VLLM_REPLY"]))
            likelihoods = [None, *({id: Box(logprob=-1.0)} for id in ids[1:])]
            yield Box(outputs=[reply], prompt_logprobs=likelihoods)
"""


def test_replicas_share_the_jobs_give_one_engines_results_and_end(lively_model, tmp_path):
    from touchstone_eval.backends.hf.engine import TransformersEngine

    def merged(steps):
        return {index: result for step in steps for index, result in step.items()}

    folder = str(lively_model)
    spec = EngineSpec(weights=folder, tokenizer=folder, dtype="float32", stop_ids=[0], context_tokens=64)
    jobs = [Generation([90 - n, 7, 8 + n], 4) for n in range(9)]
    scored = [Continuation(job.ids, 1) for job in jobs]
    alone, before = TransformersEngine(spec), set(psutil.Process().children())
    with workers.replicas(["", ""], spec, tmp_path) as pool:
        assert merged(pool.generate(jobs)) == merged(alone.generate(jobs))
        assert merged(pool.score(scored)) == pytest.approx(merged(alone.score(scored)), rel=1e-4)
        started = set(psutil.Process().children()) - before
        assert len(started) == 2
        started.pop().kill()
        with pytest.raises(StageFailed, match="a worker was killed"):
            list(pool.generate(jobs))
    assert not started.pop().is_running()


@pytest.fixture
def through_vllm(tmp_path, monkeypatch, tiny_model, data, fpb):
    site = tmp_path / "site"
    files = {
        "vllm/__init__.py": STAND_IN,
        "vllm/lora/request.py": "LoRARequest = None",
        "vllm-0.0.1.dist-info/METADATA": "Name: vllm\nVersion: 0.0.1\n",
    }
    for name, text in files.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    # Without site-packages, as in an environment that has nothing of ours.
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH={site} exec {sys.executable} -S "$@"\n')
    python.chmod(0o755)
    calls = tmp_path / "calls.jsonl"
    monkeypatch.setenv("VLLM_CALLS", str(calls))
    monkeypatch.setenv("VLLM_REPLY", json.dumps(load_tokenizer(tiny_model).encode("neutral<|im_end|>")))

    def run(**settings):
        out = tmp_path / "vllm"
        evaluate(
            tiny_model,
            "fpb",
            data=data,
            out=out,
            backend="vllm",
            gpus=2,
            vllm={"python": str(python)},
            **settings,
        )
        return read_replies(out / "fpb" / "replies.jsonl"), list(
            map(json.loads, calls.read_text().splitlines())
        )

    return run


@pytest.mark.parametrize(
    ("heads", "shared", "gpus", "split"), [(28, 4, 8, 4), (14, 2, 8, 2), (32, 4, 8, 8), (32, None, 3, 2)]
)
def test_vllm_takes_by_default_only_the_gpus_that_the_heads_divide_over(tmp_path, heads, shared, gpus, split):
    config = {"num_attention_heads": heads, "num_key_value_heads": shared}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert widest_split(tmp_path, gpus) == split


def test_vllm_finds_the_programs_of_its_own_environment(through_vllm, tmp_path):
    assert through_vllm()[1][0]["path"].startswith(f"{tmp_path}:")


def test_every_backend_is_given_the_same_token_ids(through_vllm, tiny_model, ask, server, data):
    from touchstone_eval.prompts.preview import show_prompt
    from touchstone_eval.settings import EvalSettings

    (header, replies), (options, *requests) = through_vllm(shots=1)
    assert header.model["versions"]["vllm"] == "0.0.1"
    assert {(reply.reply, reply.reply_cut) for reply in replies} == {("neutral", False)}
    assert (options["tensor_parallel_size"], options["generation_config"]) == (2, "vllm")
    assert {request["temperature"] for request in requests} == {0}

    server.respond = lambda request: Response(
        body={"choices": [{"text": "neutral", "finish_reason": "stop"}]}
    )
    ask(shots=1, api={"tokenizer": str(tiny_model)})
    assert {request.path for request in server.requests} == {"/v1/completions"}
    local = [
        show_prompt(str(tiny_model), EvalSettings(shots=1), data, "fpb", "eval", id).token_ids
        for id in header.row_ids
    ]
    assert (
        sorted(local)
        == sorted(r["ids"] for r in requests)
        == sorted(r.body["prompt"] for r in server.requests)
    )


def test_vllm_likelihoods_cover_the_labels_tokens_only(through_vllm, tiny_model):
    (_, replies), _ = through_vllm(method="likelihood", limit=1)
    tokenizer = load_tokenizer(tiny_model)
    assert replies[0].likelihoods == {
        label: -len(tokenizer.encode(label)) for label in ("positive", "negative", "neutral")
    }


def test_vllms_failure_is_reported_with_its_cause(through_vllm):
    with pytest.raises(StageFailed, match="not enough memory for the KV cache"):
        through_vllm(context_tokens=999)


def test_an_environment_without_vllm_is_named():
    with pytest.raises(UserError, match="has no vLLM"):
        workers.vllm_version("false")
