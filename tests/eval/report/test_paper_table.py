"""`touchstone table`, with its LaTeX compiled."""

import csv
import io
import shutil
import subprocess

import pypdfium2
import pytest
from click.testing import CliRunner

from tests.support.environment import need
from tests.support.reports import HOSTILE, label_replies, write_results, write_run
from touchstone_core.errors import UserError
from touchstone_eval.report.build import write_report
from touchstone_eval.report.charts import Drawn
from touchstone_eval.results import load_results
from touchstone_pipeline.commands.table import command

pytestmark = pytest.mark.usefixtures("draw_only_in_slow_tests")
AWKWARD = r"50%_a&b #1 $x^2$ {\bad} [0] ~*"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("table")
    rights = {
        "base": {"fpb": 30, "finfe": 50, "cfa": 45},
        "微调模型": {"fpb": 57, "finfe": 51, "cfa": 46},
        AWKWARD: {"fpb": 21, "finfe": 20},
    }
    return [
        write_results(root / str(number), name, {task: label_replies(task, n) for task, n in tasks.items()})
        for number, (name, tasks) in enumerate(rights.items())
    ]


def printed(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False).stdout


def lines(*arguments):
    return list(csv.DictReader(io.StringIO(printed(*arguments, "--format", "csv"))))


@pytest.mark.parametrize("protocol", ["strict", "paper"])
def test_the_best_is_bold_only_where_its_lead_is_real(folders, protocol):
    found = {line["Task"]: line for line in lines(*folders, "--protocol", protocol)}
    assert {task: line["微调模型 best"] for task, line in found.items()} == {
        "FPB": "best",
        "CFA": "",
        "FinFE": "",
        "Average of 2 shared tasks": "best",
    }
    assert "base best" not in found["FPB"] and found["CFA"][AWKWARD] == ""
    results = load_results(folders[2])
    assert float(found["FPB"][AWKWARD]) == pytest.approx(
        100 * getattr(results.tasks["fpb"], protocol)["weighted_f1"]
    )
    average = getattr(results.averages["overall"], protocol)
    assert float(found["Average of 2 shared tasks"][AWKWARD]) == pytest.approx(100 * average)


def test_chosen_tasks_with_models_as_rows(folders):
    options = ["--tasks", "finfe,fpb", "--metric", "accuracy", "--models", "rows", "--format", "markdown"]
    header, _, base, tuned = printed(*folders[:2], *options, "--name", "A", "--name", "B").splitlines()[:4]
    assert header == "| Model | FinFE: Accuracy | FPB: Accuracy |"
    assert base == "| A | 83.3 (partial) | 50.0 (partial) |"
    assert tuned == "| B | 85.0 (partial) | **95.0** (partial) |"


def test_a_lead_under_another_scorer_version_is_not_bold(folders, tmp_path, monkeypatch):
    monkeypatch.setattr("touchstone_eval.scoring.scorer.SCORER_VERSION", 1)
    old = write_results(tmp_path, "old", {"fpb": label_replies("fpb", 60)})
    text = printed(folders[0], old, "--tasks", "fpb")
    assert "mathbf" not in text and r"$100.0^{\mathrm{p,u}}$" in text and "older scorer version" in text


def test_a_run_stands_for_its_final_model(tmp_path):
    run = write_run(tmp_path / "first-try", {("base", 0): 20, ("sft", 8): 45})
    assert lines(run, "--metric", "accuracy")[0]["first-try"] == "75.0"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--tasks", "fbp"], "No model has a score for 'fbp'"),
        (["--metric", "acuracy"], "Did you mean 'accuracy'"),
        (["--name", "A"], "once for each of the 3 models"),
    ],
)
def test_mistakes_are_named(folders, options, message):
    with pytest.raises(UserError, match=message):
        printed(*folders, *options)


def typeset(folder, engine, preamble, tables):
    """The text of the PDF."""
    need(shutil.which(engine), f"{engine} on PATH")
    start = rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}{preamble}\begin{{document}}"
    (folder / "paper.tex").write_text(
        start + "\n\\clearpage\n".join(["", *tables, r"\end{document}"]), "utf-8"
    )
    flags = ["-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape"]
    done = subprocess.run([engine, *flags, "paper.tex"], cwd=folder, capture_output=True)
    log = (folder / "paper.log").read_text("utf-8", errors="replace")
    assert done.returncode == 0 and "Missing character" not in log, log[-2000:]
    return "".join(
        page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(folder / "paper.pdf")
    )


@pytest.mark.slow
def test_the_latex_compiles_with_chinese_and_awkward_names(folders, tmp_path, monkeypatch):
    monkeypatch.setattr("touchstone_eval.report.build.draw", lambda chart, names: Drawn(b"", b"", {}))
    run = write_run(tmp_path / "run", {("base", 0): 20, ("sft", 8): 45})
    write_report([*folders, run], tmp_path)
    tables = [printed(*folders, "--details"), printed(*folders, "--models", "rows")]
    tables += [file.read_text("utf-8") for file in sorted(tmp_path.glob("tables/*.tex"))]
    text = typeset(tmp_path, "xelatex", r"\usepackage{fontspec}\setmainfont{Noto Sans CJK SC}", tables)
    assert all(words in text for words in ("微调模型", "年报", "95.0", AWKWARD, HOSTILE[:17]))


@pytest.mark.slow
def test_without_chinese_pdflatex_is_enough(folders, tmp_path):
    assert "50.0" in typeset(tmp_path, "pdflatex", "", [printed(folders[0], folders[2], "--details")])
