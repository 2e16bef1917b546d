"""What is asked, what is stored, and what is reused."""

import json
import shutil
import signal
import subprocess
import sys
import threading

import pytest

import touchstone_eval
from tests.support.environment import touchstone
from touchstone_core.errors import UserError
from touchstone_core.formats.rows import Row
from touchstone_core.store.locking import exclusive
from touchstone_eval.replies import read_replies
from touchstone_eval.runner.evaluation import evaluate_splits
from touchstone_eval.settings import EvalSettings

pytestmark = pytest.mark.usefixtures("fpb")


def stored(out, task="fpb"):
    return read_replies(out / task / "replies.jsonl")


def test_the_package_exports_what_it_promises():
    assert {"evaluate", "score", "compare"} <= set(touchstone_eval.__all__)
    assert all(callable(getattr(touchstone_eval, name)) for name in touchstone_eval.__all__)


def test_the_user_turn_is_the_rows_prompt(ask, server):
    ask(limit=1, api={"concurrency": 1})
    [message] = server.requests[0].body["messages"]
    assert message["role"] == "user"
    assert message["content"].startswith("What is the sentiment?\nProfit eval ")


def test_a_limit_takes_a_seeded_sample_that_grows_without_asking_twice(ask, server, out):
    ask(limit=4)
    four = stored(out)[0].row_ids
    assert four != [f"eval-{number}" for number in range(4)]
    ask(limit=6)
    assert set(four) < set(stored(out)[0].row_ids)
    assert len(server.requests) == 2
    ask(limit=4, seed=1)
    assert stored(out)[0].row_ids != four


@pytest.mark.parametrize(
    "change",
    [
        {"model": "other"},
        {"shots": 1},
        {"chain_of_thought": True},
        {"max_new_tokens": 5},
        {"api": {"extra_body": {"seed": 1}}},
    ],
    ids=str,
)
def test_replies_are_reused_for_the_same_request_only_and_never_lost(ask, server, change):
    first = ask()
    ask(**change)
    assert len(server.requests) == 12
    assert ask(api={"concurrency": 2}) == first
    assert not server.requests


def test_a_changed_row_is_asked_again_and_a_corrected_answer_is_only_rescored(
    ask, server, write_task, sentiment_rows
):
    ask()
    rows = sentiment_rows("eval", 12)
    rows[0] = rows[0].model_copy(update={"input": "Sales are positive"})
    rows[1] = rows[1].model_copy(update={"output": "neutral"})
    write_task("fpb", eval=rows)
    assert ask().tasks["fpb"].strict["accuracy"] == pytest.approx(11 / 12)
    assert [request.text for request in server.requests] == [rows[0].prompt]


def test_a_torn_file_costs_only_the_replies_that_it_lost(ask, server, out):
    first = ask()
    path = out / "fpb" / "replies.jsonl"
    whole = path.read_bytes()
    path.write_bytes(b"".join(whole.splitlines(keepends=True)[:10])[:-20])
    assert ask() == first
    assert len(server.requests) == 4
    assert path.read_bytes() == whole


def test_a_task_has_the_same_records_alone_and_in_a_suite(ask, out, write_task, sentiment_rows, capsys):
    write_task("fiqa-sa", eval=sentiment_rows("eval", 12))
    ask("fpb", limit=5, shots=2)
    alone = stored(out)
    (out / "fpb" / "replies.jsonl").unlink()
    assert list(ask("en", limit=5, shots=2).tasks) == ["fpb", "fiqa-sa"]
    assert stored(out) == alone
    assert "lacks headlines" in capsys.readouterr().err


def test_a_named_task_must_have_been_imported(ask):
    with pytest.raises(UserError, match="has no task 'fomc'"):
        ask("fpb,fomc")


def test_one_folder_collects_one_models_tasks_and_never_mixes_in_anothers(
    ask, write_task, sentiment_rows, capsys
):
    write_task("fiqa-sa", eval=sentiment_rows("eval", 3))
    ask("fpb")
    assert set(ask("fiqa-sa").tasks) == {"fpb", "fiqa-sa"}
    assert set(ask("fiqa-sa", model="other").tasks) == {"fiqa-sa"}
    assert "leave out fpb, whose replies are unfinished" in capsys.readouterr().err


def test_a_folder_with_other_results_inside_is_refused_untouched(ask, out, write_task, sentiment_rows):
    write_task("fiqa-sa", eval=sentiment_rows("eval", 3))
    ask("fpb,fiqa-sa")
    shutil.copytree(out / "fpb", out / "with-shots" / "fpb")
    before = {file: file.read_bytes() for file in out.rglob("*.json*")}
    with pytest.raises(UserError, match="holds other results"):
        ask("fpb", model="other")
    assert {file: file.read_bytes() for file in out.rglob("*.json*")} == before


def test_a_second_command_on_the_folder_is_refused(ask, out):
    with exclusive(out), pytest.raises(UserError, match="Another touchstone command"):
        ask()


def test_both_splits_are_scored_into_their_own_folders(server, data, out, write_task, sentiment_rows, capsys):
    write_task("fiqa-sa", eval=sentiment_rows("eval", 3))
    settings = EvalSettings(tasks=["fpb", "fiqa-sa"], backend="api", api={"url": server.url})
    outs = {"eval": out / "eval", "validation": out / "validation"}
    results = evaluate_splits(
        "served", settings, data=data, outs=outs, leaked={"fpb": ["eval-1", "gone"]}, name="step 5"
    )
    assert {id: task.n for id, task in results["eval"].tasks.items()} == {"fpb": 12, "fiqa-sa": 3}
    assert {id: task.n for id, task in results["validation"].tasks.items()} == {"fpb": 3}
    assert (results["eval"].name, results["eval"].tasks["fpb"].leaked_rows) == ("step 5", 1)
    assert "no validation rows, and are skipped: fiqa-sa" in capsys.readouterr().err


def test_rows_without_answers_give_a_submission_and_no_score(ask, server, out, write_task):
    def row(number, text):
        meta = {"source_id": str(number), "options": {"A": "存货", "B": "现金", "C": "商誉", "D": "债券"}}
        return Row(id=f"unanswered-{number}", instruction="选择", input=text, output="", meta=meta)

    write_task("fineval/academic/auditing", unanswered=[row(0, "答案：B"), row(7, "商誉"), row(8, "不知道")])
    write_task("fineval/agent/findoc", unanswered=[row(3, "回答")])
    results = ask("fineval")
    assert not results.tasks
    assert set(results.not_scored) == {"fineval/academic/auditing", "fineval/agent/findoc"}
    assert json.loads((out / "submission.json").read_bytes()) == {"auditing": {"0": "B", "7": "C", "8": ""}}
    assert json.loads((out / "submission-agent.json").read_bytes()) == {"findoc": {"3": "回答"}}


def test_a_submission_reads_options_as_strict_does(ask, server, out, write_task):
    meta = {"options": ["存货", "现金", "商誉", "债券"]}
    replies = {"text": "商誉", "undecided": "A或C，也许是商誉"}
    rows = [Row(id=id, instruction="选择", input=text, output="", meta=meta) for id, text in replies.items()]
    write_task("fineval/academic/auditing", unanswered=rows)
    ask("fineval")
    assert json.loads((out / "submission.json").read_bytes()) == {"auditing": {"text": "C", "undecided": ""}}


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({"context_tokens": 64, "max_new_tokens": 64}, "no room for a prompt"),
        ({"backend": "api"}, "api.url"),
        ({"api": {"url": "http://127.0.0.1:1/v1"}}, "set backend"),
        ({"backend": "api", "api": {"url": "127.0.0.1:1"}}, "starts with http"),
        ({"backend": "api", "api": {"url": "http://127.0.0.1:1/v1?key=1"}}, "key in the environment"),
        (
            {"backend": "api", "api": {"url": "http://127.0.0.1:1"}, "method": "likelihood"},
            "transformers or vllm",
        ),
        ({"backend": "api", "api": {"url": "http://127.0.0.1:1"}, "template": "finma"}, "api.tokenizer"),
        ({"method": "likelihood", "chain_of_thought": True}, "written replies"),
        ({"template": "lama3"}, "Did you mean 'llama3'"),
        ({"shot": 5}, "Did you mean 'shots'"),
        ({"limit": 0}, "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_impossible_settings_are_refused_with_a_cure(settings, cure):
    with pytest.raises(UserError, match=cure):
        EvalSettings.checked(settings, "eval")


@pytest.mark.slow
@pytest.mark.parametrize("interruption", [signal.SIGKILL, signal.SIGINT])
def test_the_command_resumes_after_it_is_stopped(server, data, out, interruption):
    arguments = ["eval", "--model", "served", "--api-url", server.url, "--tasks", "fpb", "--data", data]
    arguments += ["--out", out, "--set", "api.concurrency=1", "--json"]
    usual, released = server.respond, threading.Event()
    server.respond = lambda request: (
        usual(request) if len(server.requests) <= 5 else released.wait(120) and ""
    )
    command = [sys.executable, "-m", "touchstone_pipeline", *map(str, arguments)]
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while process.poll() is None and (len(server.requests) < 6 or len(stored(out)[1]) < 5):
            released.wait(0.05)
        process.send_signal(interruption)
        assert process.wait(60) in (130, -signal.SIGKILL)
    released.set()
    server.respond = usual
    server.requests.clear()
    assert json.loads(touchstone(*arguments).stdout)["tasks"]["fpb"]["strict"]["accuracy"] == 1
    assert len(server.requests) == 7


@pytest.mark.slow
def test_the_prompt_command_shows_what_eval_sends(ask, server, data):
    ask(shots=2, chain_of_thought=True, api={"concurrency": 1})
    flags = ["--model", "served", "--api-url", server.url, "--data", data, "--task", "fpb", "--shots", 2]
    shown = json.loads(touchstone("prompt", *flags, "--chain-of-thought", "--row", "eval-3", "--json").stdout)
    assert shown["messages"] == server.requests[3].body["messages"]
    assert "eval-0 to eval-11" in touchstone("prompt", *flags, "--row", "3", expect=2).stderr
