from tests.support.general_results import general_results
from tests.support.reports import write_run, write_study
from tests.support.scored_folders import write_replies
from touchstone_core.formats.summaries import RunSummary
from touchstone_eval.report.blocks import Chart, unfolded
from touchstone_eval.report.model_card import model_card_text
from touchstone_eval.report.paper_table import paper_table
from touchstone_eval.report.sections.forgetting import forgetting_section
from touchstone_eval.report.sections.summary import summary_section
from touchstone_eval.report.sources import load_models, load_sources
from touchstone_eval.report.study import study_outcome, study_table
from touchstone_eval.report.table import cell_text
from touchstone_eval.statistics.forgetting import forgetting


def test_a_runs_report_and_card_give_the_verdict_and_say_that_it_is_of_a_sample(tmp_path):
    run = write_run(tmp_path / "run", {("base", 0): 20, ("sft", 10): 50})
    base = general_results(run / "eval/base", right=30)
    tuned = general_results(run / "eval/sft-10", right=30, extra_bits={"mmlu": 4, "cmmlu": 2})
    summary = RunSummary.load(run / "summary.json")
    summary.forgetting = forgetting(base, {"sft-10": tuned})
    summary.save(run / "summary.json")

    sources = load_sources([run])
    sentence, chart, plotted, changes, *_ = unfolded(forgetting_section(sources).blocks)
    assert "The loss of general ability is real: bits per byte 2.000 to 2.300" in sentence
    assert isinstance(chart, Chart) and [line.cells[2].value for line in plotted.lines] == [0, 0.3]
    assert list(map(cell_text, changes.lines[0].cells))[:3] == ["sft-10", "real", "2.300 (partial)"]
    top = summary_section(sources, []).blocks[-1]
    assert (top.title, top.verdict.tone) == ("sft-10 has lost general ability", "bad")
    assert "sample of rows" in top.warnings[0] and plotted.lines[1].cells[2].marks
    card = model_card_text(sources.runs[0], [])
    assert "ability is real" in card and "sample of rows: mmlu 40 of 1,000" in card
    assert "(partial)" in cell_text(paper_table(load_models([run]), ["mmlu"]).lines[0].cells[2])


def test_a_study_compares_general_ability_over_seeds(tmp_path):
    study = write_study(
        tmp_path, {"some": [30, 30], "none": [30, 30], "unsteady": [30, 30], "traded": [30, 30]}
    )
    for arm, extras in enumerate([(0, 0.1), (9, 9.1), (0, 0.1)]):
        for seed, extra in enumerate(extras):
            general_results(study / f"arm-{arm}/seed-{seed}", 30, {"mmlu": extra, "cmmlu": extra})
    general_results(study / "arm-2/seed-1", 30, {"mmlu": 18, "cmmlu": 18})
    for seed in (0, 1):
        general_results(study / f"arm-3/seed-{seed}", 30, {"mmlu": 9 + seed / 10, "cmmlu": -12})
    header, rows = study_table(study)
    assert header[-1] == "General ability (sample)"
    assert [row[-1] for row in rows[1:]] == ["worse", "no clear difference", "worse on mmlu"]


def test_a_study_of_one_seed_says_what_its_intervals_leave_out(tmp_path):
    study = write_study(tmp_path, {"some": [30], "none": [30]})
    for arm in (0, 1):
        general_results(study / f"arm-{arm}/seed-0", 30)
    assert "With one seed" in study_outcome(load_sources([study]).studies[0]).general.line("none")


def test_general_tasks_do_not_make_a_ranking_look_incomplete(tmp_path):
    for name in "abc":
        write_replies(tmp_path / name, "fpb", [("positive", "positive")] * 30)
        general_results(tmp_path / name, right=30)
    best = summary_section(load_sources(sorted(tmp_path.iterdir())), []).blocks[0]
    assert "of 3 on 1 shared task" in best.title and "Ranked only" not in " ".join(best.warnings)
