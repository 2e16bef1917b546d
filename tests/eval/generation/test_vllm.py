"""vLLM needs a GPU, so a stand-in takes its place, in an environment that has nothing of ours."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.api_server import Response
from tests.support.vllm_environment import vllm_environment
from touchstone_core.errors import StageFailed, UserError
from touchstone_core.formats.rows import Row
from touchstone_core.models import load_tokenizer
from touchstone_eval import evaluate
from touchstone_eval.backends.vllm.model import vllm_version
from touchstone_eval.backends.vllm.worker import widest_split
from touchstone_eval.replies import read_replies

pytestmark = pytest.mark.slow


@pytest.fixture
def through_vllm(tmp_path, monkeypatch, tiny_model, data, fpb):
    vllm = vllm_environment(tmp_path, monkeypatch, load_tokenizer(tiny_model).encode("neutral<|im_end|>"))
    calls = tmp_path / "calls.jsonl"

    def run(model=tiny_model, **settings):
        out = tmp_path / "vllm"
        evaluate(model, "fpb", data=data, out=out, backend="vllm", gpus=2, vllm=vllm, **settings)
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


def test_vllms_failure_is_reported_with_its_cause(through_vllm, monkeypatch):
    monkeypatch.setenv("VLLM_MEMORY", "100")
    with pytest.raises(StageFailed, match="not enough memory for the KV cache"):
        through_vllm()


def test_an_environment_without_vllm_is_named():
    with pytest.raises(UserError, match="has no vLLM"):
        vllm_version("false")


def reconfigured(model, folder, **config):
    shutil.copytree(model, folder)
    (folder / "config.json").write_text(json.dumps(json.loads((model / "config.json").read_text()) | config))
    return folder


def test_vllm_gets_the_context_that_the_prompts_need(through_vllm, tiny_model, tmp_path):
    model = reconfigured(tiny_model, tmp_path / "long", max_position_embeddings=131_072)
    assert through_vllm(model)[1][0]["max_model_len"] == 1024


def test_vllm_takes_a_context_that_only_yarn_allows(through_vllm, tiny_model, tmp_path, write_task):
    rope = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256, "rope_theta": 1e6}
    model = reconfigured(tiny_model, tmp_path / "yarn", max_position_embeddings=256, rope_parameters=rope)
    write_task("fpb", eval=[Row(id="1", instruction="Mood?", input="z" * 600, output="neutral")])
    [reply] = through_vllm(model, context_tokens=1024)[0][1]
    assert reply.prompt_tokens > 600 and reply.reply == "neutral"
    with pytest.raises(UserError, match="takes at most 1,024"):
        through_vllm(model, context_tokens=1025)


def test_vllm_starts_again_for_a_model_that_turns_out_to_think(through_vllm, tiny_model, monkeypatch):
    written = load_tokenizer(tiny_model).encode(f"<think>{'z' * 1100}</think>neutral<|im_end|>")
    monkeypatch.setenv("VLLM_REPLY", json.dumps(written))
    (_, replies), calls = through_vllm(limit=2)
    assert {(reply.reasoning, reply.reply) for reply in replies} == {("z" * 1100, "neutral")}
    assert [call["max_model_len"] for call in calls if "model" in call] == [1024, 2048]


def test_vllm_gets_a_seed_for_each_sample(through_vllm):
    _, (_, *requests) = through_vllm(limit=2, samples=3, temperature=0.6, top_p=0.95)
    assert {(request["temperature"], request["top_p"]) for request in requests} == {(0.6, 0.95)}
    assert len({request["seed"] for request in requests}) == 6


@pytest.mark.parametrize(
    ("lora", "merged"),
    [
        ({"r": 12}, False),
        ({"use_dora": True}, True),
        ({"modules_to_save": ["embed_tokens", "lm_head"]}, True),
    ],
    ids=str,
)
def test_an_adapter_that_vllm_refuses_is_merged_first(
    through_vllm, tiny_model, tmp_path, monkeypatch, lora, merged
):
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    from touchstone_eval.backends.hf import weights

    load, save, logits = AutoModelForCausalLM.from_pretrained, weights.save_merged, []
    tuned = get_peft_model(load(tiny_model), LoraConfig(target_modules="all-linear", **lora)).eval()
    torch.manual_seed(0)
    for parameter in filter(lambda parameter: parameter.requires_grad, tuned.parameters()):
        parameter.data += 0.1 * torch.randn_like(parameter)
    tuned.save_pretrained(tmp_path / "adapter")
    ids = torch.tensor([[5, 6, 7]])
    monkeypatch.setattr(
        weights, "save_merged", lambda spec, out: save(spec, out) or logits.append(load(out)(ids).logits)
    )

    _, (options, *_) = through_vllm(tmp_path / "adapter", limit=1)
    assert (options["enable_lora"], Path(options["model"]).exists()) == (not merged, not merged)
    assert options["tied"] == ("modules_to_save" not in lora)
    assert [torch.allclose(each, tuned(ids).logits, atol=1e-4) for each in logits] == [True] * merged
