"""Stored programs get their authors' verdicts, and a program earns only what its result does."""

import csv
import json
import re

import pytest
from click.testing import CliRunner

from tests.support.scored_folders import write_replies
from touchstone_core.errors import UserError
from touchstone_core.formats.rows import load_rows
from touchstone_eval import score
from touchstone_eval.importer.stage import import_data
from touchstone_eval.results import load_results, load_scored, load_scored_replies
from touchstone_pipeline.commands.score import command


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def scored(folder, task, pairs):
    write_replies(folder, task, pairs)
    results = score(folder, out=folder, programs=True)
    return results.tasks[task], load_scored(folder, task, results)


@pytest.mark.parametrize(
    ("model", "lacking", "right"),
    [("gpt-4o-2024-11-20", 7, 193), ("llama3.3-70b-instruct", 9, 163), ("deepseek-r1", 7, 197)],
)
def test_financereasoning_gets_the_official_verdicts(
    shared_data, short_limit, tmp_path, model, lacking, right
):
    path = shared_data / f"published-replies/financereasoning/hard/pot/{model}.jsonl"
    flags = ["--task", "financereasoning", "--columns", "reply=output,gold=ground_truth", "--programs"]
    ran = CliRunner().invoke(command, [str(path), *flags, "--out", str(tmp_path)])
    assert f"missing library {lacking}" in " ".join(ran.output.split())
    for row, line in zip(load_scored(tmp_path, "financereasoning"), lines(path), strict=True):
        if re.search(r"(?m)^ *(import|from) (numpy|scipy)", line["output"].split("```")[1]):
            assert (row.programs[0].cause, row.score, row.paper_score) == ("missing library", 0, 0)
        else:
            assert row.paper_score == row.score == line["result"]["acc"], line
            assert (row.programs[0].cause is None) == line["result"]["execution_rate"]
    results = load_results(tmp_path)
    assert results.tasks["financereasoning"].value == pytest.approx(right / 238)
    # The folder remembers that its replies are programs.
    assert score(tmp_path) == results


def test_tatqa_gets_the_official_verdicts(shared_data, tmp_path):
    import_data((shared_data / "more-benchmarks/tatqa").parent, tmp_path / "data", tasks=["tatqa"])
    golds = {row.id: row for row in load_rows(tmp_path / "data", "tatqa", "validation")}
    folder = shared_data / "published-replies/tatqa"
    table = csv.DictReader((folder / "row-scores.tsv").read_text().splitlines(), delimiter="\t")
    official = {
        row["question_id"]: (float(row["pot_em"]), float(row["pot_f1"])) for row in table if row["pot_em"]
    }
    published = lines(next(folder.glob("outputs/tatqa_s0_*")))
    asked = [(line["generated"][0], golds[f"validation-{line['question_id']}"]) for line in published]
    pairs = [(reply, row.output, {"meta": row.meta, "input": row.input}) for reply, row in asked]
    result, rows = scored(tmp_path / "results", "tatqa", pairs)
    ours = [(row.paper_score, row.paper_counts["token_f1"]) for row in rows]
    assert [
        line for line, mine in zip(published, ours, strict=True) if mine != official[line["question_id"]]
    ] == []
    assert result.paper["exact_match"] == pytest.approx(1150 / 1667)


@pytest.mark.parametrize(
    ("task", "program", "gold", "right"),
    [
        ("finqa", "ans = 94 / 650", "0.14462", 1),
        ("finqa", "ans = 94 / 650 * 100\nunits = 'percent'", "0.14462", 1),
        ("finqa", "ans = 3 > 2", "yes", 1),
        ("financereasoning", "ans = 3 > 2", "True", 1),
        ("financereasoning", "ans = 3 < 2", "True", 0),
        ("finqa", "ans = 41  # The answer is 42", "42", 0),
        ("finqa", "print(42)\nans = 42\n1 / 0", "42", 0),
        ("finqa", "ans = [41, 42]", "42", 0),
        ("finqa", "ans = [42, 41]", "42", 0),
        ("tatqa", "ans = 268\nunits = 'thousand'", "268 million", 0),
        ("tatqa", "ans = ['Europe', 'Asia']", "Asia; Europe", 1),
    ],
)
def test_only_the_result_is_marked(tmp_path, task, program, gold, right):
    assert scored(tmp_path, task, [(program, gold)])[0].value == right


def test_failures_are_wrong_and_counted_and_the_replies_stay(tmp_path):
    programs = ["ans = 36 / 2", "ans = 18 / 0", "ans = 18 +", "ans = 18 + x"]
    result, rows = scored(tmp_path, "gsm8k", [(program, "18") for program in programs])
    assert [(row.score, row.paper_score) for row in rows] == [(1, 1), (0, 0), (0, 0), (0, 0)]
    assert result.failed_programs == {"runtime error": 2, "syntax error": 1}
    assert {"by programs", "3 failed to run"} <= set(result.marks)
    assert [reply.reply for reply, _ in load_scored_replies(tmp_path, "gsm8k")] == programs


def test_only_numeric_tasks_take_programs(tmp_path):
    write_replies(tmp_path, "fpb", [("positive", "positive")])
    with pytest.raises(UserError, match="answers are numbers"):
        score(tmp_path, programs=True)
    write_replies(tmp_path, "finqa", [("ans = 6 * 7", "42")])
    assert [task.strict["accuracy"] for task in score(tmp_path, programs=True).tasks.values()] == [1, 1]
