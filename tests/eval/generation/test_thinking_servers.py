"""Thinking models behind a chat API, in each form that servers give reasoning."""

import json
from contextlib import suppress

import pytest

from tests.eval.generation.conftest import SENTIMENTS
from tests.support.api_server import Response, completion, error
from touchstone_core.errors import UserError
from touchstone_eval.backends.model import RequestsFailed
from touchstone_eval.replies import read_replies

pytestmark = pytest.mark.usefixtures("fpb")

THOUGHT = "which sounds positive, so I need to"
ANALYSIS = f"<|channel|>analysis<|message|>{THOUGHT}"


def counted(response, **usage):
    response.body["usage"] |= usage
    return response


def in_text(thinking, closing):
    return completion(thinking, "length"), lambda answer: completion(thinking + closing.format(answer))


def in_field(name):
    return completion(None, "length", **{name: THOUGHT}), lambda a: completion(f"\n\n{a}", **{name: THOUGHT})


PART = {"type": "thinking", "thinking": [{"type": "text", "text": THOUGHT}]}
HIDDEN = {"completion_tokens_details": {"reasoning_tokens": 300}}
# What a server sends when the limit cuts the thought, and when it does not.
SHOWN = {
    "tags": in_text(f"<think>\n{THOUGHT}", "\n</think>\n\n{}"),
    "a tag that the template opens": in_text(THOUGHT, "\n</think>\n\n{}"),
    "channels": in_text(ANALYSIS, "<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>"),
    "channels without their tokens": in_text(THOUGHT, "assistantfinal{}"),
    "Gemma 4": in_text(f"<|channel>thought\n{THOUGHT}", "<channel|>{}"),
    "Magistral": in_text(f"[THINK]{THOUGHT}", "[/THINK]{}"),
    "Bedrock": in_text(f"<reasoning>{THOUGHT}", "</reasoning>{}"),
    "reasoning_content": in_field("reasoning_content"),
    "reasoning": in_field("reasoning"),
    "parts": (completion([PART], "length"), lambda a: completion([PART, {"type": "text", "text": a}])),
}
COUNTED = {
    "OpenAI": (counted(completion("", "length"), **HIDDEN), lambda a: counted(completion(a), **HIDDEN)),
    "OpenAI's refusal": (
        error(400, "Could not finish the message because max_tokens or model output limit was reached."),
        lambda answer: counted(completion(answer), **HIDDEN),
    ),
    "Gemini": (
        counted(completion("posi", "length"), total_tokens=74),
        lambda answer: counted(completion(answer), total_tokens=314),
    ),
}


def think(server, form, tokens=300):
    cut, whole = (SHOWN | COUNTED)[form]
    server.respond = lambda request: (
        whole(request.text.split()[-1]) if request.body["max_tokens"] > tokens else cut
    )


def stored(out):
    return read_replies(out / "fpb" / "replies.jsonl")[1]


@pytest.mark.parametrize("form", SHOWN | COUNTED)
def test_with_no_flags_a_thinking_model_gets_its_true_score(ask, server, out, form):
    think(server, form)
    result = ask(api={"concurrency": 4}).tasks["fpb"]
    assert (result.strict["accuracy"], result.cut_replies, result.settings["thinking_tokens"]) == (1, 0, 8192)
    assert len(server.requests) <= 12 + 4
    assert all(reply.reply == reply.gold for reply in stored(out))
    expected = (THOUGHT, None) if form in SHOWN else ("", 300)
    assert {(reply.reasoning, reply.reasoning_tokens) for reply in stored(out)} == {expected}
    assert ask().tasks["fpb"] == result
    assert not server.requests


@pytest.mark.parametrize("form", ["tags", "reasoning_content", "OpenAI"])
def test_thoughts_that_keep_being_cut_stop_the_command(ask, server, out, write_task, sentiment_rows, form):
    write_task("fpb", eval=sentiment_rows("eval", 300))
    think(server, form, tokens=9000)
    for _ in range(2):
        with pytest.raises(UserError, match="Raise --thinking-tokens"):
            ask(api={"concurrency": 1})
    assert len(stored(out)) == 8
    assert not (out / "results.json").exists()
    assert ask(thinking_tokens=10_000, limit=20).tasks["fpb"].strict["accuracy"] == 1


def test_thinking_on_says_that_a_cut_reply_without_marks_is_a_thought(ask, server, capsys):
    think(server, "a tag that the template opens", tokens=9000)
    assert ask().tasks["fpb"].cut_replies == 12
    assert "use --thinking on" in capsys.readouterr().err
    with pytest.raises(UserError, match="Raise --thinking-tokens"):
        ask(thinking="on")


def test_a_model_that_only_rambles_is_let_run_on_once(ask, server, out):
    server.respond = lambda request: completion(
        "neutral, as", "stop" if request.body["max_tokens"] > 64 else "length"
    )
    assert ask().tasks["fpb"].cut_replies == 12
    assert sorted(request.body["max_tokens"] for request in server.requests) == [64] * 12 + [64 + 8192]


@pytest.mark.parametrize(
    "complaint",
    ["This model's maximum context length is 2048 tokens.", "Range of max_tokens should be [1, 2000]"],
)
def test_the_room_to_think_shrinks_to_what_the_server_allows(ask, server, complaint):
    think(server, "tags")
    usual = server.respond
    server.respond = lambda request: (
        error(400, complaint) if request.body["max_tokens"] > 2000 else usual(request)
    )
    result = ask(shots=2, limit=2).tasks["fpb"]
    assert (result.strict["accuracy"], result.shots) == (1, (2, 2))


def test_the_first_releases_empty_replies_are_asked_again(ask, server, out):
    ask()
    path = out / "fpb" / "replies.jsonl"
    header, first, *others = path.read_text().splitlines(keepends=True)
    path.write_text(
        header + json.dumps(json.loads(first) | {"reply": "", "reply_cut": True}) + "\n" + "".join(others)
    )
    assert ask().tasks["fpb"].strict["accuracy"] == 1
    assert len(server.requests) == 1


def as_first_released(out, cut, whole):
    """Every reply but `whole` of them is cut after the text `cut`."""
    path = out / "fpb" / "replies.jsonl"
    header, *lines = path.read_text().splitlines()
    texts = [{"reply": cut, "reply_cut": True}] * (len(lines) - len(whole)) + [{"reply": w} for w in whole]
    replies = (json.dumps(json.loads(line) | text) for line, text in zip(lines, texts, strict=True))
    path.write_text("".join(f"{line}\n" for line in (header, *replies)))


@pytest.mark.parametrize("whole", [[], ["hm</think>neutral"]])
def test_the_first_releases_cut_thoughts_without_a_tag_are_asked_again(ask, server, out, capsys, whole):
    ask()
    as_first_released(out, THOUGHT, whole)
    think(server, "a tag that the template opens")
    assert ask().tasks["fpb"].strict["accuracy"] == 1
    assert len(server.requests) == 12 - len(whole)
    assert f"{len(server.requests)} stored replies are asked again" in capsys.readouterr().err
    assert (out / "fpb" / "superseded-replies.jsonl").read_text().count(THOUGHT) == 12 - len(whole)


@pytest.mark.parametrize(("whole", "requests"), [([], 1), (["neutral"], 0)])
def test_its_cut_answers_are_reused(ask, server, out, whole, requests):
    ask()
    as_first_released(out, "positive, as", whole)
    for expected in (requests, 0):
        assert ask().tasks["fpb"].cut_replies == 12 - len(whole)
        assert (len(server.requests), stored(out)[0].reply) == (expected, "positive, as")


@pytest.mark.parametrize(
    "first", [completion(THOUGHT, "length"), error(400, "Content Exists Risk"), error(503)]
)
def test_a_first_thought_that_shows_nothing_is_not_scored(ask, server, out, first):
    think(server, "a tag that the template opens")
    usual = server.respond
    server.respond = lambda request: (
        first if "eval 0 " in request.text and request.body["max_tokens"] > 64 else usual(request)
    )
    with suppress(RequestsFailed):
        ask(api={"concurrency": 1})
    assert [reply.reply for reply in stored(out) if reply.reply] == [*SENTIMENTS * 4][1:]


def test_easy_tasks_do_not_hide_one_whose_thoughts_are_all_cut(ask, server, write_task, sentiment_rows):
    write_task("fomc", eval=sentiment_rows("hard", 12))
    cut, whole = SHOWN["tags"]
    server.respond = lambda request: cut if "hard" in request.text else whole("neutral")
    with pytest.raises(UserError, match="8 of 8 replies to fomc were cut"):
        ask("fpb,fomc")


def test_on_is_reported_where_nothing_thinks(ask, capsys):
    ask(thinking="on")
    assert "thinking is on, yet no reply shows any" in capsys.readouterr().err


def test_off_reaches_the_template_and_a_model_that_thinks_anyway_is_reported(ask, server, capsys):
    ask()
    think(server, "tags")
    assert ask(thinking="off").tasks["fpb"].strict["accuracy"] == 1
    assert server.requests[0].body["chat_template_kwargs"]["enable_thinking"] is False
    assert "thinking is off, yet the model thought in 12 replies" in capsys.readouterr().err


def test_dashscope_thinks_only_in_a_stream(ask, server, out, capsys):
    def respond(request):
        answer = request.text.split()[-1]
        if request.body.get("enable_thinking") is False:
            return answer
        if not request.body.get("stream"):
            return error(400, "parameter.enable_thinking must be set to false for non-streaming calls")
        if "eval 4 " in request.text:
            refusal = 'data: {"error": {"code": "data_inspection_failed", "message": "Output data"}}\n\n'
            return Response(200, refusal, {"Content-Type": "text/event-stream"})
        deltas = [{"reasoning_content": "Let me "}, {"reasoning_content": "see."}, {"content": answer}]
        chunks = [
            {"choices": [{"delta": d, "finish_reason": "stop" if "content" in d else None}]} for d in deltas
        ]
        events = "".join(f"data: {event}\n\n" for event in [*map(json.dumps, chunks), "[DONE]"])
        return Response(200, events, {"Content-Type": "text/event-stream"})

    server.respond = respond
    result = ask().tasks["fpb"]
    assert (result.strict["accuracy"], result.settings["dropped_parameters"]) == (1, ["enable_thinking"])
    assert "the model did not think" in capsys.readouterr().err
    assert ask(thinking="on").tasks["fpb"].strict["accuracy"] == pytest.approx(11 / 12)
    assert {(reply.reasoning, reply.filtered) for reply in stored(out)} == {
        ("Let me see.", False),
        ("", True),
    }
