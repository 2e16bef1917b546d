"""`touchstone mixture` from the design to the recommendation, on losses whose truth is known."""

import json
import shlex
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner

from tests.support.runs import SMALL, set_flags
from tests.support.slurm_cluster import slurm_cluster  # noqa: F401
from touchstone_core.errors import StageFailed, TouchstoneError, UserError
from touchstone_core.formats.corpus import Blend, SourceCount
from touchstone_core.store.fingerprint import FileDigests
from touchstone_data_prep.corpus.blend import BlendSettings, part_repeats, part_weights
from touchstone_data_prep.corpus.layout import Part
from touchstone_data_prep.corpus.settings import CorpusSettings
from touchstone_pipeline.cli import touchstone
from touchstone_pipeline.config.files import load_recipe
from touchstone_pipeline.mixture import measure
from touchstone_pipeline.mixture.design import Space, space_of
from touchstone_pipeline.mixture.measure import Blends
from touchstone_pipeline.mixture.result import Proxy, conclude
from touchstone_pipeline.run.folder import runs_in
from touchstone_pipeline.run.resolve import resolve_run
from touchstone_pipeline.stages.pretrain import PretrainStage

SIZES = {("finance", "en"): 600, ("finance", "zh"): 300, ("general", "en"): 60, ("general", "zh"): 40}
PARTS = [
    Part(
        count=SourceCount(
            source=f"{domain}-{language}",
            domain=domain,
            language=language,
            documents=1,
            tokens=tokens,
            validation_documents=1,
            validation_tokens=9,
        ),
        train=[],
        validation=[],
    )
    for (domain, language), tokens in SIZES.items()
]
SOURCES = [part.count.source for part in PARTS]
GENERAL = Space((0.02, 0.8), [], {}, {})
SPACES = [
    GENERAL,
    Space((0.02, 0.8), ["en", "zh"], {}, {}),
    Space(None, [], {name: [name] for name in SOURCES}, dict.fromkeys(SOURCES, 1.0)),
]


def made_up_losses(general_share):
    return {"finance": 3 - 0.3 * np.log(1 - general_share), "general": 3 - 0.2 * np.log(general_share + 0.02)}


def general_share(blend):
    weights = part_weights(BlendSettings(**blend), PARTS)
    return sum(weight for name, weight in weights.items() if name.startswith("general"))


def designed(space, runs):
    points = space.points(runs)
    blends = list(map(space.settings, points))
    return points, [Proxy(name="", blend=each, losses=made_up_losses(general_share(each))) for each in blends]


@pytest.mark.parametrize("space", SPACES, ids=["general", "languages", "sources"])
def test_the_recommendation_keeps_the_limit_and_the_repeat_cap(space):
    target = BlendSettings(token_budget=1000, max_repeats=3)
    chosen = conclude(Blends(space, target, PARTS), *designed(space, 16), 0.05, 3.2).recommendation
    blend = BlendSettings(token_budget=1000, **chosen.blend)
    assert max(part_repeats(blend, PARTS, part_weights(blend, PARTS)).values()) <= 3
    assert 3.28 < made_up_losses(general_share(chosen.blend))["general"] <= 3.2 * 1.05


def test_the_fit_sees_that_general_text_stands_in_for_finance_text_of_its_language():
    blends = Blends(SPACES[1], BlendSettings(), PARTS)
    points, proxies = designed(SPACES[1], 30)
    for proxy in proxies:
        own, other = blends.mixture(proxy.blend)[0][:4].reshape(2, 2)
        proxy.losses["finance"] = np.mean((own + 0.8 * other) ** -0.2)
    assert conclude(blends, points, proxies, 0.5, None).explained["finance"] > 0.99


def test_a_limit_that_only_too_many_repeats_would_keep_is_refused():
    blends = Blends(GENERAL, BlendSettings(token_budget=1000, max_repeats=1.2), PARTS)
    result = conclude(blends, *designed(GENERAL, 12), 0.05, 3.2)
    assert not result.recommendation and "Raise --limit" in result.refusal


def test_shuffled_losses_are_refused():
    blends, random = Blends(GENERAL, BlendSettings(), PARTS), np.random.default_rng(0)
    points, proxies = designed(GENERAL, 12)
    for _ in range(40):
        order = random.permutation(12)
        shuffled = [
            each.model_copy(update={"losses": proxies[at].losses})
            for each, at in zip(proxies, order, strict=True)
        ]
        result = conclude(blends, points, shuffled, 0.5, None)
        assert not result.recommendation and "left out" in result.refusal


@pytest.mark.parametrize(("noise", "recommends"), [(0.002, True), (0.02, False)])
def test_general_loss_that_is_only_noise_is_refused_unless_far_within_the_limit(noise, recommends):
    points, proxies = designed(GENERAL, 12)
    for proxy, error in zip(proxies, np.random.default_rng(0).normal(0, noise, 12), strict=True):
        proxy.losses["general"] = 3 + error
    result = conclude(Blends(GENERAL, BlendSettings(), PARTS), points, proxies, 0.02, None)
    assert result.explained["general"] < 0.5 and bool(result.recommendation) == recommends


def test_a_source_that_cleaning_emptied_is_named_and_can_be_left_out(tmp_path):
    for name in (*SOURCES, "scans"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "text.txt").write_text("text")
    corpus, target = CorpusSettings(paths=[tmp_path]), BlendSettings(source_weights={"*-zh": 2})

    def blends(*patterns):
        return Blends(space_of(corpus, target, ["sources"], (0.02, 0.8), patterns), target, PARTS)

    with pytest.raises(UserError, match="no text of scans"):
        blends().check(blends().space.points(12))
    named = blends("finance-*")
    named.check(named.space.points(12))
    assert named.space.settings(np.ones(1))["source_weights"] == {"*-zh": 2, "finance-en": 4, "finance-zh": 8}


@pytest.mark.parametrize("patterns", [[], ["finance-zh"], ["*-en"]])
def test_the_design_allows_for_every_cell_of_the_corpus(tmp_path, patterns):
    for name in SOURCES:
        (tmp_path / f"{name}.txt").write_text("text")
    corpus = CorpusSettings(sources={name: {"path": tmp_path / f"{name}.txt"} for name in SOURCES})
    space = space_of(corpus, BlendSettings(), ["general", "sources"], (0.02, 0.8), patterns)
    assert space.possible_cells == Blends(space, BlendSettings(), PARTS).cells


def test_a_source_counts_by_its_size_and_not_by_its_held_out_text(monkeypatch):
    by_source = {part.name: loss for part, loss in zip(PARTS, (1, 4, 2, 7), strict=True)}
    monkeypatch.setattr(measure, "_counts", lambda *_: {"last_validation_loss_by_source": by_source})
    assert measure.held_out_losses(None, PARTS) == pytest.approx({"finance": 2, "general": 4})


def test_failed_proxies_are_counted_and_their_blends_are_not_recommended():
    blends = Blends(GENERAL, BlendSettings(), PARTS)
    points, proxies = designed(GENERAL, 12)
    lowest_first = sorted(proxies, key=lambda proxy: proxy.blend["general_share"])
    for proxy in lowest_first[:3]:
        proxy.losses = {}
    result = conclude(blends, points, proxies, 0.5, None)
    assert result.failed == 3 and result.recommendation.at_edge
    assert result.recommendation.blend == lowest_first[3].blend
    for proxy in lowest_first[:5]:
        proxy.losses = {}
    assert conclude(blends, points, proxies, 0.5, None).refusal == "7 proxies finished, and the fit needs 8."


def invoke(*arguments):
    return CliRunner().invoke(touchstone, list(map(str, arguments)), catch_exceptions=False).stdout


def test_a_dry_run_costs_the_7b_recipes_proxies_without_any_file(tmp_path):
    flags = ["--proxy", "Qwen/Qwen2-0.5B", "--tokens", "1B", "--out", tmp_path / "run", "--submit"]
    plan = json.loads(invoke("mixture", "touchstone-gpt-7b", *flags, "--dry-run", "--json"))
    shares = sorted(each["blend"]["general_share"] for each in plan["proxies"])
    assert (len({*shares}), shares[0], shares[-1]) == (12, 0.02, 0.8)
    assert plan["each"]["steps"] == 10**9 // (4096 * 1024)
    assert 0 < plan["gpu_hours"] < plan["target_gpu_hours"] / 50 and not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("proxy", "tokens", "warning"),
    [("1M", "1B", "beside its embeddings"), ("20M", "100M", "only 23 steps"), ("20M", "1B", "")],
)
def test_proxies_too_small_or_short_for_the_7b_recipe_are_warned_of(tmp_path, proxy, tokens, warning):
    flags = ["--proxy", proxy, "--tokens", tokens, "--out", str(tmp_path), "--submit", "--dry-run"]
    said = CliRunner().invoke(touchstone, ["mixture", "touchstone-gpt-7b", *flags], catch_exceptions=False)
    assert warning in said.stderr and bool(said.stderr) == bool(warning)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--tokens many", "such as 500M"),
        ("--tokens 1B", "more than the target's 30,720"),
        ("--tokens 100", "less than one step of 1,024"),
        ("--runs 5", "needs 8 or more"),
        ("--limit nan", "from 0 to 1"),
        ("--general-range 0.5 0.1", "lower share first"),
        ("--source finance-en", "without --over sources"),
        ("--over sources --source finanse-en", "Did you mean 'finance-en'"),
        ("--over sources --source finance-* --source *-en", "finance-en twice"),
        ("--proxy-set blend.token_budget=5", "proxies may differ"),
        ("--proxy 20M", "Use --proxy tiny"),
        ("--set pretrain=null", "no blend to choose"),
    ],
)
def test_mistakes_are_named(flags, message):
    with pytest.raises(UserError, match=message):
        invoke("mixture", SMALL, "--proxy", "tiny", "--tokens", "4k", "--dry-run", *flags.split())


@pytest.mark.slow
def test_a_study_resumes_counts_failures_and_hands_its_corpus_to_the_target(
    tmp_path, tiny_model, monkeypatch
):
    """The first proxy is trained by Megatron. The others' losses are made up around its real ones."""
    real_train, real, trained = PretrainStage.train, {}, []

    def train(stage, run, *arguments):
        trained.append(run.recipe.name)
        if len(trained) == 2:
            raise StageFailed("pretrain", "a node died", tmp_path)
        real.update(real or real_train(stage, run, *arguments))
        losses = made_up_losses(run.recipe.blend.general_share)
        by_source = {name: losses[name.split("-")[0]] for name in real["last_validation_loss_by_source"]}
        return real | {"last_validation_loss_by_source": by_source}

    monkeypatch.setattr(PretrainStage, "train", train)
    own = [f"model.base={tiny_model}", "local.cpu_processes=1", "corpus.shards=1", "corpus.workers=1"]
    own += ["pretrain.steps=120", "blend.max_repeats=99"]
    command = ["mixture", SMALL, "--proxy", "100k", "--tokens", "12k", "--out", tmp_path, *set_flags(*own)]

    first = json.loads(invoke(*command, "--json"))
    assert first["failed"] == 1 and "a node died" in first["proxies"][1]["failure"]
    assert first["reference"] == "best blend"
    assert (tmp_path / "mixture-general" / "mixture.png").read_bytes().startswith(b"\x89PNG")
    proxies = runs_in(tmp_path / "mixture-general")
    assert len({run.path("corpus") for run in proxies}) == 1
    rows = json.loads(invoke("status", tmp_path / "mixture-general", "--json"))["stages"]
    assert [row["stage"] for row in rows if row["state"] != "completed"] == ["pretrain"]
    blend = Blend.load(proxies[0].path("blend") / "blend.json")
    for part in blend.parts:
        in_target = 120 * 1024 * part.weight / sum(file.tokens for file in part.train)
        assert real["epochs"][part.name] == pytest.approx(in_target, rel=0.25)

    printed = invoke(*command)
    assert trained[12:] == [trained[1]] and "0 of 12 proxies failed" in printed
    _, verb, config, _, out, *flags = shlex.split(printed.partition("Next: ")[2])
    assert (verb, out) == ("run", str(tmp_path))
    assert json.loads(invoke("plan", config, *flags, "--json"))["stages"]["pretrain"]["steps"] == 120

    target = resolve_run(load_recipe(config, flags[1::2]), tmp_path, tmp_path, FileDigests())
    assert target.finished("corpus") and target.finished("data") and not target.finished("blend")
    assert target.recipe.blend.general_share == pytest.approx(
        first["recommendation"]["blend"]["general_share"], abs=0.02
    )

    with pytest.raises(TouchstoneError, match=r"Nothing is recommended\. 0 proxies finished"):
        invoke(*command, "--runs", "9", "--set", "seed=100", "--fit-only")
    assert len(trained) == 13 and not (tmp_path / "mixture-general" / "mixture.png").exists()


@pytest.mark.slow
def test_slurm_gets_one_corpus_and_no_evaluations(tmp_path, slurm_cluster):  # noqa: F811
    # The jobs are queued, and never start.
    slurm_cluster.run("scontrol", "update", "PartitionName=gpu", "State=DOWN")
    flags = ["--proxy", "tiny", "--tokens", "4k", "--runs", 8]
    command = ["mixture", SMALL, *flags, "--out", tmp_path, "--submit"]
    jobs = json.loads(invoke(*command, "--json"))["jobs"]
    stages = Counter(job["name"].partition("-")[0] for job in jobs)
    assert stages == {"model": 1, "data": 1, "corpus": 6, "blend": 8, "pretrain": 8}
    again = json.loads(invoke(*command, "--json"))["jobs"]
    assert [job["job_id"] for job in again] == [job["job_id"] for job in jobs]
