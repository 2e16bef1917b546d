"""The stage from raw rows to the mix, with a teacher on a loopback server."""

import json
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from click.testing import CliRunner

from tests.support.api_server import HANG_UP, completion, error
from tests.support.environment import wait_until
from tests.support.runs import start_touchstone
from tests.support.scored_folders import write_replies
from tests.support.scripted_models import END, build_scripted_model
from tests.support.vllm_environment import vllm_environment
from touchstone_core.errors import UserError
from touchstone_core.formats.lineage import TrainingData
from touchstone_core.models import load_tokenizer
from touchstone_core.store.locking import exclusive
from touchstone_core.store.manifest import read_manifest
from touchstone_eval import evaluate, score
from touchstone_eval.results import load_scored
from touchstone_pipeline.commands.clean import command as clean
from touchstone_pipeline.distil.verdicts import BARE, CHANCE, CONSTANT, CUT, CUT_THINKING, EVASIVE, WRONG
from touchstone_pipeline.executors.local import run_stages

pytestmark = pytest.mark.slow

SUMS = [(f"What is {n} plus {n + 1000}?", str(2 * n + 1000)) for n in range(100, 112)]
STEPS = "The first figure and the second are added, and nothing is carried.\nThe answer is: "


def figures(request):
    return map(int, re.search(r"(\d+) plus (\d+)", request.body["messages"][0]["content"]).groups())


def number_of(request):
    return next(figures(request)) - 100


def reasoned(request):
    return f"{STEPS}{sum(figures(request))}"


def lines(path):
    return list(map(json.loads, path.read_bytes().splitlines()))


@pytest.fixture(autouse=True)
def sums(project, tiny_model):
    project.base, project.server.respond = tiny_model, reasoned
    project.task(SUMS)


def test_of_published_solutions_the_right_ones_are_kept(project, shared_data, tmp_path):
    path = shared_data / "published-replies/gsm8k/grade_school_math/data/example_model_solutions.jsonl"
    rows = lines(path)[:100]
    models = ["6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification"]
    golds = [row["ground_truth"].rpartition("A: ")[2] for row in rows]
    project.task([(row["question"], gold) for row, gold in zip(rows, golds, strict=True)])
    by_question = {row["question"].strip(): row for row in rows}
    # A row's samples have consecutive seeds.
    project.server.respond = lambda request: by_question[request.text.split("\n")[1]][
        models[request.body["seed"] % 4]
    ]["solution"]
    built = project.build({"samples": 4, "replies_per_row": 4, "drop_guesses": False})

    replies = [(n, row[model]) for n, row in enumerate(rows) for model in models]
    pairs = [(reply["solution"], golds[n], {"input": rows[n]["question"]}) for n, reply in replies]
    write_replies(tmp_path / "scored", "gsm8k", pairs)
    score(tmp_path / "scored", out=tmp_path / "scored")
    marks = [row.score == 1 for row in load_scored(tmp_path / "scored", "gsm8k")]
    right = {
        (f"train-{n}", r["solution"].strip()) for (n, r), mark in zip(replies, marks, strict=True) if mark
    }
    assert {(id.split("/")[1], turns[-1]["content"]) for id, turns in built.taught.items()} == right
    assert marks == [reply["is_correct"] for _, reply in replies]
    assert built.fates[WRONG] == marks.count(False)


def test_of_published_programs_the_right_ones_are_kept(project, shared_data):
    rows = json.loads(
        (shared_data / "more-benchmarks/financereasoning/data/FinanceReasoning/hard.json").read_text()
    )
    replies = lines(shared_data / "published-replies/financereasoning/hard/pot/gpt-4o-2024-11-20.jsonl")
    truth = {"True": "yes", "False": "no"}
    golds = [str(row["ground_truth"]) for row in rows]
    texts = [f"#{n} {row['question']} {row['context']}" for n, row in enumerate(rows)]
    project.task(
        [(text, truth.get(gold, gold)) for text, gold in zip(texts, golds, strict=True)], tolerance=0.002
    )
    project.server.respond = lambda request: replies[
        int(re.search(r"#(\d+)", request.body["messages"][0]["content"])[1])
    ]["output"]
    built = project.build({"method": "program"})
    official = {n for n, reply in enumerate(replies) if reply["result"]["acc"]}
    lacking = {n for n in official if re.search(r"(?m)^ *(import|from) (numpy|scipy)", replies[n]["output"])}
    assert (built.kept, len(built.kept)) == (official - lacking, 193)
    usages = built.card.teacher.values()
    assert sum(usage.requests for usage in usages) == len(built.asked) > len(rows)
    assert sum(usage.prompt_tokens + usage.reply_tokens for usage in usages) == 14 * len(built.asked)


@pytest.mark.parametrize(
    ("method", "asking"),
    [("chain_of_thought", {"chain_of_thought": True}), ("program", {"method": "program"})],
)
def test_a_row_is_taught_in_the_words_of_its_evaluation(project, tmp_path, method, asking):
    if method == "program":
        project.server.respond = lambda request: "ans = {} + {}".format(*figures(request))
    built = project.build({"method": method})
    project.server.requests.clear()
    api = {"backend": "api", "api": {"url": project.server.url}, **asking}
    evaluate("student", "sums", data=built.run.data, out=tmp_path / "results", split="train", **api)
    evaluated = sorted(str(request.body["messages"]) for request in project.server.requests)
    assert sorted(str(turns[:-1]) for turns in built.taught.values()) == evaluated
    assert built.sources["sums"].train_rows == len(SUMS)


@pytest.mark.parametrize("keep_leaked", [False, True])
def test_no_scored_or_held_out_row_reaches_the_teacher(project, keep_leaked):
    rows = [{"input": text, "output": gold, "page": n // 2} for n, (text, gold) in enumerate(SUMS)]
    scored = [{"input": SUMS[0][0].upper(), "output": SUMS[0][1], "page": "a"}]
    picking = [{"input": SUMS[2][0].replace("?", "!"), "output": SUMS[2][1], "page": "b"}]
    project.task(rows, scored, picking, columns={"group": "page"})
    mix = {"held_out_share": 0.3, "keep_leaked": keep_leaked}
    built = project.build(mix=mix)
    held = {int(id.rpartition("-")[2]) for id in built.held_out}
    assert len(held) >= 3
    assert set(map(number_of, built.asked)) == built.kept == set(range(12)) - held - {0, 2}
    # The validation loss can be compared with that of a run without the stage.
    plain = project.resolve(None, mix=mix)
    run_stages(plain, ["mix"])
    assert {row["id"] for row in lines(plain.path("mix") / "validation.jsonl")} == set(built.held_out)


def test_each_unfit_reply_is_counted_by_its_flaw(project):
    def respond(request):
        right = reasoned(request)
        return {
            0: f"{STEPS}7",
            1: f"The answer is: {sum(figures(request))}",
            2: completion(f"{right}\nTo check this we", "length"),
            3: completion("", "length", reasoning_content="Let me see"),
            4: "And so on. " * 200 + right,
            5: f"{right}\n<|im_end|>",
            6: f"{STEPS}7\n{right}",
        }.get(number_of(request), right)

    project.server.respond = respond
    project.task([*SUMS, ("Words. " * 300 + "What is 112 plus 1?", "113")])
    built = project.build(mix={"max_length": 600, "overlong": "shorten"})
    flaws = [WRONG, BARE, CUT, CUT_THINKING, "too long", "holds a control token", EVASIVE]
    assert built.fates == {"kept": 5, **dict.fromkeys(flaws, 1)}
    assert built.card.rows == {"kept": 5, "no reply is fit to teach": 7, "too long": 1}
    assert 12 not in map(number_of, built.asked)


def test_a_mended_program_is_taught_alone_and_a_stated_result_is_not(project):
    def respond(request):
        first, second = figures(request)
        if number_of(request) == 0:
            return f"```python\nprint({first + second})\n```"
        mended = f"Sorry for the slip.\n```python\nans = {first} + {second}\n```"
        return mended if len(request.body["messages"]) > 1 else "ans = 1 / 0"

    project.server.respond = respond
    built = project.build({"method": "program", "limit": 12})
    assert built.fates == {"kept": 11, CONSTANT: 1}
    assert built.card.teacher["kept"].requests == 22
    _, answer = built.taught["sums/train-1/0"]
    assert answer["content"] == "```python\nans = 101 + 1101\n```"


def test_a_label_is_taught_only_if_most_samples_give_it(project):
    project.task(
        [(text, "up") for text, _ in SUMS[:5]], [("Flat?", "up")], kind="label", labels=["up", "down"]
    )
    project.server.respond = lambda r: STEPS + ("up" if r.body["seed"] % 4 < number_of(r) else "down")
    built = project.build({"samples": 4})
    assert (built.kept, built.fates[CHANCE]) == ({3, 4}, 1 + 2)
    assert "lucky" in project.build().notes[-1]


def test_thoughts_take_the_place_of_direct_answers_where_the_template_holds_them(
    project, shared_data, tmp_path
):
    def respond(request):
        thought = {"reasoning_content": STEPS} if number_of(request) else {}
        return completion(str(sum(figures(request))), **thought)

    project.server.respond = respond
    with pytest.raises(UserError, match="no place for thoughts"):
        project.build({"method": "thinking"})
    assert not project.server.requests

    project.base = shutil.copytree(project.base, tmp_path / "thinker")
    shutil.copyfile(
        shared_data / "chat-templates/Qwen3-8B/chat_template.jinja", project.base / "chat_template.jinja"
    )
    built = project.build({"method": "thinking"})
    assert (
        built.taught["sums/train-1/0"][-1]["taught"]
        == f"<think>\n{STEPS.strip()}\n</think>\n\n1202<|im_end|>"
    )
    assert [id for id in built.train if id.startswith("sums:")] == ["sums:train-0"]
    assert built.sources["sums"].dropped == {"taught by distil instead": 11}

    project.server.respond = reasoned
    with pytest.raises(UserError, match=r"none of 32 replies to sums .* shows a thought"):
        project.build({"method": "thinking", "samples": 9, "teacher": {"model": "secretive"}})


def test_the_teacher_is_asked_only_what_the_student_gets_wrong(project):
    project.server.respond = lambda r: "7" if r.body["model"] == "pupil" and number_of(r) < 3 else reasoned(r)
    built = project.build({"student": project.teacher | {"model": "pupil"}})
    assert {number_of(r) for r in built.asked if r.body["model"] == "teacher"} == built.kept == {0, 1, 2}
    assert (built.card.rows["the student gets it right"], built.card.student.replies) == (9, 12)
    # The base model has random weights, and knows none.
    assert len(project.build({"student": {"max_new_tokens": 2}}).kept) == 12


@pytest.mark.parametrize("backend", ["transformers", "vllm"])
def test_a_local_model_teaches_and_the_model_card_will_name_it(project, tmp_path, monkeypatch, backend):
    program, template = "ans = 100 + 1100", load_tokenizer(project.base).chat_template
    folder = build_scripted_model(tmp_path / "adder", template, [["\n", program, END]])
    project.teacher = {"model": str(folder), "backend": backend}
    if backend == "vllm":
        reply = load_tokenizer(folder).encode(program + END)
        project.teacher |= {"gpus": 1, "vllm": vllm_environment(tmp_path, monkeypatch, reply)}
    built = project.build({"method": "program", "samples": 2, "temperature": 0.1})
    assert (built.kept, built.fates) == ({0}, {"kept": 1, "right, and not needed": 1, WRONG: 22})
    assert built.card.teacher[WRONG].reply_tokens == 22 * 2
    fewer = project.build({"method": "program", "samples": 1, "temperature": 0.1}).totals["teacher"]
    assert (fewer.billed.reply_tokens, fewer.unused.reply_tokens) == (24 * 2, 12 * 2)
    data = TrainingData.of([read_manifest(built.run.path("distil"))])
    assert [origin.source for origin in data.origins] == ["replies of adder"]


def test_no_reply_is_paid_for_twice(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-" + "a1B2" * 8)
    first = project.build({"limit": 4})
    assert first.asked[0].headers["Authorization"] == f"Bearer {key}"
    assert len(project.build().asked) == 12 - 4
    more = project.build({"samples": 3})
    assert len(more.asked) == 12 * 2
    assert not project.build({"limit": 2}, seed=5, mix={"max_length": 900, "weights": {"distil": 1}}).asked
    assert CliRunner().invoke(clean, [str(project.out), "--earlier"]).exit_code == 0
    assert not more.run.path("distil").exists()
    again = project.build({"samples": 3})
    assert (again.asked, again.taught) == ([], more.taught)
    assert not [
        file for file in project.out.rglob("*") if file.is_file() and key.encode() in file.read_bytes()
    ]


def test_a_higher_token_limit_pays_only_for_the_replies_that_were_cut(project):
    def respond(request):
        if len(request.body["messages"]) == 1 and number_of(request) % 2:
            return "ans = 1 / 0"
        if 100 * number_of(request) > request.body["max_tokens"] % 1000:
            return completion("ans = 1", "length")
        return "ans = {} + {}".format(*figures(request))

    project.server.respond = respond
    for limit, asked, kept in [(350, range(12), 4), (750, range(4, 12), 8), (950, range(8, 12), 10)]:
        built = project.build(
            {"method": "program", "teacher": {"max_new_tokens": limit, "thinking_tokens": 1000}}
        )
        assert (set(map(number_of, built.asked)), built.kept) == (set(asked), set(range(kept)))
    # The first turns that failed were whole, and stand.
    assert all(len(request.body["messages"]) == 3 for request in built.asked if number_of(request) % 2)


def test_the_cards_totals_are_what_the_server_billed(project, monkeypatch):
    monkeypatch.setattr("touchstone_eval.backends.api.client.FIRST_WAIT_SECONDS", 0)
    bill, faults = [], [error(429), HANG_UP]

    def respond(request):
        if number_of(request) == 0 and faults:
            return faults.pop()
        limit, needed = request.body["max_tokens"], 100 * number_of(request) + 1
        response = completion(reasoned(request), "length" if needed > limit else "stop")
        response.body["usage"] = {"prompt_tokens": 20 + needed % 7, "completion_tokens": min(needed, limit)}
        bill.append(response.body["usage"])
        return response

    project.server.respond = respond
    # The first build lets a cut reply run on, to see whether it is a thought. The second asks eight again.
    for limit, unused in [(350, 1), (2000, 1 + 8)]:
        built = project.build({"teacher": {"max_new_tokens": limit, "api": {"attempts": 2}}})
        totals = built.totals["teacher"]
        assert totals.billed.model_dump() == {
            "requests": len(bill) + 1,
            "prompt_tokens": sum(usage["prompt_tokens"] for usage in bill),
            "reply_tokens": sum(usage["completion_tokens"] for usage in bill),
            "uncounted": 1,
        }
        assert totals.unused.requests == unused + 1
        listed = sum(usage.reply_tokens for usage in built.card.teacher.values())
        assert listed + totals.unused.reply_tokens == totals.billed.reply_tokens
        assert "lack the tokens of 1 of the teacher's requests" in built.notes[-1]


def test_to_wait_for_another_runs_replies_is_progress(project, tmp_path, monkeypatch):
    project.build({"limit": 2})
    (stored,) = project.out.glob("distil-replies/*/sums/replies.jsonl")
    monkeypatch.setenv("TOUCHSTONE_JOB_STATE", str(tmp_path / "job"))
    note = tmp_path / "job.progress"
    assert not project.build({"limit": 2, "replies_per_row": 2}).asked
    assert not note.exists()

    def other_run_stores_more():
        with stored.with_name("more.jsonl").open("a") as file:
            file.write("\n")
        return note.exists()

    with ThreadPoolExecutor() as pool:
        with exclusive(stored.parents[1]):
            waiting = pool.submit(project.build, {"limit": 3})
            wait_until(other_run_stores_more)
            assert len(project.server.requests) == 2
        assert len(waiting.result().asked) == 1


def test_a_kill_loses_no_reply(project, tmp_path):
    killed = threading.Event()

    def respond(request):
        if number_of(request) >= 5:
            killed.wait()
        return reasoned(request)

    project.server.respond = respond
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(project.config(mix={"max_length": 512})))
    process = start_touchstone("run", tmp_path / "recipe.yaml", "--out", project.out, log=tmp_path / "log")

    def stored():
        assert process.poll() is None, (tmp_path / "log").read_text()
        return sum(
            file.read_bytes().count(b"\n") - 1
            for file in project.out.glob("distil-replies/*/sums/replies.jsonl")
        )

    try:
        wait_until(lambda: stored() == 5 and len(project.server.requests) == 12)
    finally:
        process.kill()
        process.wait()
        killed.set()
    built = project.build(mix={"max_length": 512})
    assert (sorted(map(number_of, built.asked)), len(built.kept)) == (list(range(5, 12)), 12)
    billed = built.totals["teacher"].billed
    assert (billed.requests, billed.reply_tokens, billed.uncounted) == (12 + 7, 12 * 3, 7)


def test_gold_programs_are_checked_and_spare_the_teacher(project):
    programs = ["ans = 100 + 1100", "ans = 101 - 1101", "ans = 13.4%", ""]
    rows = [{"input": t, "output": g, "code": code} for (t, g), code in zip(SUMS, programs, strict=False)]
    project.task(rows, columns={"program": "code"})
    alone = project.build({"method": "program", "teacher": None}, mix={"tasks": []})
    assert (alone.kept, alone.asked) == ({0}, [])
    flaws = ["kept", WRONG, "failed program: syntax error", "no gold program"]
    assert alone.card.gold_programs == dict.fromkeys(flaws, 1)
    project.server.respond = lambda request: "ans = {} + {}".format(*figures(request))
    both = project.build({"method": "program", "gold_programs": True})
    assert (sorted(map(number_of, both.asked)), both.kept) == ([1, 2, 3], {0, 1, 2, 3})


def test_the_publishers_programs_are_taught_for_finqa_and_convfinqa(project):
    def page(name):
        table = [["", "2020", "2019"], ["sales", "$ 5", "$ 4"]]
        return {
            "pre_text": [f"{name} grew , as all that is below will show ."],
            "post_text": [name],
            "table": table,
        }

    def question(name, program="subtract(5, 4), divide(#0, 4)"):
        return page(name * 40) | {"qa": {"question": "growth?", "exe_ans": 0.25, "program": program}}

    def conversation(name):
        turns = {"dialogue_break": ["sales?", "mean?"], "exe_ans_list": [5.0, 4.5]}
        return page(name * 40) | {"annotation": turns | {"turn_program": ["5", "table_average(sales, none)"]}}

    files = {
        "finqa/train.json": [question("a"), question("b", "add(5, 4)")],
        "finqa/dev.json": [question("c")],
        "finqa/test.json": [question("d")],
        "convfinqa/train.json": [conversation("e")],
        "convfinqa/dev.json": [conversation("f")],
    }
    for name, records in files.items():
        (project.raw / name).parent.mkdir(exist_ok=True)
        (project.raw / name).write_text(json.dumps(records))
    built = project.build({"tasks": ["touchstone"], "method": "program", "teacher": None})
    assert {id: turns[-1]["content"] for id, turns in built.taught.items()} == {
        "finqa/train-0/0": "```python\nx0 = 5 - 4\nans = x0 / 4\n```",
        "convfinqa/train-0/0": "```python\nans = 5\n```",
        "convfinqa/train-1/0": "```python\nans = sum([5, 4]) / 2\n```",
    }
    assert all("meta" not in row for row in lines(built.run.data / "finqa/train.jsonl"))

    # FinBen's copy is imported in preference, and has no programs.
    context = "\n".join([page("a" * 40)["pre_text"][0], "||2020|2019|", "|sales|$ 5|$ 4|", "a" * 40])
    query = f"Please answer.\nContext: {context}\nQuestion: growth?\nAnswer:"
    rows = [
        {"query": query.replace("growth", f"growth {n}" if n else "growth"), "answer": "0.25"}
        for n in range(3)
    ]
    (project.raw / "finqa/flare").mkdir()
    (project.raw / "finqa/flare/train.json").write_text(json.dumps(rows))
    built = project.build({"tasks": ["finqa"], "method": "program", "teacher": None})
    assert built.card.gold_programs == {"kept": 1, "no gold program": 2}


def test_real_programs_in_the_publishers_language_give_their_published_answers(project, shared_data):
    """Program of Thoughts has ConvFinQA's programs in Python only, so they are first written back."""
    names = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "**": "exp", ">": "greater"}

    def step(statement):
        first, *rest = statement.partition(" = ")[2].replace("x", "#").split()
        return f"{names[rest[0]]}({first}, {rest[1]})" if rest else first

    def record(name, program, answer):
        qa = {"question": "?", "program": ", ".join(map(step, program.split("; "))), "exe_ans": answer}
        return {"pre_text": [name], "post_text": [], "table": [], "qa": qa}

    real = json.loads(
        (shared_data / "more-benchmarks/convfinqa-programs/data/convfinqa_dev.json").read_text()
    )
    splits = {"train": [record(each["id"], each["programs"][-1], each["answer"]) for each in real]}
    splits |= {name: [record(name, "ans = 1", 1)] for name in ("dev", "test")}
    (project.raw / "finqa").mkdir()
    for name, records in splits.items():
        (project.raw / f"finqa/{name}.json").write_text(json.dumps(records))
    built = project.build({"tasks": ["finqa"], "method": "program", "teacher": None})
    assert built.card.gold_programs == {"kept": 421}


def test_keeping_nothing_is_an_error(project):
    project.server.respond = lambda request: f"{STEPS}7"
    with pytest.raises(UserError, match="distil kept no row"):
        project.build()
