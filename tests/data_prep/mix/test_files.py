"""Reading users' instructions, which needs no tokenizer."""

import json

import pyarrow
import pyarrow.parquet
import pytest

from tests.support.tuning import write_rows
from touchstone_core.errors import UserError
from touchstone_data_prep.mix.build import check_mix
from touchstone_data_prep.mix.settings import MixSettings
from touchstone_data_prep.mix.sources.general import read_general

TURNS = [
    ("system", "Be brief."),
    ("user", "Q1"),
    ("assistant", "A1"),
    ("user", "Q2\n净利润"),
    ("assistant", "001"),
]
MESSAGES = [{"role": role, "content": content} for role, content in TURNS]
FROM = {"user": "human", "assistant": "gpt"}
FORMATS = [
    {"messages": MESSAGES},
    {"messages": [{"Role": r.title(), "Content": [{"type": "text", "text": c}]} for r, c in TURNS]},
    {"messages": json.dumps(MESSAGES)},
    {"messages": [*MESSAGES, {"role": "user", "content": "Never answered"}]},
    {"conversations": [{"from": FROM[r], "value": c} for r, c in TURNS[1:]], "system": "Be brief."},
    {
        "Instruction": "Q2",
        "input": "净利润",
        "output": "001",
        "system": "Be brief.",
        "history": [["Q1", "A1"]],
    },
]
GOOD = [{"instruction": f"Question {n}", "input": None, "output": n} for n in range(40)]


def read(general, **values):
    settings, notes = MixSettings(general=[general], **values), []
    check_mix(settings)
    return read_general(settings.general[0], settings, notes), notes


@pytest.mark.parametrize("row", FORMATS)
def test_every_format_gives_the_same_turns(tmp_path, row):
    source, _ = read(write_rows(tmp_path / "chats.v2.jsonl", [row]))
    assert (source.name, [example.messages for example in source.examples]) == ("chats", [MESSAGES])


def test_formats_may_share_a_table(tmp_path):
    rows = [{"messages": MESSAGES, "instruction": None, "output": None}, {"instruction": "Q", "output": "A"}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "both.parquet")
    assert [len(example.messages) for example in read(tmp_path / "both.parquet")[0].examples] == [5, 2]


def test_a_spreadsheet_export_keeps_its_text(tmp_path):
    (tmp_path / "a.csv").write_bytes(
        "我的指令\r\n\r\nInstruction ;Input;Output\r\n代码是多少;NA;001\r\n".encode("gb18030")
    )
    [example] = read(tmp_path / "a.csv")[0].examples
    assert [message["content"] for message in example.messages] == ["代码是多少\nNA", "001"]


def test_a_text_column_that_is_passed_over_is_named(tmp_path):
    row = {"ID": "a1", "Instruction": "Sum it up.", "context": "The report.", "output": "Fine.", "score": 5}
    _, [note] = read(write_rows(tmp_path / "a.jsonl", [row]))
    assert "not used: context." in note


def test_mapped_columns_make_one_example_a_language(tmp_path):
    path = write_rows(tmp_path / "a.jsonl", [{"q": "Why?", "a": "So.", "问": "为何？", "答": "如此。"}])
    fields = [{"instruction": "q", "output": "a"}, {"instruction": "问", "output": "答"}]
    english, chinese = read({"path": path, "fields": fields})[0].examples
    assert (english.requests, chinese.requests, english.group) == (["Why?"], ["为何？"], chinese.group)
    source, _ = read({"path": path, "fields": fields}, languages=["zh"])
    assert (source.examples, source.counts.dropped) == ([chinese], {"other language": 1})
    with pytest.raises(UserError, match="'contxt'"):
        read({"path": path, "fields": [fields[0] | {"input": "contxt"}]})


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"instruction": "cut', "line 41"),
        ('{"instruction": "Q", "output": " "}', "the answer is empty"),
        ('{"instruction_en": "Q", "output_en": ""}', "the answer is empty"),
        ('{"instruction": "Q", "output": "A", "images": ["a.png"]}', "only text"),
        ('{"instruction": "Q", "output": ["A"]}', "not text"),
        ('{"instruction": "Q", "output": "A", "history": ["Q", "A"]}', "pairs"),
        ('{"messages": [{"role": "assistant", "content": "A"}]}', "user, assistant"),
        ('{"messages": [{"role": "user", "content": "Q"}, {"role": "tool", "content": "A"}]}', "role 'tool'"),
        ('{"messages": [{"role": "user", "content": [{"type": "image"}]}]}', "other than text"),
        ('{"messages": [{"role": "user", "content": {"text": "Q"}}]}', "other than text"),
    ],
)
def test_a_bad_row_is_set_aside_named_and_counted(tmp_path, line, cause):
    path = write_rows(tmp_path / "a.jsonl", GOOD)
    path.write_text(path.read_text() + line + "\n")
    source, [note] = read(path)
    assert (len(source.examples), source.counts.dropped) == (40, {"unreadable": 1})
    assert "a.jsonl, line 41" in note and cause in note
    with pytest.raises(UserError, match=r"1 of 41 rows.*max_bad_share"):
        read(path, max_bad_share=0.01)


def test_a_folder_names_the_files_that_it_does_not_use(tmp_path):
    write_rows(tmp_path / "part/a.jsonl", GOOD)
    (tmp_path / "empty.json").touch()
    (tmp_path / "notes.md").write_text("About")
    (tmp_path / "README.md").write_text("About")
    source, notes = read(tmp_path)
    assert [example.id for example in source.examples[:1]] == ["part/a.jsonl:1"]
    assert "empty.json" in notes[0] and notes[1].endswith(": notes.md") and str(tmp_path) not in notes[0]
    write_rows(tmp_path / "other.jsonl", [{"text": "No instruction here."}] * 40)
    with pytest.raises(UserError, match=r"max_bad_share.*other\.jsonl"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"general": "absent.json"}, "does not exist"),
        ({"general": "text.jsonl"}, "no usable instructions.*`fields`"),
        ({"general": ["good.jsonl", "b/good.json"]}, "two sources are called 'good'"),
        ({"general": {"path": "good.jsonl", "fields": [{"output": "a"}]}}, "name either"),
        ({"tasks": []}, "no source"),
        ({"tasks": ["fineval/academic/tax"]}, "no training data"),
        ({"tasks": ["fpb"], "weights": {"fbp": 2}}, "Did you mean 'fpb'"),
    ],
)
def test_the_preflight_refuses(tmp_path, monkeypatch, values, words):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "good.jsonl", GOOD)
    write_rows(tmp_path / "text.jsonl", [{"text": "Plain text."}])
    with pytest.raises(UserError, match=words):
        check_mix(MixSettings.checked(values, "test"), {"fineval/academic/tax"})
