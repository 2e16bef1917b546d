"""The transformers engine against plain `generate` and plain forward passes, one row at a time."""

import random

import pytest

from touchstone_core.errors import TouchstoneError, UserError
from touchstone_eval.backends.local.engine import Continuation, EngineSpec, Generation
from touchstone_eval.prompts.question import Sampling

pytestmark = pytest.mark.slow

STOP_IDS = [1, 2, 3]
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 64}
GROUPED = {"num_key_value_heads": 2, "intermediate_size": 64, "head_dim": 8}
# The architecture, its config, and whether it can be run over a prefix tree.
ARCHITECTURES = [
    ("qwen2", GROUPED, True),
    ("llama", GROUPED, True),
    ("gpt2", {}, True),
    ("gpt_neox", {"intermediate_size": 64}, True),
    ("mistral", {**GROUPED, "sliding_window": 30}, True),
    ("qwen2_moe", {**GROUPED, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16,
                   "shared_expert_intermediate_size": 16}, True),
    ("bloom", {}, False),
    ("mamba", {"state_size": 4}, False),
    ("lfm2", {**GROUPED, "layer_types": ["conv", "full_attention"]}, False),
]  # fmt: skip


def build(architecture="qwen2", config=GROUPED):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig

    torch.manual_seed(0)
    # Wide weights make every token of the context matter to the next one.
    config = AutoConfig.for_model(architecture, **SIZES, **config, initializer_range=0.3)
    model = AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    model.generation_config = GenerationConfig()
    return model


def engine_for(model, **spec):
    from touchstone_eval.backends.hf.engine import TransformersEngine

    fixed = {"weights": "", "tokenizer": "", "dtype": "float32", "stop_ids": STOP_IDS, "context_tokens": 1024}
    return TransformersEngine(EngineSpec(**fixed, **spec), model)


def branching_prompts(seed, count):
    """Prompts of 3 to 200 tokens: some share a start, one is repeated, one is the start of another."""
    draw = random.Random(seed)
    prompts = [draw.choices(range(4, 64), k=length) for length in (3, 40, 200)]
    prompts += [prompts[1], prompts[1][:17]]
    while len(prompts) < count:
        stem = draw.choice(prompts)
        prompts.append(stem[: draw.randint(0, len(stem))] + draw.choices(range(4, 64), k=draw.randint(2, 20)))
    return prompts


def plain_reply(model, job):
    import torch

    ids = torch.tensor([job.ids])
    options = {"max_new_tokens": job.max_new_tokens, "eos_token_id": STOP_IDS, "pad_token_id": 0}
    return model.generate(ids, attention_mask=torch.ones_like(ids), **options)[0, len(job.ids) :].tolist()


def plain_likelihood(model, job):
    import torch

    labels = torch.tensor([[-100] * job.start + job.ids[job.start :]])
    return -model(torch.tensor([job.ids]), labels=labels).loss.item() * (len(job.ids) - job.start)


def collect(steps):
    pairs = sorted(pair for step in steps for pair in step.items())
    assert [index for index, _ in pairs] == list(range(len(pairs)))
    return [result for _, result in pairs]


@pytest.mark.parametrize(
    ("architecture", "config", "as_tree"), ARCHITECTURES, ids=[a[0] for a in ARCHITECTURES]
)
def test_each_architecture_matches_one_row_at_a_time(architecture, config, as_tree):
    model = build(architecture, config)
    engine = engine_for(model)
    assert (engine.obstacle is None) == as_tree, engine.obstacle
    prompts = branching_prompts(0, 10)
    jobs = [Generation(ids, 6) for ids in prompts]
    expected = [plain_reply(model, job) for job in jobs]
    assert len(set(map(tuple, expected))) > 4
    assert collect(engine.generate(jobs)) == expected
    scored = [Continuation(ids, start) for ids in prompts[:6] for start in (1, len(ids) - 1)]
    assert collect(engine.score(scored)) == pytest.approx(
        [plain_likelihood(model, job) for job in scored], rel=1e-4
    )


@pytest.fixture(scope="module")
def workload():
    model = build()
    draw = random.Random(1)
    jobs = [Generation(ids, draw.choice([1, 2, 20])) for ids in branching_prompts(1, 60)]
    expected = [plain_reply(model, job) for job in jobs]
    assert any(len(reply) < job.max_new_tokens for job, reply in zip(jobs, expected, strict=True))
    return model, jobs, expected


@pytest.mark.parametrize("batch_tokens", [1, 300, 10_000])
def test_the_batch_size_changes_no_reply(workload, batch_tokens):
    model, jobs, expected = workload
    assert collect(engine_for(model, batch_tokens=batch_tokens).generate(jobs)) == expected


def test_shared_tokens_and_finished_rows_are_not_computed(workload):
    model, jobs, expected = workload
    engine, embedded, predicted = engine_for(model), [], []
    with (
        model.get_input_embeddings().register_forward_hook(lambda _, ids, out: embedded.append(out.shape[1])),
        model.lm_head.register_forward_hook(lambda _, states, out: predicted.append(out.shape[1])),
    ):
        collect(engine.generate(jobs))
    prefixes = {tuple(job.ids[:end]) for job in jobs for end in range(1, len(job.ids) + 1)}
    later_tokens = sum(len(reply) - 1 for reply in expected)
    assert sum(embedded) == len(prefixes) + later_tokens
    assert sum(predicted) == len({tuple(job.ids) for job in jobs}) + later_tokens


@pytest.mark.parametrize("sampled", [False, True])
def test_long_replies_take_fewer_steps_than_tokens_and_are_the_same(monkeypatch, sampled):
    model, steps = build(), []
    # Weak attention lets a reply fall into loops, and out of them.
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight.mul_(0.03)
    model.lm_head.weight[STOP_IDS] = 0
    jobs = [
        Generation(ids, 60 + 9 * row, (), Sampling(0.2, 1, row) if sampled else None)
        for row, ids in enumerate(branching_prompts(2, 8))
    ]
    engine = engine_for(model)
    with model.lm_head.register_forward_hook(lambda _, states, out: steps.append(out.shape[1])):
        replies = collect(engine.generate(jobs))
    assert len(steps) < max(map(len, replies)), "no guess was right"
    assert sum(steps) > sum(map(len, replies)), "no guess was wrong"
    engine.obstacle = "the test says so"
    assert replies == (
        collect(engine.generate(jobs)) if sampled else [plain_reply(model, job) for job in jobs]
    )


def test_a_rows_samples_read_its_prompt_once():
    model, embedded = build(), []
    engine, prompt = engine_for(model), branching_prompts(0, 5)[2]
    with model.get_input_embeddings().register_forward_hook(
        lambda _, ids, out: embedded.append(out.shape[1])
    ):
        replies = collect(engine.generate([Generation(prompt, 4, (), Sampling(1, 1, n)) for n in range(8)]))
    assert sum(embedded) == len(prompt) + sum(len(reply) - 1 for reply in replies)


def test_running_out_of_memory_halves_the_batch_and_loses_no_reply(workload, capsys):
    import torch

    model, jobs, expected = workload
    engine = engine_for(model)

    def hold_twelve_rows(module, states, logits):
        if logits.shape[1] > 12:
            raise torch.OutOfMemoryError("CUDA out of memory")

    with model.lm_head.register_forward_hook(hold_twelve_rows):
        assert collect(engine.generate(jobs)) == expected
    assert "Out of memory" in capsys.readouterr().err

    with (
        model.lm_head.register_forward_hook(lambda *_: torch.empty(1 << 60, dtype=torch.uint8)),
        pytest.raises(UserError, match="Lower context_tokens"),
    ):
        collect(engine.generate(jobs))


def test_the_trial_catches_a_model_that_mixes_neighbouring_tokens():
    model = build()
    model.model.layers[0].mlp.register_forward_hook(lambda _, states, out: out.cumsum(1))
    assert "trial" in engine_for(model).obstacle


def test_bfloat16_also_runs_over_the_tree(workload):
    import torch

    engine = engine_for(build().to(torch.bfloat16))
    assert engine.obstacle is None
    model, jobs, _ = workload
    scored = [Continuation(job.ids, 1) for job in jobs[:3]]
    assert collect(engine.score(scored)) == pytest.approx(
        [plain_likelihood(model, job) for job in scored], rel=0.02
    )


def test_diverged_weights_are_an_error_and_not_a_wrong_answer():
    model = build()
    model.model.norm.weight[0] = float("nan")
    with pytest.raises(TouchstoneError, match="not finite"):
        collect(engine_for(model).generate([Generation([5, 6], 2)]))
