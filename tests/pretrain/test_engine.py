"""Training on real Megatron ranks: against plain PyTorch, across layouts, and across restarts."""

import json
import shutil
import time
from collections import Counter
from functools import cache, partial

import pytest

from tests.support import pretraining
from tests.support.megatron_ranks import on_ranks
from tests.support.pretraining import (
    FAST,
    changed,
    curve,
    documents,
    plain_training,
    read_data,
    train,
    write_blend,
)
from touchstone_core.errors import Paused, TouchstoneError, UserError
from touchstone_core.formats.corpus import BLEND_FILE, Blend
from touchstone_core.models import read_model_shape
from touchstone_core.training.checkpoints import checkpoint_at, complete_checkpoints
from touchstone_core.training.resume import set_aside_checkpoints
from touchstone_pretrain.convert.export import ExportDiffers, export_checkpoint
from touchstone_pretrain.estimate import checkpoint_bytes, stage_memory
from touchstone_pretrain.model_config import read_pretrainable

pytestmark = pytest.mark.slow

LAYOUTS = {
    "one": (1, {}),
    "dp2": (2, {}),
    "tp2": (2, {"tensor_parallel": 2, "micro_batch_size": 2, "recompute_layers": 1}),
    "pp2": (2, {"pipeline_parallel": 2, "recompute_layers": "all"}),
    "tp2-pp2": (4, {"tensor_parallel": 2, "pipeline_parallel": 2}),
    "dp2-pp2": (4, {"pipeline_parallel": 2}),
    "dp2-tp2": (4, {"tensor_parallel": 2}),
}


@pytest.fixture(scope="module")
def reference(make_job):
    return cache(lambda kind: plain_training(make_job(kind)))


def in_layout(trained, kind, layout, **overrides):
    processes, settings = LAYOUTS[layout]
    return trained(kind, processes, **settings, **overrides)


def steps(job):
    return [checkpoint.step for checkpoint in complete_checkpoints(job.out)]


def exported(job):
    from safetensors.torch import load_file

    export_checkpoint(complete_checkpoints(job.out)[-1].folder, job.out / "model")
    return load_file(job.out / "model" / "model.safetensors")


def assert_follows(job, expected, tolerance=2e-5):
    for key in ("loss", "gradient_norm", "learning_rate", "validation_loss"):
        assert curve(job, key) == pytest.approx(expected[key], rel=tolerance), key
    by_source = [pytest.approx(each, rel=tolerance) for each in expected["by_source"]]
    assert curve(job, "validation_loss_by_source") == by_source


@pytest.mark.parametrize(
    ("kind", "layout"),
    [("tied", layout) for layout in LAYOUTS]
    + [("untied", layout) for layout in ("one", "dp2", "tp2", "pp2")]
    + [("qwen3", "tp2-pp2"), ("qwen3", "dp2"), ("llama", "tp2-pp2")],
)
def test_every_layout_trains_and_exports_as_plain_adamw_does(trained, reference, kind, layout):
    import torch

    job, (model, expected) = in_layout(trained, kind, layout), reference(kind)
    assert expected["validation_loss"][1] < expected["validation_loss"][0]
    assert max(expected["gradient_norm"]) > job.settings.max_gradient_norm
    assert_follows(job, expected)
    # Of a key bias, a part has no gradient but rounding noise, which Adam scales up.
    torch.testing.assert_close(exported(job), dict(model.named_parameters()), rtol=0, atol=1e-3)
    assert read_pretrainable(job.out / "model") == read_pretrainable(job.base)


@pytest.mark.parametrize(
    ("kind", "layout", "kernels"),
    [
        ("untied", "dp2", FAST),
        ("tied", "dp2-tp2", FAST),
        ("llama", "pp2", FAST),
        ("qwen3", "tp2-pp2", (*FAST, "transformer_engine", "engine_attention")),
        ("tied", "dp2-tp2", (*FAST, "transformer_engine")),
        ("tied", "tp2", ("transformer_engine",)),
    ],
)
def test_the_fast_paths_give_the_same_run(make_job, reference, copy_run, kind, layout, kernels):
    processes, settings = LAYOUTS[layout]
    job = make_job(kind, **{"micro_batch_size": 1 + (len(kernels) > len(FAST)), **settings})
    assert_follows(train(job, processes, partial(pretraining.use_kernels, *kernels)), reference(kind)[1])
    assert exported(job)
    without = train(copy_run(job, until=4, tensor_parallel=1, pipeline_parallel=1))
    assert_follows(without, reference(kind)[1])


def test_transformer_engine_is_refused_where_it_cannot_run(make_job):
    with pytest.raises(UserError, match="no GPU or no transformer_engine"):
        train(make_job(transformer_engine=True, precision="bf16"))


def test_apex_without_transformer_engine_changes_nothing(make_job, trained):
    job = train(make_job("tied"), 1, pretraining.install_apex)
    assert curve(job, "loss") == curve(trained("tied"), "loss")


def test_an_export_shows_attention_that_crosses_documents_even_in_bf16(make_job):
    job = train(make_job(steps=1, precision="bf16"), 1, pretraining.attend_across_documents)
    with pytest.raises(ExportDiffers):
        exported(job)


@pytest.mark.parametrize("kernels", [("compiled",), ("compiled", *FAST)])
def test_bf16_on_a_fast_path_stays_near_fp32(make_job, reference, kernels):
    job = make_job("tied", precision="bf16", tensor_parallel=2)
    train(job, 2, partial(pretraining.use_kernels, *kernels))
    assert_follows(job, reference("tied")[1], tolerance=2e-2)
    assert {str(tensor.dtype) for tensor in exported(job).values()} == {"torch.bfloat16"}
    assert json.loads((job.out / "model" / "config.json").read_text())["torch_dtype"] == "bfloat16"


@pytest.mark.parametrize(
    ("layout", "precision"), [("one", "fp32"), ("one", "bf16"), ("dp2", "bf16"), ("dp2-pp2", "fp32")]
)
def test_a_resumed_run_equals_an_unbroken_one_exactly(trained, copy_run, layout, precision):
    overrides = {"precision": precision} if precision == "bf16" else {}
    unbroken = in_layout(trained, "tied", layout, **overrides)
    resumed = train(copy_run(unbroken, until=4), LAYOUTS[layout][0])
    for key in ("loss", "gradient_norm", "learning_rate", "validation_loss"):
        assert curve(resumed, key) == curve(unbroken, key)
    speeds = curve(resumed, "tokens_per_second"), curve(unbroken, "tokens_per_second")
    assert speeds[0][:4] == speeds[1][:4] and speeds[0][4:] != speeds[1][4:]
    expected = exported(unbroken)
    assert all(tensor.equal(expected[name]) for name, tensor in exported(resumed).items())


@pytest.mark.parametrize(
    ("kind", "before", "after"),
    [
        ("tied", "dp2", "tp2-pp2"),
        ("tied", "dp2-tp2", "pp2"),
        ("untied", "pp2", "dp2"),
        ("untied", "tp2", "one"),
        ("qwen3", "tp2-pp2", "dp2"),
    ],
)
def test_a_run_resumes_under_another_layout(trained, reference, copy_run, kind, before, after):
    processes, settings = LAYOUTS[after]
    plain = {"tensor_parallel": 1, "pipeline_parallel": 1, "micro_batch_size": 1}
    job = copy_run(in_layout(trained, kind, before), until=4, **plain | settings)
    assert_follows(train(job, processes), reference(kind)[1])


def test_a_pause_in_mid_epoch_repeats_no_data(make_job, tmp_path):
    ten = [[token] * 31 + [0] for token in range(1, 11)]
    blend = write_blend(tmp_path / "blend", {"ten": (1.0, [ten], [])}, token_budget=3 * 10 * 32)
    unbroken, paused = (
        make_job(steps=None, global_batch_size=2, save_every=100).model_copy(update={"blend": blend})
        for _ in range(2)
    )
    firsts = [sequence[0] for batch in read_data(unbroken)[0] for sequence in batch]
    # The thirtieth sequence needs a label from a fourth epoch, so it is drawn from there.
    assert len(firsts) == 30 and Counter(firsts[:-1]) <= Counter([*range(1, 11)] * 3)
    for step in range(1, 5):
        with pytest.raises(Paused, match=f"saved step {step} of 15 and paused before its time limit"):
            train(paused.model_copy(update={"deadline": time.time()}))
    assert steps(paused) == [4]
    assert curve(train(paused), "loss") == curve(train(unbroken), "loss")
    assert curve(paused, "validation_loss") == []


def test_changed_tokens_are_refused_even_if_the_blend_file_is_the_same(trained, copy_run, tmp_path):
    job = copy_run(trained(), until=4)
    blend = shutil.copytree(job.blend, tmp_path / "blend")
    job = job.model_copy(update={"blend": blend})
    file = blend / "filings-0.bin"
    file.write_bytes(bytes(file.stat().st_size))
    with pytest.raises(UserError, match="no longer gives the batches"):
        train(job)
    file.write_bytes(bytes(8))
    with pytest.raises(UserError, match=r"filings-0\.bin does not hold the 117 tokens"):
        train(job, 2)


def cut(folder):
    (folder / "optimizer" / "__0_0.distcp").write_bytes(b"cut")


def flip_a_bit(folder):
    file = folder / "optimizer" / "__1_0.distcp"
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def lose_the_index(folder):
    (folder / "model" / ".metadata").unlink()


def leave_unfinished(folder):
    (folder / ".complete.json").unlink()


@pytest.mark.parametrize("damage", [cut, flip_a_bit, lose_the_index, leave_unfinished])
def test_a_damaged_last_checkpoint_falls_back_on_the_one_before(trained, copy_run, damage):
    unbroken = trained(processes=2)
    job = copy_run(unbroken)
    damage(checkpoint_at(job.out, 8).folder)
    assert curve(train(job, 2), "loss") == curve(unbroken, "loss")
    assert curve(job, "tokens_per_second")[:4] == curve(unbroken, "tokens_per_second")[:4]
    assert checkpoint_at(job.out, 8).damage() is None
    assert len(set_aside_checkpoints(job.out)) == (damage is not leave_unfinished)


def test_training_does_not_start_over_by_itself_when_no_checkpoint_is_intact(trained, copy_run):
    job = copy_run(trained(), until=4)
    cut(checkpoint_at(job.out, 4).folder)
    with pytest.raises(UserError, match=r"No checkpoint is intact: .*has 3 bytes"):
        train(job)
    assert steps(job) == [4]


def test_a_save_that_cannot_be_written_is_never_marked_and_loses_nothing(trained, copy_run):
    job = copy_run(trained(), until=4)
    with pytest.raises(TouchstoneError, match=r"could not be written; its disk has .* GB free"):
        train(job, 1, partial(pretraining.limit_file_size, 100_000))
    assert steps(job) == [4]
    assert curve(train(job), "loss") == curve(trained(), "loss")


@pytest.mark.parametrize("where", ["loss", "gradient"])
def test_a_nan_on_one_rank_stops_all_before_they_save(make_job, where):
    job = make_job(save_every=1, keep_last=1)
    with pytest.raises(TouchstoneError, match=f"The {where} is not finite at step 3"):
        train(job, 2, partial(pretraining.poison, 3, where))
    assert steps(job) == [2]
    assert all(tensor.isfinite().all() for tensor in exported(job).values())


def test_held_checkpoints_outlast_the_retention_rule(make_job):
    job = make_job(steps=3, save_every=2, keep_last=1, validate_every=2).model_copy(
        update={"holds": ["export"]}
    )
    assert steps(train(job)) == [2, 3]
    assert checkpoint_at(job.out, 2).holds == ["export"]
    assert len(curve(job, "validation_loss")) == 3


def test_a_crash_resumes_from_a_save_by_the_clock_which_is_neither_held_nor_kept(make_job, trained):
    job = make_job(save_every_minutes=1e-9).model_copy(update={"holds": ["export"]})
    with pytest.raises(TouchstoneError, match="not finite at step 7"):
        train(job, 1, partial(pretraining.poison, 7, "loss"))
    kept = [(each.step, each.temporary, each.holds) for each in complete_checkpoints(job.out)]
    assert kept == [(4, False, ["export"]), (6, True, [])]
    before = curve(job, "tokens_per_second")
    assert curve(train(changed(job, save_every_minutes=None)), "loss") == curve(trained(), "loss")
    assert curve(job, "tokens_per_second")[:6] == before and steps(job) == [4, 8]


def test_sources_are_blended_by_weight_from_any_number_of_files(make_job, tmp_path):
    low, high = range(1, 100), range(100, 250)
    many = [documents([3 + at % 5], at, low) for at in range(300)]
    held = documents([40, 3, 30], 0, high)
    parts = {"many": (0.8, many, [[[5, 0]]]), "few": (0.2, [documents([4], 0, high)], [held[:1], held[1:]])}
    job = make_job(steps=10, global_batch_size=5)
    job = job.model_copy(update={"blend": write_blend(tmp_path / "blend", parts)})
    batches, held_out = read_data(job)
    sequences = [sequence for batch in batches for sequence in batch]
    assert Counter(max(sequence) in low for sequence in sequences) == {True: 40, False: 10}
    # Less than an epoch of "many" is read, so no token of it comes more often than the files hold it.
    read = Counter(token for sequence in sequences if max(sequence) in low for token in sequence[:-1])
    assert read <= Counter(token for (document,) in many for token in document)
    assert held_out["many"] == [[5, 0]]
    assert sum(len(sequence) - 1 for sequence in held_out["few"]) == 40 + 3 + 30 - 1
    other_seed = read_data(job.model_copy(update={"seed": 2}))
    assert other_seed[0] != batches and other_seed[1] == held_out
    assert len(read_data(changed(job, validation_sequences=2))[1]["few"]) == 2


def test_a_proxy_repeats_a_shrunk_pool_and_is_validated_on_the_same_text(make_job, tmp_path):
    def job_with(name, weights, pool_share):
        parts = {
            "large": (weights[0], [documents([160] * 20, 1, range(1, 120))], [documents([50], 2)]),
            "small": (weights[1], [documents([640], 3, range(120, 250))], [documents([70], 4)]),
        }
        (tmp_path / name).mkdir()
        file = write_blend(tmp_path / name, parts) / BLEND_FILE
        Blend.load(file).model_copy(update={"pool_share": pool_share}).save(file)
        return make_job(steps=10).model_copy(update={"blend": file.parent})

    proxy = job_with("proxy", (0.5, 0.5), 0.2)
    batches, held_out = read_data(proxy)
    seen = Counter(tuple(sequence) for batch in batches for sequence in batch)
    # The target would draw 100 sequences of each: one pass over the large source, and five over the small.
    assert [times for sequence, times in seen.items() if max(sequence) < 120] == [1] * 20
    assert [times for sequence, times in seen.items() if max(sequence) >= 120] == [5] * 4
    assert read_data(job_with("other", (0.9, 0.1), 1))[1] == held_out
    assert job_with("whole", (0.5, 0.5), 1).identity() != proxy.identity()


@pytest.mark.parametrize(
    ("processes", "settings"),
    [
        (1, {"precision": "fp32"}),
        (2, {"precision": "bf16"}),
        (2, {"precision": "bf16", "tensor_parallel": 2}),
        (2, {"precision": "bf16", "pipeline_parallel": 2}),
    ],
)
def test_the_memory_estimate_matches_real_tensors(make_job, make_base, processes, settings):
    """Activations differ on a GPU, and are left to the rehearsal."""
    split = settings.get("tensor_parallel", 1) * settings.get("pipeline_parallel", 1)
    job = make_job(
        sequence_length=64, micro_batch_size=2, global_batch_size=2 * processes // split, **settings
    )
    job = job.model_copy(
        update={"base": make_base(hidden_size=128, intermediate_size=384, num_hidden_layers=4)}
    )
    shape, measured = read_model_shape(job.base), on_ranks(processes, pretraining.measure_step, job)
    stages = job.settings.pipeline_parallel
    for stage, real in enumerate(measured[:: processes // stages]):
        memory = stage_memory(job.settings, shape, processes, stage)
        assert (memory.weights, memory.gradients) == (real["weights"], real["gradients"])
        assert memory.optimizer == pytest.approx(real["optimizer"], rel=0.01)


def test_the_disk_estimate_matches_a_checkpoint(make_job, make_base):
    job = make_job(steps=1, precision="bf16")
    job = train(job.model_copy(update={"base": make_base(hidden_size=256, intermediate_size=768)}), 2)
    size = sum(file.stat().st_size for file in checkpoint_at(job.out, 1).folder.rglob("*"))
    assert checkpoint_bytes(job.settings, read_model_shape(job.base)) == pytest.approx(size, rel=0.03)


def test_attention_keeps_no_score_matrix_or_mask(make_job, tmp_path):
    length = 2048
    blend = write_blend(tmp_path / "blend", {"long": (1.0, [documents([3 * length], 0)], [])})
    job = make_job(sequence_length=length, global_batch_size=1).model_copy(update={"blend": blend})
    assert on_ranks(1, pretraining.measure_step, job)[0]["largest_kept"] < length * length


def test_the_cpu_patches_leave_transformers_rotary_frequencies_alone(make_base):
    assert on_ranks(1, pretraining.constructors_follow_the_default_device) == ["meta"] * 3
    assert on_ranks(1, pretraining.rotary_frequencies, make_base()) == pytest.approx(
        [1e6 ** (-at / 4) for at in range(4)]
    )
