"""Files as they come from EDGAR, crawls, Word and PDF writers. Those in `files/` are model-written."""

import gzip
import io
import re
import zipfile
from collections import Counter
from pathlib import Path

import pytest

from tests.support.corpus import card_of, chinese, drops_of, english, pdf_of, read_texts
from touchstone_data_prep.corpus.read.markup import markup_text
from touchstone_data_prep.corpus.read.pdf import pdf_text

FILES = Path(__file__).with_name("files")
# A pattern for the whole of each file's text, English first.
EXPECTED = {
    "blank-cells.html": r"Item . 2023 . 2022 . 2021\n.*\nImpairment \| \| \| 55\nGain on sale \| 55 \| \|",
    "crawl.warc.gz": r"The central bank left .* is easing\.",
    "crawl.warc.wet.gz": r"Shares of the regional lender .* for the year\.",
    "edgar-feed.nc": r"Pine Freight .* on hand\.\n\nThe board met in April\.",
    "edgar-feed.txt": r"Oak Rail .* term loan\.\n\nThe board met in April\.",
    "edgar-hidden-header.htm": r"Summit .*\n\nWeighted .* \| 5,001\nOther expense \| \$\(77\)",
    "edgar-viewer-files.txt": r"Lantern Mills .* base rate\.",
    "half-emoji-in-table.jsonl": "sale have .* x\ufffd",
    "table-by-column.pdf": r".*\n\nItem 2023 2022\nRevenue 1,250 1,100\n.*\nNet loss \(45\) \(60\)",
    "two-columns.pdf": r"The insurer .* after\sthe storms .*\s.* target\.\s+Income .*\s.*\s.* yields\.",
    "memo.docx": "本合同项下借款金额为人民币五十万元，期限十二个月，按季付息。",
    "nested-paragraphs.jsonl": "公司报告期内.*百分之八。\n经营活动.*有所改善。",
    "radicals.txt": "本行报告期内实现营业收入一百二十亿元，同比增长.*，金融.*，风险抵补能力进一步增强。",
}


def test_each_file_gives_its_text(build, tokenizer):
    out = build({file.name: file.read_bytes() for file in FILES.iterdir()})
    for (name, pattern), text in zip(EXPECTED.items(), read_texts(out, tokenizer), strict=True):
        assert re.fullmatch(pattern, text), name
    assert [item.location for item in card_of(out).set_aside] == ["gbk-bad-byte.html, line 1"]
    # The Parquet file's two rows are read, and repeat another file's.
    assert drops_of(out) == {"unreadable": 1, "near duplicate": 2}


@pytest.mark.parametrize(
    ("rows", "lines"),
    [
        (
            [
                "<td colspan=3></td><td colspan=3>2024</td><td colspan=3></td><td colspan=3>2023</td>",
                "<td colspan=3>Sales</td><td>$</td><td>90</td><td></td><td colspan=3></td>"
                "<td>$</td><td>80</td>",
                "<td colspan=12>Other items</td>",
                "<td colspan=3>Loss</td><td colspan=6></td><td colspan=2>(5</td><td>)</td>",
                "<td colspan=3></td><td colspan=2>85</td>",
            ],
            ["| 2024 | 2023", "Sales | $90 | $80", "Other items", "Loss | | (5)", "| 85 |"],
        ),
        (
            [
                "<td rowspan=2>项目</td><td colspan=2>期末</td>",
                "<td>金额</td><td style='display:none'></td><td>比例</td>",
                "<td>存货</td><td></td><td>12</td><td>%</td>",
            ],
            ["项目 | 期末 |", "| 金额 | 比例", "存货 | | 12%"],
        ),
    ],
)
def test_a_figure_stays_under_its_heading(rows, lines):
    table = "<table>" + "".join(f"<tr>{row}</tr>" for row in rows)
    assert markup_text(table, Counter()).split("\n") == lines


def test_real_filings_give_prose_and_tables_only(build, shared_data, tokenizer):
    filings = [file for file in (shared_data / "edgar").iterdir() if file.suffix in (".nc", ".txt", ".html")]
    out = build({file.name: file.read_bytes() for file in filings})
    feed, submission, annual = read_texts(out, tokenizer)
    assert "EFCAR" in feed and "Agreed-Upon Procedures" in feed and "1895 Bancorp of Wisconsin" in submission
    assert annual.startswith("UNITED STATES") and len(annual) > 80_000 and len(submission) < 5000
    assert not re.search(r"[{}<>]|us-gaap|dei[:_]|xbrli|function ?\(|\nM\S{60}", feed + submission + annual)
    assert not card_of(out).warnings


def test_a_filing_s_folder_and_an_old_filing(build, tokenizer):
    old = f"<DOCUMENT>\n<TYPE>10-K\n<TEXT>\n{english(1)} It’s § 5.\n</TEXT>\n"
    old += "<DOCUMENT>\n<TYPE>EX-27\n<TEXT>\n<CASH> 5"
    viewer = dict.fromkeys(["R2.htm", "Show.js", "FilingSummary.xml", "MetaLinks.json"], english(2))
    out = build({"old.txt": old.encode("cp1252"), **viewer})
    assert read_texts(out, tokenizer) == [f"{english(1)} It’s § 5."]
    assert drops_of(out) == {"a file of the SEC's XBRL viewer": 4}


def test_the_card_warns_of_code_and_names_encodings_once(build, capsys):
    script = "".join(f'function f{n}(a) {{ if (a == {n * n}) {{ show("row {n}"); }} }}\n' for n in range(50))
    files = {f"laws/{n}.txt": chinese(n).encode("gbk") for n in range(3)}
    out = build(files | {"web/a.jsonl": [english(1), english(2) + script]})
    [warning] = card_of(out).warnings
    assert re.fullmatch(
        r"About \d\d% of web still looks like code or markup. Look at web/a.jsonl, line 2.", warning
    )
    said = capsys.readouterr().err
    assert warning in said and warning in (out / "data-card.md").read_text()
    assert said.count("gb18030") == 1 and "3 of the files read as gb18030" in said


def test_chinese_columns_and_tables_in_a_pdf():
    text = chinese(1, 180)
    columns = [
        (50 + 260 * side, 700 - 14 * row, text[(4 * side + row) * 24 :][:24])
        for row in range(4)
        for side in (0, 1)
    ]
    table = [["项目", "营业收入", "净利润"], ["2023年", "1,250", "45"], ["2022年", "1,100", "60"]]
    cells = [
        (50 + 150 * x, 700 - 16 * y, cell) for x, column in enumerate(table) for y, cell in enumerate(column)
    ]
    first, second = pdf_text(pdf_of(columns, cells), Counter()).split("\f")
    assert "".join(first.split()) == text
    assert re.search(r"营业收入 ?1,250 1,100\n净利润 ?45 60", second)


def record(kind, content, status="200 OK"):
    body = f"HTTP/1.1 {status}\r\nContent-Type: {kind}\r\n\r\n".encode() + content
    head = (
        f"WARC/1.0\r\nWARC-Type: response\r\nWARC-Target-URI: http://a.test/\r\nContent-Length: {len(body)}"
    )
    return head.encode() + b"\r\n\r\n" + body + b"\r\n\r\n"


def test_a_crawl_loses_only_its_bad_pages(build, tokenizer):
    crawl = [
        record("text/html; charset=GB2312", f"<p>{chinese(1)}".encode("gbk")),
        record("text/html", f"<p>{english(1)}".encode(), "404 Not Found"),
        record("image/png", b"\x89PNG"),
        record("text/html", f"<p>{english(2)} It’s".encode() + b"\xff"),
        record("text/html; charset=ISO-8859-1", f"<p>{english(3)} Größe".encode("cp1252")),
    ]
    cut = record("text/plain", english(4).encode()) + record("text/plain", english(5).encode())[:-50]
    out = build({"a.warc.gz": b"".join(map(gzip.compress, crawl)), "b.warc": cut}, max_unreadable_share=1)
    assert read_texts(out, tokenizer) == [f"{english(3)} Größe", english(4), chinese(1)]
    first, second = card_of(out).set_aside
    assert first.location == "a.warc.gz, record 4" and "encoding" in first.reason
    assert second.location == "b.warc" and "cut short" in second.reason


def test_word_s_tracked_changes_are_read_as_accepted(build, tokenizer):
    body = (
        f"<w:body><w:sdt><w:sdtContent><w:p><w:r><w:t>{english(1)}</w:t></w:r></w:p></w:sdtContent></w:sdt>"
        "<w:p><w:del><w:r><w:delText>Fell.</w:delText></w:r></w:del><w:ins><w:r><w:t>Rose.</w:t></w:r></w:ins></w:p></w:body>"
    )
    with zipfile.ZipFile(FILES / "memo.docx") as memo, zipfile.ZipFile(file := io.BytesIO(), "w") as changed:
        for name in memo.namelist():
            changed.writestr(name, re.sub(b"(?s)<w:body>.*</w:body>", body.encode(), memo.read(name)))
    assert read_texts(build({"a.docx": file.getvalue()}), tokenizer) == [f"{english(1)}\n\nRose."]


@pytest.mark.parametrize("field", ["report.pages.words", "report.pages[].words"])
def test_a_text_field_inside_others(build, tokenizer, field):
    row = {"report": {"pages": [{"words": english(1)}, {"image": 1}, {"words": english(2)}]}}
    assert read_texts(build({"a.jsonl": [row]}, text_fields=[field]), tokenizer) == [
        f"{english(1)}\n{english(2)}"
    ]
