"""DeepSpeed's stages on two processes, against a plain loop and against their own unbroken runs."""

import json
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.support.old_transformers import assert_same_in_old_transformers
from tests.support.tuning import (
    CHATML,
    answer_loss,
    load,
    logged,
    make_mix,
    plain_tuning,
    read_rows,
    uneven_rows,
    weights,
)
from tests.support.tuning_driver import Case, outcome, run_cases
from touchstone_core.errors import Paused, UserError
from touchstone_core.models import read_model_shape
from touchstone_core.training.checkpoints import checkpoint_at, complete_checkpoints
from touchstone_core.training.launch import Launch
from touchstone_core.training.log import read_log
from touchstone_core.training.resume import set_aside_checkpoints
from touchstone_core.training.worker import stop_file
from touchstone_sft.estimate import estimate_tuning
from touchstone_sft.job import TuningJob
from touchstone_sft.settings import SftSettings
from touchstone_sft.stage import prepare_job, tune, tuning_counts

pytestmark = pytest.mark.slow

# Six steps of eight rows cross two ends of an epoch.
COMMON = {"steps": 6, "global_batch_size": 8, "learning_rate": 3e-3, "save_every": 3, "precision": "fp32"}
LORA = {"method": "lora", "lora_rank": 4, "llamafactory": {"lora_dropout": 0.1}}
UNBROKEN = {
    "zero0": {"zero_stage": 0, "micro_batch_size": 2},
    "zero1": {"zero_stage": 1, "micro_batch_size": 1},
    "zero1-whole": {"zero_stage": 1, "micro_batch_size": 4, "gradient_checkpointing": False},
    "zero2": {"zero_stage": 2, "micro_batch_size": 2, "save_every": 1, "keep_last": 2},
    "zero3": {"zero_stage": 3, "micro_batch_size": 2},
    "paper": {"zero_stage": 1, "micro_batch_size": 2, "precision": "bf16"},
    "lora": {"zero_stage": 2, "micro_batch_size": 2, **LORA},
    "lora3": {"zero_stage": 3, "micro_batch_size": 2, "precision": "bf16", **LORA},
}
FP32_FULL = ["zero0", "zero1", "zero1-whole", "zero2", "zero3"]
MEASURED = {
    "size-zero1": {"zero_stage": 1},
    "size-zero2": {"zero_stage": 2, "gradient_checkpointing": False},
    "size-zero3": {"zero_stage": 3},
    "size-lora": {"zero_stage": 1, "method": "lora"},
    "size-plain": {"zero_stage": 0, "precision": "fp32"},
}
MEASURED_LENGTH = 128
DAMAGED = ["zero0", "zero3", "lora", "lora3"]


def call_tune(job, launch, **changes):
    arguments = {name: getattr(job, name) for name in ("base", "mix", "chat", "out", "seed", "holds")}
    return tune(changes.pop("settings", job.settings), launch=launch, **arguments | changes)


def pause_on_two_nodes(job):
    """Through the real entry point, as two Slurm tasks with pretend GPUs would call it."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with ThreadPoolExecutor() as pool, pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "0")
        nodes = [pool.submit(call_tune, job, Launch(nodes=2, node_rank=n, master_port=port)) for n in (0, 1)]
        while not nodes[0].done():
            stop_file(job.out).parent.mkdir(parents=True, exist_ok=True)
            stop_file(job.out).touch()
            wait(nodes, timeout=0.2)
        return [node.exception() for node in nodes]


def measured_jobs(root, make_tiny_model):
    """A model in which weights, activations and logits all count, on rows that are nearly all answer."""
    dimensions = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 3}
    base = make_tiny_model(**dimensions, vocab_size=2048, tie_word_embeddings=False)
    rows = [{"instruction": str(n), "output": "7" * 104} for n in range(8)]
    mix = make_mix(root / "long-mix", base, {"long": rows}, max_length=MEASURED_LENGTH, held_out_share=0)
    for name, values in MEASURED.items():
        settings = SftSettings(steps=2, global_batch_size=4, **values)
        yield name, TuningJob(settings=settings, base=base, mix=mix, chat=CHATML, out=root / name, seed=0)


@pytest.fixture(scope="module")
def runs(tmp_path_factory, tiny_model, make_tiny_model):
    root = tmp_path_factory.mktemp("tuning") / "我的 run"
    base = shutil.copytree(tiny_model, root / "base")
    mix = make_mix(
        root / "mix", base, {"a": uneven_rows(14), "b": uneven_rows(9, "rate")}, held_out_share=0.2
    )

    def job(folder, like=None, **settings):
        settings = SftSettings(**COMMON | UNBROKEN[like or folder] | settings)
        holds = ["eval"] if like == "paper" else []
        return TuningJob(
            settings=settings, base=base, mix=mix, chat=CHATML, out=root / folder, seed=7, holds=holds
        )

    jobs = {name: job(name) for name in UNBROKEN}
    cases = [Case(job=unbroken) for unbroken in jobs.values()]
    for name in DAMAGED:
        jobs[f"{name}-damaged"] = job(f"{name}-damaged", name)
        cut = ["checkpoints/checkpoint-6/*.safetensors"]
        cases.append(Case(job=jobs[f"{name}-damaged"], copy_of=root / name, truncate=cut))
    jobs["paused"] = job("paused", "paper", keep_last=1)
    jobs["pauses"] = pause_on_two_nodes(jobs["paused"])
    shutil.copytree(root / "paused", root / "first-pause")
    cases += [Case(job=jobs["paused"], stop_after=3), Case(job=jobs["paused"])]
    cases.append(Case(job=job("released", "paper"), as_released=True))
    cases.append(Case(job=job("released-resumed", "paper"), copy_of=root / "released", truncate=cut))
    jobs["clock"] = job("clock", "zero1")
    cases.append(Case(job=job("clock-pause", "zero1", save_every_minutes=1e-9), stop_after=4))
    cases.append(Case(job=jobs["clock"], copy_of=root / "clock-pause"))
    cases.append(Case(job=job("spoilt", "paper", save_every=1), fault="gradient"))
    jobs |= measured_jobs(root, make_tiny_model)
    cases += [Case(job=jobs[name], measure_memory=True) for name in MEASURED]
    run_cases(cases, root / "driver", processes=2)
    return jobs | {"root": root}


@pytest.fixture(scope="module")
def plain(runs):
    return plain_tuning(runs["zero1"])


@pytest.mark.parametrize("name", FP32_FULL)
def test_every_stage_and_accumulation_equals_a_plain_loop(runs, plain, name):
    model, history = plain
    for field, expected in history.items():
        assert logged(runs[name].out, field) == pytest.approx(expected, rel=1e-4), field
    tuned = weights(runs[name].out / "model")
    assert max((tuned[key] - value).abs().max() for key, value in model.named_parameters()) < 2e-4


def test_bf16_follows_the_fp32_curve(runs, plain):
    assert logged(runs["paper"].out, "loss") == pytest.approx(plain[1]["loss"], rel=0.01)
    assert logged(runs["paper"].out, "gradient_norm") == pytest.approx(plain[1]["gradient_norm"], rel=0.05)
    assert {str(tensor.dtype) for tensor in weights(runs["paper"].out / "model").values()} == {
        "torch.bfloat16"
    }


@pytest.mark.parametrize("name", ["zero1", "zero2", "zero3", "paper"])
def test_each_rank_saves_its_half_of_the_optimizer(runs, name):
    shards = list(checkpoint_at(runs[name].out, 6).folder.glob("global_step6/*optim_states.pt"))
    parameters = sum(weight.numel() for weight in load(runs[name].base)[0].parameters())
    assert [shard.stat().st_size for shard in shards] == pytest.approx([12 * parameters / 2] * 2, rel=0.1)


@pytest.mark.parametrize("name", ["zero1", "zero3", "lora", "lora3"])
def test_held_out_loss_is_that_of_the_saved_models_and_falls(runs, name):
    job, tolerance = runs[name], 2e-3 if name == "lora3" else 1e-5
    records = {r.step: r for r in read_log(job.out)[1] if r.validation_loss}
    rows = read_rows(job.mix, "validation")
    # Five rows, so that one rank runs out of them.
    assert len(rows) == 5
    assert list(records) == [0, 3, 6]
    for step, folder in ((0, job.base), (3, checkpoint_at(job.out, 3).folder), (6, job.out / "model")):
        model, tokenizer = load(folder)
        assert records[step].validation_loss == pytest.approx(
            answer_loss(model, tokenizer, rows).item(), rel=tolerance
        )
    of_b = answer_loss(model, tokenizer, [row for row in rows if row["id"].startswith("b:")]).item()
    assert records[6].validation_loss_by_source["b"] == pytest.approx(of_b, rel=tolerance)
    assert records[6].validation_loss < records[0].validation_loss - 0.1


def assert_same_run(resumed, unbroken):
    assert outcome(resumed)["error"] is None
    for field in ("step", "loss", "gradient_norm", "learning_rate", "validation_loss"):
        assert logged(resumed, field) == logged(unbroken, field), field
    assert (resumed / "model/model.safetensors").read_bytes() == (
        unbroken / "model/model.safetensors"
    ).read_bytes()


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_last_checkpoint_falls_back_and_ends_the_same(runs, name):
    resumed, unbroken = runs[f"{name}-damaged"].out, runs[name].out
    assert_same_run(resumed, unbroken)
    assert len(set_aside_checkpoints(resumed)) == 1
    # Timings are never equal twice, so these tell which steps were trained again.
    timings = zip(logged(resumed, "tokens_per_second"), logged(unbroken, "tokens_per_second"), strict=True)
    assert [ours == theirs for ours, theirs in timings] == [True] * 3 + [False] * 3


def test_two_nodes_save_and_pause_on_request(runs):
    assert [type(error) for error in runs["pauses"]] == [Paused, Paused]
    assert [found.step for found in complete_checkpoints(runs["root"] / "first-pause")] == [1]
    assert not (runs["root"] / "first-pause/model").exists()


def test_a_run_paused_twice_equals_an_unbroken_one(runs):
    assert_same_run(runs["paused"].out, runs["paper"].out)


def test_a_tuning_that_the_last_release_began_goes_on_as_it_began(runs):
    released = runs["root"] / "released"
    assert_same_run(runs["root"] / "released-resumed", released)
    assert logged(released, "gradient_norm") != logged(runs["paper"].out, "gradient_norm")


def test_retention_keeps_the_last_and_the_held(runs):
    assert [found.step for found in complete_checkpoints(runs["zero2"].out)] == [5, 6]
    kept = {found.step: found.holds for found in complete_checkpoints(runs["paused"].out)}
    # It also saved when it paused, at steps 1 and 4.
    assert kept == {3: ["eval"], 6: ["eval"]}


def test_saves_by_the_clock_change_nothing_and_only_the_newest_is_kept(runs):
    kept = [(found.step, found.temporary) for found in complete_checkpoints(runs["root"] / "clock-pause")]
    assert kept == [(3, False), (5, True)]
    assert_same_run(runs["clock"].out, runs["zero1"].out)
    assert [found.step for found in complete_checkpoints(runs["clock"].out)] == [3, 6]


def without_optimizers(job, out, steps):
    shutil.copytree(job.out, out, ignore=shutil.ignore_patterns("model"))
    for step in steps:
        shutil.rmtree(checkpoint_at(out, step).folder / f"global_step{step}")
    return job.model_copy(update={"out": out})


def test_weights_outlive_their_optimizer_files(runs, tmp_path):
    job = without_optimizers(runs["zero1"], tmp_path / "finished", [3, 6])
    assert prepare_job(job, Launch(2))
    assert [found.step for found in complete_checkpoints(job.out)] == [3, 6]

    shutil.rmtree(checkpoint_at(job.out, 6).folder)
    with pytest.raises(UserError, match=r"No checkpoint is intact: .*global_step3.* is missing"):
        prepare_job(job, Launch(2))
    assert weights(checkpoint_at(job.out, 3).folder)


def test_a_gradient_that_is_not_finite_never_reaches_a_checkpoint(runs):
    assert "not finite" in outcome(runs["root"] / "spoilt")["message"]
    assert complete_checkpoints(runs["root"] / "spoilt") == []


@pytest.mark.parametrize("name", ["paper", "zero3", "lora"])
def test_models_carry_the_template_and_stop_on_its_end_token(runs, name):
    base, base_tokenizer = load(runs[name].base)
    end = base_tokenizer.convert_tokens_to_ids("<|im_end|>")
    assert base.generation_config.eos_token_id != end
    for folder in (runs[name].out / "model", checkpoint_at(runs[name].out, 3).folder):
        model, tokenizer = load(folder)
        assert (tokenizer.chat_template, tokenizer.eos_token_id) == (CHATML.jinja, end)
        stops = json.loads((folder / "generation_config.json").read_text())["eos_token_id"]
        assert stops == [end, base.config.eos_token_id]
        assert model.config.use_cache
    assert {path.suffix for path in (runs[name].out / "model").iterdir()} == {
        ".json",
        ".jinja",
        ".safetensors",
    }


def test_models_and_checkpoints_are_the_same_in_transformers_4_57(runs):
    outs = [runs[name].out for name in ("paper", "lora")]
    assert_same_in_old_transformers(
        [out / part for out in outs for part in ("model", "checkpoints/checkpoint-3")]
    )


def test_an_adapter_finds_its_base_after_a_move(runs, tmp_path):
    for name in ("base", "lora"):
        shutil.copytree(runs["root"] / name, tmp_path / name, symlinks=True)
    assert (checkpoint_at(tmp_path / "lora", 6).folder / ".base").resolve() == tmp_path / "base"


def test_a_finished_run_is_only_reported(runs):
    counts = call_tune(runs["zero1"], Launch(python="no-python-is-started"))
    assert (counts["steps"], counts["rows"]) == (6, 48)
    losses = logged(runs["zero1"].out, "validation_loss")
    assert (counts["first_validation_loss"], counts["last_validation_loss"]) == (losses[0], losses[-1])


def test_a_model_whose_checkpoints_were_deleted_is_kept(runs, tmp_path):
    out = shutil.copytree(runs["zero1"].out, tmp_path / "sft", ignore=shutil.ignore_patterns("checkpoints"))
    assert call_tune(runs["zero1"], Launch(python="no-python-is-started"), out=out)["steps"] == 6
    with pytest.raises(UserError, match="a change to seed"):
        call_tune(runs["zero1"], Launch(), out=out, seed=1)


def test_resuming_with_other_data_settings_or_processes_is_refused(runs, tmp_path):
    job, two = runs["paused"].model_copy(update={"out": runs["root"] / "first-pause"}), Launch(2)
    with pytest.raises(UserError, match="a change to the mix"):
        call_tune(job, two, mix=make_mix(tmp_path, job.base, {"a": uneven_rows(18)}))
    with pytest.raises(UserError, match="a change to learning_rate"):
        call_tune(job, two, settings=job.settings.model_copy(update={"learning_rate": 1.0}))
    with pytest.raises(UserError, match="a change to lora_rank"):
        call_tune(job, two, settings=job.settings.model_copy(update={"lora_rank": 3}))
    with pytest.raises(UserError, match="2 processes and cannot resume on 1"):
        call_tune(job, Launch(1))
    assert [found.step for found in complete_checkpoints(job.out)] == [1]


@pytest.mark.parametrize("name", MEASURED)
def test_estimates_agree_with_the_allocator_and_the_disk(runs, name):
    job = runs[name]
    estimate = estimate_tuning(job.settings, read_model_shape(job.base), 2, MEASURED_LENGTH, rows=8)
    assert estimate.trainable_parameters == tuning_counts(job)["trainable_parameters"]
    saved = [
        file for file in checkpoint_at(job.out, 2).folder.rglob("*") if file.suffix in (".pt", ".safetensors")
    ]
    peak = outcome(job.out)["peak_bytes"]
    print(estimate.memory, f"estimate over peak: {estimate.memory_bytes / peak:.2f}")
    assert estimate.checkpoint_bytes == pytest.approx(sum(file.stat().st_size for file in saved), rel=0.05)
    assert estimate.model_bytes == pytest.approx(
        (job.out / "model/model.safetensors").stat().st_size, rel=0.01
    )
    # On CPU the peak varies by a tenth or so from run to run, as gloo works in threads of its own.
    assert 0.8 < estimate.memory_bytes / peak < 1.45
