import bz2
import gc
import gzip
import io
import json
import lzma
import os
import sys
from itertools import islice

import pyarrow
import pyarrow.parquet
import pytest
import zstandard

from tests.support.corpus import card_of, chinese, drops_of, english, pdf, read_texts, write_files
from touchstone_core.errors import UserError
from touchstone_core.store import listing
from touchstone_core.store.fingerprint import FileDigests
from touchstone_data_prep.corpus.build import check_corpus
from touchstone_data_prep.corpus.read import byte_ranges, files
from touchstone_data_prep.corpus.read.discovery import discover
from touchstone_data_prep.corpus.settings import CorpusSettings


def parquet(text):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"id": [1], "content": [text]}), file)
    return file.getvalue()


def line(text):
    return json.dumps({"text": text}, ensure_ascii=False) + "\n"


FORMS = {
    "a.txt": lambda text: text,
    "bom.md": lambda text: f"\ufeff{text}\r\n",
    "utf16.txt": lambda text: text.encode("utf-16"),
    "gb.TXT": lambda text: text.encode("gb18030"),
    "gb.html": lambda text: f"<meta charset=gb2312><p>{text}</p>".encode("gb18030"),
    "utf16.htm": lambda text: f"<html><body>{text}</body></html>".encode("utf-16"),
    "a.html.gz": lambda text: gzip.compress(f"<p>{text}</p>".encode()),
    "a.txt.bz2": lambda text: bz2.compress(text.encode()),
    "a.jsonl.xz": lambda text: lzma.compress(line(text).encode()),
    "a.jsonl.zst": lambda text: zstandard.compress(line(text).encode()),
    "lines.txt": line,
    "array.txt": lambda text: json.dumps([{"text": text}]),
    "wrapped.json": lambda text: json.dumps({"documents": [{"text": text}]}),
    "merged.jsonl": lambda text: [{"text": None, "content": "", "body": text}],
    "array.jsonl": lambda text: json.dumps([{"Text": text}], indent=2),
    "one.json": lambda text: json.dumps({"body": text, "id": 7}, indent=2),
    "titled.csv": lambda text: f"Export of 2024\r\n\r\nid; Content \r\n001;{text}\r\n".encode("gb18030"),
    "a.tsv": lambda text: f"正文\t标签\n{text}\tNA\n".encode("utf-16"),
    "a.parquet": parquet,
    "a.parquet.gz": lambda text: gzip.compress(parquet(text)),
    "license-agreement.txt": lambda text: text,
}


def test_every_format_and_encoding_gives_the_same_text(build, tokenizer):
    texts = {name: chinese(name) for name in FORMS}
    out = build({name: FORMS[name](text) for name, text in texts.items()})
    assert sorted(read_texts(out, tokenizer)) == sorted(texts.values())


def test_a_pdf_loses_its_headers_and_line_breaks(build, tokenizer):
    first, second = "The committee met on a rainy day and agreed after a long debate", "to hold rates at {}%."
    pages = [
        f"Minutes\n{first} {word}\n{second.format(len(word) * 1.5)}\n{n}"
        for n, word in enumerate(["a", "bb", "ccc"], 1)
    ]
    expected = "\n".join(f"{first} {word} {second.format(len(word) * 1.5)}" for word in ["a", "bb", "ccc"])
    assert read_texts(build({"a.pdf.gz": gzip.compress(pdf(*pages))}), tokenizer) == [expected]


def test_usual_shapes_of_rows_need_no_settings(build, tokenizer):
    body, other = chinese(1), chinese(2)
    fragments = [("页眉", "招股书"), ("text", other), ("excel", "['项目', '2009年']"), ("页脚", "1-1-1")]
    out = build(
        {
            "a.csv": f",日期,正负面,标题,正文\n1,2018年,0,股东减持,{body}\n"
            f"2,2018年,1,{body[:31]},{body[:31]}\n",
            "b.jsonl": [{"page": 1, "type": kind, "inside": text} for kind, text in fragments],
            "c.json": json.dumps({"cik": "1", "item_1": english(1), "item_1A": "", "item_7": english(2)}),
            "d.csv": ",speaker,sentence\n0,CHAIR,Good afternoon.\n1,CHAIR,We held rates.\n"
            "2,PRESS,Why is that?\n",
        }
    )
    assert set(read_texts(out, tokenizer)) == {
        f"股东减持\n\n{body}",
        body[:31],
        f"{other}\n项目 | 2009年",
        f"{english(1)}\n\n{english(2)}",
        "CHAIR: Good afternoon. We held rates.\n\nPRESS: Why is that?",
    }


def test_a_mistyped_or_unknown_text_field_shows(build):
    out = build(
        {"a.jsonl": [{"head": "Results", "story": english(1)}]}, text_fields=["head", "storry"], min_words=1
    )
    assert card_of(out).edits == {"rows read without the field 'storry'": 1}
    with pytest.raises(
        UserError, match=r"b\.csv: it has no column 'text' .* or the like.*'story'.*'text_fields'"
    ):
        build({"b.csv": f"id,story\n1,{english(1)}\n"})


def test_a_named_source_sets_fields_joining_and_domain(build, tmp_path, tokenizer):
    rows = [{"call": n // 2, "part_a": english(n, 12), "part_b": n, "text": "unused"} for n in range(4)]
    source = {
        "path": tmp_path / "in/calls",
        "text_fields": ["part_*"],
        "join_by": "call",
        "domain": "general",
    }
    out = build({"calls/a.jsonl": rows, "notes/b.txt": english(9)}, sources={"talks": source})
    joined = ["\n".join(f"{english(n, 12)}\n\n{n}" for n in pair) for pair in ((0, 1), (2, 3))]
    assert read_texts(out, tokenizer) == [english(9), *joined]
    assert [(each.source, each.domain) for each in card_of(out).sources] == [
        ("notes", "finance"),
        ("talks", "general"),
    ]


@pytest.mark.slow
def test_a_dataset_is_streamed_in_pieces(build, tmp_path, tokenizer):
    texts = [english(seed) for seed in range(6)]
    hub = write_files(tmp_path / "hub", {f"train-{n}.jsonl": texts[2 * n : 2 * n + 2] for n in range(3)})
    out = build({}, paths=[], sources={"general-web": {"dataset": str(hub)}}, shards=2, workers=1)
    assert read_texts(out, tokenizer) == texts
    with pytest.raises(UserError, match=r"could not be read .*nope"):
        build({}, paths=[], sources={"web": {"dataset": str(hub), "split": "nope"}})


def test_sources_come_from_the_folders(tmp_path):
    names = [
        "top.txt",
        "filings/a/2020/b.txt",
        "General-en/c.txt",
        "filings/general-motors.txt",
        "general.jsonl",
    ]
    root = write_files(tmp_path / "in", dict.fromkeys([*names, "README.md", "out/tokens/x.txt"], "text"))
    sources, inputs = discover(CorpusSettings(paths=[root]), root / "out")
    assert {item.name: item.left_out or (item.source, sources[item.source].domain) for item in inputs} == {
        "top.txt": ("in", "finance"),
        "filings/a/2020/b.txt": ("filings/a", "finance"),
        "filings/general-motors.txt": ("filings", "finance"),
        "General-en/c.txt": ("General-en", "general"),
        "general.jsonl": ("in/general", "general"),
        "README.md": "a note about the data",
    }
    _, inputs = discover(CorpusSettings(paths=[root / "filings", root / "filings/a"]), root / "out")
    assert [item.left_out for item in inputs] == [None, None, "listed twice, read once"]


def test_listing_and_digesting_keep_nothing_for_each_file(monkeypatch, tmp_path):
    monkeypatch.setattr(listing, "_SORTED_IN_MEMORY", 50)

    def blocks_kept(count):
        (folder := tmp_path / str(count)).mkdir()
        for number in range(count):
            os.close(os.open(f"{folder}/{count}-{number}.txt", os.O_CREAT))
        gc.collect()
        before, digests = sys.getallocatedblocks(), FileDigests()
        digests.of_path(folder)
        _, inputs = discover(CorpusSettings(paths=[folder]), tmp_path / "out")
        assert sum(1 for _ in islice(inputs, count - 1)) == count - 1
        gc.collect()
        return sys.getallocatedblocks() - before

    blocks_kept(10)
    assert blocks_kept(3000) < 1000


def test_a_folder_for_each_company_is_one_source(tmp_path):
    root = write_files(tmp_path, {f"filings/{company}/a.txt": "text" for company in range(70)})
    assert {item.source for item in discover(CorpusSettings(paths=[root]), tmp_path / "out")[1]} == {
        "filings"
    }


BAD = {
    "binary.txt": (bytes(range(32)) * 20, "binary data"),
    "corrupt.pdf": (b"%PDF-1.4 not really", "damaged or locked PDF"),
    "cut.jsonl.gz": (gzip.compress(line(english(1)).encode())[:-30], "damaged or cut short"),
    "empty.html": ("<html></html>", "no text"),
    "empty.txt": ("", "no text"),
    "fields.jsonl": ([{"title": "A title", "story": english(2)}], "'text_fields'"),
    "latin.txt": (b"caf\xe9 au lait", "encoding"),
    "letter.doc": (b"PK\x03\x04", "not read"),
    "lines.jsonl": (line(english(3)) + "{broken\n" + line(english(4)), "not valid JSON"),
    "scan.pdf": (pdf("", "2"), "OCR"),
}


def test_bad_input_is_named_and_counted_and_fails_above_the_limit(build, tmp_path, tokenizer):
    given = {name: content for name, (content, _) in BAD.items()} | {"SOURCES.md": english(5)}
    with pytest.raises(UserError, match=r"(?s)93% of the corpus .*'max_unreadable_share'.*scan\.pdf"):
        build(given)
    out = build(given, max_unreadable_share=1)
    assert read_texts(out, tokenizer) == [english(3), english(4)]
    assert drops_of(out) == {"unreadable": len(BAD), "a note about the data": 1}
    for item, (name, (_, problem)) in zip(card_of(out).set_aside, BAD.items(), strict=True):
        assert item.location.split(",")[0] == name and problem in item.reason
    listed = (out / "dropped.jsonl").read_text()
    assert "lines.jsonl, line 2" in listed and str(tmp_path) not in listed


def test_one_large_lost_file_fails_among_many_small_ones(build):
    given = {f"{n}.txt": english(n) for n in range(10)} | {"big.parquet": b"PAR1" + bytes(50_000)}
    with pytest.raises(UserError, match=r"big\.parquet"):
        build(given)


def test_a_huge_text_is_split_and_spread_over_shards(build, monkeypatch, tokenizer):
    monkeypatch.setattr(files, "MAX_DOCUMENT_CHARACTERS", 100_000)
    text = "\n".join(english(seed) for seed in range(800))
    out = build({"big.txt": text}, shards=2)
    assert "\n".join(read_texts(out, tokenizer)) == text
    assert len(list(out.glob("tokens/0*/*.bin"))) == 2


def test_a_huge_json_lines_file_is_read_byte_ranges(build, monkeypatch, tmp_path, tokenizer):
    monkeypatch.setattr(byte_ranges, "RANGE_BYTES", 2500)
    texts = [chinese(seed, 30 * (1 + seed % 7) ** 2) for seed in range(20)]
    out = build({"big.jsonl": "".join(map(line, texts)) + "{broken"}, shards=3)
    assert len([*discover(CorpusSettings(paths=[tmp_path / "in"]), out)[1]]) > 5
    assert read_texts(out, tokenizer) == texts
    assert drops_of(out) == {"unreadable": 1}


def test_an_empty_or_missing_corpus_is_refused(tmp_path):
    write_files(tmp_path, {"in/README.md": "About", "in/a.txt": "", "in/.hidden": "text"})
    for paths, problem in (
        ([], "corpus.paths"),
        ([tmp_path / "in"], "is empty"),
        ([tmp_path / "no"], "not exist"),
    ):
        with pytest.raises(UserError, match=problem):
            check_corpus(CorpusSettings(paths=paths))


def test_a_corpus_that_filters_leave_empty_is_refused(build):
    with pytest.raises(UserError, match=r"No document is left .*too short: 1"):
        build({"a.txt": "Hello."})
