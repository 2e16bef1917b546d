import csv
import io
import re
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from touchstone_eval.report.table import Caveat, Column, Number, Table, TableLine, columns
from touchstone_eval.report.table_formats import latex, latex_text, markdown, spreadsheet, write_table

SCORE = Number(0.123456, 0.1, 0.15, marks={Caveat.TRIVIAL: "why", Caveat.LEAKED: "why"}, clean=0.11)
TABLE = Table(
    "scores",
    "Scores",
    [Column("Task"), Column("Rows"), Column("Strict", "模型")],
    [TableLine(["FPB", 2000, SCORE], "English"), TableLine(["AStock", 7, Number(-0.0001)], "Chinese")],
    ["A note."],
    "Suite",
)
awkward = st.lists(
    st.sampled_from([*"\\`*_[]()<>|~$#&!^%{}=+-@\"',;a1涨 \n", "<b>", "&amp;", "http://a.b", "www.a.b"]),
    max_size=12,
).map("".join)


def holding(text):
    return Table("t", "T", columns("Reply", "End"), [TableLine([text, "end"])])


class Rendered(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.cells, self.inside = set(), [], False
        self.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(source))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.inside = tag == "td"
        self.cells += [""] * self.inside

    def handle_endtag(self, tag):
        self.inside = False

    def handle_data(self, data):
        if self.inside:
            self.cells[-1] += data


@settings(derandomize=True, max_examples=200, deadline=None)
@given(awkward)
def test_markdown_renders_any_reply_as_the_text_of_its_own_cell(text):
    rendered = Rendered(markdown(holding(text)))
    assert rendered.cells == [" ".join(text.split()), "end"]
    assert rendered.tags == {"table", "thead", "tbody", "tr", "th", "td"}


def test_markdown_spells_out_intervals_and_marks():
    text = markdown(TABLE)
    assert Rendered(text).cells == [
        *("English", "FPB", "2,000", "0.123 [0.100, 0.150] (trivial, leaked, clean 0.110)"),
        *("Chinese", "AStock", "7", "0.000"),
    ]
    assert Caveat.TRIVIAL.meaning in text and Caveat.PARTIAL.meaning not in text


def test_csv_has_unrounded_numbers_and_opens_in_excel(tmp_path):
    write_table(TABLE, tmp_path)
    assert (tmp_path / "scores.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    first, second = csv.DictReader((tmp_path / "scores.csv").read_text("utf-8-sig").splitlines())
    assert first == {
        "Suite": "English",
        "Task": "FPB",
        "Rows": "2000",
        "模型: Strict": "0.123456",
        "模型: Strict low": "0.1",
        "模型: Strict high": "0.15",
        "模型: Strict clean": "0.11",
        "模型: Strict marks": "trivial leaked",
    }
    assert second["模型: Strict"] == "-0.0001"


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+2", "@SUM(A1)", " =1", "\t=1", "\n=1", "＝1+1"])
def test_a_reply_is_never_a_formula(text):
    table = Table("t", "T", columns(text), [TableLine([text])])
    assert list(csv.reader(io.StringIO(spreadsheet(table)))) == [[f"'{text}"], [f"'{text}"]]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(awkward)
def test_latex_has_no_live_special_character(text):
    harmless = r"\\[&%$#_{}]|\\text(backslash|ascii\w+|less|greater|bar)\{\}|\{[\[\]*]?\}"
    assert not re.search(r"[\\&%$#_{}~^\[\]*\n]", re.sub(harmless, "", latex_text(text)))


def test_latex_table():
    lines = latex(TABLE).splitlines()
    assert r"\begin{tabular}{llrr}" in lines
    assert r"\multicolumn{3}{c}{} & \multicolumn{1}{c}{模型} \\" in lines
    score = r"$0.123^{\mathrm{t,l}}$ {\scriptsize $[0.100, 0.150]$} {\scriptsize (clean 0.110)}"
    assert rf"English & FPB & 2,000 & {score} \\" in lines


@pytest.mark.parametrize("write", [markdown, spreadsheet, latex])
def test_control_characters_and_lone_surrogates_are_spelt_out(write):
    text = write(holding("\x1b[2J\x00\ud83d"))
    assert b"\x1b" not in text.encode() and "x1b" in text and "ud83d" in text
