"""A real model on real rows, through transformers and through llama.cpp's server."""

import pytest

from tests.support.llama_server import llama_server
from touchstone_core.formats.rows import Row
from touchstone_eval import evaluate
from touchstone_eval.importer.stage import import_data
from touchstone_eval.judge.verdicts import read_verdicts
from touchstone_eval.replies import read_replies

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def through_api(real_model, tmp_path_factory):
    with llama_server(real_model, tmp_path_factory.mktemp("server"), context_tokens=512) as url:
        yield {"backend": "api", "api": {"url": url, "concurrency": 2}}


def replies_in(folder):
    return read_replies(folder / "replies.jsonl")[1]


def test_the_server_and_transformers_agree(real_model, through_api, shared_data, data, tmp_path):
    import_data(shared_data / "benchmark", data, tasks=["fomc"])
    own_ids = {"backend": "api", "api": through_api["api"] | {"tokenizer": str(real_model)}}
    seen = []
    for number, settings in enumerate([{"gpus": 0}, through_api, own_ids]):
        out = tmp_path / str(number)
        evaluate(real_model, "fomc", data=data, out=out, limit=3, max_new_tokens=6, **settings)
        seen.append(
            [(reply.reply, reply.prompt_tokens, reply.reply_cut) for reply in replies_in(out / "fomc")]
        )
    assert seen[0] == seen[1] == seen[2]
    assert all(reply.strip() for reply, _, _ in seen[0])


def test_a_prompt_beyond_the_servers_context_is_cut(through_api, write_task, data, out):
    text = "Sales rose by 3 percent. " * 80 + "\nQuestion: by how much did sales rise?"
    write_task("finqa", eval=[Row(id="1", instruction="Answer.", input=text, output="The answer is:3")])
    assert (
        evaluate("smol", "finqa", data=data, out=out, max_new_tokens=2, **through_api)
        .tasks["finqa"]
        .cut_prompts
        == 1
    )


def test_the_judge_is_heard_through_the_server(through_api, write_task, data, out):
    """A 135M judge shows that the parts connect. Its verdicts mean nothing."""
    task = "fineval/agent/fincot"
    write_task(task, eval=[Row(id="1", instruction="", input="What is 5% of 200?", output="10")])
    judge = {"model": "smol-judge", "max_new_tokens": 8, "attempts": 2, **through_api}
    evaluate("smol", task, data=data, out=out, max_new_tokens=8, judge=judge, **through_api)
    header, verdicts = read_verdicts(out / task, replies_in(out / task))
    assert header.judge["name"] == "smol-judge"
    assert verdicts["1", 0].score is not None or (verdicts["1", 0].attempts == 2 and verdicts["1", 0].reason)
