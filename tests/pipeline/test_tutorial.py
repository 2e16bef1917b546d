"""The tutorial's commands, and then what a user does with the finished run."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support.corpus import english, write_files
from tests.support.environment import REPOSITORY
from tests.support.runs import weights
from touchstone_core.formats.mix import MIX_CARD_FILE, MixCard
from touchstone_core.training.checkpoints import complete_checkpoints
from touchstone_core.training.launch import Launch
from touchstone_eval.results import load_results, load_scored
from touchstone_pipeline.checkpoint_eval.evaluate import evaluate_by_name
from touchstone_pipeline.cli import touchstone
from touchstone_pipeline.config.files import load_recipe
from touchstone_pipeline.executors.local import run_stages
from touchstone_pipeline.packaged import SAMPLE
from touchstone_pipeline.run.execute import run_stage
from touchstone_pipeline.run.folder import Run
from touchstone_pipeline.run.start import started
from touchstone_pipeline.run.upgrades import Versions

pytestmark = pytest.mark.slow

IN_CORPUS = [
    "Harbour Mutual will close its branch on Quay Street at the end of the spring quarter.",
    "青岚银行决定自下月起下调个人住房贷款利率，并延长小微企业的还款期限。",
    # The corpus holds this one with its address masked.
    "Write to claims@harbour.example before Friday to keep your place in the settlement.",
]
UNSEEN = "Lantern Freight has ordered eleven new ships from a yard on the northern coast."
ADDED = ["data.added_tasks=[tasks/news.yaml]", "hooks.checkpoints=last"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The page's real run needs a GPU, so the trial stands in for it."""
    folder = tmp_path_factory.mktemp("tutorial")
    documents = shutil.copytree(SAMPLE / "corpus", folder / "documents")
    write_files(documents, {"finance-en/planted.txt": " ".join([english(1), *IN_CORPUS, english(2)])})
    page = (REPOSITORY / "docs" / "tutorial.md").read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.S)).replace("~/documents", "../documents")
    script = script.replace("run recipe.yaml", "run trial.yaml").replace("runs/my-model", "runs/trial")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return folder / "my-project"


def start(folder, *overrides):
    folder, recipe = Path(folder), load_recipe("trial.yaml", overrides)
    with started(
        {folder: recipe}, folder, on_slurm=False, restart=False, versions=Versions.of(folder)
    ) as runs:
        return runs[0]


@pytest.fixture
def added(project, tmp_path, monkeypatch):
    """A copy of the run, with a task that was added and searched for."""
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "copy", symlinks=True))
    record = (
        "{id: news, language: en, kind: label, labels: [up, down], instruction: 'Up or down?', files: %s}"
    )
    files = {
        "news.yaml": record % "{eval: eval.jsonl, train: train.jsonl}",
        "eval.jsonl": [{"input": text, "output": "up"} for text in (UNSEEN, *IN_CORPUS, "Too short.")],
        "train.jsonl": [{"input": english(seed, 12), "output": "down"} for seed in range(10, 20)],
    }
    write_files(Path("tasks"), files)
    run = start("runs/trial", *ADDED)
    run_stages(run, ["added-tasks", "leak-search"])
    return run


def leaked(results):
    return [row.id for row in load_scored(Path(results), "news") if row.leaked]


def evaluate(model, data="runs/trial/data"):
    flags = ["--model", model, "--data", data, "--tasks", "news", "--max-new-tokens", 2, "--out", "scores"]
    return CliRunner().invoke(touchstone, ["eval", *map(str, flags)], catch_exceptions=False)


def test_it_ends_with_a_report_and_a_model_that_its_card_can_serve(project, capsys):
    from huggingface_hub import ModelCard

    run = project / "runs" / "trial"
    assert "Support tickets" in (run / "report.html").read_text()
    card = ModelCard.load(run / "model" / "README.md")
    (result,) = card.data.eval_results
    assert result.metric_value == pytest.approx(load_results(run / "eval/final").overall, abs=1e-4)
    assert card.data.language == ["en", "zh"]
    (example,) = re.findall(r"```python\n(.*?)```", card.text, re.S)
    exec(example.replace('"MODEL"', repr(str(run / "model"))))
    assert capsys.readouterr().out.split()[-1] in ("fraud", "fees", "other")


def test_an_added_task_is_tuned_on_and_scored_with_the_rows_in_the_corpus_marked(project, added):
    before = Run.open(project / "runs" / "trial")
    assert all(added.finished(name) for name in ("corpus", "pretrain", "export"))
    assert added.path("sft").name != before.path("sft").name
    run_stage(added, "mix", Launch())
    sources = MixCard.load(added.path("mix") / MIX_CARD_FILE).sources
    assert [source.name for source in sources if source.train_rows] == ["news", "tickets"]
    for name in ("base", "pretrain-10"):
        evaluate_by_name(added, name)
    assert leaked(added.path("eval-base") / "checkpoint-0/eval") == []
    assert leaked(added.path("eval-pretrain") / "checkpoint-10/eval") == ["eval-1", "eval-2", "eval-3"]


def test_eval_knows_an_earlier_models_leaks_by_their_text_and_says_what_it_cannot_know(added):
    rows = Path("tasks/eval.jsonl").read_text().splitlines()
    Path("tasks/eval.jsonl").write_text("\n".join([rows[2], rows[0]]))
    CliRunner().invoke(touchstone, ["data", "import", "--task-file", "tasks/news.yaml", "--out", "other"])
    (model,) = Path("runs/trial/earlier-models").iterdir()
    assert "never searched for these rows of news" in evaluate(model, "other").stderr
    assert leaked("scores") == ["eval-0"]


def test_a_megatron_checkpoint_is_scored_and_starts_a_run_that_outlives_it(added):
    (checkpoint,) = complete_checkpoints(added.path("pretrain"))
    shutil.rmtree(checkpoint.folder / "exported")
    assert "never searched" not in evaluate(checkpoint.folder).stderr
    flags = ["--model", str(checkpoint.folder), "--data", "runs/trial/data", "--task", "news"]
    assert UNSEEN in CliRunner().invoke(touchstone, ["prompt", *flags]).stdout
    assert leaked("scores") == ["eval-1", "eval-2", "eval-3"]

    overrides = [*ADDED, f"model.base={checkpoint.folder}", "pretrain=null", "eval.perplexity=null"]
    first = start("runs/next", *overrides)
    shutil.rmtree(checkpoint.folder)
    run_stages(start("runs/next", *overrides), ["model", "data", "added-tasks"])
    run = start("runs/next", *overrides)
    assert run.stages == first.stages
    assert weights(run.base_model()) == weights(added.path("export") / "model")
    evaluate_by_name(run, "base")
    assert leaked(run.path("eval-base") / "checkpoint-0/eval") == leaked("scores")


def test_a_tuning_checkpoint_and_an_adapter_start_runs_that_outlive_them(added, capsys):
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    (tuned,) = Path("runs/trial/stages").glob("sft-*/checkpoints/checkpoint-30")
    lora = LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(tuned), lora)
    # As tuning saves it: with the tokenizer, and a link to its base.
    adapter = shutil.copytree(tuned, Path("adapter"), ignore=shutil.ignore_patterns("model*", "config.json"))
    adapted.save_pretrained(adapter)
    (adapter / ".base").symlink_to(tuned.absolute())
    runs = [start(f"runs/{base.name}", *ADDED, f"model.base={base}") for base in (tuned, adapter)]
    assert "model.base is a tuned model" in capsys.readouterr().err
    start("runs/alike", *ADDED, f"model.base={tuned}", "hooks.untuned={}")
    assert "model.base is a tuned model" not in capsys.readouterr().err
    expected = weights(tuned)
    shutil.rmtree("runs/trial")
    for run in runs:
        run_stage(run, "model", Launch())
    assert weights(runs[0].base_model()) == expected
    counts = json.loads((runs[0].path("model") / "manifest.json").read_text())["counts"]
    assert counts["continues"] == "the sft checkpoint-30 of the run trial"
    merged, ids = AutoModelForCausalLM.from_pretrained(runs[1].base_model()), torch.arange(9)[None]
    torch.testing.assert_close(merged(ids).logits, adapted(ids).logits, atol=1e-4, rtol=0)
