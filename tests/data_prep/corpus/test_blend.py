import shutil

import pytest

from tests.support.corpus import chinese, english, read_ids, write_files
from touchstone_core.errors import UserError
from touchstone_core.formats.corpus import Blend
from touchstone_data_prep.corpus.blend import BlendSettings, build_blend
from touchstone_data_prep.corpus.build import build_corpus
from touchstone_data_prep.corpus.settings import CorpusSettings


@pytest.fixture(scope="module")
def corpus(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("blend")
    given = {
        "finance/filings/a.jsonl": [english(seed) for seed in range(30)],
        "finance/news/a.jsonl": [chinese(seed) for seed in range(10)] + [english(99)],
        "general/a.jsonl": [english(seed) for seed in range(30, 40)],
    }
    settings = CorpusSettings(paths=[write_files(folder / "in", given)], shards=1)
    build_corpus(settings, tokenizer=tokenizer, data=None, out=folder / "corpus")
    return folder / "corpus"


@pytest.fixture
def blend(corpus, tmp_path):
    def run(**settings):
        build_blend(BlendSettings.checked(settings, "blend"), corpus=corpus, out=tmp_path)
        return Blend.load(tmp_path / "blend.json")

    return run


def weights(blend):
    return {part.name: part.weight for part in blend.parts}


def test_the_default_is_one_pass_over_everything(blend, tmp_path):
    made = blend()
    for part in made.parts:
        tokens = sum(len(ids) for file in part.train for ids in read_ids(tmp_path / file.prefix))
        assert part.weight * made.token_budget == pytest.approx(tokens)
    assert sum(weights(made).values()) == pytest.approx(1)


def test_a_proxy_keeps_the_weights_and_shrinks_the_pools_with_the_budget(blend):
    whole = blend(general_share=0.5, token_budget=40_000)
    proxy = blend(general_share=0.5, token_budget=40_000, proxy_tokens=10_000)
    assert (whole.pool_share, proxy.pool_share, proxy.token_budget) == (1, 0.25, 10_000)
    assert proxy.parts == whole.parts
    with pytest.raises(UserError, match="more than the whole budget of 40,000"):
        blend(token_budget=40_000, proxy_tokens=40_001)


def test_domain_and_language_shares_hold_together(blend):
    found = weights(blend(general_share=0.2, language_shares={"zh": 0.5}))
    assert found["general:en"] == pytest.approx(0.2) and found["finance/news:zh"] == pytest.approx(0.5)
    assert found["finance/filings:en"] + found["finance/news:en"] == pytest.approx(0.3)


def test_a_share_of_nothing_leaves_validation_text(blend):
    made = blend(general_share=0, language_shares={"en": 1, "zh": 0})
    unused = [part for part in made.parts if not part.weight]
    assert [part.name for part in unused if part.validation] == ["finance/news:zh", "general:en"]
    assert made.token_budget == sum(file.tokens for part in made.parts if part.weight for file in part.train)


def test_a_source_s_name_counts_before_a_pattern(blend):
    before, after = weights(blend()), weights(blend(source_weights={"finance/news": 3, "finance/*": 0}))
    assert after["finance/filings:en"] == 0
    ratios = [each["finance/news:zh"] / each["general:en"] for each in (before, after)]
    assert ratios[1] == pytest.approx(3 * ratios[0])


def test_a_source_that_repeats_too_often_is_named(blend, capsys):
    budget = blend().token_budget
    assert not capsys.readouterr().err
    blend(token_budget=2 * budget, general_share=0.9)
    warning = capsys.readouterr().err
    assert "repeats general:en" in warning and "finance" not in warning


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"source_weights": {"finance/new": 2}}, "Did you mean 'finance/news'"),
        ({"source_weights": {"*": 0}}, "nothing to train on"),
        ({"source_weights": {"general": 0}, "general_share": 0.3}, "30% to general text"),
        ({"language_shares": {"en": 0.5, "zh": 0.4}}, "10% to the remaining text"),
        ({"language_shares": {"en": 0.8, "zh": 0.4}}, "more than 1"),
        ({"language_shares": {"zh": 0.6}, "general_share": 0.6}, "No blend fits both"),
        ({"language_shares": {"zh": 1}, "general_share": 1}, "No blend fits both"),
    ],
)
def test_an_impossible_blend_is_refused(blend, settings, problem):
    with pytest.raises(UserError, match=problem):
        blend(**settings)


def test_a_truncated_token_file_is_refused(corpus, tmp_path):
    shutil.copytree(corpus, tmp_path / "copy")
    next((tmp_path / "copy").rglob("*.bin")).write_bytes(b"12")
    with pytest.raises(UserError, match=r"\.bin is missing or is not"):
        build_blend(BlendSettings(), corpus=tmp_path / "copy", out=tmp_path)
