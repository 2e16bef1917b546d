"""What the pretraining tests run on Megatron ranks, and the plain PyTorch training that they compare with."""

import random
from contextlib import contextmanager
from itertools import pairwise

from tests.support.megatron_ranks import on_ranks
from touchstone_core.formats.corpus import BLEND_FILE, Blend, BlendPart
from touchstone_core.training.log import read_log
from touchstone_pretrain.model_config import read_pretrainable

END = 0
FAST = ("chunked_loss", "packed_attention", "fused_rope", "fused_accumulation")


def documents(lengths, seed, tokens=range(1, 250)):
    """Each token mostly follows from the one before, so there is something to learn."""
    generator = random.Random(seed)
    starts = [generator.randrange(len(tokens)) for _ in lengths]
    return [
        [tokens[(start + at + (generator.random() < 0.1)) % len(tokens)] for at in range(length - 1)] + [END]
        for start, length in zip(starts, lengths, strict=True)
    ]


def write_blend(folder, parts, token_budget=1000):
    """`parts` maps a name to its weight, training files and validation files; a file is its documents."""
    on_ranks(1, _write_blend, folder, parts, token_budget)
    return folder


def _write_blend(folder, parts, token_budget):
    from touchstone_pretrain.check.random_inputs import write_token_file

    def files(stem, contents):
        return [write_token_file(folder, f"{stem}-{at}", content) for at, content in enumerate(contents)]

    written = [
        BlendPart(name=name, weight=weight, train=files(name, train), validation=files(f"{name}-held", held))
        for name, (weight, train, held) in parts.items()
    ]
    facts = {"end_of_document_id": END, "vocabulary_size": 250, "content": "first"}
    Blend(parts=written, token_budget=token_budget, **facts).save(folder / BLEND_FILE)


def changed(job, out=None, **settings):
    return job.model_copy(
        update={"out": out or job.out, "settings": job.settings.model_copy(update=settings)}
    )


def train(job, processes=1, *sabotage):
    """Each of `sabotage` is called on every rank first."""
    on_ranks(processes, _train, job, sabotage)
    return job


def _train(job, sabotage):
    from touchstone_pretrain.engine import loop

    for prepare in sabotage:
        prepare()
    loop.train(job)


def curve(job, key):
    return [value for record in read_log(job.out)[1] if (value := getattr(record, key)) is not None]


def offer_kernels(*names):
    """As a GPU would. They still have to pass their check."""
    import torch

    from tests.support import transformer_engine_stand_in
    from touchstone_pretrain.engine.kernels import choice, comparison, loss

    if "transformer_engine" in names:
        transformer_engine_stand_in.install()
    torch.ops.aten._flash_attention_forward = _masked_attention
    loss.LOSS_CHUNK_TOKENS = 12
    comparison.offered_kernels = lambda _: choice.Kernels.named(*names)


def use_kernels(*names):
    """Falling back would hide a fault, so here it fails the test."""
    from touchstone_pretrain.engine import loop

    def fail(_, warning):
        assert "C compiler" in warning, warning

    offer_kernels(*names)
    loop.warn_user = fail


def _masked_attention(query, key, value, bounds, key_bounds, longest, _, *, is_causal, **__):
    """What FlashAttention computes on packed rows. PyTorch has that kernel only for CUDA."""
    import torch

    assert bounds.equal(key_bounds) and bounds[-1] == len(query) and longest >= bounds.diff().max()
    document = torch.bucketize(torch.arange(len(query)), bounds, right=True)
    mask = document[:, None] == document
    heads = (each.transpose(0, 1) for each in (query, key, value))
    attend = torch.nn.functional.scaled_dot_product_attention
    return [attend(*heads, mask.tril() if is_causal else mask, enable_gqa=True).transpose(0, 1)]


def install_apex():
    """What Megatron chooses on import where it finds Apex and no Transformer Engine."""
    from megatron.core.fusions.fused_layer_norm import FusedLayerNorm
    from megatron.core.transformer import transformer_block

    transformer_block.LayerNormImpl = FusedLayerNorm


def attend_across_documents():
    from touchstone_pretrain.engine import model

    real = model.describe_documents
    model.describe_documents = lambda lengths, *rest, **options: real([sum(lengths)], *rest, **options)


def poison(step, where):
    """From `step` on, the last rank computes a NaN."""
    import torch

    from touchstone_pretrain.engine.trainer import Trainer

    real = Trainer.train_step

    def train_step(trainer, sequences):
        last = torch.distributed.get_rank() == torch.distributed.get_world_size() - 1
        norm = trainer.model.decoder.final_layernorm
        if trainer.step + 1 == step and last and where == "loss":
            norm.register_forward_hook(lambda _, __, output: output * torch.nan)
        if trainer.step + 1 == step and last and where == "gradient":
            norm.weight.register_hook(lambda gradient: gradient * torch.nan)
        return real(trainer, sequences)

    Trainer.train_step = train_step


def limit_file_size(size):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def read_data(job):
    """Each step's sequences, and the held-out ones by source. A sequence is its tokens and last label."""
    return on_ranks(1, _read_data, job)


def _read_data(job):
    from touchstone_pretrain.engine.data import Batches

    def plain(sequence):
        count = int(sequence.weights.sum())
        assert sequence.labels[: count - 1].tolist() == sequence.tokens[1:count].tolist()
        return [*sequence.tokens[:count].tolist(), int(sequence.labels[count - 1])]

    data, held_out = Batches(job), {}
    for name, sequence in data.held_out(0, 1)[0]:
        held_out.setdefault(name, []).append(plain(sequence))
    return [[plain(each) for each in data.batch(step)] for step in range(1, data.steps + 1)], held_out


def plain_loss(model, sequences):
    """The mean loss of a token when transformers reads each document alone."""
    import torch

    losses = []
    for sequence in sequences:
        cuts = sorted(
            {0, len(sequence) - 1, *(at + 1 for at, token in enumerate(sequence[:-1]) if token == END)}
        )
        for start, stop in pairwise(cuts):
            logits = model(torch.tensor([sequence[start:stop]])).logits[0]
            labels = torch.tensor(sequence[start + 1 : stop + 1])
            losses.append(torch.nn.functional.cross_entropy(logits, labels, reduction="none"))
    return torch.cat(losses).mean()


def plain_training(job):
    """The same run with transformers and PyTorch's AdamW. Returns the model and the curves."""
    import torch
    from transformers import AutoModelForCausalLM, get_cosine_schedule_with_warmup

    settings, (batches, held_out) = job.settings, read_data(job)
    model = AutoModelForCausalLM.from_pretrained(job.base, attn_implementation="eager")
    groups = [
        {"params": [each for each in model.parameters() if each.dim() == rank], "weight_decay": decay}
        for rank, decay in ((1, 0.0), (2, settings.weight_decay))
    ]
    optimizer = torch.optim.AdamW(groups, settings.learning_rate, (settings.adam_beta1, settings.adam_beta2))
    schedule = get_cosine_schedule_with_warmup(optimizer, settings.warmup_ratio * len(batches), len(batches))
    curves = {key: [] for key in ("loss", "gradient_norm", "learning_rate", "validation_loss", "by_source")}

    def validate():
        everything = [sequence for sequences in held_out.values() for sequence in sequences]
        curves["validation_loss"].append(plain_loss(model, everything).item())
        curves["by_source"].append({name: plain_loss(model, each).item() for name, each in held_out.items()})

    validate()
    for batch in batches:
        optimizer.zero_grad()
        (loss := plain_loss(model, batch)).backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), settings.max_gradient_norm)
        curves["loss"].append(loss.item())
        curves["gradient_norm"].append(norm.item())
        curves["learning_rate"].append(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
    validate()
    return model, curves


@contextmanager
def _kept_for_backward(model, sizes):
    """Collects the storages that autograd keeps, other than weights."""
    import torch

    weights = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}

    def pack(tensor):
        if (storage := tensor.untyped_storage()).data_ptr() not in weights:
            sizes[storage.data_ptr()] = storage.nbytes()
        return tensor

    def begin(*_):
        sizes.clear()
        hooks.__enter__()

    hooks = torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor)
    handles = [
        model.register_forward_pre_hook(begin),
        model.register_forward_hook(lambda *_: hooks.__exit__()),
    ]
    yield
    for handle in handles:
        handle.remove()


def measure_step(job):
    """On each rank: the bytes of real tensors in a step of one micro batch, and the largest that is kept."""
    from touchstone_pretrain.engine.data import Batches
    from touchstone_pretrain.engine.kernels.choice import Kernels
    from touchstone_pretrain.engine.trainer import Trainer
    from touchstone_pretrain.engine.world import from_all, model_parallel

    with model_parallel(job.settings, 0):
        trainer, kept = Trainer(read_pretrainable(job.base), job.settings, Kernels(), 2, job.base), {}
        with _kept_for_backward(trainer.model, kept):
            trainer.train_step(Batches(job).batch(1, trainer.replica, trainer.replicas))
        adam = trainer.optimizer.chained_optimizers[0].optimizer
        copies = sum(each.nbytes for each in adam.state) if job.settings.precision == "bf16" else 0
        moments = sum(state["exp_avg"].nbytes + state["exp_avg_sq"].nbytes for state in adam.state.values())
        measured = {
            "weights": sum(each.nbytes for each in trainer.model.parameters()),
            "gradients": sum(each.main_grad.nbytes for each in trainer.model.parameters()),
            "optimizer": copies + moments,
            "largest_kept": max(kept.values()),
        }
        return from_all(measured)


def rotary_frequencies(base):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(base).model.rotary_emb.inv_freq.tolist()


def constructors_follow_the_default_device():
    import torch

    with torch.device("meta"):
        return [make.device.type for make in (torch.zeros(1), torch.ones(1), torch.tensor(1))]
