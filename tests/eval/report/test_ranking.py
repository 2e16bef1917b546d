"""A report on several models must not mislead about which is best."""

import pytest
from matplotlib.figure import Figure

from tests.support.reports import label_replies, label_results, table, words, write_results
from touchstone_eval import compare
from touchstone_eval.report.blocks import Chart, unfolded
from touchstone_eval.report.build import write_report
from touchstone_eval.report.charts import distinct_label
from touchstone_eval.report.contrasts import Contrast, compare_models
from touchstone_eval.report.sections.differences import differences_section
from touchstone_eval.report.sections.task_types import task_types_section
from touchstone_eval.report.sources import load_sources

pytestmark = pytest.mark.usefixtures("draw_only_in_slow_tests")


def model(root, name, **rights):
    return write_results(root / name, name, {task: label_replies(task, n) for task, n in rights.items()})


def test_a_model_scored_on_easy_tasks_alone_does_not_top_the_others(tmp_path):
    folders = [
        model(tmp_path, "easy", fpb=45),
        model(tmp_path, "broad", fpb=50, fomc=30, cfa=30),
        model(tmp_path, "sharp", fpb=60, fomc=10, cfa=10),
    ]
    write_report(folders, tmp_path)
    ranked = [(line["Rank"], line["Model"], line["Rows"]) for line in table(tmp_path, "leaderboard")]
    assert ranked == [("1", "sharp", "60"), ("2", "broad", "60"), ("3", "easy", "60")]
    assert [line["Model"] for line in table(tmp_path, "leaderboard-2")] == ["broad", "sharp"]
    assert "sharp is best of 3 on 1 shared task: its lead over broad is real" in words(tmp_path)
    assert "broad is best of 2 on 3 shared tasks: its lead over sharp is real" in words(tmp_path)


def test_a_lead_within_chance_is_not_called_real(tmp_path):
    write_report([model(tmp_path, name, fpb=n) for name, n in {"a": 20, "b": 50, "c": 52}.items()], tmp_path)
    assert "c scores highest of 3 on 1 shared task, but its lead over b may be chance" in words(tmp_path)


def test_a_high_score_on_a_few_rows_is_not_called_best(tmp_path):
    few = write_results(tmp_path / "few", "few", {"fpb": label_replies("fpb", 24, rows=24)}, split_rows=60)
    write_report([model(tmp_path, "a", fpb=10), model(tmp_path, "b", fpb=12), few], tmp_path)
    assert "few scores highest of 3 on 1 shared task, but was not measured like b" in words(tmp_path)


def test_another_scorer_version_is_not_ranked(tmp_path, monkeypatch, capsys):
    folders = [model(tmp_path, "a", fpb=30), model(tmp_path, "b", fpb=40)]
    monkeypatch.setattr("touchstone_eval.scoring.scorer.SCORER_VERSION", 1)
    write_report([*folders, model(tmp_path, "old", fpb=60)], tmp_path)
    lines = table(tmp_path, "leaderboard")
    assert [(line["Model"], line["Rank"]) for line in lines] == [("b", "1"), ("a", "2"), ("old", "")]
    assert "unlike" in lines[2]["Overall: Strict marks"]
    assert "old is not ranked: it has scorer version 1" in words(tmp_path)
    assert "An older scorer version" in capsys.readouterr().err


def test_each_model_has_its_own_row_count_and_baseline_and_the_marks_reach_the_differences(tmp_path):
    positive = [reply for reply in label_replies("cfa", 60) if reply.gold != "B"]
    folders = [
        model(tmp_path, "whole", cfa=30),
        write_results(tmp_path / "part", "part", {"cfa": positive}, split_rows=60),
    ]
    write_report(folders, tmp_path)
    (line,) = table(tmp_path, "scores")
    assert (line["whole: Rows"], line["part: Rows"]) == ("60", str(len(positive)))
    assert float(line["whole: Trivial"]) < float(line["part: Trivial"])
    overall, task = table(tmp_path, "differences")
    assert (task["part marks"], task["Difference marks"]) == ("partial unlike", "partial unlike")
    assert overall["Difference marks"] == "partial unlike" and "whole marks" in overall


def test_a_rows_samples_count_as_one_group(tmp_path):
    def results(name, right, samples):
        rows = label_replies("fpb", right)
        replies = [row.model_copy(update={"sample": sample}) for row in rows for sample in range(samples)]
        return write_results(tmp_path / name, name, {"fpb": replies}, samples=samples)

    once, often = (compare(results(f"a{n}", 30, n), results(f"b{n}", 35, n)).tasks["fpb"] for n in (1, 4))
    assert (often.delta, often.low, often.high) == pytest.approx((once.delta, once.low, once.high))
    assert not often.significant
    write_report([tmp_path / "a4"], tmp_path)
    (line,) = table(tmp_path, "samples")
    assert [line[name] for name in ("Samples", "Mean over samples", "Majority vote", "pass@4")] == [
        "4",
        *["0.5"] * 3,
    ]
    assert float(line["pass@4 low"]) < 0.39


def drawn_texts(section):
    figure = Figure()
    next(block for block in unfolded(section.blocks) if isinstance(block, Chart)).draw(figure, str)
    return {text.get_text() for text in figure.findobj(lambda artist: hasattr(artist, "get_text"))}


def test_figures_carry_the_marks(tmp_path):
    tasks = ["fpb", "fomc", "cfa"]
    sample = {task: label_replies(task, 30, rows=40) for task in tasks}
    sources = load_sources(
        [
            label_results(tmp_path / "a", "a", 50, tasks),
            write_results(tmp_path / "b", "b", sample, split_rows=60),
        ]
    )
    a, b = sources.models
    differences = drawn_texts(differences_section([Contrast(a, b, compare_models([a], [b]))]))
    assert {"Overall average (partial, unlike)", "CFA (partial, unlike)"} <= differences
    assert {"a (partial)", "b (partial, unlike)"} <= drawn_texts(task_types_section(sources))


@pytest.mark.parametrize(
    ("names", "shown"),
    [
        ({"1": "acme/qwen", "2": "ours/qwen", "3": "ours/llama"}, ["acme/qwen", "ours/qwen", "llama"]),
        ({"1": "m", "2": "m", "3": "m (2)"}, ["m (1)", "m (m (2))", "m (2)"]),
    ],
)
def test_short_names_stay_distinct(tmp_path, names, shown):
    folders = [label_results(tmp_path / folder, name, 30, ["fpb"]) for folder, name in names.items()]
    assert [model.name for model in load_sources(folders).models] == shown


def test_labels_that_differ_only_in_their_middles_stay_distinct():
    names = [
        f"Qwen2.5-7B-Instruct-finance-lr{rate}-three-epochs-checkpoint-1000" for rate in ("1e-5", "2e-5")
    ]
    assert len(distinct_label(names[0], names[:1])) == 36
    assert [distinct_label(name, names).replace("\n", "") for name in names] == names
