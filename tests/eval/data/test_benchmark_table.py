"""A benchmark is one record and one line in the table, and no other module knows it by name."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import touchstone_eval
from tests.support.api_server import api_server
from tests.support.environment import REPOSITORY, touchstone
from touchstone_eval.benchmarks import BENCHMARKS, SUITES, TASKS

# Names of benchmarks that mean something else too: the product's name, and a corpus's domain.
ALSO_WORDS = {"touchstone", "general"}


def named_benchmarks(source):
    """What the code itself names. Docstrings, comments and sentences for users may name what they like."""
    names = {*TASKS, *BENCHMARKS, *(suite for suite in SUITES if "/" in suite)} - ALSO_WORDS
    packages = tuple(f"touchstone_eval.benchmarks.{name.replace('-', '_')}" for name in BENCHMARKS)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            if node.value.partition("/")[0] in names and " " not in node.value:
                yield node.value
        elif isinstance(node, ast.ImportFrom):
            imported = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name for name in imported if name.startswith(packages))
        elif isinstance(node, ast.Compare) and re.search(r"benchmark\b", ast.unparse(node.left)):
            yield from (text for text in map(ast.unparse, node.comparators) if re.search("['\"]", text))


@pytest.mark.parametrize(
    "code",
    [
        "id.startswith('fineval/')",
        "f'fineval/{part}'",
        "{'fomc': 1}",
        "task.benchmark in ('touchstone', 'own')",
        "from touchstone_eval.benchmarks.touchstone import TASK_TYPES",
    ],
)
def test_a_name_in_code_is_noticed(code):
    assert list(named_benchmarks(code))


def test_no_generic_module_names_a_benchmark_or_a_task():
    records = REPOSITORY / "eval/touchstone_eval/benchmarks"
    modules = [path for path in REPOSITORY.glob("*/touchstone_*/**/*.py") if records not in path.parents]
    assert len(modules) > 100
    found = {str(path.relative_to(REPOSITORY)): list(named_benchmarks(path.read_text())) for path in modules}
    assert {path: names for path, names in found.items() if names} == {}


def test_the_table_loads_no_scorer_report_or_heavy_library():
    code = "import sys, touchstone_eval.benchmarks; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"numpy", "pandas", "requests", "touchstone_eval.scoring", "touchstone_eval.report"}


@pytest.mark.slow
def test_a_suite_is_one_file_and_one_line(raw, data, put, tmp_path):
    package = shutil.copytree(Path(touchstone_eval.__file__).parent, tmp_path / "site/touchstone_eval")
    shutil.copy(Path(__file__).with_name("toy_suite.py"), package / "benchmarks/garden.py")
    table = package / "benchmarks/__init__.py"
    line = '    __import__("touchstone_eval.benchmarks.garden", fromlist="BENCHMARK").BENCHMARK,\n'
    table.write_text(table.read_text().replace("_TABLE = (\n", f"_TABLE = (\n{line}"))

    def run(*arguments):
        return touchstone(*arguments, env=os.environ | {"PYTHONPATH": str(package.parent)}).stdout

    put("fruit/test.csv", "thing,colour\ncherry,red\nlime,green\nkiwi,green\nraspberry,red\n")
    put("fruit/shots.csv", "thing,colour\nstrawberry,red\ncherry,red\npear,green\napple,red\n")
    put("leaves/test.csv", "thing,colour\noak,green\nfir,green\n")
    put("finfe/eval_list.json", [["涨了", 2], ["跌了", 0]])
    imported = json.loads(run("data", "import", raw, "--out", data, "--json"))
    assert imported["tasks"]["fruit"] == {"train": 3, "validation": 0, "eval": 4, "unanswered": 0}
    assert imported["partial"]["leaves"] == {"eval": "2 of 3 rows"}

    out = tmp_path / "results"
    with api_server(lambda request: "green" if "colour" in request.text else "2") as server:
        asked = ["--tasks", "garden,finfe", "--data", data, "--out", out, "--shots", "2"]
        run("eval", "--model", "served", "--api-url", server.url, *asked)
    prompts = [json.dumps(request.body) for request in server.requests]
    assert sum(bool(re.search("strawberry.*pear", prompt)) for prompt in prompts) == 4

    results = json.loads(run("score", out, "--json"))
    averages = results["averages"]
    assert averages["garden"]["strict"] == (0.5 + 1) / 2 and averages["garden"]["partial"] == ["leaves"]
    assert averages["overall"]["tasks"] == ["finfe"] and "own" not in averages

    run("report", out, "--out", tmp_path / "report")
    page = (tmp_path / "report/report.html").read_text()
    assert "The Garden" in page and "Fruit" in page and "Own tasks" not in page
