"""The API backend against a server that fails in the ways that real ones do."""

import threading
import time
from email.utils import formatdate

import pytest

from tests.support.api_server import HANG_UP, Response, completion, error
from touchstone_core.errors import TouchstoneError, UserError
from touchstone_core.formats.rows import Row
from touchstone_eval.replies import read_replies

pytestmark = pytest.mark.usefixtures("fpb")


def stored(out, task="fpb"):
    return read_replies(out / task / "replies.jsonl")[1]


def failing_once(server, fault):
    """Each prompt meets the fault on its first try."""
    usual, seen = server.respond, set()
    server.respond = lambda request: (
        usual(request) if request.text in seen else seen.add(request.text) or fault
    )


def test_requests_are_greedy_and_tokens_are_counted(ask, server, out, capsys):
    assert ask().tasks["fpb"].strict["accuracy"] == 1
    request = server.requests[0]
    assert request.path == "/v1/chat/completions"
    assert (request.body["model"], request.body["temperature"]) == ("served", 0)
    assert "Authorization" not in request.headers
    assert {(reply.prompt_tokens, reply.reply_tokens) for reply in stored(out)} == {(11, 3)}
    assert "read 132 tokens and wrote 36" in capsys.readouterr().err


def test_requests_overlap_up_to_the_concurrency(ask, server):
    together, lock, counts = threading.Barrier(4, timeout=30), threading.Lock(), [0]

    def respond(request):
        with lock:
            counts.append(counts[-1] + 1)
        together.wait()
        with lock:
            counts.append(counts[-1] - 1)
        return "neutral"

    server.respond = respond
    ask(api={"concurrency": 4})
    assert max(counts) == 4


FAULTS = {
    "rate limit": error(429),
    "server error": error(500),
    "gateway page": Response(502, "<html>Bad gateway</html>"),
    "hang-up": HANG_UP,
    "not JSON": Response(200, "<html>Sign in</html>"),
    "error with status 200": error(200),
    "no choices": Response(200, {"choices": []}),
    "null content": completion(None),
    "aborted": completion("neu", "abort"),
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_passing_fault_is_retried_and_never_scored(ask, server, fault):
    failing_once(server, fault)
    assert ask(limit=3).tasks["fpb"].strict["accuracy"] == 1
    assert len(server.requests) == 6


def test_a_request_that_hangs_is_tried_again(ask, server):
    usual, released = server.respond, threading.Event()
    server.respond = lambda request: (
        released.wait(30) and "late" if len(server.requests) == 1 else usual(request)
    )
    try:
        assert ask(limit=1, api={"timeout_seconds": 0.3, "attempts": 50}).tasks["fpb"].strict["accuracy"] == 1
    finally:
        released.set()


@pytest.mark.slow
@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured(ask, server, as_date):
    usual = server.respond

    def respond(request):
        wait = formatdate(time.time() + 2, usegmt=True) if as_date else "1"
        return error(429, Retry_After=wait) if len(server.requests) == 1 else usual(request)

    server.respond = respond
    ask(limit=1)
    assert server.requests[1].time - server.requests[0].time >= 0.99


def test_a_wait_of_hours_ends_the_command(ask, server):
    server.respond = lambda request: error(429, Retry_After="7200")
    with pytest.raises(TouchstoneError, match="wait of 2:00:00"):
        ask()


def test_a_failed_request_leaves_no_score_and_is_all_that_is_asked_again(
    ask, server, out, write_task, sentiment_rows
):
    write_task("fiqa-sa", eval=sentiment_rows("other", 3))
    usual = server.respond
    server.respond = lambda request: error(500) if "eval 4 " in request.text else usual(request)
    with pytest.raises(TouchstoneError, match=r"1 of 12 requests failed.*eval-4.*500"):
        ask("fpb,fiqa-sa", api={"attempts": 2})
    assert (len(stored(out)), len(stored(out, "fiqa-sa"))) == (11, 3)
    assert not (out / "results.json").exists()

    server.respond = usual
    assert ask("fpb,fiqa-sa").tasks["fpb"].strict["accuracy"] == 1
    assert len(server.requests) == 1


def test_an_outage_stops_the_run_early(ask, server, out, write_task, sentiment_rows):
    write_task("fpb", eval=sentiment_rows("eval", 300))
    server.respond = lambda request: "neutral" if len(server.requests) <= 5 else HANG_UP
    with pytest.raises(TouchstoneError, match="keeps failing"):
        ask(api={"attempts": 2, "concurrency": 1})
    assert len(stored(out)) == 5
    assert len(server.requests) < 100


def test_the_key_comes_from_the_environment_and_reaches_no_file_or_message(ask, server, out, monkeypatch):
    monkeypatch.setenv("MY_KEY", "made-up-for-this-test\n")
    ask(api={"key_variable": "MY_KEY"})
    assert server.requests[0].headers["Authorization"] == "Bearer made-up-for-this-test"
    assert not any(b"made-up" in file.read_bytes() for file in out.rglob("*") if file.is_file())

    server.respond = lambda request: error(401, f"Wrong key: {request.headers['Authorization']}")
    with pytest.raises(UserError, match="Check the key in MY_KEY") as refusal:
        ask(model="other", api={"key_variable": "MY_KEY", "concurrency": 1})
    assert "made-up" not in str(refusal.value)
    assert len(server.requests) <= 2


def test_a_wrong_path_or_model_is_named_at_once(ask, server):
    server.respond = lambda request: error(404, "no such model")
    with pytest.raises(UserError, match="no such model"):
        ask()


def test_keys_that_a_server_refuses_are_replaced(ask, server):
    def respond(request):
        if "repetition_penalty" in request.body:
            return error(400, "Unrecognized request argument supplied: repetition_penalty")
        if "max_tokens" in request.body:
            return error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        return "neutral"

    server.respond = respond
    results = ask(max_new_tokens=9, api={"concurrency": 1, "extra_body": {"temperature": None, "seed": 1}})
    assert results.tasks["fpb"].settings["extra_body"] == {"temperature": None, "seed": 1}
    assert len(server.requests) == 14
    last = server.requests[-1].body
    assert {key: last[key] for key in last.keys() - {"model", "messages"}} == {
        "max_completion_tokens": 9,
        "seed": 1,
    }


def test_a_model_that_never_stops_shows_every_reply_as_cut(ask, server):
    server.respond = lambda request: completion(None if "1" in request.text else "and so", "length")
    result = ask().tasks["fpb"]
    assert result.cut_replies == result.n == 12


def test_a_refusal_is_an_answer(ask, server):
    server.respond = lambda request: completion(None, refusal="I cannot help with that.")
    assert ask().tasks["fpb"].unparsed == 1


def test_a_prompt_that_the_server_finds_too_long_loses_shots_and_then_its_middle(
    ask, server, write_task, sentiment_rows
):
    row = Row(
        id="long",
        instruction="Read this.",
        input="Start " + "filler " * 500 + "\nIs it positive",
        output="positive",
    )
    write_task("fpb", eval=[row], train=sentiment_rows("train", 3))
    usual = server.respond
    too_long = error(400, "This model's maximum context length is 100 tokens.")
    server.respond = lambda request: too_long if len(str(request.body["messages"])) > 400 else usual(request)
    result = ask(shots=2).tasks["fpb"]
    assert (result.strict["accuracy"], result.cut_prompts, result.shots) == (1, 1, (0, 0))
    assert [len(request.body["messages"]) for request in server.requests[:4]] == [5, 3, 1, 1]
    assert server.requests[-1].text.startswith("Read this.\nStart filler")

    server.respond = lambda request: too_long
    with pytest.raises(TouchstoneError, match="too long even without its context"):
        ask()
