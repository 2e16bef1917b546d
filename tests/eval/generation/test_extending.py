"""A backend and a two-turn task are each one file and one line in a table."""

import pytest

from tests.eval.generation.toy_backend import PARROT, Parrot
from tests.eval.generation.toy_two_turns import CHALLENGE, TASK
from tests.support.api_server import error
from touchstone_core.errors import TouchstoneError
from touchstone_core.formats.rows import DatasetCard, write_dataset
from touchstone_eval import evaluate
from touchstone_eval.backends.registry import BACKENDS
from touchstone_eval.replies import read_replies
from touchstone_eval.solvers import SOLVERS


@pytest.fixture(autouse=True)
def extended(monkeypatch, data, sentiment_rows):
    monkeypatch.setitem(BACKENDS, PARROT.name, PARROT)
    monkeypatch.setitem(SOLVERS, CHALLENGE.name, CHALLENGE)
    monkeypatch.setattr(Parrot, "batches", [])
    card = DatasetCard(task=TASK.id, language="en", rows={"eval": 6}, definition=TASK.model_dump(mode="json"))
    write_dataset(data / TASK.id, card, {"eval": sentiment_rows("eval", 6)})


def test_a_toy_backend_is_asked_scored_and_reused(fpb, data, out):
    for _ in range(2):
        results = evaluate("polly", "fpb", data=data, out=out, backend="parrot")
        assert (results.tasks["fpb"].strict["accuracy"], results.model["backend"]) == (1, "parrot")
    assert Parrot.batches == [12]


def test_open_rows_are_asked_in_one_batch_a_round_and_the_last_reply_is_scored(data, out):
    result = evaluate("polly", TASK.id, data=data, out=out, backend="parrot").tasks[TASK.id]
    assert Parrot.batches == [6, 4]
    assert (result.strict["accuracy"], result.settings["method"]) == (pytest.approx(4 / 6), "challenge")
    first = read_replies(out / TASK.id / "replies.jsonl")[1][0]
    assert (first.reply, [(turn.asked, turn.reply) for turn in first.earlier_turns]) == (
        "negative",
        [(first.prompt, "positive")],
    )


def test_a_method_puts_its_turns_to_any_task(fpb, data, out):
    evaluate("polly", "fpb", data=data, out=out, backend="parrot", method="challenge")
    assert Parrot.batches == [12, 8]


def test_a_stopped_conversation_goes_on_from_its_turn(ask, server):
    usual = server.respond
    server.respond = lambda request: error(500) if "sure" in request.text else usual(request)
    with pytest.raises(TouchstoneError, match="4 of 4 requests failed"):
        ask(TASK.id, api={"attempts": 1})
    server.respond = usual
    result = ask(TASK.id)
    assert [[turn["role"] for turn in request.body["messages"]] for request in server.requests] == [
        ["user", "assistant", "user"]
    ] * 4
    assert ask(TASK.id) == result
    assert not server.requests
