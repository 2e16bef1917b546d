"""What reports say about runs, their corpora and studies."""

import json
import statistics

import pytest
import yaml

from tests.support.environment import touchstone
from tests.support.reports import (
    data_card,
    table,
    words,
    write_run,
    write_study,
)
from touchstone_core.formats.corpus import Drop
from touchstone_core.formats.summaries import RunSummary
from touchstone_core.store.manifest import read_manifest, write_manifest
from touchstone_eval.report.build import write_report
from touchstone_eval.report.study import study_table
from touchstone_eval.results import load_results
from touchstone_eval.statistics import compare

pytestmark = pytest.mark.usefixtures("draw_only_in_slow_tests")
RUN = {("base", 0): 20, ("pretrain", 5): 22, ("pretrain", 10): 25, ("sft", 4): 40, ("sft", 8): 55}


@pytest.mark.slow
def test_a_run_gets_curves_a_corpus_card_and_a_model_card(tmp_path):
    run = write_run(tmp_path / "first try", RUN)
    assert touchstone("report", run).stdout == f"{run / 'report' / 'report.html'}\n"
    out = run / "report"
    assert "sft-8 is better than base" in words(out)
    assert "holds the rows of base, pretrain-10, sft-8 only" in words(out)
    assert "100 documents read; 80 kept for training, with 12,345 tokens" in words(out)
    assert "digest-of-sft-8" in words(out) and str(tmp_path) not in (out / "report.html").read_text()
    assert len(table(out, "checkpoints")) == 5
    for name in ("scores", "loss-pretrain", "loss-sft", "differences", "confusion"):
        assert (out / "figures" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert b"<svg" in (out / "figures" / f"{name}.svg").read_bytes()
    _, header, card = (run / "model" / "README.md").read_text().split("---\n", 2)
    assert yaml.safe_load(header)["base_model"] == "Qwen/Qwen2-0.5B"
    assert "sft-8 is better than base" in card and f"{load_results(run / 'eval/sft-8').overall:.3f}" in card


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rights", "sentence"),
    [
        ({("base", 0): None}, "No model has a score yet."),
        ({("base", 0): 20, ("sft", 4): 50, ("sft", 8): None}, "sft-4, stands in for the final one"),
        ({("base", 0): None, ("pretrain", 1300): 50}, "1 evaluation of 2 pending or failed."),
    ],
)
def test_an_unfinished_run_says_what_is_lacking(tmp_path, rights, sentence):
    run = write_run(tmp_path / "run", rights, finished=False)
    write_report([run], run)
    assert sentence in words(run) and "is unfinished" in words(run)
    assert not (run / "model" / "README.md").exists()


@pytest.mark.slow
def test_the_model_cards_header_reads_as_the_hub_library_expects(tmp_path):
    from huggingface_hub import ModelCard

    write_manifest(tmp_path, "mix", "key", {}, {}, {"sources": {"fpb": 9, "finfe": 9, "fomc": 0}})
    config = {"model": {"base": "Qwen/Qwen2-0.5B"}, "merge": {"instruct": "Qwen/Qwen2-0.5B-Instruct"}}
    rights, manifests = {("base", 0): 20, ("sft", 4): 40}, {"mix": read_manifest(tmp_path)}
    run = write_run(tmp_path / "run", rights, config=config, manifests=manifests)
    write_report([run], run)
    header = ModelCard.load(run / "model" / "README.md").data
    assert header.base_model == ["Qwen/Qwen2-0.5B", "Qwen/Qwen2-0.5B-Instruct"]
    assert header.language == ["en", "zh"]
    assert header.data_licenses.keys() == {"fpb", "finfe"} and "NC-SA" in header.data_licenses["fpb"]
    scores = {id: task.value for id, task in load_results(run / "eval/sft-4").tasks.items()}
    shown = {result.dataset_type: result.metric_value for result in header.eval_results}
    assert shown == pytest.approx(scores, abs=1e-4)


def test_a_third_training_stage_shows_in_the_curves_the_summary_and_the_model_card(tmp_path):
    stages = {"pretrain": "Continual pretraining", "sft": "Instruction tuning", "polish": "Polishing"}
    run = write_run(tmp_path / "run", {("base", 0): 20, ("sft", 4): 40, ("polish", 6): 55}, stages=stages)
    write_report([run], run)
    assert "polish-6 is better than base" in words(run) and "Polishing, to step 6 of 6" in words(run)
    assert [(line["Stage"], line["Step"]) for line in table(run, "curve-scores")][1:] == [
        ("Instruction tuning", "4"),
        ("Polishing", "6"),
    ]
    assert float(table(run, "loss-polish")[-1]["Validation"]) == pytest.approx(1.1 + 3 / 7**0.3)
    assert "These weights are step 6 of polishing." in (run / "model" / "README.md").read_text()


def test_the_corpus_cards_counts_add_up(tmp_path):
    card = data_card()
    card.drops.insert(0, Drop(step="read", reason="unreadable", count=700, examples=[]))
    card.warnings = ["The source looks like code."]
    card.save(tmp_path / "data-card.json")
    write_report([tmp_path], tmp_path)
    assert [int(line["Documents"]) for line in table(tmp_path, "corpus-drops")] == [18, 2, 80, 100]
    assert "2 held out for validation; 18 dropped" in words(tmp_path)
    assert "Unreadable files and lines (700)" in words(tmp_path) and "looks like code" in words(tmp_path)


def test_a_run_that_trains_nothing_leaves_the_users_readme_alone(tmp_path):
    run = write_run(tmp_path / "run", {("base", 0): 30})
    (run / "model" / "README.md").write_text("mine")
    write_report([run], run)
    assert (run / "model" / "README.md").read_text() == "mine"


@pytest.mark.slow
def test_a_study_sets_each_arm_against_the_baseline(tmp_path):
    rights = {"full": [30, 32, 31], "lora": [55, 57, 56], "无预训练": [12, 52, None], "waiting": [None] * 3}
    write_report([write_study(tmp_path, rights)], tmp_path)
    header, rows = study_table(tmp_path)
    arms = {row[0]: dict(zip(header, row, strict=True)) for row in rows}
    assert [arm["Verdict"] for arm in arms.values()] == [
        "baseline",
        "better",
        "no clear difference",
        "not compared",
    ]
    assert [arm["Seeds"] for arm in arms.values()] == ["3 of 3", "3 of 3", "2 of 3", "0 of 3"]
    full, lora = ([tmp_path / f"arm-{arm}/seed-{seed}" for seed in range(3)] for arm in (0, 1))
    stored = json.loads((tmp_path / "tables" / "study.json").read_text())["arms"][1]
    overall = compare(full, lora).overall
    assert stored["standard_deviation"] == statistics.stdev(load_results(seed).overall for seed in lora)
    assert stored["comparison"]["overall"]["low"] == overall.low
    assert stored["p_adjusted"] == pytest.approx(2 * overall.p)
    assert (tmp_path / "figures" / "study.png").is_file()


def test_made_up_rows_bring_no_licence_but_an_earlier_runs_rows_keep_theirs(tmp_path):
    counts = {"model": {"continues": "a run", "sources": {"finfe": 9}}, "mix": {"sources": {"fpb": 9}}}
    for stage, counted in counts.items():
        write_manifest(tmp_path / stage, stage, "key", {}, {}, counted)
    manifests = {stage: read_manifest(tmp_path / stage) for stage in counts}
    run = write_run(tmp_path / "run", {("base", 0): 20, ("sft", 4): 40}, manifests=manifests)
    summary = RunSummary.load(run / "summary.json")
    summary.model_copy(update={"made_up_rows": True}).save(run / "summary.json")
    write_report([run], run)
    header = yaml.safe_load((run / "model" / "README.md").read_text().split("---\n")[1])
    assert header["data_licenses"].keys() == {"finfe"}
