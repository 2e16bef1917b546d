import json
import re
from collections import Counter

import pytest

from tests.support.corpus import card_of, drops_of, read_texts
from touchstone_core.formats.rows import load_rows
from touchstone_data_prep.corpus.build import build_corpus, corpus_counts
from touchstone_data_prep.corpus.settings import CorpusSettings
from touchstone_data_prep.corpus.tokenize.tokenizer import export_tokenizer
from touchstone_eval.importer.stage import import_data


def letters(text):
    return re.sub("[^a-z0-9]", "", text.lower())


@pytest.mark.slow
def test_the_whole_real_corpus(shared_data, tmp_path):
    data, out, tokenizer = tmp_path / "data", tmp_path / "out", tmp_path / "tokenizer.json"
    import_data(shared_data / "benchmark", data, tasks=["fomc", "finfe"])
    export_tokenizer(shared_data / "qwen2/Qwen2-7B", None, tokenizer)
    settings = CorpusSettings(paths=[shared_data / "corpus"], workers=1, end_of_document="<|endoftext|>")
    build_corpus(settings, tokenizer=tokenizer, data=data, out=out)
    card, counts = card_of(out), corpus_counts(out)
    texts = read_texts(out, tokenizer) + read_texts(out, tokenizer, "validation")

    assert len(set(texts)) == len(texts) == card.documents_read - counts["dropped"]
    kept = Counter()
    for each in card.sources:
        assert each.source.startswith(f"{each.domain}-{each.language}")
        kept[each.source.split("/")[-1]] += each.documents + each.validation_documents
    # What the data's own notes say: one document a file, two empty speeches and two repeated minutes.
    expected = {
        "prospectuses": 3,
        "annual-reports": 3,
        "pboc-reports": 81,
        "sec-10k-json": 31,
        "general-zh": 2104,
    }
    expected |= {"fomc-press-csv": 14, "fomc-press-pdf": 4, "fed-speeches-txt": 178, "fomc-minutes": 92}
    assert {name: kept[name] for name in expected} == expected
    assert [item.location[-19:] for item in card.set_aside] == ["waller20211117a.txt", "waller20220218a.txt"]
    assert not card.warnings and not any(edit.startswith("PDF pages p") for edit in card.edits)
    assert drops_of(out)["a note about the data"] == 2
    assert len((out / "dropped.jsonl").read_bytes().splitlines()) == sum(drops_of(out).values())
    assert all(json.loads(line)["text"] in texts for path in out.glob("validation/*") for line in path.open())

    whole = "\0".join(texts)
    dirt = ["â€", "â„", "INFO END", "Toggle Dropdown", "<td", "SEC-HEADER", "招股意向书（封卷稿）", "['项目'"]
    wanted = ["中国经济总体运行平稳，转方式、调结构稳步推进。", "831,903,896.72"]
    assert [text for text in dirt + wanted if text in whole] == wanted

    rows = load_rows(data, "fomc", "eval")
    assert sum(row.id in card.contamination["fomc"].hits for row in rows) >= 150
    english = "|".join(letters(text) for text in texts if "ommittee" in text or "Federal Reserve" in text)
    assert not [row.input for row in rows if len(row.input.split()) >= 8 and letters(row.input) in english]
    assert card.contamination["finfe"].unchecked > 0
