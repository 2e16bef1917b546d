import csv
import json
import re

import pytest
import yaml

from tests.support.environment import REPOSITORY, touchstone
from touchstone_core.errors import UserError
from touchstone_core.formats.rows import load_dataset, load_rows
from touchstone_eval.benchmarks import get_task
from touchstone_eval.importer.stage import available_tasks, import_data, own_task_files

RECORD = {
    "id": "tickets",
    "language": "zh",
    "kind": "label",
    "labels": ["001", "NA", "No"],
    "instruction": "Route it.",
    "files": {"eval": "rows.csv"},
    "columns": {"input": "Ticket text", "output": "queue"},
}
TABLE = [["Ticket text", "queue"], ["卡丢了，怎么办", "001"], ["NaN", "NA"], ['a "b";\nc', "No"]]
ROWS = "Ticket text,queue\na,001\n"


def record(put, **changes):
    return put("tickets/task.yaml", yaml.safe_dump({**RECORD, **changes}))


def save(path, encoding="utf-8", delimiter=",", above=()):
    objects = [dict(zip(TABLE[0], row, strict=True)) for row in TABLE[1:]]
    if path.suffix == ".xlsx":
        from openpyxl import Workbook

        book = Workbook()
        for row in TABLE:
            book.active.append(row)
        book.save(path)
    elif path.suffix == ".parquet":
        from pyarrow import Table, parquet

        parquet.write_table(Table.from_pylist(objects), path)
    elif path.suffix == ".csv":
        with path.open("w", encoding=encoding, newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows([*above, *TABLE])
    else:
        path.write_text(json.dumps(objects), encoding=encoding)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("rows.csv", {}),
        ("rows.csv", {"encoding": "gb18030", "delimiter": ";", "above": [["Export"], []]}),
        ("rows.csv", {"encoding": "utf-16", "delimiter": "\t"}),
        ("rows.xlsx", {}),
        ("rows.parquet", {}),
        ("rows.json", {}),
        ("rows.jsonl", {"encoding": "utf-8-sig"}),
    ],
)
def test_every_format_gives_the_same_rows(raw, data, put, name, options):
    path = record(put, files={"eval": name})
    save(path.with_name(name), **options)
    assert import_data(raw, data)["partial"] == {}
    assert [[row.input, row.output] for row in load_rows(data, "tickets", "eval")] == TABLE[1:]
    assert list(get_task("tickets", data).labels) == ["001", "NA", "No"]
    assert available_tasks(raw) == ["tickets"]
    assert own_task_files(path) == [path.with_name(name)]


def test_options_several_inputs_and_ids(raw, data, put):
    columns = {"input": ["case", "q"], "options": ["x", "y", "z"], "id": "no", "explanation": "why"}
    record(put, kind="option", labels=None, columns=columns)
    put("tickets/rows.csv", "no,case,q,x,y,z,output,why\n007,A loan,Rate?,low,high,,b,Risky.\n")
    import_data(raw, data)
    [row] = load_rows(data, "tickets", "eval")
    assert (row.id, row.input, row.output) == ("eval-007", "case: A loan\nq: Rate?\nA. low\nB. high", "B")
    assert row.meta == {"options": {"A": "low", "B": "high"}, "explanation": "Risky."}


def test_options_that_look_like_their_numbers_stay_whole(raw, data, put):
    record(put, kind="option", labels=[1, 2], columns={"options": ["x", "y"]})
    put("tickets/rows.csv", "input,x,y,output\nRate?,1.5,2.5,2\n")
    import_data(raw, data)
    assert load_rows(data, "tickets", "eval")[0].input == "Rate?\n1. 1.5\n2. 2.5"


def test_each_split_may_be_a_sheet_of_one_workbook(raw, data, put):
    from openpyxl import Workbook

    book = Workbook()
    for title, rows in {"2024": [["a", "No"], ["b", "No"]], "Test ": [["c", "NA"]]}.items():
        sheet = book.create_sheet(title)
        for row in [TABLE[0], *rows]:
            sheet.append(row)
    files = dict.fromkeys(["eval", "validation"], "book.xlsx")
    book.save(record(put, files=files, sheet={"eval": "test", "validation": 2024}).with_name("book.xlsx"))
    import_data(raw, data)
    assert [[row.input for row in load_rows(data, "tickets", split)] for split in files] == [
        ["c"],
        ["a", "b"],
    ]
    put("tickets/rows.csv", ROWS)
    for changes, message in [
        ({"files": files}, "can name its `sheet`"),
        ({"files": files, "sheet": "Tests"}, "no sheet 'Tests', only 'Sheet', '2024', 'Test '"),
        ({"files": files, "sheet": {"train": "2024"}}, "'files.train'"),
        ({"sheet": "Test"}, "not an XLSX file"),
    ]:
        record(put, **changes)
        with pytest.raises(UserError, match=message):
            import_data(raw, data)


def import_options(raw, data, put, name, content, **changes):
    put(f"tickets/{name}", content)
    columns = {"input": "q", "output": "a", "options": "choices"}
    record(put, kind="option", labels=None, files={"eval": name}, columns=columns, **changes)
    import_data(raw, data)
    return load_rows(data, "tickets", "eval")


@pytest.mark.parametrize(
    ("name", "content", "form"),
    [
        ("a.jsonl", '{"q": "Q?", "choices": [2, 1.50, "it\'s", 4, 5], "a": "B"}', None),
        ("a.jsonl", '{"q": "Q?", "choices": [2, 1.50, "it\'s", 4, 5], "a": 1.50}', None),
        ("a.jsonl", '{"q": "Q?", "choices": [2, 1.50, "it\'s", 4, 5], "a": 1}', "index0"),
        ("a.csv", 'q,a,choices\nQ?,2,"[2, 1.50, ""it\'s"", 4, 5]"', "index1"),
        ("a.csv", """q,a,choices\nQ?,1.50,"['2', '1.50', ""it's"", '4', '5']"\n""", "text"),
    ],
)
def test_a_column_may_list_the_options(raw, data, put, name, content, form):
    (row,) = import_options(raw, data, put, name, content, option_answers=form)
    assert (row.input, row.output) == ("Q?\nA. 2\nB. 1.50\nC. it's\nD. 4\nE. 5", "B")
    assert list(get_task("tickets", data).labels) == list("ABCDE")


def test_a_text_answer_that_looks_like_a_letter_is_read_like_the_other_answers(raw, data, put):
    ratings = 'q,a,choices\nX?,A,"[""AAA"", ""A"", ""B""]"\nY?,%s,"[""AAA"", ""A"", ""B""]"\n'
    assert [row.output for row in import_options(raw, data, put, "a.csv", ratings % "AAA")] == ["B", "A"]
    assert [row.output for row in import_options(raw, data, put, "a.csv", ratings % "C")] == ["A", "C"]


@pytest.mark.parametrize(
    ("cells", "form", "message"),
    [
        ('2,"[2, 1]"', None, "Set 'option_answers'"),
        ('2,"[2, 1]"', "index0", "names 0 options"),
        ('2,"[2, 2]"', "text", "names 2 options"),
        ("A,['up' 'down']", None, "not a list of 2 to 26"),
        ("A,up or down", None, "not a list of 2 to 26"),
    ],
)
def test_options_and_answers_that_could_be_misread_are_refused(raw, data, put, cells, form, message):
    with pytest.raises(UserError, match=f"line 2: .*{message}"):
        import_options(raw, data, put, "a.csv", f"q,a,choices\nQ?,{cells}\n", option_answers=form)


def test_a_blank_answer_is_counted_and_marks_the_task(raw, data, put):
    record(put)
    put("tickets/rows.csv", ROWS + "b,\n")
    assert import_data(raw, data)["partial"] == {"tickets": {"eval": "1 dropped because the answer is empty"}}
    assert load_dataset(data, "tickets").notes == ["No validation rows, since there is no train split."]


@pytest.mark.parametrize(
    ("changes", "rows", "message"),
    [
        ({}, ROWS + "b,002\n", r"rows\.csv, line 3: the answer '002' is not among"),
        ({"kind": "set"}, ROWS + "b,001; 002\n", "line 3"),
        ({"columns": {"input": "text"}}, ROWS, "has no column 'text'"),
        ({"columns": {**RECORD["columns"], "id": "queue"}}, ROWS + "b,001\n", "Ids must differ"),
        ({"files": {"eval": "other.csv"}}, ROWS, "'files.eval' names .*other.csv"),
        ({"files": {"test": "rows.csv"}}, ROWS, "unknown key 'files.test'"),
        ({"lables": []}, ROWS, "Did you mean 'labels'"),
        ({"labels": None}, ROWS, "at least two 'labels'"),
        ({"id": "FPB"}, ROWS, "built in"),
        ({"id": "../up"}, ROWS, "cannot be a task id"),
        ({"instruction": " "}, ROWS, "give an 'instruction'"),
        ({"kind": "judged"}, ROWS, "needs a 'rubric'"),
    ],
)
def test_mistakes_are_named(raw, data, put, changes, rows, message):
    record(put, **changes)
    put("tickets/rows.csv", rows)
    with pytest.raises(UserError, match=message):
        import_data(raw, data)


def test_two_records_cannot_share_an_id(raw, data, put):
    path = record(put)
    put("tickets/rows.csv", ROWS)
    assert list(import_data(raw, data, tasks=["tickets"], own_tasks=[path])["tasks"]) == ["tickets"]
    put("again.yaml", path.read_text())
    with pytest.raises(UserError, match="both define"):
        import_data(raw, data)


@pytest.mark.slow
def test_the_manuals_example_works(raw, data, put):
    page = (REPOSITORY / "docs/own-tasks.md").read_text()
    path = put("task.yaml", re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    put("tickets.csv", re.search(r"```csv\n(.*?)```", page, re.DOTALL)[1])
    done = touchstone("data", "import", "--task-file", path, "--out", data, "--json")
    assert json.loads(done.stdout)["tasks"]["tickets"]["eval"] == 3
    assert "lacks" not in done.stderr


def test_a_gold_label_may_differ_in_width_and_accents(raw, data, put):
    record(put, labels=["caf\u00e9", "No"])
    put("tickets/rows.csv", "Ticket text,queue\na,cafe\u0301\nb,ＮＯ\n")
    import_data(raw, data)
    assert [row.output for row in load_rows(data, "tickets", "eval")] == ["caf\u00e9", "No"]


@pytest.mark.parametrize(
    ("kind", "labels", "gold", "stored"),
    [
        ("set", ["fees", "fraud"], ["Fees", "fraud"], "fees, fraud"),
        ("entities", ["ORG", "PER"], ["Acme, Inc., ORG", "Li, PER"], "Acme, Inc., ORG\nLi, PER"),
        ("entities", ["ORG"], [], ""),
        *(
            ("number", None, gold, gold)
            for gold in ("-$1,234.5 million", "(1.2)", ".5", "1e-5", "14.5%", "Yes")
        ),
        ("relations", ["owns"], "owns: Acme, Brook; owns: 甲, 乙", "owns: Acme, Brook; owns: 甲, 乙"),
        ("relations", ["owns"], "owns", "owns"),
    ],
)
def test_gold_answers_of_other_kinds(raw, data, put, kind, labels, gold, stored):
    record(put, kind=kind, labels=labels, files={"eval": "rows.jsonl"}, columns={})
    put("tickets/rows.jsonl", json.dumps({"input": "a", "output": gold}))
    import_data(raw, data)
    assert [row.output for row in load_rows(data, "tickets", "eval")] == [stored]


@pytest.mark.parametrize(
    ("changes", "gold", "message"),
    [
        (
            {"kind": "entities", "labels": ["ORG"]},
            "Acme, ORG\nBrook/ORG",
            "'Brook/ORG', which is not of the form",
        ),
        ({"kind": "entities", "labels": ["ORG"]}, "Paris, LOC", "the type 'LOC'"),
        ({"kind": "relations", "labels": ["owns"]}, "Acme owns Brook", "not of the form"),
        ({"kind": "relations", "labels": ["owns"]}, "sues: Acme, Brook", "the type 'sues'"),
        ({"kind": "relations", "labels": ["owns"]}, "", "the answer is empty"),
        *(({"kind": "number", "labels": None}, gold, "not one number") for gold in ("1,5", "10 to 12", "Q3")),
        ({"kind": "span", "labels": None}, "-", "holds nothing"),
        ({"columns": {"explanation": "whyy"}}, "No", "no column 'whyy'"),
        ({"kind": "option", "labels": None, "columns": {"options": ["x", "yy"]}}, "A", "no column 'yy'"),
    ],
)
def test_what_the_scorer_would_miss_is_refused(raw, data, put, changes, gold, message):
    record(put, **{"files": {"eval": "rows.jsonl"}, "columns": {}, **changes})
    put("tickets/rows.jsonl", json.dumps({"input": "a", "output": gold, "x": "1", "y": "2", "why": "So."}))
    with pytest.raises(UserError, match=message):
        import_data(raw, data)
