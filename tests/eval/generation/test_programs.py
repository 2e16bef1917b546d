"""`method: program`: a program that fails gets its error and one more turn."""

import json

import pytest

from tests.support.api_server import Response, completion, error
from tests.support.vllm_environment import vllm_environment
from touchstone_core.errors import TouchstoneError
from touchstone_core.formats.rows import Row
from touchstone_core.models import load_tokenizer
from touchstone_eval import evaluate, score
from touchstone_eval.programs.sandbox import run_program
from touchstone_eval.replies import read_replies
from touchstone_eval.results import load_scored

# By row: the first reply, and the second.
PROGRAMS = {
    "right": ["ans = 6 * 7"],
    "wrong": ["ans = 6 + 7"],
    "mended": ["x = 6\nans = x * y", "ans = 6 * 7"],
    "hopeless": ["ans = [0] * 10**10", "import numpy"],
}


@pytest.fixture(autouse=True)
def finqa(write_task):
    rows = [Row(id=id, instruction="Answer.", input=f"What is {id}", output="42") for id in PROGRAMS]
    write_task("finqa", eval=rows, train=[Row(id="shot", instruction="Answer.", input="One?", output="1")])


def write_program(request):
    asked = [turn["content"] for turn in request.body["messages"] if turn["role"] == "user"]
    [replies] = (replies for id, replies in PROGRAMS.items() if f"What is {id}" in asked[0])
    return f"```python\n{replies[len(asked) - 1]}\n```"


def test_only_a_failure_gets_one_more_turn(ask, server, out):
    server.respond = write_program
    results = ask("finqa", method="program")
    assert [row.score for row in load_scored(out, "finqa")] == [1, 0, 1, 0]
    assert results.tasks["finqa"].failed_programs == {"missing library": 1}
    assert len(server.requests) == 6
    assert any("Line 2: NameError: name 'y' is not defined" in request.text for request in server.requests)
    assert score(out) == results


def test_a_stopped_run_goes_on_from_its_turn(ask, server):
    server.respond = lambda request: error(500) if "failed" in request.text else write_program(request)
    with pytest.raises(TouchstoneError, match="2 of 2 requests failed"):
        ask("finqa", method="program", api={"attempts": 1})
    server.respond = write_program
    for requests in (2, 0):
        run_program.cache_clear()
        assert ask("finqa", method="program").tasks["finqa"].value == 0.5
        assert [len(request.body["messages"]) for request in server.requests] == [3] * requests


def test_a_cut_program_is_asked_again(ask, server):
    server.respond = lambda request: (
        "ans = 42" if "failed" in request.text else completion("ans = 4", "length")
    )
    assert ask("finqa", method="program").tasks["finqa"].value == 1


def test_samples_vote_by_their_results(ask, server):
    server.respond = lambda request: ["ans = 41", "ans = 4.2 / 0.1", "ans = 42"][request.body["seed"] % 3]
    result = ask("finqa", method="program", samples=3, temperature=1).tasks["finqa"]
    assert (result.value, result.strict["majority"]) == (pytest.approx(2 / 3), 1)


def test_other_tasks_are_asked_as_usual_and_keep_their_shots(ask, server, fpb):
    usual = server.respond
    server.respond = lambda request: (write_program if "ython" in request.text else usual)(request)
    tasks = ask(["fpb", "finqa"], method="program", shots=1).tasks
    asked = {id: (task.settings["method"], task.shots, task.value) for id, task in tasks.items()}
    assert asked == {"fpb": ("generate", (1, 1), 1), "finqa": ("program", (0, 0), 0.5)}


@pytest.mark.slow
def test_a_local_model_gets_its_second_turn(lively_model, data, out):
    evaluate(lively_model, "finqa", data=data, out=out, method="program", max_new_tokens=4, limit=2)
    assert [len(reply.earlier_turns) for reply in read_replies(out / "finqa/replies.jsonl")[1]] == [1, 1]


@pytest.mark.slow
def test_vllm_and_a_completions_api_get_the_same_second_turn(
    ask, server, tiny_model, data, tmp_path, monkeypatch
):
    tokenizer, program = load_tokenizer(tiny_model), "```python\nans = 6 * y\n```"
    vllm = vllm_environment(tmp_path, monkeypatch, tokenizer.encode(f"{program}<|im_end|>"))
    out = tmp_path / "vllm"
    results = evaluate(
        tiny_model, "finqa", data=data, out=out, method="program", backend="vllm", gpus=1, vllm=vllm
    )
    assert results.tasks["finqa"].failed_programs == {"runtime error": 4}
    calls = map(json.loads, (tmp_path / "calls.jsonl").read_text().splitlines())
    prompts = sorted(call["ids"] for call in calls if "ids" in call)
    assert sum(program in text and "NameError" in text for text in map(tokenizer.decode, prompts)) == 4

    server.respond = lambda _: Response(body={"choices": [{"text": program, "finish_reason": "stop"}]})
    ask("finqa", method="program", api={"tokenizer": str(tiny_model)})
    assert sorted(request.body["prompt"] for request in server.requests) == prompts


def test_results_are_submitted_and_not_programs(ask, server, write_task, out):
    write_task("finqa", unanswered=[Row(id="q", instruction="Answer.", input="What is right", output="")])
    server.respond = write_program
    ask("finqa", method="program", split="unanswered")
    assert json.loads((out / "submission-other.json").read_text()) == {"finqa": {"q": "42"}}
