import json
import random
from itertools import combinations_with_replacement

import numpy as np
import pytest

from tests.support.corpus import card_of, chinese, drops_of, english, read_texts
from touchstone_data_prep.corpus.decontaminate.ngrams import fold
from touchstone_data_prep.corpus.dedup import duplicates
from touchstone_data_prep.corpus.dedup.signatures import SIGNATURE, is_near_copy, signature

REPORT = (
    "报告期内，公司坚持以客户为中心，持续加大研发投入，主营业务保持稳定增长。全年实现营业收入{}亿元，"
    "同比增长{}%；归属于股东的净利润为{}亿元。公司进一步优化产品结构，高端产品的销售占比明显提高，"
    "海外市场的开拓也取得积极进展。面对原材料价格波动，公司通过集中采购和工艺改进有效控制了成本。"
    "董事会认为，行业需求仍将稳步回升，但竞争日趋激烈，汇率变化和贸易环境带来的不确定性不容忽视。"
    "下一年度，公司将继续完善治理结构，加强应收账款管理，保持合理的负债水平，并在兼顾长远发展的前提下，"
    "以稳定的现金分红回报全体股东。独立董事对上述事项发表了同意的意见，监事会审核后也未提出异议，"
    "相关议案尚需提交年度股东大会审议通过。"
)


def test_a_chinese_report_is_kept_and_its_copy_with_one_character_changed_is_not(build, tokenizer):
    report = REPORT.format(38.6, 12.4, 4.27)
    out = build(
        {"a/report.txt": report, "b/changed.txt": report.replace("激烈", "剧烈"), "c/same.md": report}
    )
    assert len(report) >= 300 and read_texts(out, tokenizer) == [report]
    assert {drop.reason: drop.examples for drop in card_of(out).drops} == {
        "exact duplicate": ["c/same.md: repeats a/report.txt"],
        "near duplicate": ["b/changed.txt: repeats a/report.txt"],
    }


def test_reports_on_one_template_are_kept_unless_their_figures_agree(build, tokenizer):
    reports = [REPORT.format(30 + n / 10, n + 0.25, 4.27) for n in range(60)]
    filings = [f"{english(1, 600)} Sales were {sales} million in 2020." for sales in (12, 15)]
    reprints = [f"2021年3月4日 09:30 转载\n{report}" for report in reports[::7]]
    out = build({"a.jsonl": [REPORT.format("", "", ""), *reports, *filings], "b.jsonl": reprints}, shards=2)
    assert read_texts(out, tokenizer) == [*filings, REPORT.format("", "", ""), *reports]


def test_one_figure_tells_notices_apart(build):
    notices = [f"{chinese(1)}本次分红{amount}万元。" for amount in range(300)]
    assert drops_of(build({"a.jsonl": [chinese(1), *notices]})) == {}


def test_a_long_report_may_differ_in_a_few_figures_but_not_in_a_fifth(build):
    def report(changed):
        return " ".join(
            f"{english(row, 24)} It was {row + (row < changed) / 2 + 0.25}." for row in range(400)
        )

    out = build({"a.txt": report(0), "b.txt": report(2), "c.txt": report(80)})
    assert [drop.examples for drop in card_of(out).drops] == [["b.txt: repeats a.txt"]]


def test_without_a_similarity_only_exact_copies_go(build):
    texts = [english(1), english(1), english(1) + " Updated."]
    assert drops_of(build({"a.jsonl": texts}, near_duplicate_similarity=None)) == {"exact duplicate": 1}


def test_copies_are_found_across_shards_runs_and_passes(build, monkeypatch, tokenizer):
    monkeypatch.setattr(duplicates, "_DOCUMENTS_PER_RUN", 40)
    monkeypatch.setattr(duplicates, "_KEYS_PER_PASS", 1000)
    monkeypatch.setattr(duplicates, "_PAIRS_AT_ONCE", 7)
    monkeypatch.setattr(duplicates, "_KEYS_PER_INDEX_ENTRY", 4)
    originals = [english(seed, 360) for seed in range(150)]
    out = build(
        {"a.jsonl": originals, "b.jsonl": [text.upper() + " The end." for text in originals]}, shards=3
    )
    assert read_texts(out, tokenizer) == originals
    dropped = map(json.loads, (out / "dropped.jsonl").read_text().splitlines())
    assert [(row["location"], row["detail"]) for row in dropped] == [
        (f"b.jsonl, line {line}", f"repeats a.jsonl, line {line}") for line in range(1, 151)
    ]


def test_a_range_of_keys_is_read_whole_wherever_the_index_falls(monkeypatch, tmp_path):
    monkeypatch.setattr(duplicates, "_KEYS_PER_INDEX_ENTRY", 3)
    keys = [1, 1, 1, 1, 1, 2, 5, 5, 5, 5, 2**63 + 1, 2**64 - 1, 2**64 - 1]
    rows = np.array([keys, range(13), range(13, 26)], dtype=np.uint64)
    duplicates._save_sorted(tmp_path / "keys", rows)
    for low, high in combinations_with_replacement([0, 1, 2, 3, 5, 2**63, 2**63 + 1, 2**64 - 1], 2):
        expected = rows[:, [low <= key <= high for key in keys]]
        assert duplicates._keys_between([tmp_path / "keys"], low, high).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("first", "second", "is_copy"),
    [
        ("1/4 to 1/2 percent", "1/2 to 3/4 percent", False),
        ("growth of 5.2%", "growth of -5.2%", False),
        ("1,204 and 77", "(1,204) and 77", False),
        ("5 million", "5 billion", False),
        ("每10股派3元", "每10股派10元", False),
        ("罚款五百万元", "罚款三千万元", False),
        ("税率为百分之五", "税率为百分之十五", False),
        ("Sales rose 5% to 1,200.", "Up 5% to 1200: sales rose 5% to 1,200.", True),
        ("甲公司(600747)", "甲公司 600747", True),
        ("增长（５）万元", "增长(5)万元", True),
    ],
)
def test_what_counts_as_another_figure(first, second, is_copy):
    earlier, later = (
        np.frombuffer(signature(f"{english(1, 600)} {end}"), SIGNATURE) for end in (first, second)
    )
    assert is_near_copy(later, earlier, 0.8).tolist() == [is_copy]


def test_signatures_estimate_the_true_jaccard_similarity():
    def windows(text):
        letters = fold(text)
        return {letters[at : at + 24] for at in range(len(letters) - 23)}

    errors = []
    for seed in range(60):
        text = chinese(seed, 600) if seed % 2 else english(seed, 300)
        changed = list(text)
        for at in random.Random(seed).sample(range(len(text)), seed // 2):
            changed[at] = "q"
        pair = (text, "".join(changed))
        ours, theirs = (np.frombuffer(signature(each), SIGNATURE)["wording"] for each in pair)
        first, second = map(windows, pair)
        errors.append((ours == theirs).mean() - len(first & second) / len(first | second))
    # 128 independent hashes would give a standard deviation of up to 0.044.
    assert abs(np.mean(errors)) < 0.015 and np.std(errors) < 0.05
