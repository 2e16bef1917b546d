"""What `score` takes, writes, refuses and says beside a score."""

import json

import pytest

from tests.support.environment import touchstone
from tests.support.scored_folders import scored_folder, write_predictions, write_replies
from touchstone_core.errors import UserError
from touchstone_core.formats.rows import DatasetCard, Row, write_dataset
from touchstone_core.store.journal import write_journal
from touchstone_eval.judge.verdicts import ERRORS_FILE, VERDICTS_FILE, Verdict, VerdictsHeader, judged_digest
from touchstone_eval.results import load_results, load_scored, load_scored_replies
from touchstone_eval.runner.perplexity import PERPLEXITY_FILE, GroupPerplexity, MeasuredPerplexity
from touchstone_eval.scoring import score
from touchstone_eval.task import Task

RIGHT, WRONG = ("positive", "positive"), ("negative", "positive")
AGENT = "fineval/agent/fincot"


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_predictions_are_left_alone_and_out_is_a_whole_results_folder(tmp_path):
    write_predictions(tmp_path / "model/flare-fpb", [RIGHT, WRONG])
    before = files(tmp_path)
    results = score(tmp_path / "model")
    assert files(tmp_path) == before

    assert score(tmp_path / "model", out=tmp_path / "out") == results == load_results(tmp_path / "out")
    assert score(tmp_path / "out") == results == score(tmp_path / "out", out=tmp_path / "copy")
    rows = load_scored_replies(tmp_path / "copy", "fpb")
    assert [(reply.reply, row.correct) for reply, row in rows] == [("positive", True), ("negative", False)]
    assert results.name == "model"


@pytest.mark.parametrize(
    ("beside", "task"),
    [
        (["flare-fpb"], "finqa-cn"),
        (["finqa-cn"], "finqa"),
        (["fpb", "finfe"], "finqa"),
        (["fpb", "flare-finqa"], "finqa-cn"),
    ],
)
def test_the_folders_beside_finqa_say_which_it_is(tmp_path, beside, task):
    path = write_predictions(tmp_path / "finqa", [("5", "5")])
    for name in beside:
        (tmp_path / name).mkdir()
    assert list(score(tmp_path).tasks) == list(score(path).tasks) == [task]


def test_finqa_beside_nothing_telling_needs_a_task(tmp_path):
    write_predictions(tmp_path / "finqa", [("5", "5")])
    write_predictions(tmp_path / "finfe", [("1", "1")])
    with pytest.raises(UserError, match="--task finqa or --task finqa-cn"):
        score(tmp_path)
    assert list(score(tmp_path, task="finqa-cn").tasks) == ["finqa-cn"]


def test_a_folder_of_no_task_is_named_and_never_dropped_silently(tmp_path):
    path = write_predictions(tmp_path / "mystery", [RIGHT])
    with pytest.raises(UserError, match="Pass --task"):
        score(path)
    write_predictions(tmp_path / "fpb", [RIGHT])
    assert list(score(tmp_path).not_scored) == ["mystery"]


def test_two_models_in_one_folder_are_refused(tmp_path):
    for model in ("a", "b"):
        write_predictions(tmp_path / "predictions" / model / "fpb", [RIGHT])
        write_replies(tmp_path / "results" / model, "fpb", [RIGHT])
    with pytest.raises(UserError, match="both fpb"):
        score(tmp_path / "predictions")
    with pytest.raises(UserError, match=r"not one results folder.*results/a"):
        score(tmp_path / "results")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("A", ""), ("B", "")], "no gold answers"),
        ([("A", "A"), ("B", " ")], "the first being row 2"),
        ([("A", "A"), ("B", "hawkish")], "row 2 has the gold answer 'hawkish'"),
        ([], "no rows|empty"),
    ],
)
def test_predictions_that_cannot_be_scored_are_refused(tmp_path, rows, message):
    with pytest.raises(UserError, match=message):
        score(write_predictions(tmp_path, rows), task="cfa")


def test_predictions_as_people_save_them(tmp_path):
    rows = [{"Predict": 1, "label ": 1}, {"Predict": "下跌", "label ": 0}]
    (tmp_path / "saved.jsonl").write_bytes(json.dumps(rows, ensure_ascii=False).encode("utf-16"))
    assert score(tmp_path / "saved.jsonl", task="astock").tasks["astock"].strict["accuracy"] == 1


def test_a_headlines_questions_are_one_group_in_predictions_too(tmp_path):
    prompts = [
        f"Is it {what}? Answer Yes or No.\nText: gold {day}" for day in range(3) for what in ("up", "down")
    ]
    lines = [json.dumps({"prompt": prompt, "predict": "No", "label": "No"}) for prompt in prompts]
    (tmp_path / "p.jsonl").write_text("\n".join(lines))
    assert score(tmp_path / "p.jsonl", task="headlines").tasks["headlines"].groups == 3


def test_entity_tags_come_from_data_by_row_order(tmp_path):
    rows = [
        Row(id=name, instruction="", input=f"in {name}", output=f"{name}, LOC", meta={"tags": ["O", "B-LOC"]})
        for name in ("France", "Peru")
    ]
    write_dataset(
        tmp_path / "data/ner", DatasetCard(task="ner", language="en", rows={"eval": 2}), {"eval": rows}
    )
    pairs = [(row.output, row.output) for row in rows]
    path = write_predictions(tmp_path / "ner", pairs)
    assert score(path, data=tmp_path / "data").tasks["ner"].paper == {"entity_f1": 1}
    without = score(path).tasks["ner"]
    assert (without.paper, without.value) == ({}, 1) and "--data" in without.notes[0]
    with pytest.raises(UserError, match="does not follow the ner rows"):
        score(write_predictions(tmp_path / "ner", pairs[::-1]), data=tmp_path / "data")


def test_out_never_writes_over_a_models_replies(tmp_path):
    before = files(scored_folder(tmp_path / "evaluated", {"fpb": [RIGHT]}))
    with pytest.raises(UserError, match="holds other replies"):
        score(write_predictions(tmp_path / "fpb", [WRONG]), out=tmp_path / "evaluated")
    assert {path: files(tmp_path / "evaluated")[path] for path in before} == before


def test_a_missing_or_repeated_reply_is_an_error(tmp_path):
    write_replies(tmp_path, "fpb", [RIGHT], row_ids=["row-0", "row-1"])
    with pytest.raises(UserError, match="lacks replies to 1 of its 2 rows, such as 'row-1'"):
        score(tmp_path)
    write_replies(tmp_path, "fpb", [RIGHT, (*WRONG, {"id": "row-0"})], row_ids=["row-0"])
    with pytest.raises(UserError, match="more than once"):
        score(tmp_path)


def test_scores_of_older_replies_are_not_shown_beside_newer_ones(tmp_path):
    scored_folder(tmp_path, {"fpb": [RIGHT]})
    write_replies(tmp_path, "fpb", [WRONG])
    with pytest.raises(UserError, match="does not match"):
        load_scored_replies(tmp_path, "fpb")


def test_all_that_qualifies_a_score_is_beside_it(tmp_path):
    rows = [
        (*RIGHT, {"shots": 5, "prompt_cut": True}),
        (*RIGHT, {"shots": 3}),
        ("um", "positive", {"shots": 5, "reply_cut": True}),
    ]
    write_replies(
        tmp_path, "fpb", rows, split_rows=970, partial="lacks a year", leaked=["row-0", "elsewhere"]
    )
    results = score(tmp_path)
    task = results.tasks["fpb"]
    assert (task.unparsed_rows, task.clean["accuracy"]) == (1, 0.5)
    assert task.marks == [
        "no better than baseline",
        "partial dataset",
        "sample of 970",
        "1 leaked",
        "1 prompt cut",
        "1 reply cut",
        "3 to 5 shots",
    ]
    assert results.averages["overall"].partial == ["fpb"]


@pytest.mark.parametrize(
    ("task", "golds", "name", "value"),
    [
        ("cfa", "AAAAAAAAAA", "always A", 1),
        ("cfa", "AAAAAABBCC", "always A", 0.45),
        ("cfa", "AAABBBCCCD", "a guess by label frequency", 0.28),
        ("fineval/security/malware", "ABBC", "always B", 0.5),
        ("lendingclub", ["good", "good", "bad"], "always good", 0),
        ("finese", ["NaN", "NaN", "甲", "乙"], "always NaN", 0.5),
        ("finqa", ["1", "2"], "an empty reply", 0),
    ],
)
def test_the_best_trivial_baseline(tmp_path, task, golds, name, value):
    write_replies(tmp_path, task, [("", gold) for gold in golds])
    baseline = score(tmp_path).tasks[task].baseline
    assert (baseline.name, baseline.value) == (name, pytest.approx(value))


def judge(folder, replies, scores, file=VERDICTS_FILE):
    verdicts = [
        Verdict(id=reply.id, judged=judged_digest(reply), score=points, reason="why").model_dump()
        for reply, points in zip(replies, scores, strict=False)
    ]
    write_journal(folder / AGENT / file, VerdictsHeader(task=AGENT, judge={"name": "big"}, scale=5), verdicts)


def test_a_judged_task_counts_its_unreadable_verdicts(tmp_path):
    replies = write_replies(tmp_path / "in", AGENT, [("an answer", "a reference")] * 3)
    judge(tmp_path / "in", replies, [5, 2, None])
    judge(tmp_path / "in", replies[1:], [1], ERRORS_FILE)
    score(tmp_path / "in", out=tmp_path / "out")
    task = score(tmp_path / "out").tasks[AGENT]
    assert (task.value, task.n, task.unjudged_rows, task.judge["name"]) == (0.7, 3, 1, "big")
    assert task.error_kinds["logical_reasoning"] == 1
    rows = load_scored(tmp_path / "out", AGENT)
    assert [(row.score, row.error_kind) for row in rows] == [
        (1, None),
        (0.4, "logical_reasoning"),
        (None, None),
    ]


@pytest.mark.parametrize(
    ("scores", "reason"), [(None, "needs a judge"), ([5], "only 1 of 2"), ([None] * 2, "could be read")]
)
def test_without_verdicts_or_answers_a_task_is_not_scored_and_not_zero(tmp_path, scores, reason):
    replies = write_replies(tmp_path, AGENT, [("an answer", "a reference")] * 2)
    if scores:
        judge(tmp_path, replies, scores)
    write_replies(tmp_path, "fineval/academic/finance", [("A", "")], split="unanswered")
    write_replies(tmp_path, "fineval/security/malware", [("A", "A")])
    results = score(tmp_path)
    assert reason in results.not_scored[AGENT] and "no gold" in results.not_scored["fineval/academic/finance"]
    assert results.overall == results.averages["fineval"].strict == 1
    assert AGENT in results.averages["fineval"].missing and "fineval/agent" not in results.averages


def test_a_folder_may_hold_perplexity_alone(tmp_path):
    group = GroupPerplexity(
        domain="finance", language="en", documents=1, tokens=9, bytes=40, perplexity=21, bits_per_byte=1
    )
    MeasuredPerplexity(model={"name": "base"}, identity="x", window_tokens=8, groups=[group]).save(
        tmp_path / PERPLEXITY_FILE
    )
    results = score(tmp_path, out=tmp_path)
    assert (results.name, results.overall, results.scalars()) == ("base", None, {"perplexity/finance/en": 21})


def test_a_users_task_is_scored_from_the_record_in_its_replies(tmp_path):
    task = Task(
        id="risk",
        title="Risk",
        language="en",
        type="risk",
        kind="label",
        labels={"high risk": [], "low": ["safe"]},
    )
    rows = [("It is high-risk.", "high risk"), ("Safe", "low")]
    write_replies(tmp_path, "risk", rows, definition=task.model_dump(mode="json"))
    results = score(tmp_path)
    assert (results.tasks["risk"].paper, results.averages["own"].strict, results.overall) == ({}, 1, 1)


@pytest.mark.slow
def test_the_command(tmp_path):
    write_predictions(tmp_path / "[red]\x1b[2J/fpb", [RIGHT, ("?", "neutral")])
    write_predictions(tmp_path / "[red]\x1b[2J/fomc", [("dovish", "dovish")])
    shown = touchstone("score", tmp_path / "[red]\x1b[2J", "--out", tmp_path / "out").stdout
    assert "[red]\\x1b[2J" in shown and "50.0%" in shown and "2 of 22" in shown and "lacks fiqa-sa" in shown
    task = json.loads(touchstone("score", tmp_path / "out", "--out", tmp_path / "out", "--json").stdout)[
        "tasks"
    ]["fpb"]
    assert (task["n"], task["unparsed"], task["paper"]["accuracy"], task["strict"]["accuracy"]) == (
        2,
        0.5,
        0.5,
        0.5,
    )

    write_replies(tmp_path / "asked", "cfa", [("A", "")], split="unanswered")
    assert "no gold answers" in touchstone("score", tmp_path / "asked", expect=2).stderr
