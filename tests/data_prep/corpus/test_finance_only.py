import json
import random

import pytest

from tests.support.corpus import card_of, chinese, contents, drops_of, english, read_texts, write_task
from touchstone_core.errors import UserError
from touchstone_data_prep.corpus.build import run_phase
from touchstone_data_prep.corpus.finance import training
from touchstone_data_prep.corpus.settings import CorpusSettings

_WORDS = "the of and to in river bird song garden rain poem hill child bread window winter painter boat moss"


def prose(seed):
    return " ".join(random.Random(seed).choices(_WORDS.split(), k=100)) + "."


FILES = {
    "filings/a.jsonl": [english(seed) for seed in range(8)],
    "news/a.jsonl": [english(seed) for seed in range(8, 16)],
    "general/a.jsonl": [prose(seed) for seed in range(8)],
}
CRAWL = [prose(50), english(50), chinese(50), english(51), prose(51)]


@pytest.fixture
def crawl(tmp_path):
    return {"general-crawl": {"path": tmp_path / "in/crawl.jsonl", "finance_only": True}}


def test_a_crawl_keeps_its_finance_text_and_other_sources_keep_all(build, crawl, tokenizer):
    out = build(FILES | {"crawl.jsonl": CRAWL}, sources=crawl, shards=2)
    others = [text for texts in FILES.values() for text in texts]
    assert sorted(read_texts(out, tokenizer)) == sorted([*others, english(50), english(51)])
    assert drops_of(out) == {"not finance": 2, "no classifier for its language": 1}
    card = card_of(out)
    assert {count.source: count.domain for count in card.sources}["general-crawl"] == "finance"
    assert [(each.source, each.kept, each.held_out_whole) for each in card.classifiers["en"].sources] == [
        ("filings", 8, True),
        ("news", 8, True),
        ("general", 0, False),
    ]
    [warning] = card.warnings
    assert "1 documents unjudged" in warning
    assert "Precision 1.00 and recall 1.00" in (out / "data-card.md").read_text()
    assert contents(out) == contents(build({}, sources=crawl, shards=2, out="again"))


def test_a_source_with_the_wrong_domain_shows_in_the_card(build, crawl):
    files = FILES | {"crawl.jsonl": CRAWL[:2], "poems/a.jsonl": [prose(seed) for seed in range(20, 28)]}
    card = card_of(build(files, sources=crawl))
    assert "recall of 0.67" in card.warnings[0]
    assert card.classifiers["en"].examples["finance, wrongly dropped"][0].startswith("poems/a.jsonl, line 1:")


def test_it_is_never_trained_on_evaluation_rows(build, crawl, monkeypatch, tmp_path):
    row = "Zanzibar Holdings swung to a narrow quarterly loss after writing down its shipping arm."
    seen, real = [], training.features
    monkeypatch.setattr(training, "features", lambda found: (seen.append(found[0].text), real(found))[1])
    files = FILES | {"crawl.jsonl": CRAWL, "news/b.txt": f"{english(70)} {row}"}
    build(files, sources=crawl, data=write_task(tmp_path / "data", "fpb", eval=[row]))
    assert english(70) in seen and not any("Zanzibar" in text for text in seen)


def test_it_needs_both_domains_to_learn_from(build, crawl):
    with pytest.raises(UserError, match="finance and as many general documents"):
        build({"crawl.jsonl": CRAWL, "filings/a.jsonl": FILES["filings/a.jsonl"]}, sources=crawl)


@pytest.mark.slow
def test_whole_real_sources_held_out(shared_data, tmp_path, tokenizer):
    (tmp_path / "crawl.txt").write_text(english(1))
    sources = {"crawl": {"path": tmp_path / "crawl.txt", "finance_only": True}}
    settings = CorpusSettings(paths=[shared_data / "corpus"], sources=sources)
    run_phase(settings, "prepare", 0, tokenizer=tokenizer, data=None, out=tmp_path / "out")
    tests = json.loads((tmp_path / "out/corpus-work/plan.json").read_text())["classifiers"]
    assert list(tests) == ["en", "zh"]
    for test in tests.values():
        assert all(source["held_out_whole"] for source in test["sources"])
        assert min(test["precision"], test["recall"]) >= 0.9
