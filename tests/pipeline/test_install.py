"""The built wheel, installed alone under the oldest Python that it supports, outside the checkout."""

import json
import shutil
import subprocess

import pytest

from tests.support.environment import REPOSITORY, need

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    need(shutil.which("uv"), "uv")
    folder = tmp_path_factory.mktemp("install")

    def run(*command, expect=0):
        done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
        assert done.returncode == expect, done.stderr
        return done

    found = subprocess.run(["uv", "python", "find", "--no-project", "3.11"], cwd=folder, capture_output=True)
    run("uv", "build", "--wheel", "--out-dir", folder, REPOSITORY)
    run("uv", "venv", "--python", "3.12" if found.returncode else "3.11", "env")
    run("uv", "pip", "install", "--python", "env", *folder.glob("*.whl"))
    assert not list(folder.glob("env/lib/*/site-packages/torch"))
    return folder, lambda *arguments, **options: run(folder / "env/bin/touchstone", *arguments, **options)


def test_the_base_install_imports_scores_compares_and_reports(installed):
    folder, touchstone = installed
    (sample,) = folder.glob("env/lib/*/site-packages/touchstone_pipeline/sample/benchmark")
    touchstone("data", "import", sample, "--out", "data")
    labels = ["positive", "negative", "neutral", "neutral"]
    for name, replies in {"a": ["neutral"] * 4, "b": labels}.items():
        rows = [{"prompt": str(n), "predict": reply, "label": labels[n]} for n, reply in enumerate(replies)]
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        scored = touchstone("score", f"{name}.jsonl", "--task", "fpb", "--out", name, "--json")
    assert json.loads(scored.stdout)["tasks"]["fpb"]["strict"]["accuracy"] == 1
    difference = json.loads(touchstone("compare", "a", "b", "--json").stdout)["tasks"]["fpb"]
    assert difference["delta"] == pytest.approx(2 / 3)
    touchstone("report", "a", "b", "--out", "report")
    assert (folder / "report" / "report.html").is_file()


def test_the_base_install_plans_and_writes_scripts_and_names_the_extra_that_a_run_needs(installed):
    folder, touchstone = installed
    assert json.loads(touchstone("plan", "touchstone-gpt-7b", "--json").stdout)["parameters"] == 7_615_616_512
    touchstone("ablate", "lora", "--dry-run", "--out", "study")
    assert list((folder / "study").rglob("*.sbatch"))
    refusal = touchstone("run", "quickstart", expect=2).stderr
    (wheel,) = folder.glob("*.whl")
    assert "'train' extra" in refusal and f"'touchstone-gpt[train] @ {wheel.as_uri()}'" in refusal
    assert not (folder / "runs").exists()
