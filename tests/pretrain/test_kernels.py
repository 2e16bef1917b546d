"""The fast paths on real Megatron ranks: their numbers, their check at start-up, and falling back."""

import json
import os
import sys
from collections import defaultdict
from functools import partial
from types import SimpleNamespace

import pytest

from tests.support.environment import touchstone
from tests.support.megatron_ranks import on_ranks
from tests.support.pretraining import FAST, curve, offer_kernels, train
from touchstone_core.errors import TouchstoneError, UserError
from touchstone_core.models import read_model_shape
from touchstone_core.training.worker import relay_warnings
from touchstone_pipeline.config.files import load_recipe
from touchstone_pipeline.stages.base_model import base_shape
from touchstone_pretrain.estimate import fullest_memory
from touchstone_pretrain.model_config import read_pretrainable
from touchstone_pretrain.throughput import megatron_flops

pytestmark = pytest.mark.slow


def spoil(fault):
    """Only on the last rank."""
    import torch

    from touchstone_pretrain.engine import patches
    from touchstone_pretrain.engine.kernels import attention, loss

    def refuse(*_, **__):
        raise RuntimeError("no kernel image is available")

    def overwrite(inputs, gradients, total):
        total.copy_(gradients.t() @ inputs)

    rotate, gradient = attention._rotate, loss._gradient
    faults = {
        "packed_attention": (attention, "_in_one_call", refuse),
        "fused_rope": (attention, "_rotate", lambda heads, cos, sin: rotate(heads, cos, -sin)),
        "fused_accumulation": (patches, "_add_weight_gradient", overwrite),
        "chunked_loss": (loss, "_gradient", lambda *arguments: gradient(*arguments) * torch.nan),
    }
    if torch.distributed.get_rank() == torch.distributed.get_world_size() - 1:
        setattr(*faults[fault])


def confirmed(job, *preparations):
    from touchstone_pretrain.engine.kernels.comparison import confirm_kernels
    from touchstone_pretrain.engine.world import from_all

    for prepare in preparations:
        prepare()
    warnings = []
    kernels = confirm_kernels(read_pretrainable(job.base), job.settings, warnings.append)
    return from_all(set(kernels.names)), warnings


@pytest.mark.parametrize("fault", FAST)
def test_a_fast_path_that_fails_on_one_rank_is_dropped_by_all_and_the_rest_are_kept(make_job, fault):
    preparations = partial(offer_kernels, *FAST), partial(spoil, fault)
    kept, [warning] = on_ranks(2, confirmed, make_job("qwen3", precision="bf16"), *preparations)
    assert kept == [set(FAST) - {fault}] * 2
    assert f"without the fast path '{fault}'" in warning


def spoil_attention(fault):
    import torch

    attend = torch.ops.aten._flash_attention_forward

    def spoilt(query, key, value, bounds, _, *rest, **options):
        match fault:
            case "two documents joined":
                bounds = torch.cat([bounds[:5], bounds[6:]]) if len(bounds) > 6 else bounds
            case "a weak key gradient":
                key.register_hook(lambda gradient: 0.9 * gradient)
            case "an illegal access":
                raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")
        return attend(query, key, value, bounds, bounds, len(query), len(query), **options)

    torch.ops.aten._flash_attention_forward = spoilt


def confirmed_with(job, fault):
    return on_ranks(
        1, confirmed, job, partial(offer_kernels, "packed_attention"), partial(spoil_attention, fault)
    )


@pytest.mark.parametrize(
    ("fault", "named"), [("two documents joined", "the loss"), ("a weak key gradient", "k_proj")]
)
def test_the_check_sees_small_faults_of_attention_through_bf16s_rounding(make_job, fault, named):
    [kept], [warning] = confirmed_with(make_job(precision="bf16", sequence_length=128), fault)
    assert not kept and named in warning


def test_a_fault_that_spoils_the_gpu_names_the_way_round_it(make_job):
    with pytest.raises(TouchstoneError, match=r"illegal memory access.*pretrain.fast_kernels"):
        confirmed_with(make_job(), "an illegal access")


def room_made(settings, shape, kernels, cards):
    from touchstone_pretrain.engine import memory
    from touchstone_pretrain.engine.kernels.choice import Kernels

    memory.dist, memory.from_all = SimpleNamespace(get_world_size=lambda: 32), lambda _: cards
    warnings = []
    return [
        memory.make_room(settings, shape, Kernels.named(*each), warnings.append) for each in kernels
    ], warnings


def test_the_7b_recipe_recomputes_just_enough_to_fit_after_a_fallback(make_base):
    settings, shape, a100 = load_recipe("touchstone-gpt-7b").pretrain, base_shape("Qwen/Qwen2-7B"), 79 * 2**30
    kernels = [("compiled", *FAST), ("compiled", "chunked_loss", "packed_attention"), FAST]
    (whole, lean, fallen), [warning] = on_ranks(1, room_made, settings, shape, kernels, [2 * a100, a100])
    assert whole == lean == settings
    fewer = fallen.model_copy(update={"recompute_layers": fallen.recompute_layers - 1})
    assert fullest_memory(fallen, shape, 32).total <= a100 < fullest_memory(fewer, shape, 32).total
    assert "needs about 82 GiB" in warning and fallen.identity(str) == settings.identity(str)


def hold_only(card):
    """A card on which a step fails unless it recomputes."""
    import torch

    from touchstone_pretrain.engine import memory
    from touchstone_pretrain.engine.trainer import Trainer

    def train_step(trainer, sequences, real=Trainer.train_step):
        if not trainer.model.config.recompute_num_layers:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return real(trainer, sequences)

    memory.card_memory, Trainer.train_step = lambda: card, train_step


def test_training_makes_room_after_a_fallback_and_else_explains_the_lack(make_job):
    job = make_job(precision="bf16", steps=1)
    plain = job.settings.model_copy(update={"fast_kernels": False, "recompute_layers": "all"})
    enough = fullest_memory(plain, read_model_shape(job.base), 1).total
    with pytest.raises(TouchstoneError, match=r"ran out of memory.*recompute_layers"):
        train(job, 1, partial(hold_only, enough - 1))
    assert curve(train(job, 1, partial(hold_only, enough)), "loss")


def test_a_run_that_falls_back_tells_the_user_and_trains_as_the_plain_path(make_job, trained, capsys):
    job = train(make_job(), 1, partial(offer_kernels, "fused_rope"), partial(spoil, "fused_rope"))
    assert curve(job, "loss") == curve(trained(), "loss")
    for times in (1, 0):
        relay_warnings(job.out)
        assert capsys.readouterr().err.count("Warning: Pretraining goes on without") == times


def install_broken_transformer_engine(folder):
    from touchstone_pretrain.engine.patches import hide_broken_transformer_engine

    (folder / "transformer_engine").mkdir(exist_ok=True)
    (folder / "transformer_engine" / "__init__.py").touch()
    (folder / "transformer_engine" / "pytorch.py").write_text("raise OSError('undefined symbol: _ZN3c10')")
    sys.path.insert(0, str(folder))
    hide_broken_transformer_engine.cache_clear()
    assert hide_broken_transformer_engine()
    with pytest.raises(ImportError):
        import transformer_engine  # noqa: F401


def test_a_transformer_engine_that_does_not_import_is_a_warning_or_if_demanded_a_refusal(make_job, tmp_path):
    install = partial(install_broken_transformer_engine, tmp_path)
    [warning] = on_ranks(1, confirmed, make_job(), install)[1]
    assert "DOES NOT IMPORT (OSError: undefined symbol" in warning
    assert on_ranks(1, confirmed, make_job(transformer_engine=False), install)[1] == []
    with pytest.raises(UserError, match="undefined symbol"):
        on_ranks(1, confirmed, make_job(transformer_engine=True), install)


def engine_attention_on(settings, cards):
    import torch

    from touchstone_pretrain.engine.kernels import choice

    choice.on_gpu, choice.gpt_layer_specs.HAVE_TE = lambda: True, True
    offered = []
    for capability, accepted in cards:
        torch.cuda.get_device_capability = partial(tuple, capability)
        utils = SimpleNamespace(FlashAttentionUtils=SimpleNamespace(is_installed=accepted))
        sys.modules["transformer_engine.pytorch.attention.dot_product_attention.utils"] = utils
        offered.append(choice.offered_kernels(settings).engine_attention)
    return offered


def test_transformer_engine_attends_on_hopper_or_with_a_flash_attn_that_it_accepts(make_job):
    cards = [((8, 0), False), ((8, 0), True), ((9, 0), False)]
    settings = make_job(precision="bf16").settings
    assert on_ranks(1, engine_attention_on, settings, cards) == [False, True, True]


def flops_by_megatron_lm(shape, lengths):
    from megatron.training.training import num_floating_point_operations

    class Arguments(defaultdict):
        __getattr__ = defaultdict.__getitem__

    arguments = Arguments(
        type(None),
        num_layers=shape.num_hidden_layers,
        hidden_size=shape.hidden_size,
        ffn_hidden_size=shape.intermediate_size,
        num_attention_heads=shape.num_attention_heads,
        num_query_groups=shape.num_key_value_heads,
        kv_channels=shape.head_size,
        padded_vocab_size=shape.vocab_size,
        seq_length=sum(lengths),
        group_query_attention=True,
        swiglu=True,
    )
    return num_floating_point_operations(
        arguments, 1, seqlen_squared_sum_in_batch=sum(n * n for n in lengths)
    )


def test_the_masked_count_of_flops_is_megatrons(make_job):
    shape, lengths = read_model_shape(make_job("qwen3").base), [3000, 1, 1095]
    assert megatron_flops(shape, lengths) == on_ranks(1, flops_by_megatron_lm, shape, lengths)


def moved_by_a_lone_rank(job):
    import torch

    from touchstone_pretrain.check.rank import alone_as_rank
    from touchstone_pretrain.engine.data import PackedSequence
    from touchstone_pretrain.engine.kernels.choice import Kernels
    from touchstone_pretrain.engine.patches import skip_weight_gathering
    from touchstone_pretrain.engine.trainer import Trainer
    from touchstone_pretrain.engine.world import model_parallel

    torch.distributed.destroy_process_group()
    torch.distributed.barrier = lambda: None
    skip_weight_gathering()
    tokens = torch.arange(33)
    with alone_as_rank(0, 4), model_parallel(job.settings, 0):
        trainer = Trainer(read_pretrainable(job.base), job.settings, Kernels(), 8, None)
        before = torch.cat([each.detach().flatten() for each in trainer.model.parameters()])
        for _ in range(3):
            trainer.train_step([PackedSequence(tokens[:-1], tokens[1:], torch.ones(32), [32])])
        moved = torch.cat([each.detach().flatten() for each in trainer.model.parameters()]) - before
    return float(moved.abs().max()), float((moved != 0).float().mean())


def test_a_lone_rank_updates_its_share_of_the_weights_and_spoils_no_other(make_job):
    largest, share = on_ranks(1, moved_by_a_lone_rank, make_job())
    assert largest < 0.01 and 0.1 < share <= 0.26


def test_check_gpu_plays_one_rank_of_many(tmp_path):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
    done = touchstone("check-gpu", "--as-rank-of", "32", "--json", cwd=tmp_path, env=environment)
    report = json.loads(done.stdout)
    checks = {name: check["value"] for name, check in report["checks"].items()}
    assert report["passed"] and report["device"] == "CPU" and "finds no GPU" in done.stderr
    assert 0 < checks["fast_gradient_difference"] < 0.1 and 0 < checks["fast_loss_difference"] < 0.05
    assert min(checks["long_tokens_per_second"], checks["short_tokens_per_second"]) > 0
    assert checks["short_megatron_mfu"] is None and not list(tmp_path.iterdir())


@pytest.mark.gpu
def test_every_fast_path_passes_on_a_gpu():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    small = "--model", "Qwen/Qwen3-0.6B", "--set", "sequence_length=1024", "--set", "global_batch_size=64"
    report = json.loads(touchstone("check-gpu", "--as-rank-of", "32", *small, "--json").stdout)
    assert report["passed"] and {"compiled", *FAST} <= set(report["kernels"])
