"""The layouts in which instructions are published, and how they mark bad answers. No tokenizer."""

import csv
import json

import pyarrow
import pyarrow.parquet
import pytest

from tests.data_prep.mix.test_files import read
from tests.support.tuning import write_rows
from touchstone_core.formats.mix import is_taught


def user(text, **more):
    return {"role": "user", "content": text, **more}


def assistant(text, **more):
    return {"role": "assistant", "content": text, **more}


def only(tmp_path, row):
    source, notes = read(write_rows(tmp_path / "a.jsonl", [row]))
    [example] = source.examples
    return example, notes


SYSTEM = {"role": "system", "content": "S"}
PLAIN = [SYSTEM, user("Q"), assistant("A")]


@pytest.mark.parametrize(
    "row",
    [
        {"system": "S", "query": "Q", "response": "A", "history": []},
        {"system_prompt": "S", "Question": "Q", "Answer": "A"},
        {"system": "S", "problem": "Q", "solution": "A", "answer": "B"},
        {"system": "S", "user": "Q", "assistant": "A"},
        {"system": "S", "input": "Q", "output": "A", "user": "u-17"},
        {"system_prompt": "S", "input": [user("Q")], "output": "A", "reasoning": "off"},
        {"prompt": PLAIN[:2], "completion": PLAIN[2:], "label": True},
        {"prompt": json.dumps(PLAIN[:2]), "completion": "A"},
        {"prompt": "Q", "chosen": PLAIN, "rejected": [*PLAIN[:2], assistant("B")]},
        {"system": "S", "prompt": "Q", "chosen": "A", "rejected": "True"},
        {"system": "S", "query": "Q", "response": "A", "rejected_response": "B"},
        {"conversations": PLAIN[:2], "chosen": {"from": "gpt", "value": "A"}, "rejected": assistant("B")},
        {"conversation": [{"system": "S", "input": "Q", "output": "A"}]},
        {"system": "S", "conversation": [{"human": "Q", "assistant": "A"}]},
        {
            "messages": [
                m
                | {"content": [{"type": "text", "value": m["content"]}], "loss_weight": float(m is PLAIN[2])}
                for m in PLAIN
            ]
        },
        {
            "systemInstruction": {"parts": [{"text": "S"}]},
            "contents": [
                {"role": "user", "parts": [{"text": "Q"}]},
                {"role": "model", "parts": [{"text": "A"}]},
            ],
        },
        {"messages": [SYSTEM, assistant("Hello, how can I help?"), *PLAIN[1:]]},
    ],
)
def test_every_layout_gives_the_same_turns(tmp_path, row):
    assert only(tmp_path, row)[0].messages == PLAIN


def test_a_context_follows_its_request_and_one_speakers_turns_are_joined(tmp_path):
    joined = [user("Q\nC"), assistant("A\nB")]
    assert only(tmp_path, {"instruction": "Q", "context": "C", "response": "A\nB"})[0].messages == joined
    turns = [user("Q"), user("C"), assistant("A"), assistant("B")]
    assert only(tmp_path, {"messages": turns})[0].messages == joined


@pytest.mark.parametrize(
    "row",
    [
        *(
            {"messages": [user("Q"), assistant("A", **{key: "R"})]}
            for key in ("reasoning_content", "reasoning", "thinking")
        ),
        {
            "messages": [
                user("Q"),
                assistant([{"type": "thinking", "thinking": "R"}, {"type": "text", "text": "A"}]),
            ]
        },
        {
            "messages": [
                user("Q"),
                assistant([{"type": "reasoning", "value": "R"}, {"type": "text", "value": "A"}]),
            ]
        },
        {
            "contents": [
                user("Q"),
                {"role": "model", "parts": [{"text": "R", "thought": True}, {"text": "A"}]},
            ]
        },
        {"Question": "Q", "Complex_CoT": "R", "Response": "A"},
    ],
)
def test_reasoning_is_read_apart_from_the_answer(tmp_path, row):
    assert only(tmp_path, row)[0].messages == [user("Q"), assistant("A", reasoning_content="R")]


def test_what_is_passed_over_is_named(tmp_path):
    row = {"messages": [user("Q"), assistant("A", scratchpad="R")], "documents": ["D"], "tools": "Excel"}
    assert "not used: documents, scratchpad (in turns), tools." in only(tmp_path, row)[1][0]


def test_a_yes_or_no_under_an_unknown_name_is_named(tmp_path):
    row = {"messages": [user("Q"), assistant("A", audited=False, loss=True)], "vetted": False, "label": True}
    assert "not used: audited (in turns), vetted." in only(tmp_path, row)[1][0]


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [("labels", [True], [False]), ("thumbs", "up", "down"), ("rejected", 0.0, 1.0), ("do_train", 1, 0)],
)
def test_rarer_marks_leave_their_row_out(tmp_path, column, good, bad):
    rows = [
        {"prompt": "Q", "completion": "Right.", column: good},
        {"prompt": "Q", "completion": "A", column: bad},
    ]
    source, _ = read(write_rows(tmp_path / "a.jsonl", rows))
    assert [each.messages[-1]["content"] for each in source.examples] == ["Right."]


FUNCTION = {"name": "quote", "description": "A price.", "parameters": {"type": "object"}}
CALL = {"name": "quote", "arguments": {"t": "ACME"}}
OPENAI_CALL = CALL | {"arguments": '{"t":"ACME"}'}


@pytest.mark.parametrize(
    ("call", "result", "tools"),
    [
        (
            assistant(None, tool_calls=[{"type": "function", "function": OPENAI_CALL}]),
            {"role": "tool", "content": "12.5"},
            {"tools": [{"type": "function", "function": FUNCTION}]},
        ),
        (
            assistant(None, function_call=OPENAI_CALL),
            {"role": "function", "content": 12.5},
            {"functions": [FUNCTION]},
        ),
        (
            {"from": "function_call", "value": json.dumps(CALL)},
            {"from": "observation", "value": "12.5"},
            {"tools": json.dumps([FUNCTION])},
        ),
        (
            assistant([{"type": "tool_use", "name": "quote", "input": {"t": "ACME"}}]),
            user([{"type": "tool_result", "content": [{"type": "text", "text": "12.5"}]}]),
            {"tools": [{"name": "quote", "description": "A price.", "input_schema": {"type": "object"}}]},
        ),
        (
            {"role": "model", "parts": [{"functionCall": {"name": "quote", "args": {"t": "ACME"}}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "quote", "response": 12.5}}]},
            {"tools": [{"functionDeclarations": [FUNCTION]}]},
        ),
    ],
)
def test_every_form_of_tool_call_gives_the_same_turns(tmp_path, call, result, tools):
    example, notes = only(tmp_path, {"messages": [user("Q"), call, result, assistant("A")], **tools})
    called = assistant("", tool_calls=[{"type": "function", "function": CALL}])
    assert example.messages == [user("Q"), called, {"role": "tool", "content": "12.5"}, assistant("A")]
    assert (example.tools, notes) == ([{"type": "function", "function": FUNCTION}], [])


def test_results_are_put_in_the_order_of_their_calls(tmp_path):
    calls = assistant("", tool_calls=[{"id": name, "function": CALL} for name in "ab"])
    results = [{"role": "tool", "tool_call_id": name, "content": name} for name in "ba"]
    example, _ = only(tmp_path, {"messages": [user("Q"), calls, *results, assistant("A")]})
    assert [message["content"] for message in example.messages[2:4]] == ["a", "b"]


@pytest.mark.parametrize(
    "mark",
    [
        *({key: False} for key in ("loss", "train", "training", "trainable", "label")),
        *({key: 0} for key in ("weight", "loss_weight", "Loss Mask", "step_loss_mask", "loss_scale")),
        {"loss": "False"},
        {"weight": "0.0"},
        {"masked": True},
        {"has_loss": False},
        {"loss_mask": [0, 0]},
        {"metadata": {"weight": 0}},
        {"train_detail": [{"begin_offset": 0, "end_offset": 2, "train": False}]},
        {"content": [{"type": "text", "text": "Wrong.", "train": False}]},
    ],
)
def test_a_turn_that_is_marked_as_bad_is_only_context(tmp_path, mark):
    wrong, right = [user("Q"), assistant("Wrong.") | mark], [user("Again?"), assistant("Right.")]
    rows = [{"messages": turns} for turns in (wrong + right, right + wrong, wrong)]
    source, _ = read(write_rows(tmp_path / "a.jsonl", rows))
    taught = [[m["content"] for m in each.messages if is_taught(m)] for each in source.examples]
    assert taught == [["Right."], ["Right."]]
    assert [len(each.messages) for each in source.examples] == [4, 2]
    assert source.counts.dropped == {"marked as bad": 1}


def save(folder, suffix, rows):
    path = folder / f"a.{suffix}"
    if suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif suffix == "csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    else:
        write_rows(path, rows)
    return path


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ("label", True, False),
        ("label", 1, 0),
        ("Label", "desirable", "undesirable"),
        ("kto_tag", "TRUE", "FALSE"),
        ("is_correct", "yes", "no"),
        ("weight", 0.5, 0.0),
        ("reward", 1, -1),
        ("feedback", "up", "down"),
        ("chosen", True, False),
        ("rejected", False, True),
    ],
)
def test_a_row_that_is_marked_as_bad_is_left_out_and_counted(tmp_path, suffix, column, good, bad):
    rows = [{"prompt": f"Q{n}", "completion": f"A{n}", column: (good, bad)[n % 2]} for n in range(4)]
    path = save(tmp_path, suffix, rows)
    source, notes = read(path)
    assert [each.messages[-1]["content"] for each in source.examples] == ["A0", "A2"]
    assert source.counts.dropped == {"marked as bad": 2} and f"'{column}' marks 2 rows" in notes[0]
    assert len(read({"path": path, "ignore_columns": [column]})[0].examples) == 4
    mapped = {"path": path, "fields": [{"instruction": "prompt", "output": "completion"}]}
    assert len(read(mapped)[0].examples) == 2


@pytest.mark.parametrize(
    ("column", "answers"),
    [
        ("label", {0: "negative", 1: "positive"}),
        ("label", {0: "The tone is negative.", 1: "The tone is neutral.", 2: "The tone is positive."}),
        ("label", {-1: "The tone is negative.", 0: "The tone is neutral.", 1: "The tone is positive."}),
        ("label", {False: "No", True: "Yes"}),
        ("label", {"bad": "bad", "good": "good"}),
        ("label", {"down": "The price will fall.", "up": "The price will rise."}),
        ("score", {-0.4: "The tone is negative.", 0.7: "The tone is positive."}),
    ],
)
def test_a_class_is_not_a_verdict(tmp_path, column, answers):
    rows = [
        {"instruction": f"Q{n}", "output": answer, column: value}
        for value, answer in answers.items()
        for n in range(2)
    ]
    assert len(read(write_rows(tmp_path / "a.jsonl", rows))[0].examples) == len(rows)
