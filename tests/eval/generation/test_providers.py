"""Hosted APIs' refusals in their own words, from a local server."""

import pytest

from tests.support.api_server import Response, completion, error
from touchstone_core.errors import TouchstoneError
from touchstone_core.formats.rows import Row
from touchstone_eval import evaluate
from touchstone_eval.replies import read_replies

pytestmark = pytest.mark.usefixtures("fpb")


def refusal(status, code, message):
    return Response(status, {"error": {"message": message, "code": code}})


def stored(out):
    return read_replies(out / "fpb" / "replies.jsonl")[1]


def refuse(server, response, when):
    usual = server.respond
    server.respond = lambda request: response if when(request) else usual(request)


FILTERS = {
    "Azure": refusal(400, "content_filter", "The response was filtered due to the prompt."),
    "DashScope": refusal(400, "data_inspection_failed", "Input data may contain inappropriate content."),
    "DeepSeek": refusal(400, "invalid_request_error", "Content Exists Risk"),
    "OpenRouter": refusal(403, 403, 'The model requires moderation. Your input was flagged for "violence".'),
    "Gemini": Response(
        body={"choices": [{"index": 0, "finish_reason": "content_filter: PROHIBITED_CONTENT"}]}
    ),
    "with the status 200": refusal(200, 403, "Your input was flagged."),
    "in mid-answer": completion("negative", "content_filter"),
}


@pytest.mark.parametrize("provider", FILTERS)
def test_a_filtered_row_is_wrong_and_marked_and_stops_nothing(ask, server, out, capsys, provider):
    refuse(server, FILTERS[provider], lambda request: "eval 4 " in request.text)
    for requests in (12, 0):
        assert ask().tasks["fpb"].strict["accuracy"] == pytest.approx(11 / 12)
        assert len(server.requests) == requests
        assert "content filter withheld 1 of" in capsys.readouterr().err
    assert [(reply.id, reply.reply) for reply in stored(out) if reply.filtered] == [("eval-4", "")]


def test_a_refused_temperature_is_dropped_recorded_and_warned_of(ask, server, capsys):
    said = "Unsupported value: 'temperature' does not support 0 with this model. Only the default (1) is."
    refuse(server, refusal(400, "unsupported_value", said), lambda request: "temperature" in request.body)
    for requests in (13, 0):
        result = ask(api={"concurrency": 1}).tasks["fpb"]
        assert (result.strict["accuracy"], result.settings["dropped_parameters"]) == (1, ["temperature"])
        assert len(server.requests) == requests
        assert "decoding is not greedy" in capsys.readouterr().err


def test_a_refusal_that_quotes_one_request_drops_nothing_from_the_others(ask, server):
    usual = server.respond
    server.respond = lambda request: (
        error(422, str(request.body)) if "eval 0 " in request.text else usual(request)
    )
    with pytest.raises(TouchstoneError, match="1 of 12 requests failed"):
        ask(api={"concurrency": 1})
    assert server.requests[-1].body["temperature"] == 0


QUOTA = "You exceeded your current quota, please check your plan and billing details."


@pytest.mark.parametrize(
    ("limit", "first"),
    [
        (error(429), 1),
        (
            refusal(429, "insufficient_quota", "Allocated quota exceeded, please increase your quota limit."),
            1,
        ),
        (
            refusal(429, "insufficient_quota", f"{QUOTA} See https://help.aliyun.com/error-code#token-limit"),
            1,
        ),
        (refusal(429, "insufficient_quota", QUOTA), 1),
    ],
)
def test_a_rate_limit_is_waited_out_for_more_than_a_minute(ask, server, limit, first):
    """The tests' waits are in thousandths: seven of them make more than two minutes."""
    refuse(server, limit, lambda request: first <= len(server.requests) < first + 7)
    assert ask(limit=2, api={"concurrency": 1, "attempts": 2}).tasks["fpb"].strict["accuracy"] == 1
    assert server.requests[first + 6].time - server.requests[first - 1].time > 0.12


@pytest.mark.parametrize(
    ("said", "tries"), [(QUOTA, 8), (f"{QUOTA} Read https://platform.openai.com/docs.", 1)]
)
def test_an_empty_account_stops_the_command(ask, server, said, tries):
    server.respond = lambda request: refusal(429, "insufficient_quota", said)
    with pytest.raises(TouchstoneError, match="Add credit"):
        ask(api={"concurrency": 1})
    assert len(server.requests) == tries


@pytest.mark.parametrize(
    "too_long",
    [
        error(400, "Range of input length should be [1, 30720]"),
        error(400, "The input token count (40000) exceeds the maximum number of tokens allowed (32768)."),
        error(422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096."),
        error(400, "Input length (9000 tokens) exceeds the maximum allowed length (8186 tokens)."),
        error(429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 40000."),
    ],
    ids=["DashScope", "Gemini", "TGI", "SGLang", "OpenAI"],
)
def test_each_wording_of_too_long_costs_a_shot(ask, server, too_long):
    refuse(server, too_long, lambda request: len(request.body["messages"]) > 3)
    assert ask(shots=2, limit=1).tasks["fpb"].shots == (1, 1)


def ollama(context, tokens_a_word=1.2):
    """It drops the oldest turns that do not fit, and then cuts the last."""

    def respond(request):
        sizes = [int(len(message["content"].split()) * tokens_a_word) for message in request.body["messages"]]
        while len(sizes) > 1 and sum(sizes) > context:
            del sizes[0]
        response = completion("neutral")
        response.body["usage"]["prompt_tokens"] = min(sum(sizes), context)
        return response

    return respond


@pytest.mark.parametrize(
    ("words", "context", "shots", "cut"),
    [
        (1000, 4096, 2, 0),
        (3600, 4096, 0, 3),
        (900, 300, 0, 3),
        (1000, 8192, 5, 0),
        (2600, 3000, 0, 3),
        (900, 6000, 4, 0),
    ],
)
def test_silent_truncation_is_noticed(ask, server, write_task, capsys, words, context, shots, cut):
    rows = [
        Row(id=str(n), instruction="Mood?", input=f"{n} " + "word " * words, output="neutral")
        for n in range(8)
    ]
    write_task("fpb", eval=rows[:3], train=rows[3:])
    server.respond = ollama(context)
    result = ask(shots=5).tasks["fpb"]
    assert (result.shots, result.cut_prompts) == ((shots, shots), cut)
    assert ("silently truncates" in capsys.readouterr().err) == (shots < 5)


def test_a_chinese_prompt_that_is_cut_to_half_the_context_is_noticed(ask, server, write_task):
    def respond(request):
        tokens, response = len(request.text.encode()) // 4, completion("neutral")
        response.body["usage"]["prompt_tokens"] = tokens if tokens <= 5000 else 2502
        return response

    texts = ["word " * 3900, "净利润" * 2400]
    rows = [Row(id=str(n), instruction="Mood?", input=text, output="neutral") for n, text in enumerate(texts)]
    write_task("fpb", eval=rows)
    server.respond = respond
    assert ask(api={"concurrency": 1}).tasks["fpb"].cut_prompts == 1


def test_a_thrifty_tokenizer_is_not_taken_for_truncation(ask, server, write_task):
    rows = [
        Row(id=str(n), instruction="Mood?", input="word " * (400 + n), output="neutral") for n in range(9)
    ]
    write_task("fpb", eval=rows)
    server.respond = ollama(8192, tokens_a_word=0.4)
    assert ask().tasks["fpb"].cut_prompts == 0
    assert len(server.requests) == 9 + 1


def test_azures_address_keeps_its_version_and_gets_its_header(server, data, out, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-for-this-test")
    path = "/deployments/gpt/chat/completions?api-version=2024-10-21"
    evaluate("gpt", "fpb", data=data, out=out, limit=1, backend="api", api={"url": server.url + path})
    assert server.requests[0].path == f"/v1{path}"
    assert server.requests[0].headers["api-key"] == "made-up-for-this-test"
