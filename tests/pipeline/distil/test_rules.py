"""What the stage decides without a model: its settings, its plan, its jobs, and its reading of programs."""

import sys

import pytest

from tests.support.vllm_environment import vllm_environment
from touchstone_core.errors import UserError
from touchstone_eval.benchmarks.touchstone.gold_programs import to_python
from touchstone_eval.programs.sandbox import run_program
from touchstone_pipeline.distil.verdicts import states_its_result
from touchstone_pipeline.executors.slurm import graph_jobs
from touchstone_pipeline.run.plan import plan
from touchstone_pipeline.run.resolve import sketch_run
from touchstone_pipeline.run.start import started
from touchstone_pipeline.run.upgrades import Versions
from touchstone_pipeline.stages.distil import STAGE

TABLE = [
    ["", "2020", "2019"],
    ["net sales ( in millions ) , total", "$ 1,200", "-200 ( 200 )"],
    ["margin", "12% ( 12 % )", "8% ( 8 % )"],
    ["notes", "n/a", "3"],
]
LOCAL = {"model": "Qwen/Qwen3-8B", "backend": "vllm", "api": {"url": None}}


@pytest.fixture(autouse=True)
def sums(project):
    project.task([(f"{n} + 1?", n + 1) for n in range(10)])


@pytest.mark.parametrize(
    ("program", "result"),
    [
        ("subtract(153.7, 139.9), divide(#0, 139.9)", "0.0986418870622"),
        ("subtract(155, -141), multiply(#0, const_m1), divide(#1, const_100)", "-2.96"),
        ("divide(6, 1.5%)", "400.0"),
        ("exp(-3, const_2)", "9"),
        ("greater(286.61, 198.09)", "yes"),
        ("table_sum(net sales ( in millions ) , total, none), add(#0, 007)", "1007"),
        ("table_max(margin, none), table_min(margin, none), subtract(#0, #1)", "0.04"),
        ("table_average(margin, none)", "0.1"),
        ("13.4%", "0.134"),
        ("-1,204", "-1204"),
    ],
)
def test_finqas_programs_become_python(program, result):
    assert run_program(to_python(program, TABLE)).text() == result


@pytest.mark.parametrize(
    "program",
    [
        "",
        "table_sum(notes, none)",
        "table_sum(costs, none)",
        "modulo(5, 2)",
        "add(5, open)",
        "divide(add(1, 2), 3)",
    ],
)
def test_an_unreadable_program_is_not_guessed_at(program):
    assert to_python(program, TABLE) is None


@pytest.mark.parametrize(
    ("program", "stated"),
    [
        ("ans = 25", True),
        ("print(round(25.001, 1))", True),
        ("def solution():\n    return -25.0", True),
        ("change = 1250 - 1000\nans = 25\nunits = 'percent'", True),
        ("ans = '25%'", True),
        ("ans = True", True),
        ("ans = 1250", False),
        ("ans = ['Asia']", False),
        ("ans = 1250 > 1000", False),
        ("ans = (1250 - 1000) / 1000", False),
        ("ans = round(1250 / 625, 2)", False),
        ("cap = 750\nans = min(1250, cap)", False),
        ("ans = sum([1250, 1000])", False),
    ],
)
def test_a_result_must_be_computed_or_looked_up(program, stated):
    assert states_its_result(run_program(program), "Sales in Asia went from 1,000 to 1,250.") == stated


@pytest.mark.parametrize(
    ("distil", "message"),
    [
        ({"teacher": None}, "only programs come without a teacher"),
        ({"gold_programs": True}, "only programs come without a teacher"),
        ({"teacher": {"model": None}}, "must name the teacher"),
        ({"samples": 2, "temperature": 0}, "no effect on greedy"),
        ({"method": "thinking", "teacher": {"thinking": False}}, "cannot be off"),
        ({"teacher": {"api": {"extra_body": {"api_key": "1"}}}}, "seems to hold a key"),
        ({"tasks": ["finqa"]}, "finqa has no train rows"),
        ({"tasks": ["touchstone"]}, "no task of touchstone"),
    ],
)
def test_mistakes_are_refused_before_any_work(project, distil, message):
    with pytest.raises(UserError, match=message):
        STAGE.check(project.recipe(distil), project.out)


def test_summaries_cannot_be_checked(project):
    project.task([("A long text.", "Short.")], kind="text")
    with pytest.raises(UserError, match="not simply right or wrong"):
        STAGE.check(project.recipe(), project.out)


def test_the_mixs_languages_hold_for_distilled_rows_too(project):
    with pytest.raises(UserError, match=r"sums is not in mix.languages"):
        STAGE.check(project.recipe(mix={"languages": ["zh"]}), project.out)


def test_the_plan_counts_requests(project):
    def requests(distil, **sections):
        return plan(project.recipe(distil, mix={"max_length": 512}, **sections), {"sft": 1})["requests"]

    assert requests({"samples": 4}) == {"distil": 40}
    assert requests({"samples": 4, "limit": 3, "method": "program"}) == {"distil": 3 * 4 * 2}
    assert requests({"teacher": None, "method": "program"}) == {}


@pytest.mark.parametrize(
    ("distil", "stages", "section"),
    [
        ({}, {}, "data"),
        ({"teacher": None, "method": "program"}, {}, "data"),
        ({"teacher": LOCAL}, {}, "eval"),
        ({"student": {}}, {}, "eval"),
        ({"teacher": LOCAL}, {"distil": {"gpus_per_node": 4}}, "distil"),
    ],
)
def test_only_a_local_model_gets_a_job_with_gpus(project, distil, stages, section):
    run = sketch_run(project.recipe(distil, cluster={"stages": stages}), project.out, project.out)
    jobs = {job.name: job for job in graph_jobs([run])}
    job = jobs[run.stages["distil"].id]
    assert job.stage == section
    assert job.name in jobs[run.stages["mix"].id].after_ok


def start(project, teacher, cluster=(), *, on_slurm=True):
    """All that `submit` does before it calls Slurm."""
    cluster = {"stages": {"default": {"gpus_per_node": 0}}} | dict(cluster)
    recipe = project.recipe({"teacher": teacher}, cluster=cluster, mix={"max_length": 512})
    with started(
        {project.out: recipe}, project.out, on_slurm=on_slurm, restart=True, versions=Versions.latest()
    ):
        pass


@pytest.mark.slow
def test_a_missing_key_is_refused_before_any_job(project, tiny_model, monkeypatch, capsys):
    project.base = tiny_model
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    for api in ({"url": "https://127.0.0.1:1/v1"}, {"key_variable": "TEACHER_KEY"}):
        for on_slurm in (True, False):
            with pytest.raises(
                UserError, match=r"distil.teacher takes its key from \w+_KEY, which is not set"
            ):
                start(project, {"api": api}, on_slurm=on_slurm)
    start(project, {"api": api}, {"setup": ["source keys.sh"]})
    assert "TEACHER_KEY, which is not set" in capsys.readouterr().err
    monkeypatch.setenv("TEACHER_KEY", "word")
    start(project, {"api": api})
    assert "not set" not in capsys.readouterr().err


@pytest.mark.slow
def test_a_backend_is_looked_for_in_the_jobs_interpreter(project, tiny_model, tmp_path, monkeypatch, capsys):
    project.base, teacher = tiny_model, LOCAL | {"model": str(tiny_model)}
    for name, flags in {"other": "", "bare": "-I -S"}.items():
        (tmp_path / name).write_text(f'#!/bin/sh\nexec {sys.executable} {flags} "$@"\n')
        (tmp_path / name).chmod(0o755)

    def submit(python, **settings):
        start(project, teacher | settings, {"stages": {"eval": {"python": str(python)}}})

    with pytest.raises(UserError, match=r"distil.teacher cannot run under .*bare. It lacks this release"):
        submit(tmp_path / "bare")
    for python in (sys.executable, tmp_path / "other"):
        with pytest.raises(UserError, match="has no vLLM"):
            submit(python)
    submit(tmp_path / "other", vllm=vllm_environment(tmp_path, monkeypatch, []))
    assert "cannot be checked" not in capsys.readouterr().err
    submit("/only/on/the/nodes/python")
    assert "cannot be checked" in capsys.readouterr().err


def test_other_weights_at_the_teachers_path_are_another_teacher(project, tmp_path):
    (weights := tmp_path / "teacher/model.safetensors").parent.mkdir()
    keys = set()
    for content in ("one", "other"):
        weights.write_text(content)
        keys.add(project.resolve({"teacher": LOCAL | {"model": str(weights.parent)}}).stages["sft"].key)
    assert len(keys) == 2
