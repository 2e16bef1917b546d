import json
import math
import shutil
from collections import Counter

import pytest

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import Row
from touchstone_eval import evaluate, score
from touchstone_eval.importer.stage import import_data
from touchstone_eval.prompts.selection import spread_sample
from touchstone_eval.replies import read_replies
from touchstone_eval.results import load_results, load_scored
from touchstone_eval.runner.gold_answers import validation_bits_per_byte
from touchstone_eval.settings import EvalSettings

SETTINGS = {"general": {"rows": 4, "shots": 1, "max_new_tokens": 3}, "max_new_tokens": 3}


def gold_text(task, number):
    """What a model should be given for the row of that number, written out apart from the product's code."""
    return {
        "mmlu": (f"Question: What is {number}?\nA. B. or C.\nAnswer:", f" café {number}"),
        "cmmlu": (f"问题：{number}是什么？\n答案：", f"数字{number}"),
        "gsm8k": (f"Question: Twice {number}?\nAnswer:", f" It is 2*{number} = {2 * number}.\nSo it is."),
    }[task]


@pytest.fixture
def general(data, tmp_path):
    files = {}
    for part, numbers in {"test": range(6), "dev": range(6, 9)}.items():
        english = (f'"What is {n}?\nA. B. or C.",no, café {n},never,none,B\n' for n in numbers)
        chinese = (f"{n},{n}是什么？,甲,乙,数字{n},丁,C\n" for n in numbers)
        solved = (
            {"question": f"Twice {n}?", "answer": f"It is 2*{n} = <<2*{n}>>{2 * n}.\nSo it is.\n#### {2 * n}"}
            for n in numbers
        )
        files[f"mmlu/{part}/logic_{part}.csv"] = "".join(english)
        files[f"cmmlu/{part}/arts.csv"] = ",Question,A,B,C,D,Answer\n" + "".join(chinese)
        files[f"gsm8k/{part.replace('dev', 'train')}.jsonl"] = "".join(f"{json.dumps(r)}\n" for r in solved)
    for name, text in files.items():
        (tmp_path / "raw" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "raw" / name).write_text(text)
    import_data(tmp_path / "raw", data, tasks=["general"])


def bits_by_transformers(folder):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)

    def bits(question, answer):
        asked, ids = tokenizer.encode(question), torch.tensor([tokenizer.encode(question + answer)])
        labels = ids.clone()
        labels[:, : len(asked)] = -100
        return model(ids, labels=labels).loss.item() * (ids.shape[1] - len(asked)) / math.log(2)

    return bits


def test_a_limit_for_short_answers_does_not_cut_worked_solutions():
    settings = EvalSettings.checked({"general": {}, "max_new_tokens": 24}, "test")
    assert settings.general.asking(settings).max_new_tokens is None


def test_each_subject_gets_its_share_and_a_larger_sample_keeps_a_smaller():
    sizes = {"law": 150, "art": 30, "logic": 20}
    rows = [
        Row(id=f"{subject}-{n}", instruction="", input="Q", output="A", meta={"subject": subject})
        for subject, size in sizes.items()
        for n in range(size)
    ]
    small, large = ({row.id for row in spread_sample(rows, size)} for size in (20, 40))
    assert Counter(id.partition("-")[0] for id in small) == {"law": 15, "art": 3, "logic": 2}
    assert small < large and {row.id for row in spread_sample(rows[::-1], 20)} == small
    # Runs of any release must ask the same rows.
    assert [row.id for row in spread_sample(rows, 2)] == ["law-96", "law-132"]


def test_an_api_answers_the_same_sample_and_says_that_it_has_no_bits(ask, fpb, general, out):
    first = ask(general={"rows": 4})
    asked = read_replies(out / "mmlu/replies.jsonl")[0].row_ids
    ask(general={"rows": 4}, seed=5)
    assert read_replies(out / "mmlu/replies.jsonl")[0].row_ids == asked
    assert (first.tasks["fpb"].n, first.tasks["mmlu"].n, first.averages["overall"].tasks) == (12, 4, ["fpb"])
    assert first.tasks["mmlu"].bits_per_byte is None and "No bits per byte" in first.tasks["mmlu"].notes[-1]
    assert first.document()["tasks"]["mmlu"]["limited"] and "sample of 6" in first.tasks["mmlu"].marks
    assert not any("bits" in name for name in first.scalars()) and first.scalars()["mmlu/sampled_rows"] == 4
    assert [name for name in first.scalars() if "sampled_tasks" in name] == ["sampled_tasks/general"]
    whole = ask("fpb,mmlu", general={"rows": 4})
    assert (whole.tasks["mmlu"].n, whole.tasks["cmmlu"].n) == (6, 4)


def test_a_finance_task_cannot_be_in_the_sample():
    with pytest.raises(UserError, match="'fpb' is not a general task"):
        EvalSettings.checked({"general": {"tasks": "mmlu,fpb"}}, "test")


@pytest.mark.slow
def test_bits_per_byte_are_those_of_transformers(lively_model, general, data, out, tmp_path):
    results, bits = (
        evaluate(lively_model, [], data=data, out=out, **SETTINGS),
        bits_by_transformers(lively_model),
    )

    def expected(task, numbers):
        texts = [gold_text(task, number) for number in numbers]
        return sum(bits(*text) for text in texts) / sum(len(answer.encode()) for _, answer in texts)

    for task, result in results.tasks.items():
        rows = {int(row.id.rpartition("-")[2]): row for row in load_scored(out, task)}
        for number, row in rows.items():
            assert row.gold_bits == pytest.approx(bits(*gold_text(task, number)), abs=0.01)
        assert result.bits_per_byte == pytest.approx(expected(task, rows), abs=1e-3)
    mean = sum(task.bits_per_byte for task in results.tasks.values()) / 3
    assert results.scalars()["bits_per_byte/general"] == pytest.approx(mean)
    assert score(out, out=tmp_path / "copy").tasks == load_results(tmp_path / "copy").tasks == results.tasks
    assert score(tmp_path / "copy").tasks == results.tasks

    settings = EvalSettings.checked(SETTINGS, "test")
    held_out = validation_bits_per_byte(lively_model, settings, data=data, out=tmp_path / "held-out")
    assert held_out == pytest.approx(sum(expected(task, (6, 7, 8)) for task in results.tasks) / 3, abs=1e-3)


@pytest.mark.slow
def test_the_sample_is_asked_alike_whatever_the_other_tasks_are_told(
    lively_model, fpb, general, data, tmp_path
):
    ways = {
        "base": {"template": "plain", "shots": 3, "method": "likelihood"},
        "tuned": {"system_prompt": "Be brief.", "chain_of_thought": True, "temperature": 1, "seed": 3},
    }
    for name, way in ways.items():
        evaluate(lively_model, "fpb", data=data, out=tmp_path / name, limit=3, **SETTINGS, **way)
    for task in ("fpb", "mmlu", "cmmlu", "gsm8k"):
        base, tuned = (read_replies(tmp_path / name / task / "replies.jsonl") for name in ways)
        said = [[(r.id, r.prompt_tokens, r.reply, r.likelihoods) for r in each] for _, each in (base, tuned)]
        assert (said[0] == said[1]) == (base[0].settings == tuned[0].settings) == (task != "fpb")
        assert len(said[0]) == 3


@pytest.mark.slow
def test_bits_resume_and_are_never_another_models(lively_model, tiny_model, general, data, out, tmp_path):
    first = evaluate(lively_model, [], data=data, out=out, **SETTINGS).tasks["mmlu"].bits_per_byte
    file = out / "mmlu/gold-bits.jsonl"
    kept = shutil.copy(file, tmp_path)
    header, row, *others = file.read_text().splitlines(keepends=True)
    marked = json.loads(row) | {"bits": json.loads(row)["bits"] + 100}
    file.write_text(f"{header}{json.dumps(marked)}\n{others[0][:20]}")
    assert score(out).tasks["mmlu"].bits_per_byte is None
    resumed = evaluate(lively_model, [], data=data, out=out, **SETTINGS).tasks["mmlu"].bits_per_byte
    assert resumed == pytest.approx(first + 100 / (4 * len(" café 0".encode())), abs=1e-3)

    other = evaluate(tiny_model, [], data=data, out=out, **SETTINGS).tasks["mmlu"].bits_per_byte
    assert other < first - 0.1
    shutil.copy(kept, file)
    assert score(out).tasks["mmlu"].bits_per_byte is None
