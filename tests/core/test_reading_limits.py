"""Files past a limit are refused before they are parsed. Smaller than the worst, as no clock is read."""

import gzip
import io
import random
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from touchstone_core.errors import UserError
from touchstone_core.reading import limits, read_records


@pytest.mark.parametrize("pack", [zstandard.compress, gzip.compress])
@pytest.mark.parametrize(
    ("name", "start", "unit"),
    [("a.csv", b'a,b\n"', b"a\n"), ("a.json", b"[[", b"0,"), ("a.jsonl", b"", b"\n")],
)
def test_a_file_that_expands_too_far_gives_no_row(tmp_path, pack, name, start, unit):
    (tmp_path / name).write_bytes(pack(start) + pack(unit * 2**20) * 100)
    with pytest.raises(UserError, match="limit of 100 times"):
        next(read_records(tmp_path / name))


def test_the_ratio_holds_beyond_the_first_buffer(tmp_path):
    start = b"a\n" + random.Random(0).randbytes(900_000).hex().encode()
    (tmp_path / "a.csv").write_bytes(zstandard.compress(start) + zstandard.compress(b"x" * 2**20) * 400)
    with pytest.raises(UserError, match="over the limit"):
        list(read_records(tmp_path / "a.csv"))
    (tmp_path / "a.jsonl").write_bytes((tmp_path / "a.csv").read_bytes())
    with pytest.raises(UserError, match="limit of 100 times"):
        list(read_records(tmp_path / "a.jsonl", on_bad_line=print))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'a,b\n"' + "a\n" * 2000),
        ("a.csv", "a,b\n" + "," * 2000),
        ("a.json", '[{"a": [' + "{}," * 200_000),
        ("a.jsonl", "\n" * 2000),
    ],
    ids=["open quote", "cells", "values", "blank lines"],
)
def test_plain_files_have_limits_too(tmp_path, monkeypatch, name, content):
    monkeypatch.setattr(limits, "MAX_LINES", 1000)
    monkeypatch.setattr(limits, "MAX_VALUES", 1000)
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match="over the limit"):
        list(read_records(tmp_path / name, on_bad_line=print))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"marker", b"a" * 2**25, "limit of 100 times"),
        (b'<row r="2"', b'<row r="999999999"', "over the limit"),
    ],
    ids=["cell", "gap"],
)
def test_a_workbook_that_expands_too_far(tmp_path, monkeypatch, old, new, message):
    monkeypatch.setattr(limits, "MAX_LINES", 1000)
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["a", "b"])
    book.active.append(["marker", "b"])
    book.save(saved)
    with (
        zipfile.ZipFile(saved) as small,
        zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as big,
    ):
        for name in small.namelist():
            big.writestr(name, small.read(name).replace(old, new))
    with pytest.raises(UserError, match=message):
        next(read_records(tmp_path / "a.xlsx"))


@pytest.mark.parametrize(("length", "rows"), [(2**25, 1), (2**20, 64)])
def test_a_parquet_file_that_expands_too_far(tmp_path, length, rows):
    table = pa.table({"a": ["a" * length] * rows})
    pq.write_table(table, tmp_path / "a.parquet", compression="zstd", dictionary_pagesize_limit=2**26)
    with pytest.raises(UserError, match="limit of 100 times"):
        next(read_records(tmp_path / "a.parquet"))
