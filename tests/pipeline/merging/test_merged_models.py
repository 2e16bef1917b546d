"""mergekit's results against each method's formula, and the stage that chooses among them."""

import json
import shutil

import pytest

from tests.support.old_transformers import assert_same_in_old_transformers
from tests.support.runs import SMALL, record_run
from touchstone_core.errors import UserError
from touchstone_core.formats.corpus import LEAKS_FILE, Leaks
from touchstone_core.formats.rows import load_rows
from touchstone_core.store.fingerprint import FileDigests
from touchstone_core.store.manifest import write_manifest
from touchstone_core.training.launch import Launch
from touchstone_eval.replies import REPLIES_FILE, read_replies
from touchstone_eval.results import load_scored
from touchstone_pipeline.checkpoint_eval.evaluate import evaluate_by_name
from touchstone_pipeline.config.files import load_recipe
from touchstone_pipeline.merging.settings import MergeSettings
from touchstone_pipeline.packaged import SAMPLE
from touchstone_pipeline.run.execute import run_stage
from touchstone_pipeline.run.outputs import publish
from touchstone_pipeline.run.resolve import resolve_run
from touchstone_pipeline.stages.merge import STAGE

pytestmark = pytest.mark.slow

EMBEDDINGS, OUTPUT = "model.embed_tokens.weight", "lm_head.weight"


def tensors(model):
    from safetensors.torch import load_file

    return load_file(model / "model.safetensors")


def edit(file, **values):
    file.write_text(json.dumps(json.loads(file.read_text()) | values))


def tuned(base, out, seed, change=lambda weights: weights, **config):
    """A copy in which every weight has moved a little."""
    import torch
    from safetensors.torch import save_file

    draw = torch.Generator().manual_seed(seed)
    moved = {
        name: each + 0.005 * torch.randn(each.shape, generator=draw) for name, each in tensors(base).items()
    }
    shutil.copytree(base, out)
    save_file(change(moved), out / "model.safetensors", metadata={"format": "pt"})
    edit(out / "config.json", **config)
    return out


def merged(models, out, weight, **settings):
    from touchstone_pipeline.merging.weights import write_merged

    settings = MergeSettings(**settings, instruct="it" if len(models) == 3 else None)
    write_merged(settings, weight, models, out, chat_from=models[-1])
    return tensors(out)


def ties(differences, density):
    """Yadav et al. 2023: trim each, elect a sign, and take the mean of those that have it."""
    import torch

    least = [each.abs().flatten().topk(int(density * each.numel())).values[-1] for each in differences]
    trimmed = torch.stack(
        [each * (each.abs() >= edge) for each, edge in zip(differences, least, strict=True)]
    )
    agreeing = (trimmed.sign() == trimmed.sum(0).sign()) & (trimmed != 0)
    return (trimmed * agreeing).sum(0) / agreeing.sum(0).clamp(min=1)


FORMULAS = [
    ({"method": "linear"}, 2, lambda base, own: base + 0.3 * (own - base)),
    ({"method": "instruct"}, 3, lambda base, own, it: own + 0.3 * (it - base)),
    ({"method": "ties", "density": 0.25}, 2, lambda base, own: base + 0.3 * ties([own - base], 0.25)),
    ({"method": "ties"}, 3, lambda base, own, it: base + 0.3 * ties([own - base, it - base], 0.5)),
]


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "qwen2"},
        {"model_type": "qwen3", "head_dim": 32, "tie_word_embeddings": False},
        {"model_type": "llama", "attention_bias": True},
    ],
    ids=lambda config: config["model_type"],
)
def test_each_method_gives_its_formula_for_every_tensor(config, make_tiny_model, tmp_path, monkeypatch):
    import torch

    base = make_tiny_model(**config)
    monkeypatch.chdir(tmp_path)
    models = [
        base,
        *(tuned(base, tmp_path / f"lr=1e+{seed}@x", seed).relative_to(tmp_path) for seed in (1, 2)),
    ]
    parts = [tensors(model) for model in models]
    for settings, count, formula in FORMULAS:
        found = merged(models[:count], tmp_path / "out", 0.3, **settings)
        expected = {name: formula(*(part[name] for part in parts[:count])) for name in parts[0]}
        torch.testing.assert_close(found, expected, rtol=0, atol=2e-7)


def test_bf16_is_rounded_once_and_untied_or_padded_embeddings_keep_their_rows(tiny_model, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    def untied_and_longer(weights):
        rows = torch.cat([weights[EMBEDDINGS], torch.ones(8, 64)])
        return {name: each.bfloat16() for name, each in (weights | {EMBEDDINGS: rows, OUTPUT: -rows}).items()}

    def padded(weights):
        return weights | {EMBEDDINGS: torch.cat([weights[EMBEDDINGS], torch.zeros(64, 64)])}

    trained = tuned(
        tiny_model, tmp_path / "a", 1, untied_and_longer, vocab_size=392, tie_word_embeddings=False
    )
    instruct = tuned(tiny_model, tmp_path / "b", 2, padded, vocab_size=448)
    found = merged([tiny_model, trained, instruct], tmp_path / "out", 0.5, method="instruct")
    difference = tensors(instruct)[EMBEDDINGS][:384] - tensors(tiny_model)[EMBEDDINGS]
    for name in (EMBEDDINGS, OUTPUT):
        own = tensors(trained)[name]
        expected = torch.cat([(own[:384].float() + 0.5 * difference).bfloat16(), own[384:]])
        assert (found[name] == expected).float().mean() > 0.999
        torch.testing.assert_close(found[name], expected)
    assert torch.equal(
        AutoModelForCausalLM.from_pretrained(tmp_path / "out").lm_head.weight.bfloat16(), found[OUTPUT]
    )


def test_models_in_unlike_bf16_shards_give_one_that_transformers_loads(tiny_model, tmp_path, monkeypatch):
    import torch
    from transformers import AutoModelForCausalLM

    from touchstone_pipeline.checkpoint_eval.model_copies import copy_model
    from touchstone_pipeline.merging import kinship, weights

    def loaded(folder):
        return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)

    models = [tmp_path / name for name in ("base", "trained", "instruct")]
    for seed, folder in enumerate(models):
        whole = tuned(tiny_model, tmp_path / str(seed), seed)
        loaded(whole).save_pretrained(folder, max_shard_size=50_000 + 20_000 * seed)
    kinship.check_weights(models[0], models[2])
    monkeypatch.setattr(weights, "SHARD_BYTES", 60_000)
    settings = MergeSettings(method="instruct", instruct="it")
    weights.write_merged(settings, 0.5, models, tmp_path / "out", chat_from=tiny_model)
    copy_model(tmp_path / "out", tmp_path / "copy")
    assert all(len(list(folder.glob("*.safetensors"))) > 1 for folder in (*models, tmp_path / "copy"))
    base, own, instruct = (loaded(folder).float().state_dict() for folder in models)
    expected = {name: (own[name] + 0.5 * (instruct[name] - base[name])).bfloat16() for name in base}
    torch.testing.assert_close(loaded(tmp_path / "copy").state_dict(), expected, rtol=0, atol=0)


def test_a_tensor_that_another_model_lacks_is_refused(tiny_model, tmp_path):
    trained = tuned(
        tiny_model, tmp_path / "a", 1, lambda weights: weights | {"extra": weights[EMBEDDINGS] + 1}
    )
    with pytest.raises(UserError, match="has no tensor extra"):
        merged([tiny_model, trained], tmp_path / "out", 0.5)
    assert not (tmp_path / "out").exists()


def run_after_training(base, folder, last_stage, *overrides):
    """A run whose training is done: `last_stage` has left a model."""
    raw = folder / "raw"
    shutil.copytree(SAMPLE / "benchmark" / "fpb", raw / "fpb")
    for part in ("dev", "test"):
        (raw / "mmlu" / part).mkdir(parents=True)
        rows = "".join(f"What is {part} {n} doubled?,{n},{2 * n},none,all,B\n" for n in range(1, 5))
        (raw / "mmlu" / part / f"algebra_{part}.csv").write_text(rows)
    common = [f"model.base={base}", f"data.raw={raw}", "eval.tasks=[fpb]", "eval.max_new_tokens=2"]
    recipe = load_recipe(SMALL, [*common, "wandb.mode=disabled", *overrides])
    run = resolve_run(recipe, folder / "run", folder / "run", FileDigests())
    record_run(run)
    for name in ("model", "data"):
        run_stage(run, name, Launch())
    for name in (stage.name for stage in recipe.stage_types[2:-1]):
        write_manifest(run.path(name), name, run.stages[name].key, run.stages[name].inputs, {}, {})
    tuned(base, run.path(last_stage) / "model", 1)
    return run


def test_a_stopped_stage_goes_on_and_its_choice_is_the_runs_model(tiny_model, tmp_path, monkeypatch):
    import torch

    from touchstone_pipeline.merging import trials

    run = run_after_training(
        tiny_model,
        tmp_path,
        "sft",
        "pretrain=null",
        "merge.weights=[0.25, 0.5, 0.75]",
        "merge.max_general_loss=0.02",
    )
    leaked = load_rows(run.data, "fpb", "eval")[0].id
    Leaks(rows={"fpb": [leaked]}).save(run.path("mix") / LEAKS_FILE)
    out, written, write = run.path("merge"), [], trials.write_merged

    def write_or_die(settings, weight, *arguments, **options):
        assert len(list(out.glob("candidates/*"))) <= 1
        written.append(weight)
        if written == [0.25, 0.5, 0.75]:
            raise KeyboardInterrupt
        write(settings, weight, *arguments, **options)

    monkeypatch.setattr(trials, "write_merged", write_or_die)
    with pytest.raises(KeyboardInterrupt):
        trials.merge(run)
    finished = {file: file.stat().st_mtime_ns for file in out.glob("trials/*/trial.json")}
    assert sorted(file.parent.name for file in finished) == ["base", "unmerged", "weight-0.25", "weight-0.5"]
    trials.merge(run)
    assert written == [0.25, 0.5, 0.75, 0.75]
    run_stage(run, "merge", Launch())
    assert finished == {file: file.stat().st_mtime_ns for file in finished}
    assert not (out / "candidates").exists()

    for file in out.glob(f"trials/*/scores/fpb/{REPLIES_FILE}"):
        assert read_replies(file)[0].row_ids == [row.id for row in load_rows(run.data, "fpb", "validation")]
    trade_off = STAGE.trade_off(run)
    assert len({trial.bits_per_byte for trial in trade_off.trials}) == 5
    evaluate_by_name(run, "merge-1")
    assert publish(run).final == "merge-1"
    base, own = tensors(tiny_model), tensors(run.path("sft") / "model")
    expected = {name: base[name].lerp(own[name], trade_off.weight) for name in base}
    torch.testing.assert_close(tensors(run.folder / "model"), expected)
    assert [row.id for row in load_scored(run.folder / "eval" / "final", "fpb") if row.leaked] == [leaked]
    assert len((run.folder / "tables" / "merge.csv").read_text().splitlines()) == 1 + 5
    assert f"weight {trade_off.weight:g}" in (run.folder / "model" / "README.md").read_text()


def test_a_pretrained_model_becomes_a_chat_model_with_the_instruct_models_template(tiny_model, tmp_path):
    from touchstone_core.training.checkpoints import checkpoint_at
    from touchstone_pipeline.merging import trials

    instruct = tuned(tiny_model, tmp_path / "instruct", 2, eos_token_id=2)
    template = instruct / "chat_template.jinja"
    template.write_text("Be brief." + template.read_text())
    edit(instruct / "generation_config.json", eos_token_id=[2, 7])
    flags = ["sft=null", "eval.template=plain", "merge.method=instruct", f"merge.instruct={instruct}"]
    run = run_after_training(tiny_model, tmp_path, "export", *flags, "merge.weights=[0.5, 1]")
    trials.merge(run)

    def asked(trial):
        header, replies = read_replies(run.path("merge") / "trials" / trial / "scores/fpb" / REPLIES_FILE)
        return header.settings["template"], replies[0].prompt_tokens

    assert asked("weight-0.5") == asked("instruct")
    assert (asked("instruct")[0], asked("unmerged")[0]) == ("tokenizer", "plain")
    assert [trial.asked_otherwise for trial in STAGE.trade_off(run).trials] == [False, True, False, False]
    model = checkpoint_at(run.path("merge"), 1).folder
    assert (model / template.name).read_text().startswith("Be brief.")
    assert json.loads((model / "generation_config.json").read_text())["eos_token_id"] == [2, 7, 0]
    assert_same_in_old_transformers([model])
    template.write_text("changed")
    with pytest.raises(UserError, match="has changed since this run was started"):
        trials.merge(run)


def test_an_instruct_model_from_another_run_passes_on_its_leaks(tiny_model, tmp_path, monkeypatch):
    from touchstone_pipeline.merging import trials

    other = run_after_training(tiny_model, tmp_path / "other", "sft", "pretrain=null", "merge.weights=1")
    leaked = load_rows(other.data, "fpb", "eval")[1].id
    Leaks(rows={"fpb": [leaked]}).save(other.path("mix") / LEAKS_FILE)
    flags = ["sft=null", "merge.method=instruct", f"merge.instruct={other.path('sft') / 'model'}"]
    run = run_after_training(tiny_model, tmp_path / "own", "export", *flags, "merge.weights=1")
    monkeypatch.setattr(STAGE, "_merge_in_child", lambda run, launch: trials.merge(run))
    run_stage(run, "merge", Launch())
    evaluate_by_name(run, "merge-1")
    assert publish(run).chat_tuned
    assert [row.id for row in load_scored(run.folder / "eval" / "final", "fpb") if row.leaked] == [leaked]
    card = (run.folder / "model" / "README.md").read_text()
    assert "The Instruct model is the sft model of the run" in card and str(tmp_path) not in card
