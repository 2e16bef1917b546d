"""The suites `general` and `finance-extra`, held against their publishers' counts, figures and programs."""

import csv
import json
from importlib.util import find_spec
from statistics import fmean

import pytest

from tests.support.api_server import api_server
from tests.support.environment import need, touchstone
from tests.support.scored_folders import write_predictions, write_replies
from touchstone_core.formats.rows import load_dataset, load_rows
from touchstone_eval import evaluate, score
from touchstone_eval.benchmarks import get_task, resolve_tasks
from touchstone_eval.benchmarks.finance_extra.scorer import tatqa_scores
from touchstone_eval.importer.stage import import_data
from touchstone_eval.replies import read_replies
from touchstone_eval.results import load_scored
from touchstone_pipeline.stages.data import DataSettings, _folders

pytestmark = pytest.mark.slow
ROWS = {
    "mmlu": 14042,
    "cmmlu": 11582,
    "gsm8k": 1319,
    "tatqa": 1663,
    "financeiq": 7123,
    "financereasoning": 238,
}


@pytest.fixture(scope="module")
def real(shared_data, tmp_path_factory):
    data = tmp_path_factory.mktemp("more")
    import_data((shared_data / "more-benchmarks/mmlu").parent, data, tasks=list(ROWS))
    return data


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def scored(folder, task, pairs):
    write_replies(folder, task, pairs)
    results = score(folder, out=folder)
    return results.tasks[task], load_scored(folder, task, results)


def test_every_row_is_imported_and_every_subject_has_its_five_shots(real):
    cards = {task: load_dataset(real, task) for task in ROWS}
    assert {task: card.rows["eval"] for task, card in cards.items()} == ROWS
    assert not any("eval" in card.partial for card in cards.values())
    for task, subjects in (("mmlu", 57), ("cmmlu", 67), ("financeiq", 10)):
        assert cards[task].rows["train"] == 5 * subjects
        assert len({row.meta["subject"] for row in load_rows(real, task, "eval")}) == subjects
    assert not any(
        character.isascii() for row in load_rows(real, "cmmlu", "train") for character in row.instruction
    )
    assert len({row.group for row in load_rows(real, "tatqa", "eval")}) == 277


@pytest.mark.parametrize("task", ["gsm8k", "tatqa", "financereasoning"])
def test_a_gold_answer_is_a_right_reply(real, tmp_path, task):
    cue = "#### " if task == "gsm8k" else ""
    rows = [(cue + row.output, row.output, {"meta": row.meta}) for row in load_rows(real, task, "eval")]
    result, _ = scored(tmp_path, task, rows)
    assert result.value == 1
    # TAT-QA's rule rounds and sorts a gold answer apart from its scale, which a reply cannot mirror exactly.
    assert result.paper_figure >= (0.98 if task == "tatqa" else 1)


def test_gsm8k_gives_the_published_verdicts(real, shared_data, tmp_path):
    published = lines(
        shared_data / "published-replies/gsm8k/grade_school_math/data/example_model_solutions.jsonl"
    )
    golds = [row.output for row in load_rows(real, "gsm8k", "eval")]
    for model, right in (
        ("6b_finetuning", 286),
        ("6b_verification", 515),
        ("175b_finetuning", 458),
        ("175b_verification", 742),
    ):
        replies = [line[model]["solution"].replace("\nA: ", "\n#### ") for line in published]
        result, rows = scored(tmp_path / model, "gsm8k", zip(replies, golds, strict=True))
        assert [row.paper_score for row in rows] == [line[model]["is_correct"] for line in published]
        assert result.paper["accuracy"] == pytest.approx(right / 1319)
        assert result.value == pytest.approx(right / 1319, abs=0.005)


@pytest.mark.parametrize(("method", "file"), [("direct", "direct_"), ("cot", "cot_"), ("pot", "")])
def test_tatqa_gives_the_official_scorers_figures_row_by_row(real, shared_data, method, file):
    folder = shared_data / "published-replies/tatqa"
    official = {
        row["question_id"]: row
        for row in csv.DictReader((folder / "row-scores.tsv").read_text().splitlines(), delimiter="\t")
    }
    golds = {row.id.removeprefix("validation-"): row.meta for row in load_rows(real, "tatqa", "validation")}
    [path] = folder.glob(f"outputs/tatqa_{file}s0_*")
    replies = lines(path)
    assert len(replies) == 1667
    for reply in replies:
        id, answer = reply["question_id"], reply["pred_answer"]
        items = answer if isinstance(answer, list) else [answer] if answer else []
        theirs = tuple(float(official[id][f"{method}_{metric}"]) for metric in ("em", "f1"))
        assert tatqa_scores(items, reply["pred_scale"], golds[id]) == theirs, reply


@pytest.mark.parametrize(
    ("reply", "right"),
    [
        ("268 million", 1),
        ("$268 million.", 1),
        ("268,000,000", 1),
        ("268", 1),
        ("268 thousand", 0),
    ],
)
def test_a_wrong_scale_is_wrong(tmp_path, reply, right):
    assert scored(tmp_path, "tatqa", [(reply, "268 million")])[0].value == right


def test_tatqa_reads_raw_replies_as_their_authors_did(real, shared_data, tmp_path):
    rows = {row.id.removeprefix("validation-"): row for row in load_rows(real, "tatqa", "validation")}
    [path] = (shared_data / "published-replies/tatqa").glob("outputs/tatqa_cot_*")
    asked = [(line["generated"][0], rows[line["question_id"]]) for line in lines(path)]
    result, _ = scored(tmp_path, "tatqa", [(reply, row.output, {"meta": row.meta}) for reply, row in asked])
    assert result.paper == pytest.approx({"exact_match": 0.6143, "token_f1": 0.6860}, abs=1e-4)


@pytest.mark.parametrize("model", ["gpt-4o-2024-11-20", "llama3.3-70b-instruct", "deepseek-r1"])
def test_financereasoning_gives_the_published_verdicts(real, shared_data, tmp_path, model):
    golds = {row.id: row.output for row in load_rows(real, "financereasoning", "eval")}

    def ours(name, published, text):
        pairs = [(text(line), golds[f"eval-{line['question_id']}"]) for line in published]
        return scored(tmp_path / name, "financereasoning", pairs)

    for method, key in (("pot", "executed_result"), ("cot", "extracted_answer")):
        published = lines(shared_data / f"published-replies/financereasoning/hard/{method}/{model}.jsonl")
        verdicts = [line["result"]["acc"] for line in published]
        _, rows = ours(method, published, lambda line, key=key: line["result"][key] or "")
        assert [row.paper_score for row in rows] == verdicts
    result, _ = ours("raw", published, lambda line: line["output"])
    assert result.paper["accuracy"] == pytest.approx(fmean(verdicts), abs=0.015)
    assert result.value == pytest.approx(fmean(verdicts), abs=0.03)


def test_an_exam_is_scored_by_subject_and_stays_out_of_overall(tmp_path):
    rows = [("答案是B", "B", "law"), ("根据分析，C正确", "C", "law"), ("选D", "A", "law"), ("A", "B", "arts")]
    write_replies(
        tmp_path, "cmmlu", [(reply, gold, {"meta": {"subject": name}}) for reply, gold, name in rows]
    )
    write_replies(tmp_path, "fpb", [("positive", "positive")])
    results = score(tmp_path, out=tmp_path)
    exam = results.tasks["cmmlu"]
    assert (exam.value, exam.paper["subject_accuracy"]) == (0.5, pytest.approx(1 / 3))
    assert {name: (each.n, each.strict) for name, each in exam.subjects.items()} == {
        "law": (3, 2 / 3),
        "arts": (1, 0),
    }
    assert results.overall == 1 and results.averages["general"].missing == ["mmlu", "gsm8k"]
    touchstone("report", tmp_path)
    assert "CMMLU by subject" in (tmp_path / "report/report.html").read_text()
    assert '"partial"' in (tmp_path / "report/tables/subjects-cmmlu.csv").read_text()


def test_shots_are_of_the_rows_subject_and_gsm8ks_show_their_working(real, tmp_path):
    with api_server(lambda request: "A") as server:
        settings = {"backend": "api", "api": {"url": server.url}, "shots": 5, "limit": 3}
        results = evaluate("served", "cmmlu,gsm8k", data=real, out=tmp_path, **settings)
    assert results.overall is None and "general" in results.averages
    for request in server.requests:
        asked, answered = (
            [turn["content"] for turn in request.body["messages"][start::2]] for start in (0, 1)
        )
        assert len(asked) == 6 and len({text.partition("\n")[0] for text in asked}) == 1
        if "选择题" in request.text:
            assert all("\n题目：" in text and text.endswith("\n答案是：") for text in asked)
        else:
            assert all("\n#### " in text and "<<" not in text for text in answered)


def test_mmlu_choices_are_lm_evals(real, real_model, shared_data, tmp_path):
    """lm-eval builds its prompts from its own MMLU templates and the publisher's files."""
    need(find_spec("lm_eval"), "lm-eval")
    from importlib.resources import files

    import datasets
    import yaml
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.models.huggingface import HFLM

    settings = {
        "method": "likelihood",
        "template": "plain",
        "shots": 2,
        "limit": 4,
        "dtype": "float32",
        "gpus": 0,
    }
    evaluate(str(real_model), "mmlu", data=real, out=tmp_path, **settings)
    model, templates = (
        HFLM(str(real_model), dtype="float32", device="cpu"),
        files("lm_eval.tasks") / "mmlu/default",
    )

    def split(subject, part):
        with (shared_data / f"more-benchmarks/mmlu/data/{part}/{subject}_{part}.csv").open(
            newline=""
        ) as file:
            rows = [
                {"question": q, "choices": rest, "answer": "ABCD".index(gold)}
                for q, *rest, gold in csv.reader(file)
            ]
        return datasets.Dataset.from_list(rows)

    for reply in read_replies(tmp_path / "mmlu/replies.jsonl")[1]:
        subject, number = reply.meta["subject"], int(reply.id.rpartition("-")[2])
        rows = datasets.DatasetDict({part: split(subject, part) for part in ("dev", "test")})
        config = yaml.safe_load((templates / "_default_template_yaml").read_text())
        description = yaml.safe_load((templates / f"mmlu_{subject}.yaml").read_text())["description"]
        task = ConfigurableTask(
            config=config
            | {"task": subject, "description": description, "custom_dataset": lambda rows=rows, **_: rows}
        )
        context = task.fewshot_context(rows["test"][number], 2)
        requests = task.construct_requests(rows["test"][number], context, metadata=(subject, number, 1))
        theirs = dict(
            zip("ABCD", (value for value, _ in model.loglikelihood(requests, disable_tqdm=True)), strict=True)
        )
        assert reply.likelihoods == pytest.approx(theirs, abs=1e-3)
        assert reply.reply == max(theirs, key=theirs.get)


def test_cmin_is_imported_from_the_authors_form_and_scored_by_their_rule(raw, data, put, tmp_path):
    rows = [{"instruction": "Rise or fall?", "input": f"Day {n}", "output": str(n % 2)} for n in range(4)]
    put("EN-benchmark/CMIN-US-Windows-test/CMIN-US-Windows-test.json", rows)
    put("CMIN-CN/test.json", rows)
    assert {id: sizes["eval"] for id, sizes in import_data(raw, data)["tasks"].items()} == {
        "cmin-us": 4,
        "cmin-cn": 4,
    }
    write_predictions(
        tmp_path / "model/CMIN-US-Windows-test", [("rise", "1"), ("0", "0"), ("fall", "0"), ("1", "1")]
    )
    write_predictions(tmp_path / "model/CMIN-CN", [("上涨", "1"), ("2021年会涨", "1")])
    results = score(tmp_path / "model")
    us, cn = results.tasks["cmin-us"], results.tasks["cmin-cn"]
    assert (us.value, us.paper["accuracy"], cn.paper["accuracy"]) == (1, 0.75, 0.5)
    assert us.paper_figure == pytest.approx((0.75 + us.paper["weighted_f1"]) / 2)


@pytest.mark.parametrize("id", ["gsm8k", "general"])
def test_a_users_task_keeps_a_name_that_is_now_built_in(raw, data, put, id):
    put(f"{id}/rows.csv", "input,output\nTwo and two,4\n")
    put(
        f"{id}/task.yaml",
        f"{{id: {id}, language: en, kind: number, instruction: Add., files: {{eval: rows.csv}}}}",
    )
    assert list(import_data(raw, data)["tasks"]) == [id]
    assert get_task(id, data).is_own and [task.is_own for task in resolve_tasks([id], data)] == [True]
    assert not _folders(DataSettings(raw=raw), ["gsm8k"])
