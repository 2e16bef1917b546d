"""Thinking models under their real templates. The weights think "positive" and answer "negative"."""

import json
from datetime import date, timedelta

import pytest

from tests.support.api_server import Response
from tests.support.scripted_models import END, THOUGHT, build_scripted_model, real_template
from touchstone_core.errors import UserError
from touchstone_core.formats.rows import Row
from touchstone_eval import evaluate
from touchstone_eval.prompts.preview import show_prompt
from touchstone_eval.replies import read_replies
from touchstone_eval.settings import EvalSettings

pytestmark = pytest.mark.slow

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# It renders plain turns as Gemma 4 31B's template does, which closes an empty thought unless told to think.
GEMMA_4 = (
    "{% if enable_thinking %}<|turn>system\n<|think|><turn|>\n{% endif %}{% for m in messages %}"
    "<|turn>{{ m.role | replace('assistant', 'model') }}\n{{ m.content | trim }}<turn|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn>model\n"
    "{% if not enable_thinking %}<|channel>thought\n<channel|>{% endif %}{% endif %}"
)
CLOSED = [*THOUGHT, "</think>", "\n\n", "negative", END]
ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|start|>assistant<|channel|>final<|message|>"
# The template, what the model writes after each of its prompts, and which marks are special tokens.
MODELS = {
    "Qwen3-8B": ([["\n", "<think>", *CLOSED]], []),
    "Qwen3-0.6B": ([["\n", "<think>", *CLOSED]], []),
    "DeepSeek-R1-Distill-Qwen-32B": ([["\n", *CLOSED]], []),
    # A script has each token once, so the marks are joined into one token each.
    "gpt-oss-120b": (
        [["t", ANALYSIS, *THOUGHT, "<|end|>", FINAL, "negative", "<|return|>"]],
        [ANALYSIS, FINAL, "<|end|>", "<|return|>"],
    ),
    "Gemma 4's marks": (
        [["\n", "<|channel>", "thought\n", *THOUGHT, "<channel|>", "negative", END]],
        ["<|channel>", "<channel|>"],
    ),
    "tuned to think under ChatML": ([["\n", "<think>", *CLOSED]], []),
}
SWITCHED_OFF = ["Qwen3-8B", "DeepSeek-R1-Distill-Qwen-32B", "gpt-oss-120b"]


@pytest.fixture(scope="module")
def models(tmp_path_factory, shared_data):
    return {
        name: build_scripted_model(
            tmp_path_factory.mktemp("thinker"), CHATML if " " in name else real_template(name), *parts
        )
        for name, parts in MODELS.items()
    }


@pytest.fixture
def run(write_task, data, out):
    def run(model, rows=3, **settings):
        made = [
            Row(id=str(n), instruction="Mood?", input=f"Loss {n}", output="negative") for n in range(rows)
        ]
        write_task("fpb", eval=made, train=[made[0].model_copy(update={"id": "shot", "input": "Fine"})])
        result = evaluate(model, "fpb", data=data, out=out, **{"gpus": 0, **settings}).tasks["fpb"]
        return result, read_replies(out / "fpb" / "replies.jsonl")[1]

    return run


@pytest.fixture
def never_loaded(monkeypatch):
    return lambda: monkeypatch.setattr("touchstone_eval.backends.hf.engine.load_model", None)


@pytest.mark.parametrize("name", MODELS)
def test_with_no_flags_the_answer_is_scored_and_the_thought_is_kept_apart(models, run, never_loaded, name):
    result, replies = run(models[name])
    assert (result.strict["accuracy"], result.cut_replies) == (1, 0)
    assert {(reply.reply, reply.reasoning) for reply in replies} == {("negative", "".join(THOUGHT).strip())}
    assert len(THOUGHT) < replies[0].reasoning_tokens == replies[0].reply_tokens - 2
    never_loaded()
    assert run(models[name]) == (result, replies)


@pytest.mark.parametrize("name", SWITCHED_OFF)
@pytest.mark.parametrize("settings", [{"thinking": "off"}, {"thinking": False}, {"method": "likelihood"}])
def test_off_and_likelihood_put_the_answer_next(models, run, name, settings):
    _, replies = run(models[name], rows=1, **settings)
    assert (replies[0].reply, replies[0].reasoning) == ("negative", "")


def test_a_cut_thought_is_never_scored_and_only_it_is_asked_again(models, run, never_loaded, capsys):
    model = models["DeepSeek-R1-Distill-Qwen-32B"]
    cut = {"thinking_tokens": 36, "cut_reasoning_share": 1}
    result, replies = run(model, **cut)
    assert replies[0].reasoning.endswith("which sounds positive, so")
    assert {(reply.reply, reply.reasoning_cut) for reply in replies} == {("", True)}
    assert (result.unparsed, result.cut_replies) == (1, 3)
    assert "Raise --thinking-tokens" in capsys.readouterr().err
    assert run(model)[0].strict["accuracy"] == 1
    never_loaded()
    assert run(model, thinking_tokens=500)[0].strict["accuracy"] == 1
    assert run(model, **cut)[1] == replies


@pytest.mark.parametrize("name", ["Qwen3-8B", "tuned to think under ChatML"])
@pytest.mark.parametrize("rows", [2, 100])
def test_a_limit_that_cuts_most_thoughts_stops_the_command_early(models, run, out, name, rows):
    with pytest.raises(UserError, match=r"Raise --thinking-tokens .* now 10"):
        run(models[name], rows=rows, thinking_tokens=10)
    assert len(read_replies(out / "fpb" / "replies.jsonl")[1]) == min(rows, 16)
    assert not (out / "results.json").exists()


def test_the_answer_keeps_its_own_limit_and_stop_text_after_a_thought(tmp_path, run):
    script = [
        "\n",
        "<think>",
        "so",
        "\n\n",
        "then",
        "</think>",
        "negative",
        " as",
        " sales",
        " fell",
        "\n\nMood?",
        "x",
    ]
    model = build_scripted_model(tmp_path / "model", CHATML, [[*script, "x"]])
    reply = run(model, rows=1, max_new_tokens=2, thinking_tokens=20)[1][0]
    assert (reply.reasoning, reply.reply, reply.reply_cut) == ("so\n\nthen", "negative as", True)
    reply = run(model, rows=1, template="plain", thinking_tokens=20)[1][0]
    assert (reply.reasoning, reply.reply, reply.reply_cut) == ("so\n\nthen", "negative as sales fell", False)


def test_a_long_prompt_leaves_room_to_think(models, run, write_task, data, out):
    write_task("fpb", eval=[Row(id="1", instruction="Mood?", input="Loss. " * 500, output="negative")])
    result = evaluate(models["Qwen3-8B"], "fpb", data=data, out=out, gpus=0, context_tokens=400).tasks["fpb"]
    assert (result.strict["accuracy"], result.cut_prompts) == (1, 1)


def test_a_model_tuned_to_answer_inside_an_opened_thought_is_read(tmp_path, run, shared_data):
    template = real_template("DeepSeek-R1-Distill-Qwen-32B")
    model = build_scripted_model(tmp_path / "model", template, [["\n", "negative", END]])
    assert run(model)[0].strict["accuracy"] == 1


@pytest.mark.parametrize(
    ("name", "stored", "cut", "reused"),
    [
        ("Qwen3-8B", "<think>\nhm\n</think>\n\nneutral", False, True),
        ("Qwen3-8B", "<think>\nhm", True, False),
        ("DeepSeek-R1-Distill-Qwen-32B", "hm\n</think>\n\nneutral", False, True),
        ("DeepSeek-R1-Distill-Qwen-32B", "which sounds positive, so I need to", True, False),
        ("gpt-oss-120b", "hmassistantfinalneutral", False, True),
        ("gpt-oss-120b", "analysiswhich sounds positive", True, False),
    ],
)
def test_of_the_first_releases_replies_only_cut_thoughts_are_asked_again(
    models, run, out, name, stored, cut, reused
):
    run(models[name], rows=1)
    path = out / "fpb" / "replies.jsonl"
    header, line = path.read_text().splitlines()
    old = {key: value for key, value in json.loads(line).items() if "reasoning" not in key}
    path.write_text(f"{header}\n{json.dumps(old | {'reply': stored, 'reply_cut': cut})}\n")
    [reply] = run(models[name], rows=1)[1]
    assert (reply.reply, reply.reasoning == "hm") == ("neutral" if reused else "negative", reused)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("DeepSeek-R1-Distill-Qwen-32B", "positive?\n</think>\n\nnegative"),
        ("gpt-oss-120b", f"{ANALYSIS}positive?<|end|>{FINAL}negative<|return|>"),
    ],
)
def test_a_server_that_takes_token_ids_keeps_the_marks(models, run, server, name, text):
    def respond(request):
        whole = request.body["max_tokens"] > 500
        kept = text if request.body.get("skip_special_tokens") is False else text.replace(FINAL, "")
        choice = {"text": kept if whole else "positive", "finish_reason": "stop" if whole else "length"}
        return Response(body={"choices": [choice]})

    server.respond = respond
    _, replies = run("served", backend="api", api={"url": server.url, "tokenizer": str(models[name])})
    assert {(reply.reply, reply.reasoning) for reply in replies} == {("negative", "positive?")}
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("name", "usual", "chosen"),
    [("Llama-3.2-3B-Instruct", "26 Jul 2024", "01 Feb 2025"), ("gpt-oss-120b", "2024-07-26", "2025-02-01")],
)
def test_a_templates_date_is_fixed_and_recorded(tmp_path, run, data, shared_data, name, usual, chosen):
    model = build_scripted_model(tmp_path / "model", real_template(name), [["\n", END], ["t", END]])
    for day, shown in ((None, usual), ("2025-02-01", chosen)):
        assert run(model, template_date=day)[0].settings["template_date"] == (day or "2024-07-26")
        assert (
            shown in show_prompt(str(model), EvalSettings(template_date=day), data, "fpb", "eval", "0").text
        )


def test_the_first_releases_replies_keep_the_day_that_they_were_asked_on(tmp_path, run, out, never_loaded):
    template = real_template("Llama-3.2-3B-Instruct")
    model = build_scripted_model(tmp_path / "model", template, [["\n", "negative", END]])
    path, day = out / "fpb" / "replies.jsonl", str(date.today() - timedelta(days=40))
    run(model)
    released = json.loads(path.read_text().splitlines()[0])
    del released["settings"]["template_date"]
    replies = run(model, template_date=day)[1]
    path.write_text("\n".join([json.dumps(released), *path.read_text().splitlines()[1:], ""]))
    path.with_name("superseded-replies.jsonl").unlink()
    never_loaded()
    for _ in range(2):
        result, reused = run(model)
        assert (result.settings["template_date"], reused) == (day, replies)


def test_gemma_4_thinks_only_when_it_is_told_to(tmp_path, run):
    marks = ["<|channel>", "<channel|>", "<|turn>", "<turn|>", "<|think|>"]
    script = ["\n", "<|channel>", "thought\n", *THOUGHT, "<channel|>", "negative", "<turn|>"]
    model = build_scripted_model(tmp_path / "model", GEMMA_4, [script], marks)
    for settings in ({}, {"thinking": "off"}, {"method": "likelihood"}, {"thinking": "on", "shots": 1}):
        [reply] = run(model, rows=1, **settings)[1]
        assert (reply.reply, reply.reasoning) == (
            "negative",
            "".join(THOUGHT).strip() * ("shots" in settings),
        )


@pytest.mark.parametrize("name", SWITCHED_OFF)
def test_each_real_template_takes_a_system_prompt_and_shots(models, run, data, name):
    settings = {"system_prompt": "Be a banker.", "shots": 1}
    assert run(models[name], rows=1, **settings)[0].strict["accuracy"] == 1
    text = show_prompt(str(models[name]), EvalSettings(**settings), data, "fpb", "eval", "0").text
    assert text.index("Be a banker.") < text.index("Fine") < text.index("Loss 0")


def test_a_template_that_drops_the_system_prompt_is_refused(tmp_path, run):
    model = build_scripted_model(tmp_path / "model", "{{ messages[-1].content }}", [])
    with pytest.raises(UserError, match="leaves system_prompt out"):
        run(model, system_prompt="Be a banker.")
