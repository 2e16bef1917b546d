"""What is settled before any engine starts: batches, the install, the plan and the rows."""

import json
import sys

import pytest

from tests.support.runs import SMALL
from touchstone_core.errors import UserError
from touchstone_core.store.fingerprint import FileDigests
from touchstone_pipeline.config.files import load_recipe
from touchstone_pipeline.executors.local import run_stages
from touchstone_pipeline.executors.slurm import cluster_world_sizes, graph_jobs
from touchstone_pipeline.run.plan import plan
from touchstone_pipeline.run.preflight import check_this_machine
from touchstone_pipeline.run.resolve import resolve_run
from touchstone_pipeline.run.start import check_for_cluster, sketched
from touchstone_pipeline.stages.rl import STAGE
from touchstone_rl.batches import step_prompts
from touchstone_rl.install import VERSIONS, VLLM_VERSION
from touchstone_rl.settings import RlSettings


def test_the_ranks_shares_join_into_whole_groups_and_each_epoch_asks_every_row_once():
    settings = RlSettings(tasks=["finqa"], steps=10, samples=4, global_batch_size=12)
    whole = step_prompts(settings, rows=15, seed=3, rank=0, ranks=1)
    shares = [step_prompts(settings, 15, 3, rank, ranks=2) for rank in (0, 1)]
    assert [first + second for first, second in zip(*shares, strict=True)] == whole
    assert all(len({*step[start : start + 4]}) == 1 for step in whole for start in (0, 4, 8))
    order = [number for step in whole for number in step[::4]]
    assert sorted(order[:15]) == sorted(order[15:]) == list(range(15)) and order[:15] != order[15:]
    assert step_prompts(settings, 15, 4, 0, 1) != whole


def test_batches_that_split_a_group_or_a_micro_batch_are_refused():
    with pytest.raises(UserError, match=r"multiple of samples \(8\)"):
        load_recipe(SMALL, ["rl.tasks=[finqa]", "rl.global_batch_size=12"])
    with pytest.raises(UserError, match=r"rl\.global_batch_size is 256"):
        plan(load_recipe(SMALL, ["rl.tasks=[finqa]"]), {"pretrain": 1, "sft": 1, "rl": 3})


def test_what_decides_the_prompts_or_the_training_is_in_the_keys(tmp_path):
    def keys(*overrides):
        run = resolve_run(
            load_recipe(SMALL, ["rl.tasks=[finqa]", *overrides]), tmp_path, tmp_path, FileDigests()
        )
        return {name: run.stages[name].key for name in ("sft", "rl_rows", "rl")}

    def changed(override):
        return [name for name, key in keys(override).items() if key != usual[name]]

    usual = keys()
    assert changed("rl.method=program") == ["rl_rows", "rl"]
    assert changed("rl.steps=7") == ["rl"]
    assert changed("rl.micro_batch_size=4") == []


def python_with(folder, **versions):
    """This interpreter, to which these libraries seem to be installed."""
    for name, version in versions.items():
        (folder / "trl" / f"{name}-{version}.dist-info").mkdir(parents=True)
        metadata = f"Name: {name}\nVersion: {version}\n"
        (folder / "trl" / f"{name}-{version}.dist-info" / "METADATA").write_text(metadata)
    start = f"import runpy, sys; sys.prefix = '{folder}'; runpy.run_module(sys.argv[2], run_name='__main__')"
    (folder / "python").write_text(f'#!/bin/sh\nexec {sys.executable} -c "{start}" "$@"\n')
    (folder / "python").chmod(0o755)
    return folder / "python"


@pytest.mark.slow
def test_a_wrong_install_is_refused_before_anything_starts(tmp_path):
    old, cpu = python_with(tmp_path / "old", trl="0.24.0"), python_with(tmp_path / "cpu", trl=VERSIONS["trl"])
    gpu = python_with(tmp_path / "gpu", trl=VERSIONS["trl"], vllm=f"{VLLM_VERSION}+cu129")
    with pytest.raises(UserError, match=r"has trl 0\.24\.0 and not 1\.13\.0"):
        check_this_machine(load_recipe(SMALL, ["rl.tasks=[finqa]", f"local.python.rl={old}"]))
    check_this_machine(load_recipe(SMALL, ["rl.tasks=[finqa]", f"local.python.rl={cpu}"]))

    def submit(python):
        overrides = ["rl.tasks=[finqa]", "cluster=one-gpu", f"cluster.stages.rl.python={python}"]
        check_for_cluster({tmp_path: load_recipe(SMALL, overrides)}, dry_run=False)

    with pytest.raises(UserError, match=r"lacks vllm.*vllm==0\.19\.1"):
        submit(cpu)
    submit(gpu)


def test_the_recipe_fits_its_cards_and_rl_has_a_job_after_tuning(tmp_path):
    recipe = load_recipe("numbers-7b", [])
    planned = plan(recipe, cluster_world_sizes(recipe))["stages"]["rl"]
    assert (planned["gpus"], planned["fits"]["80gb"]) == (8, True)
    assert not plan(recipe, cluster_world_sizes(recipe) | {"rl": 2})["stages"]["rl"]["fits"]["80gb"]
    small_cards = load_recipe("numbers-7b", ["cluster.stages.rl.gpu_type=a100-40gb"])
    parts = plan(small_cards, cluster_world_sizes(recipe))["stages"]["rl"]["memory_parts_gb"]
    assert parts["vllm"] > parts["weights"] > 0.35 * 40
    (run,) = sketched({tmp_path: recipe}, tmp_path)
    job = next(job for job in graph_jobs([run]) if job.stage == "rl")
    assert job.distributed and set(job.after_ok) == {run.stages[name].id for name in ("sft", "rl_rows")}


def test_it_warns_when_evaluation_asks_in_another_way(tmp_path, capsys):
    STAGE.check(load_recipe("numbers-7b", []), tmp_path)
    assert not capsys.readouterr().err
    STAGE.check(load_recipe(SMALL, ["rl={tasks: [finqa], method: program, max_new_tokens: 17}"]), tmp_path)
    warned = capsys.readouterr().err
    assert "eval.method is generate" in warned and "eval.max_new_tokens" in warned


@pytest.mark.slow
class TestRows:
    @pytest.fixture(scope="class")
    @classmethod
    def build(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("rows")
        scored = "What did the Harbor Lantern company earn in the third quarter of last year?"
        train = [f"What is {number} + 1?" for number in range(6)] + [scored, "Add " + "1 + " * 200]
        for split, questions in {"eval": [scored], "validation": ["What is 9 + 9?"], "train": train}.items():
            rows = ({"input": text, "output": str(number + 1)} for number, text in enumerate(questions))
            (folder / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        files = "{eval: eval.jsonl, validation: validation.jsonl, train: train.jsonl}"
        (folder / "sums.yaml").write_text(
            f"id: sums\ntitle: Sums\nlanguage: en\nkind: number\ninstruction: Add.\nfiles: {files}\n"
        )

        def build_with(*overrides):
            recipe = load_recipe(SMALL, [f"data.own_tasks=[{folder}/sums.yaml]", "rl.tasks=sums", *overrides])
            run = resolve_run(recipe, folder / "run", folder / "run", FileDigests())
            run_stages(run, ["model", "data", "rl_rows"])
            return run, json.loads((run.path("rl_rows") / "rows.json").read_text())["tasks"]

        return build_with

    def test_every_row_is_accounted_for_and_no_scored_one_is_asked(self, build):
        _, tasks = build("rl.max_length=400", "rl.limit=4")
        dropped = {"in an evaluation split": 1, "longer than rl.max_length": 1, "beyond rl.limit": 2}
        assert (tasks["sums"]["read"], tasks["sums"]["dropped"], len(tasks["sums"]["ids"])) == (8, dropped, 4)

    def test_no_row_that_the_mix_holds_out_is_asked(self, build):
        run, tasks = build("mix.tasks=[sums]", "mix.held_out_share=0.4")
        run_stages(run, ["mix"])
        held = {json.loads(line)["id"] for line in (run.path("mix") / "validation.jsonl").open()}
        assert {id for id in held if id.startswith("sums:")} and tasks["sums"]["ids"]
        assert not held & {f"sums:{id}" for id in tasks["sums"]["ids"]}

    def test_a_suite_gives_the_tasks_that_can_be_checked_and_a_named_one_must_be(self, build):
        _, tasks = build("rl.tasks=touchstone", "rl.max_new_tokens=8")
        assert {"fpb", "finqa", "ner"} <= tasks.keys() and not {"edtsum", "finna"} & tasks.keys()
        with pytest.raises(UserError, match="edtsum, and its answers are free text"):
            build("rl.tasks=[fpb,edtsum]")
        with pytest.raises(UserError, match="None of the train rows of sums is left"):
            build("rl.max_length=100")

    @pytest.mark.parametrize(
        ("asking", "right", "wrong"),
        [
            ("rl.method=program", "```python\nans = 0 + 1\n```", "The answer is: 1"),
            ("rl.chain_of_thought=true", "0 + 1 = 1\nThe answer is: 1", "0 + 1 = 1\nThe answer is: 2"),
            ("rl.thinking=on", "<think>Is it 2?</think>1", "<think>It is 1.</think>2"),
        ],
    )
    def test_token_ids_are_judged_in_each_way_of_answering(self, build, asking, right, wrong):
        from touchstone_core.models import load_tokenizer

        run, _ = build(asking, "pretrain=null", "sft=null")
        questions, encode = STAGE.job(run).open_questions(), load_tokenizer(run.base_model()).encode
        replies = [encode(f"{right}<|im_end|>"), encode(f"{wrong}<|im_end|>"), encode(right)]
        verdicts = questions.verdicts([0, 0, 0], replies)
        assert [(each.reward, each.cut) for each in verdicts] == [(1, False), (0, False), (0, True)]
