from pathlib import Path

import pytest

from tests.support.reports import write_run
from touchstone_core.formats.forgetting import Forgetting, GeneralAbility
from touchstone_core.formats.merging import TRADE_OFF, TradeOff, Trial
from touchstone_core.formats.summaries import RUN_SUMMARY_FILE, RunSummary
from touchstone_core.store.manifest import Manifest
from touchstone_eval.benchmarks import TASKS
from touchstone_eval.results import load_results
from touchstone_pipeline.commands import _last_screen


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("screen")
    write_run(folder, {("base", 0): 20, ("sft", 10): 57, ("sft", 20): 54})
    summary = RunSummary.load(folder / RUN_SUMMARY_FILE)
    for model in summary.models:
        model.score, model.best = model.validation_score, model.step == 10
    return summary, load_results(folder / summary.models[-1].results)


def screen(monkeypatch, summary, results):
    monkeypatch.setattr(_last_screen, "load_results", lambda _: results)
    lines = _last_screen.last_screen(summary, Path("runs/my run"))
    assert len(lines) < 24
    assert max(map(len, lines)) <= 80
    return " ".join(" ".join(lines).split())


def manifests():
    trials = [
        Trial(name="", score=0.5, interval=(0, 1), bits_per_byte=bits, weight=weight)
        for weight, bits in ((None, 1), (0.25, 2))
    ]
    missed = TradeOff(method="", score_name="", weights=[0.25], max_general_loss=0.02, trials=trials)
    counts = {
        "mix": {},
        "distil": {"examples": 12000, "rows": {"kept": 6000, "too hard": 251}},
        "sft": {},
        "merge": {"weight": 0.25, TRADE_OFF: missed.model_dump()},
    }
    return {stage: Manifest.model_construct(counts=each) for stage, each in counts.items()}


def test_each_stage_says_what_came_of_it(monkeypatch, stored):
    summary, results = stored
    first, *_, last = (each.validation_loss for each in summary.curves["sft"].records if each.validation_loss)
    assert (
        f"Stages: distil made 12,000 examples from 6,251 rows; sft took held-out loss from {first:.2f} to "
        f"{last:.2f}; merge used the weight 0.25, which misses merge.max_general_loss."
    ) in screen(monkeypatch, summary.model_copy(update={"manifests": manifests()}), results)


def test_it_gives_the_scores_a_better_checkpoint_and_the_next_step(monkeypatch, stored):
    text = screen(monkeypatch, *stored)
    assert "fpb 0.900 (" in text
    assert "Overall: 0.900 (95% interval" in text
    assert "Earlier: base 0.333. Best on validation rows: sft-10." in text
    assert text.endswith("touchstone table 'runs/my run'")
    assert "Tasks" not in text


def test_every_task_and_every_caution_still_take_one_screen(monkeypatch, stored):
    summary, results = stored
    flaws = {"leaked_rows": 3, "cut_prompts": 1, "split_rows": 999, "partial": "Very long. " * 50}
    task = results.tasks["fpb"].model_copy(update=flaws)
    results = results.model_copy(update={"tasks": dict.fromkeys(TASKS, task), "not_scored": {"own": "why"}})
    ability = GeneralAbility(notes=["A note. " * 50])
    summary = summary.model_copy(update={"forgetting": Forgetting(models={summary.final: ability}, looks=1)})
    for stage in range(9):
        summary.models = [summary.models[0].model_copy(update={"stage": str(stage)}), *summary.models]
    summary.manifests = manifests()
    text = screen(monkeypatch, summary, results)
    assert f"of {len(TASKS)} tasks" in text
    assert f"Tasks with leaked rows: {len(TASKS)};" in text
    assert "not scored: 1." in text
    assert "General ability could not be compared." in text
