"""What reports say about results folders."""

import math

import pytest
from matplotlib.figure import Figure

from tests.support.environment import touchstone
from tests.support.reports import (
    label_replies,
    label_results,
    table,
    words,
    write_results,
)
from touchstone_core.store.journal import write_journal
from touchstone_eval.judge.verdicts import ERRORS_FILE, VERDICTS_FILE, VerdictsHeader, judged_digest
from touchstone_eval.replies import Reply
from touchstone_eval.report.build import write_report
from touchstone_eval.report.sections.task_types import task_types_section
from touchstone_eval.report.sources import load_sources
from touchstone_eval.results import load_results
from touchstone_eval.statistics import compare
from touchstone_pipeline.commands._results_table import print_results

pytestmark = pytest.mark.usefixtures("draw_only_in_slow_tests")


def test_tables_hold_the_scorers_and_the_comparisons_numbers(tmp_path):
    a, b = label_results(tmp_path / "a", "weak", 20), label_results(tmp_path / "b", "strong", 55)
    write_report([a, b], out := tmp_path / "out")
    assert "strong is better than weak" in words(out)
    best, worst = table(out, "leaderboard")
    overall = load_results(b).averages["overall"]
    assert (best["Model"], worst["Model"]) == ("strong", "weak")
    expected = [overall.strict, overall.low, overall.high]
    assert [float(best[f"Overall: Strict{end}"]) for end in ("", " low", " high")] == expected
    fpb = table(out, "scores")[0]
    assert (fpb["weak: Strict marks"], fpb["strong: Strict marks"]) == ("partial trivial", "partial")
    lines = {line["Task"]: line for line in table(out, "differences")}
    assert list(lines) == ["Overall", "English", "Chinese", "FPB", "FinFE"]
    difference, shown = compare(a, b).tasks["fpb"], lines["FPB"]
    assert (float(shown["Difference"]), float(shown["Difference low"])) == (difference.delta, difference.low)
    assert (shown["Verdict"], shown["Rows fixed"], shown["Rows broken"]) == ("better", "35", "0")


@pytest.mark.parametrize(
    ("right", "sentence"), [(41, "No clear difference between"), (10, "b is worse than a")]
)
def test_the_verdict_follows_the_evidence(tmp_path, right, sentence):
    folders = [label_results(tmp_path / "a", "a", 40), label_results(tmp_path / "b", "b", right)]
    write_report(folders, tmp_path)
    assert sentence in words(tmp_path) and "is better than" not in words(tmp_path)


def test_beating_a_useless_model_is_not_called_a_plain_win(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    folders = [
        label_results(tmp_path / "without-shots", name, 0),
        label_results(tmp_path / "with-five-shots", name, 20),
    ]
    write_report(folders, tmp_path)
    assert "with-five-shots is better than without-shots, but not clearly above the trivial" in words(
        tmp_path
    )


def test_samples_and_leaks_are_marked_with_the_clean_score(tmp_path):
    leaked = [f"fpb-{row}" for row in range(30)]
    label_results(tmp_path, "m", 45, tasks=["fpb"], split_rows=970, leaked=leaked)
    write_report([tmp_path], tmp_path)
    (accuracy,) = (row for row in table(tmp_path, "metrics") if row["Metric"] == "accuracy")
    assert (accuracy["m: Strict"], accuracy["m: Strict clean"]) == ("0.75", "0.5")
    assert accuracy["m: Strict marks"] == "partial leaked"
    assert table(tmp_path, "leaderboard")[0]["Overall: Strict marks"] == "partial leaked"


def test_the_summary_says_when_the_reference_was_trained_on_the_rows(tmp_path):
    leaky = label_results(tmp_path / "a", "a", 60, ["fpb"], leaked=["fpb-1"])
    write_report([leaky, label_results(tmp_path / "b", "b", 30, ["fpb"])], tmp_path)
    assert "b is worse than a" in words(tmp_path)
    assert "a: Some rows of fpb occur in training data." in words(tmp_path)


def test_a_score_by_likelihood_is_unlike_the_published_one(tmp_path):
    folders = [
        label_results(tmp_path / method, method, 50, ["fpb"], settings={"method": method})
        for method in ("generate", "likelihood")
    ]
    write_report(folders, tmp_path)
    line = table(tmp_path, "published-en")[0]
    marks = [line[f"Ours, paper protocol: {folder.name} marks"] for folder in folders]
    assert marks == ["partial", "partial unlike"]


def test_judges_with_one_name_and_other_weights_are_unlike(tmp_path):
    task, reply = "fineval/agent/fincot", Reply(id="0", prompt="问题", reply="回答", gold="参考")
    for name in "ab":
        header = VerdictsHeader(task=task, judge={"name": "model", "weights": name}, scale=5)
        verdict = {"id": reply.id, "judged": judged_digest(reply), "score": 3}
        write_journal(tmp_path / name / task / VERDICTS_FILE, header, [verdict])
    write_report([write_results(tmp_path / name, name, {task: [reply]}) for name in "ab"], tmp_path)
    assert "unlike" in table(tmp_path, "fineval-agent")[0]["b: Strict marks"]


def test_fewer_rows_than_the_paper_scored_are_partial_even_if_the_file_does_not_say_so(tmp_path):
    replies = {task: label_replies(task, 90, rows=100) for task in ("fpb", "cfa")}
    write_report([write_results(tmp_path, "m", replies)], tmp_path)
    marks = {row["Task"]: row["m: Strict marks"] for row in table(tmp_path, "scores")}
    assert marks == {"FPB": "partial", "CFA": ""}


def test_other_prompts_give_no_verdict(tmp_path):
    reworded = label_replies("fpb", 58)
    for reply in reworded:
        reply.prompt += " Hint: it is " + reply.gold
    folders = [
        label_results(tmp_path / "a", "a", 20, ["fpb"]),
        write_results(tmp_path / "b", "b", {"fpb": reworded}),
    ]
    write_report(folders, tmp_path)
    assert "b and a were not measured alike" in words(tmp_path) and "is better than" not in words(tmp_path)
    assert table(tmp_path, "scores")[0]["b: Strict marks"] == "partial unlike"


def test_models_with_no_task_in_common_and_one_name_are_still_reported(tmp_path):
    folders = [label_results(tmp_path / task, "m", 50, [task]) for task in ("fpb", "fomc")]
    write_report(folders, tmp_path)
    assert "It cannot be compared with m (fpb)" in words(tmp_path)
    marks = {row["Model"]: row["Overall: Strict marks"] for row in table(tmp_path, "leaderboard")}
    assert marks == {"m (fpb)": "partial", "m (fomc)": "partial unlike"}


def test_published_figures_stand_beside_paper_scores_only(tmp_path):
    replies = label_replies("fpb", 60)
    for reply in replies[::3]:
        reply.reply = "It is not negative. The answer is positive."
    write_report([write_results(tmp_path, "m", {"fpb": replies})], tmp_path)
    assert load_results(tmp_path).tasks["fpb"].strict["accuracy"] == 1
    accuracy = table(tmp_path, "published-en")[1]
    assert float(accuracy["Ours, paper protocol: m"]) == pytest.approx(2 / 3)
    assert accuracy["Published: Touchstone-GPT"] == "0.8557"
    assert "arXiv:2411.06272" in words(tmp_path) and "partly reconstructed" in words(tmp_path)


def test_fineval_by_subject_group_and_part_beside_the_table_of_its_setting(tmp_path):
    rights = {"academic/finance": 30, "academic/auditing": 60, "security/malware": 15, "industry/finre": 45}
    replies = {f"fineval/{id}": label_replies(f"fineval/{id}", right) for id, right in rights.items()}
    write_report([write_results(tmp_path, "m", replies, settings={"shots": 5})], tmp_path)
    parts = {row["Part"]: row["m: Strict"] for row in table(tmp_path, "fineval")}
    assert (parts["Academic"], parts["Academic: Finance"], parts["Agent"]) == ("0.75", "0.5", "not scored")
    assert parts["Weighted average"] == "not scored"
    subjects = [(row["Group"], row["Task"]) for row in table(tmp_path, "fineval-academic")]
    assert subjects == [("Finance", "Finance"), ("Accounting", "Auditing")]
    ours, first, *_ = table(tmp_path, "published-fineval-table-5")
    assert float(ours["Weighted average"]) == pytest.approx((4661 * 75 + 1434 * 75 + 1640 * 25) / 7735)
    assert (ours["Weighted average marks"], first["Weighted average"]) == ("partial", "73.2")


def test_the_agent_part_names_its_judge_and_counts_unreadable_verdicts_and_kinds_of_error(tmp_path):
    task = "fineval/agent/findiag"
    replies = [Reply(id=str(row), prompt="问题", reply=f"回答 {row}", gold="参考") for row in range(4)]
    header = VerdictsHeader(task=task, judge={"name": "the-judge"}, scale=5)
    for file, scores in ((VERDICTS_FILE, [5, 2, 2, None]), (ERRORS_FILE, [None, 1, 1, None])):
        verdicts = [
            {"id": reply.id, "judged": judged_digest(reply), "score": score}
            for reply, score in zip(replies, scores, strict=True)
            if score or file == VERDICTS_FILE
        ]
        write_journal(tmp_path / task / file, header, verdicts)
    write_report([write_results(tmp_path, "m", {task: replies})], tmp_path)
    assert "judged by the-judge" in words(tmp_path)
    (line,) = table(tmp_path, "fineval-agent")
    assert (line["m: Strict"], line["m: Strict marks"], line["m: Paper marks"]) == (
        "0.6",
        "partial",
        "unlike",
    )
    assert table(tmp_path, "fineval-errors")[0]["Logical reasoning"] == "2"
    assert table(tmp_path, "row-counts")[0]["Unjudged"] == "1"
    ours = table(tmp_path, "published-fineval-table-1")[0]
    assert (ours["Agent"], ours["Weighted average"]) == ("60.0", "")


def test_the_radar_draws_each_types_score_and_a_gap_for_a_missing_one(tmp_path):
    rights = {"fpb": 60, "fomc": 30, "cfa": 48}
    a = write_results(tmp_path / "a", "a", {task: label_replies(task, n) for task, n in rights.items()})
    b = label_results(tmp_path / "b", "b", 60, ["fpb", "cfa"])
    radar, figure = task_types_section(load_sources([a, b])).blocks[0], Figure()
    radar.draw(figure, str)
    (axes,) = figure.axes
    spokes = [" ".join(text.get_text().split()) for text in axes.get_xticklabels()]
    assert spokes == ["Sentiment analysis", "Classification", "Multiple choice"]
    assert list(axes.lines[0].get_ydata()) == pytest.approx([1, 0.5, 0.8, 1])
    assert list(axes.lines[1].get_ydata()) == pytest.approx([1, math.nan, 1, 1], nan_ok=True)


def test_the_share_of_inferred_answers_stands_beside_each_score(tmp_path, capsys):
    replies = {task: label_replies(task, 60) for task in ("fpb", "fomc")}
    for reply in replies["fpb"][:15]:
        reply.reply = f"Investors may find it {reply.gold} overall."
    write_report([write_results(tmp_path, "m", replies)], tmp_path)
    assert [line["m: Strict inferred"] for line in table(tmp_path, "scores")] == ["0.25", "0.0"]
    assert table(tmp_path, "leaderboard")[0]["Overall: Strict inferred"] == "0.125"
    assert "25% inferred" in words(tmp_path)
    print_results(load_results(tmp_path))
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line.strip()}
    assert "25.0%" in lines["fpb"] and "12.5%" in lines["overall"]


def test_a_shuffled_copy_is_alike_and_a_file_without_prompts_is_marked(tmp_path):
    def file(name, rows, **changes):
        replies = [row.model_copy(update={"id": str(line), **changes}) for line, row in enumerate(rows, 1)]
        return write_results(tmp_path / name, name, {"cfa": replies})

    rows = label_replies("cfa", 50)
    write_report(
        [
            file("a", rows),
            file("b", rows[::-1]),
            file("c", rows, prompt=""),
            file("d", rows[::-1], prompt=""),
        ],
        tmp_path,
    )
    shuffled = table(tmp_path, "differences")[1]
    assert (shuffled["Verdict"], shuffled["Rows fixed"]) == ("no clear difference", "0")
    assert table(tmp_path, "scores")[0]["b: Strict marks"] == "partial"
    assert "Paired by line in cfa." in words(tmp_path)
    assert "cannot be compared with a" in words(tmp_path) and "do not agree line by line" in words(tmp_path)


def test_the_summary_warns_of_cut_thinking_filtered_rows_and_decoding_that_was_not_greedy(tmp_path):
    replies = label_replies("fpb", 60)
    for reply in replies[:6]:
        reply.reply, reply.filtered = "", True
    replies[6].reply, replies[6].reasoning_cut, replies[6].reply_cut = "", True, True
    write_results(tmp_path, "m", {"fpb": replies}, settings={"dropped_parameters": ["temperature"]})
    write_report([tmp_path], tmp_path)
    for warning in ("filtered by the provider: FPB 10%", "still thinking 1 time;", "was not greedy"):
        assert warning in words(tmp_path)
    assert table(tmp_path, "row-counts")[0]["Filtered"] == "6"


def test_the_share_of_inferred_answers_stands_beside_both_sides_of_a_difference(tmp_path):
    folders = []
    for name, hinted in (("a", 15), ("b", 6)):
        replies = {task: label_replies(task, 60) for task in ("fpb", "fomc")}
        for reply in replies["fpb"][:hinted]:
            reply.reply = f"Investors may find it {reply.gold} overall."
        folders.append(write_results(tmp_path / name, name, replies))
    write_report(folders, tmp_path)
    shares = {(line["a inferred"], line["b inferred"]) for line in table(tmp_path, "differences")}
    assert shares == {("0.125", "0.05"), ("0.25", "0.1"), ("0.0", "0.0")}
    assert "25.0%, 10.0%" in " ".join(touchstone("compare", *folders).stdout.split())
