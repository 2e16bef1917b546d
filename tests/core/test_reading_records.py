"""Rows, from every format and as people save them."""

import csv
import gzip
import io
import json
from datetime import datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from touchstone_core.errors import UserError
from touchstone_core.reading import limits, read_records

ROWS = [("NA", "001"), ("利润, 增长", "5.00")]
FIRST, SECOND = '{"text": "NA", "label": "001"}', '{"Text": "利润, 增长", " label": 5.00}'


def read(path, required=("text", "label"), **options):
    return [(row.text("text"), row.text("label")) for row in read_records(path, required, **options)]


def write(folder, name, content):
    (folder / name).write_bytes(content.encode(errors="surrogateescape"))
    return folder / name


@pytest.mark.parametrize("required", [("text", "label"), ()])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", '\ufefftext,label\r\nNA,001\r\n"利润, 增长",5.00'),
        ("a.csv", "Results, final\n\n TEXT ;Label;;\nNA;001;;\n;;;\n\n利润, 增长;5.00\n"),
        ("a.csv", "sep=|\ntext|label\nNA|001\n利润, 增长|5.00\n"),
        ("a.csv", 'label, text, note\n001, NA\n5.00, "利润, 增长", x\n'),
        ("a.csv", ',text,label\n0,NA,001\n\ufeff,text,label\n1,"利润, 增长",5.00\n'),
        ("a.txt", "text\tlabel\nNA\t001\n利润, 增长\t5.00\n"),
        ("a.json", f"{FIRST}\n\n\ufeff{SECOND}\n"),
        ("a.txt", f"{FIRST}\n{SECOND}"),
        ("a.jsonl", f"[{FIRST}, {SECOND}]"),
        ("a.jsonl", f"{FIRST}\n{SECOND}".replace('", ', '",\n  ')),
        ("a.json", f'{{\n "version": 1,\n "data": [{FIRST}, {SECOND}]\n}}'),
    ],
)
def test_every_layout_gives_the_same_rows(tmp_path, name, content, required):
    assert read(write(tmp_path, name, content), required) == ROWS


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    rows=st.lists(
        st.tuples(*[st.text('a中 ,;\t"\n\\[{}]\u2028').map("x{}".format)] * 2), min_size=1, max_size=6
    ),
    separator=st.sampled_from(",;\t|"),
)
def test_what_the_standard_library_writes_is_read_back(tmp_path_factory, rows, separator):
    table = io.StringIO()
    csv.writer(table, delimiter=separator).writerows([("text", "label"), *rows])
    objects = [{"text": first, "label": second} for first, second in rows]
    files = {
        "a.csv": table.getvalue(),
        "a.json": json.dumps(objects, indent=1),
        "a.jsonl": "\n".join(json.dumps(each, ensure_ascii=False) for each in objects),
    }
    for name, content in files.items():
        assert read(write(tmp_path_factory.getbasetemp(), name, content)) == rows


def test_rows_of_an_array_are_whole_wherever_a_read_ends(tmp_path):
    row = '{"text": "\\u4e2d\\n", "label": -1.50e3, "x": [true, NaN]},\n'
    for padding in range(2**18 - len(row) - 2, 2**18):
        path = write(tmp_path, "a.json", "[" + " " * padding + row + FIRST + "]")
        assert read(path) == [("中\n", "-1.50e3"), ROWS[0]]


def test_tables_without_quotes_or_a_second_name(tmp_path):
    path = write(tmp_path, "a.tsv", 'text\tlabel\n"Buy" he said\tup\n')
    assert read(path) == [('"Buy" he said', "up")]
    path = write(tmp_path, "a.csv", ",text\n0,a\n1,b\n")
    assert [row.fields for row in read_records(path)] == [{"text": "a"}, {"text": "b"}]


def test_a_markdown_table_in_a_cell_does_not_decide_the_separator(tmp_path):
    cell = "Given:\n" + "| year | rate |\n" * 60
    assert read(write(tmp_path, "a.csv", f'text,label\n"{cell}",A\n'), ()) == [(cell, "A")]


def test_a_workbook_gives_what_was_typed(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the data"])
    sheet = book.create_sheet("data")
    sheet.append(["A title"])
    sheet.append(["Text", "Label"])
    typed = {"001": (1, "000"), "5.00": (5, "0.00"), "12.5%": (0.125, "0%"), "0.3": (0.1 + 0.2, "General")}
    typed |= {"2024-01-02": (datetime(2024, 1, 2), "yyyy-mm-dd"), "0.00001": (1e-5, "General")}
    for shown, (value, number_format) in typed.items():
        sheet.append([shown, value])
        sheet.cell(sheet.max_row, 2).number_format = number_format
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx") == [(shown, shown) for shown in typed]
    assert next(read_records(tmp_path / "a.xlsx")).where.endswith("a.xlsx, row 3")
    book.copy_worksheet(sheet)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(UserError, match="several sheets"):
        read(tmp_path / "a.xlsx")


def test_parquet(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"Text": ["NA", "b"], "label": [1, None]}), path)
    first, second = read_records(path, [("sentence", "text")])
    assert (first.text("text"), first.text("label"), second.text("label", "")) == ("NA", "1", "")
    with pytest.raises(UserError, match="row 2: 'label' is null"):
        second.text("label")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match="cut short"):
        read(path)


@pytest.mark.parametrize(
    ("name", "bad", "message"),
    [
        ("a.jsonl", '{"text": "cut', "not valid JSON"),
        ("a.jsonl", "7", "must be an object"),
        ("a.jsonl", '{"text": "a"}', "has no 'label'"),
        ("a.jsonl", '{"text": "\udcff", "label": 1}', "encoding"),
        ("a.jsonl", '{"text": 1, "text": 2}', "'text' appears twice"),
        ("a.jsonl", "x" * 3000, "over the limit"),
        ("a.csv", "a,b,c", "3 cells for the header's 2"),
        ("a.csv", "a", "1 cells for the header's 2"),
        ("a.csv", "\udcff,b", "encoding"),
        ("a.csv", '"a" b,c', "quote"),
    ],
    ids=lambda value: value[:20].encode(errors="replace"),
)
def test_a_bad_row_is_an_error_or_is_handed_over(tmp_path, monkeypatch, name, bad, message):
    monkeypatch.setattr(limits, "MAX_CHARACTERS", 2000)
    good = ["text,label", "NA,001", '"利润, 增长",5.00'] if name == "a.csv" else ["", FIRST, SECOND]
    path = write(tmp_path, name, "\n".join([*good[:2], bad, good[2]]))
    with pytest.raises(UserError, match=f"{name}, line 3: .*{message}"):
        read(path)
    skipped = []
    assert (read(path, on_bad_line=skipped.append), len(skipped)) == (ROWS, 1)


@pytest.mark.parametrize("bad", ["{", '{"text": ', '{"text": "a",', "oops", "[broken"])
def test_a_bad_first_line_costs_only_itself(tmp_path, bad):
    skipped = []
    path = write(tmp_path, "a.jsonl", f"{bad}\n{FIRST}\n{SECOND}\n")
    assert (read(path, on_bad_line=skipped.append), len(skipped)) == (ROWS, 1)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'text,label\n"a\nb",1\n"open,2\nc,3\n', "line 4: a quote"),
        ("a.csv", "sentence;label\na;b\n", "no column 'text'.*'sentence', 'label'"),
        ("a.csv", "text,label,label\na,b,c\n", "two columns are named 'label'"),
        ("a.json", f"[{FIRST},\n{SECOND}", "line 2: this is not valid JSON"),
        ("a.json", f"[{FIRST},\n{SECOND[:9]}, {FIRST}]", "line 2: this is not valid JSON"),
        ("a.json", '{"text": [], "label": 1}', "'text' is a list"),
    ],
)
def test_damage_that_hides_rows_is_never_skipped(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read(write(tmp_path, name, content), on_bad_line=print)


def test_rows_of_several_megabytes_and_half_an_emoji(tmp_path):
    long = "财报 " * 1_000_000
    assert read(write(tmp_path, "a.csv", f"text,label\n{long},1\n")) == [(long, "1")]
    array = f'[{{"text": "{long}", "label": "\\ud83d \\ud83d\\ude00"}}]'
    assert read(write(tmp_path, "a.json", array)) == [(long, "\ufffd 😀")]


def test_a_compressed_parquet_file_with_narrow_floats(tmp_path):
    file = io.BytesIO()
    pq.write_table(pa.table({"text": ["a"], "label": pa.array([0.145], pa.float32())}), file)
    (tmp_path / "a.parquet.gz").write_bytes(gzip.compress(file.getvalue()))
    assert read(tmp_path / "a.parquet.gz") == [("a", "0.145")]
