import pytest

from tests.support.config_reference import PAGE, reference
from tests.support.environment import touchstone
from touchstone_core.errors import UserError
from touchstone_pipeline.config.files import built_in, load_recipe


@pytest.mark.parametrize("name", built_in("recipes"))
def test_every_built_in_recipe_loads_and_survives_being_stored(name):
    recipe = load_recipe(name)
    assert recipe.name == name
    assert type(recipe).checked(recipe.model_dump(mode="json"), "stored") == recipe


@pytest.mark.parametrize("name", ["touchstone-gpt-7b", "touchstone-gpt-7b-public", "qwen3-8b", "qwen2-0.5b"])
def test_large_recipes_ask_every_checkpoint_the_general_sample_alike(name):
    recipe = load_recipe(name)
    base, tuned = (recipe.evaluation(tuned=tuned) for tuned in (False, True))
    assert recipe.hooks.checkpoints == "all" and base != tuned
    assert (base.general.tasks, base.general.size(base)) == (["general"], 1000)
    assert base.general.asking(base) == tuned.general.asking(tuned)
    assert load_recipe(name, edition=2).eval.general is None


def test_the_7b_recipe_has_the_papers_values():
    recipe = load_recipe("touchstone-gpt-7b")
    for stage in (recipe.pretrain, recipe.sft):
        assert (stage.learning_rate, stage.warmup_ratio, stage.precision) == (1e-5, 0.1, "bf16")
    assert (recipe.blend.token_budget, recipe.sft.zero_stage) == (10**11, 1)
    for stage in ("pretrain", "sft"):
        given = recipe.cluster.resources(stage)
        assert (given.nodes, given.gpus_per_node) == (4, 8)


def test_a_file_inherits_through_two_levels_and_set_wins(tmp_path):
    (tmp_path / "parent.yaml").write_text("extends: quickstart\npretrain: {steps: 5, weight_decay: 0}\n")
    (tmp_path / "my run.yaml").write_text("extends: parent.yaml\npretrain: {steps: 6}\nsft: null\nseed: 1\n")
    recipe = load_recipe(str(tmp_path / "my run.yaml"), ["seed=2"])
    assert (recipe.name, recipe.seed, recipe.sft) == ("my_run", 2, None)
    assert (recipe.pretrain.steps, recipe.pretrain.weight_decay, recipe.pretrain.sequence_length) == (
        6,
        0,
        128,
    )


def test_a_named_cluster_replaces_the_inherited_one_and_keys_amend_it(tmp_path):
    (tmp_path / "site.yaml").write_text("account: lab\n")
    (tmp_path / "named.yaml").write_text("extends: touchstone-gpt-7b\ncluster: site.yaml\n")
    (tmp_path / "amended.yaml").write_text("extends: touchstone-gpt-7b\ncluster: {account: lab}\n")
    named = load_recipe(str(tmp_path / "named.yaml")).cluster
    amended = load_recipe(str(tmp_path / "amended.yaml")).cluster
    assert (named.account, named.resources("pretrain").nodes) == ("lab", 1)
    assert (amended.account, amended.resources("pretrain").nodes) == ("lab", 4)


@pytest.mark.parametrize(
    ("config", "overrides", "message"),
    [
        ("quickstrat", [], "Did you mean 'quickstart'"),
        ("quickstart", ["pretrain.step=3"], "unknown key 'pretrain.step'. Did you mean 'steps'"),
        ("quickstart", ["sft.learning_rate=high"], "'sft.learning_rate' is 'high'"),
        ("quickstart", ["hooks.untuned.shot=3"], "hooks.untuned: unknown key 'shot'"),
        ("quickstart", ["eval.template=plain"], "another template than it was tuned with"),
        ("quickstart", ["model.template=chatlm"], "model.template"),
        ("quickstart", [f"eval.api.extra_body.key=sk-{'x' * 30}"], "seems to hold a key"),
        ("quickstart", [f"model.base=hf_{'x' * 34}"], "'model' seems to hold a key"),
        ("quickstart", ["cluster=a100"], "a100-4x8"),
    ],
)
def test_a_mistake_is_refused_by_name(config, overrides, message):
    with pytest.raises(UserError, match=message):
        load_recipe(config, overrides)


def test_a_circle_of_extends_is_refused(tmp_path):
    (tmp_path / "a.yaml").write_text("extends: b.yaml")
    (tmp_path / "b.yaml").write_text("extends: a.yaml")
    with pytest.raises(UserError, match="extends itself"):
        load_recipe(str(tmp_path / "a.yaml"))


def test_the_key_reference_is_current():
    assert PAGE.read_text() == reference(), "run: python -m tests.support.config_reference"


def test_a_printed_built_in_is_the_same_config(tmp_path):
    (tmp_path / "quickstart.yaml").write_text(touchstone("show", "quickstart").stdout)
    assert load_recipe(str(tmp_path / "quickstart.yaml")) == load_recipe("quickstart")
    assert "a100-4x8" in touchstone("show", "a100", expect=2).stderr


def test_sampling_applies_to_tuned_models_where_the_others_choose_by_likelihood():
    recipe = load_recipe("touchstone-gpt-7b", ["eval.temperature=0.6", "eval.samples=4", "eval.thinking=on"])
    assert recipe.evaluation(tuned=True).samples == 4
    assert recipe.evaluation(tuned=False) == load_recipe("touchstone-gpt-7b").evaluation(tuned=False)
