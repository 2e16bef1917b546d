"""`evaluate` on weights from disk, against transformers used directly."""

import json
import math
import shutil

import pytest

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import load_rows
from touchstone_core.models import load_tokenizer
from touchstone_core.store.atomic import write_jsonl
from touchstone_eval import evaluate
from touchstone_eval.backends.model import before_stop
from touchstone_eval.replies import read_replies
from touchstone_eval.runner.evaluation import evaluate_splits
from touchstone_eval.runner.perplexity import read_perplexity
from touchstone_eval.settings import EvalSettings

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fpb")]


@pytest.fixture
def model(lively_model, tmp_path):
    return shutil.copytree(lively_model, tmp_path / "model")


@pytest.fixture
def replies_of(data, out):
    def run(model, **settings):
        evaluate(model, "fpb", data=data, out=out, **{"max_new_tokens": 6, "gpus": 0, **settings})
        return read_replies(out / "fpb" / "replies.jsonl")[1]

    return run


@pytest.fixture
def loads(monkeypatch):
    """The models that were loaded."""
    from touchstone_eval.backends.hf import engine

    loaded, load = [], engine.load_model
    monkeypatch.setattr(engine, "load_model", lambda spec: loaded.append(spec) or load(spec))
    return loaded


def load(folder):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)


def chat_ids(tokenizer, row):
    messages = [{"role": "user", "content": row.prompt}]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")[
        "input_ids"
    ]


def plain_replies(network, folder, data):
    tokenizer = load_tokenizer(folder)
    stops = tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|endoftext|>"])
    prompts = [chat_ids(tokenizer, row) for row in load_rows(data, "fpb", "eval")]
    outputs = (
        network.generate(input_ids=ids, max_new_tokens=6, eos_token_id=stops)[0, ids.shape[1] :]
        for ids in prompts
    )
    return [tokenizer.decode(output, skip_special_tokens=True) for output in outputs]


def texts(replies):
    return [reply.reply for reply in replies]


@pytest.mark.parametrize("as_tree", [True, False])
def test_replies_are_greedy_whatever_the_checkpoint_or_the_seed_says(
    model, data, replies_of, monkeypatch, as_tree
):
    import torch

    if not as_tree:
        monkeypatch.setattr(
            "touchstone_eval.backends.hf.tree_batch.obstacle", lambda model: "the test says so"
        )
    expected = plain_replies(load(model), model, data)
    assert len(set(expected)) > 3
    sampling = {"do_sample": True, "temperature": 5.0, "repetition_penalty": 1.5, "no_repeat_ngram_size": 1}
    (model / "generation_config.json").write_text(json.dumps(sampling))
    torch.manual_seed(as_tree)
    replies = replies_of(model)
    assert texts(replies) == expected
    assert all(reply.reply_tokens == 6 for reply in replies if reply.reply_cut)
    assert any(reply.reply_cut for reply in replies)


def test_new_weights_at_the_same_path_are_asked_afresh_and_old_ones_are_not_even_loaded(
    model, data, replies_of, loads, tmp_path
):
    before = replies_of(model)
    assert replies_of(shutil.copytree(model, tmp_path / "moved")) == before
    assert len(loads) == 1
    network = load(tmp_path / "moved")
    network.model.layers[0].mlp.down_proj.weight.neg_()
    network.save_pretrained(model)
    assert texts(replies_of(model)) == plain_replies(network, model, data) != texts(before)


def test_a_lora_adapter_is_applied_to_its_base(model, data, replies_of, tmp_path):
    from peft import LoraConfig, get_peft_model

    tuned = get_peft_model(
        load(model), LoraConfig(r=4, lora_alpha=64, init_lora_weights=False, target_modules="all-linear")
    )
    adapter = tmp_path / "adapter"
    tuned.save_pretrained(adapter)
    expected = plain_replies(tuned.eval(), model, data)
    assert texts(replies_of(adapter)) == expected != texts(replies_of(model))

    model.rename(tmp_path / "elsewhere")
    with pytest.raises(UserError, match="Cannot find the base model"):
        replies_of(adapter)
    (adapter / ".base").symlink_to("../elsewhere")
    assert texts(replies_of(adapter)) == expected


def test_likelihood_picks_the_label_that_the_model_finds_likeliest(model, data, replies_of):
    import torch

    network, tokenizer = load(model), load_tokenizer(model)

    def likelihood(row, label):
        prompt, answer = chat_ids(tokenizer, row)[0].tolist(), tokenizer.encode(label)
        loss = network(
            torch.tensor([prompt + answer]), labels=torch.tensor([[-100] * len(prompt) + answer])
        ).loss
        return -loss.item() * len(answer)

    for row, reply in zip(
        load_rows(data, "fpb", "eval"), replies_of(model, method="likelihood"), strict=True
    ):
        expected = {label: likelihood(row, label) for label in ("positive", "negative", "neutral")}
        assert reply.likelihoods == pytest.approx(expected, abs=1e-3)
        assert reply.reply == max(expected, key=expected.get)


def test_a_short_context_drops_shots_whole_and_the_result_says_how_many_were_used(model, replies_of):
    roomy, tight = (replies_of(model, shots=4, template="plain", context_tokens=size) for size in (1000, 130))
    assert {reply.shots for reply in roomy} == {4}
    assert all(0 < reply.shots < 4 and not reply.prompt_cut and reply.prompt_tokens <= 124 for reply in tight)


def test_generation_stops_at_a_stop_text(model):
    from dataclasses import replace

    from touchstone_eval.backends.registry import open_model
    from touchstone_eval.prompts.question import Question

    with open_model(model, EvalSettings(gpus=0), model) as opened:
        prompt = opened.prompt(Question("", "", "Net profit", 40))
        [[whole]] = (answers.values() for answers in opened.answer([prompt]))
        stop = next(whole.reply[at : at + 2] for at in range(8, 40) if whole.reply[at : at + 2].isascii())
        [[short]] = (answers.values() for answers in opened.answer([replace(prompt, stop_texts=(stop,))]))
    assert short.reply == whole.reply.partition(stop)[0]
    assert short.reply_tokens < whole.reply_tokens and not short.reply_cut
    assert before_stop("a\nHuman: b\n\nc", ["\n\n", "\nHuman:"]) == ("a", True)


def test_perplexity_by_group_with_both_splits_on_one_load(model, data, out, tmp_path, loads):
    import torch

    english, chinese = ["Net profit rose. " * 9, "The bank held rates."], ["净利润同比增长，央行宣布降息。"]
    write_jsonl(
        tmp_path / "held-out" / "a.jsonl",
        ({"text": t, "domain": "finance", "language": "en"} for t in english),
    )
    (tmp_path / "held-out" / "b.txt").write_text(chinese[0])
    perplexity = {"texts": [tmp_path / "held-out"], "window_tokens": 16}
    settings = EvalSettings(tasks=["fpb"], max_new_tokens=2, gpus=0, perplexity=perplexity)
    for _ in range(2):
        results = evaluate_splits(
            model, settings, data=data, outs={"eval": out, "validation": tmp_path / "v"}
        )
    assert len(loads) == 1

    network, tokenizer = load(model), load_tokenizer(model)
    for group, documents in zip(read_perplexity(out).groups, (english, chinese), strict=True):
        ids = [[tokenizer.eos_token_id, *tokenizer.encode(text)] for text in documents]
        windows = [torch.tensor([one[at : at + 16]]) for one in ids for at in range(0, len(one) - 1, 15)]
        loss = sum(network(window, labels=window).loss.item() * (window.shape[1] - 1) for window in windows)
        assert group.tokens == sum(len(tokenizer.encode(text)) for text in documents)
        assert group.perplexity == pytest.approx(math.exp(loss / group.tokens), rel=1e-4)
        assert group.bits_per_byte == pytest.approx(
            loss / math.log(2) / len("".join(documents).encode()), rel=1e-4
        )
    assert [(text.domain, text.language) for text in results["eval"].perplexity] == [
        ("finance", "en"),
        ("text", "zh"),
    ]
    assert (
        len(evaluate(model, [], data=data, out=tmp_path / "alone", gpus=0, perplexity=perplexity).perplexity)
        == 2
    )


def truncate(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:50_000])


def drop_a_tensor(folder):
    from safetensors.torch import load_file, save_file

    tensors = {
        name: t.clone()
        for name, t in load_file(folder / "model.safetensors").items()
        if name != "model.norm.weight"
    }
    save_file(tensors, folder / "model.safetensors")


def bring_own_code(folder):
    config = json.loads((folder / "config.json").read_text())
    config |= {
        "model_type": "own",
        "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"},
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "own.py").write_text("raise SystemExit('the model code ran')")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (truncate, "Cannot load .* download it again"),
        (drop_a_tensor, "lacks 1 of the weights .* model.norm.weight"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "Pickled"),
        (bring_own_code, "--remote-code"),
    ],
)
def test_a_model_that_cannot_be_trusted_is_refused(model, replies_of, damage, message):
    damage(model)
    with pytest.raises(UserError, match=message):
        replies_of(model)
