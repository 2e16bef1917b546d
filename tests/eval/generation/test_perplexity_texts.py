"""Choosing the held-out documents."""

import pytest

from touchstone_core.errors import UserError
from touchstone_core.store.atomic import write_jsonl
from touchstone_eval.runner.perplexity import sample_texts
from touchstone_eval.settings import PerplexitySettings


def test_each_groups_sample_depends_on_the_seed_and_not_on_the_order(tmp_path):
    rows = [{"text": f"Report {n}", "domain": ("finance", "general")[n % 2]} for n in range(40)]

    def sample(rows, seed=0):
        write_jsonl(tmp_path / "held-out.jsonl", rows)
        return sample_texts(PerplexitySettings(texts=[tmp_path], documents=5), seed)

    assert {group: len(texts) for group, texts in sample(rows).items()} == {
        ("finance", "en"): 5,
        ("general", "en"): 5,
    }
    assert sample(rows) == sample(rows[::-1]) != sample(rows, seed=1)


def test_a_group_is_one_however_it_is_typed_and_blank_documents_are_counted(tmp_path, capsys):
    path = tmp_path / "held-out.csv"
    path.write_text(
        "Text;Domain\r\n央行降息; Finance\r\n利润增长;ｆｉｎａｎｃｅ\r\n;finance\r\n", encoding="gb18030"
    )
    [(group, texts)] = sample_texts(PerplexitySettings(texts=[path]), 0).items()
    assert (group, set(texts)) == (("finance", "zh"), {"央行降息", "利润增长"})
    assert "leaves out: 1" in capsys.readouterr().err


def test_a_folder_without_text_is_refused(tmp_path):
    with pytest.raises(UserError, match="no text to measure"):
        sample_texts(PerplexitySettings(texts=[tmp_path]), 0)
