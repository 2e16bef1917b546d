"""Import on small made-up files: the forms that the real test data lacks, and bad input."""

import json
import shutil
from importlib.resources import files
from pathlib import Path

import pytest

from tests.support.environment import touchstone
from touchstone_core.errors import UserError
from touchstone_core.formats.rows import imported_tasks, load_dataset, load_rows
from touchstone_core.store.locking import exclusive
from touchstone_eval.benchmarks import DATASETS, TASKS
from touchstone_eval.benchmarks.touchstone import TASK_TYPES
from touchstone_eval.importer.multiple_choice import choice_input
from touchstone_eval.importer.stage import available_tasks, import_data

SAMPLE = Path(str(files("touchstone_pipeline"))) / "sample" / "benchmark"
PAGE = {
    "pre_text": ["sales grew .", "see below ."],
    "table": [["", "2020"], ["sales", "$ 5"]],
    "post_text": ["."],
}


def row(text, output="positive", **more):
    return {"instruction": "Judge it.", "input": text, "output": output, **more}


def pairs(data, task, split="eval"):
    return [(row.input, row.output) for row in load_rows(data, task, split)]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.json*")}


def test_the_sample_covers_every_type_in_both_languages_and_says_what_it_is(data):
    result = import_data(SAMPLE, data)
    covered = {(TASKS[id].language, TASKS[id].type) for id in result["tasks"]}
    assert covered == {(language, type) for language in ("en", "zh") for type in TASK_TYPES}
    assert available_tasks(SAMPLE) == list(result["tasks"])
    for id, rows in result["tasks"].items():
        assert rows == {"train": 8, "validation": 2, "eval": 4, "unanswered": 0}
        assert "model-written" in result["partial"][id]["eval"]
        assert id == "finred" or load_rows(data, id, "eval")[0].instruction == DATASETS[id].instruction
    assert load_rows(data, "ner", "eval")[1].meta["tags"][-3:] == ["O", "B-LOC", "O"]
    assert load_rows(data, "fineval-mc", "eval")[1].meta["options"]["D"] == "105元"


def test_an_import_is_the_same_to_the_byte_wherever_it_is_made(tmp_path):
    shutil.copytree(SAMPLE, tmp_path / "moved")
    import_data(SAMPLE, tmp_path / "a")
    import_data(tmp_path / "moved", tmp_path / "b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != {}


@pytest.mark.parametrize("task", ["finnl", "finre"])
def test_instructions_offer_every_label(task):
    offered = DATASETS[task].instruction.partition("：")[2].partition("。")[0].split()
    assert sorted(offered) == sorted(TASKS[task].labels)


def test_the_authors_layout_keeps_their_prompts_and_tags(raw, data, put):
    tags = ["B-ORG", "O", "O"]
    put("EN-benchmark/flare-ner/flare-ner_test.json", [row("Acme owes Acme", "Acme, ORG", label=tags)])
    put("EN-benchmark/flare-finqa/flare-finqa_test.json", [row("page", "The answer is:0.5")])
    put("CN-benchmark/finqa/finqa_test.json", [row("主体有哪些？甲公司上市。", "甲公司")])
    put("CN-benchmark/CPA/CPA_train.json", [row(f"题{n}", "A,B,D") for n in range(3)])
    put("CN-benchmark/CPA/CPA_val.json", [row("题", "b")])
    put("CN-benchmark/CPA/CPA_test.json", [row("无答案的题", "")])
    result = import_data(raw, data)
    [entities] = load_rows(data, "ner", "eval")
    assert (entities.instruction, entities.meta["tags"]) == ("Judge it.", tags)
    assert pairs(data, "finqa") == [("page", "The answer is:0.5")]
    assert pairs(data, "finqa-cn") == [("主体有哪些？甲公司上市。", "甲公司")]
    assert pairs(data, "cpa") == [("题", "B")]
    assert result["tasks"]["cpa"] == {"train": 2, "validation": 1, "eval": 1, "unanswered": 1}
    assert result["partial"]["ner"]["eval"] == "1 of 98 rows"


def test_a_folder_named_finqa_goes_by_its_language(raw, put):
    put("finqa/test.json", [row("主体有哪些？甲公司上市。", "甲公司")])
    assert available_tasks(raw) == ["finqa-cn"]
    put("finqa/test.json", [row("page", "1")])
    assert available_tasks(raw) == ["finqa"]


def test_the_split_that_the_paper_scored_wins_over_a_file_named_test(raw, data, put):
    put("cfa/valid.json", [row(f"valid {n}", "A") for n in range(100)])
    put("cfa/test.json", [row(f"test {n}", "A") for n in range(20)])
    assert import_data(raw, data)["tasks"]["cfa"] == {
        "train": 0,
        "validation": 0,
        "eval": 100,
        "unanswered": 20,
    }


def test_the_authors_rows_are_never_mixed_with_another_split_of_the_data(raw, data, put):
    put("finfe/train_list.json", [["大涨", 2]])
    put("finfe/finfe_test.json", [row("大跌", "消极")])
    assert import_data(raw, data)["tasks"]["finfe"]["train"] == 0
    assert pairs(data, "finfe") == [("大跌", "0")]
    assert any("train_list.json" in note for note in load_dataset(data, "finfe").notes)


def test_flare_shards_from_the_hub_lose_their_scaffolding(raw, data, put):
    for shard, text in enumerate(["The grade is A.", "The grade is G."]):
        flare = {"id": shard, "query": f"Assess. \nText: '{text}' \nAnswer:", "text": text, "answer": "Good"}
        put(f"cra-lendingclub/data/test-0000{shard}-of-00002-1f.jsonl", [flare])
    import_data(raw, data)
    assert pairs(data, "lendingclub") == [("The grade is A.", "good"), ("The grade is G.", "good")]
    assert load_rows(data, "lendingclub", "eval")[0].instruction == "Assess."


def test_finqa_from_its_publisher_reads_as_flare_does(raw, data, put):
    answers = [688.0, 1e-05, "yes"]
    put(
        "finqa/test.json",
        [{**PAGE, "qa": {"question": "how much?", "exe_ans": answer}} for answer in answers],
    )
    import_data(raw, data)
    text = "sales grew . see below .\n||2020|\n|sales|$ 5|\n.\nQuestion: how much?"
    assert pairs(data, "finqa") == [(text, f"The answer is:{answer}") for answer in ("688.0", "1e-05", "yes")]


def test_convfinqa_from_its_publisher_scores_dev_a_turn_a_row(raw, data, put):
    turns = {"dialogue_break": ["sales?", "twice that?"], "exe_ans_list": [5.0, 10.0]}
    put("convfinqa/data/dev.json", [{**PAGE, "annotation": turns}])
    put("convfinqa/data/test.json", [{**PAGE, "annotation": {"dialogue_break": ["sales?"]}}])
    import_data(raw, data)
    first, second = load_rows(data, "convfinqa", "eval")
    assert second.input == (
        "sales grew . see below . <table class='wikitable'><tr><td>1</td><td></td><td>2020</td></tr>"
        "<tr><td>2</td><td>sales</td><td>$ 5</td></tr></table> .\nConversations: \nq0: sales? 5.0"
        "\nQuestion: twice that?"
    )
    assert first.group == second.group is not None


def test_placeholders_are_filled_in_any_order_and_never_left_in(raw, data, put):
    def turn(history, question, answer):
        return {
            "query": f"Answer.\nContext: page\nConversations: {history}\nQuestion: {question}\nAnswer:",
            "answer": answer,
        }

    rows = [
        turn("\nq0: a? {answer0}", "b?", "2.0"),
        turn("", "a?", "1.0"),
        turn("\nq0: lost? {answer0}", "c?", "3.0"),
    ]
    put("convfinqa/flare/test.jsonl", rows)
    assert "1 dropped because an earlier answer" in import_data(raw, data)["partial"]["convfinqa"]["eval"]
    assert pairs(data, "convfinqa")[0][0] == "page\nConversations: \nq0: a? 1.0\nQuestion: b?"


def test_djia_takes_all_25_headlines(raw, data, put):
    header = ",".join(["Date", "Label", *(f"Top{n}" for n in range(1, 26))])
    days = (
        ",".join(["day", "1", *(f"{day}/{n}" for n in range(1, 25)), "last" * (day > 0)])
        for day in range(1989)
    )
    put("djia/Combined_News_DJIA.csv", "\n".join([header, *days]))
    result = import_data(raw, data)
    assert result["tasks"]["djia"]["eval"] == 398 and "train" not in result["partial"]["djia"]
    text = load_rows(data, "djia", "eval")[0].input
    assert text.count("\n") == 24 and text.endswith("\nTop25: last")


def test_edts_own_file_gives_a_draw_that_is_marked_as_ours(raw, data, put):
    put("edtsum/evaluate_news.json", [{"title": f"Title {n}", "text": f"Body {n}"} for n in range(20)])
    assert "our own draw" in import_data(raw, data)["partial"]["edtsum"]["eval"]
    rows = [pair for split in ("train", "validation", "eval") for pair in pairs(data, "edtsum", split)]
    assert sorted(rows) == sorted((f"Body {n}", f"Title {n}") for n in range(20))


def test_a_publishers_bad_row_is_counted_and_marks_the_split(raw, data, put, capsys):
    put("finfe/eval_list.json", [["大涨", 2], ["横盘", 7], [" ", 1]])
    put("astock/test.csv", "text_a\toriginal_price\tclose5\n平\t5\t5\n缺\t5\t\n空\tNaN\t4\n跌\t5\t4\n")
    partial = import_data(raw, data)["partial"]
    assert partial["finfe"]["eval"].count("1 dropped") == 2
    assert "eval_list.json, item 2" in capsys.readouterr().err
    assert "2 dropped because a price is missing" in partial["astock"]["eval"]
    assert pairs(data, "astock") == [("平", "1"), ("跌", "0")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("fpb/test.jsonl", [row("a"), row("b", "bullish")], r"line 2: the answer 'bullish' is not among"),
        ("fpb/test.jsonl", [row("a", id=7), row("b", id=7)], r"line 2: the id '7' is also at .*line 1"),
        ("fpb/test.json", json.dumps([row("a"), row("b")])[:-20], "test.json"),
        ("fpb/test.jsonl", "", "no usable eval rows"),
        ("fpb/test.csv", "sentence,label\na,positive\n", "has no column"),
        ("fpb/test.jsonl", [{"input": "a", "label": "positive"}], "'output' is missing"),
        ("finqa/test.jsonl", [row("page", "unclear")], "is not a number"),
        ("finqa/dev.json", [{**PAGE, "qa": {"question": "?"}}], "'exe_ans'"),
        ("cfa/test.jsonl", [row("Which?\nA. one\nB. two", "C")], "an option that the row does not have"),
        ("ner/test.jsonl", [row("Acme owes", "Acme, ORG", label=["B-ORG"])], "do not line up"),
        ("finre/eval_list.json", [["头", "尾", "合作"]], r"item 1: expected \[head, tail, answer, text\]"),
        ("headlines/test.jsonl", [{"input": "gold up", "output": "Yes"}], "'instruction' is missing"),
        ("finred/test.sent", "One.\n", "test.tup"),
    ],
)
def test_a_bad_file_is_refused_by_name_and_the_rest_is_imported(raw, data, put, name, content, message):
    put(name, content)
    put("fomc/test.jsonl", [row("Rates rise.", "hawkish")])
    if name.endswith(".sent"):
        put("finred/test.tup", "a ; b ; brand\nc ; d ; brand\n")
    with pytest.raises(UserError, match=message):
        import_data(raw, data)
    assert imported_tasks(data) == ["fomc"]


def test_two_files_for_one_split_are_refused(raw, data, put):
    put("fpb/old_test.jsonl", [row("a")])
    put("fpb/new_test.jsonl", [row("b")])
    with pytest.raises(UserError, match=r"new_test\.jsonl and old_test\.jsonl"):
        import_data(raw, data)


def test_a_folder_of_files_that_cannot_be_placed_is_pointed_out(raw, data, put, capsys):
    put("fomc/test.jsonl", [row("Rates rise.", "hawkish")])
    put("fpb/rows.jsonl", [row("a")])
    assert "fpb" in import_data(raw, data)["missing"]
    assert "rows.jsonl" in capsys.readouterr().err


def test_a_failed_import_keeps_the_earlier_one(raw, data, put):
    put("fpb/test.jsonl", [row("a")])
    import_data(raw, data)
    put("fpb/test.jsonl", [row("a", "bullish")])
    with pytest.raises(UserError, match="earlier import is still in place"):
        import_data(raw, data)
    assert pairs(data, "fpb") == [("a", "positive")]


def test_other_files_and_other_commands_are_left_alone(raw, data, put):
    source = put("fpb/test.jsonl", [row("a")])
    with pytest.raises(UserError, match="would be lost"):
        import_data(raw, raw)
    assert source.is_file()
    with exclusive(data), pytest.raises(UserError, match="Another touchstone command"):
        import_data(raw, data)


def test_an_unknown_task_and_an_empty_folder_are_mistakes(raw, data):
    with pytest.raises(UserError, match="Did you mean 'fomc'"):
        import_data(raw, data, tasks=["fmoc"])
    with pytest.raises(UserError, match="data fetch"):
        import_data(raw, data)


def test_only_a_letter_on_every_option_is_a_doubled_label():
    assert choice_input("Q", {"A": "A: x", "B": "B：y", "C": " "})[0] == "Q\nA. x\nB. y"
    assert choice_input("Q", {"A": "F.O.B.", "B": "D.A.P.", "C": "C.I.F."})[1]["C"] == "C.I.F."


@pytest.mark.slow
def test_the_commands_show_counts_gaps_and_notes(raw, data, put):
    put("finfe/train_list.json", [[f"评论{n}", 1] for n in range(20)])
    put("finfe/eval_list.json", [["评论0", 1], ["别的", 2]])
    assert "lacks: fpb, " in touchstone("data", "import", raw, "--out", data).stderr
    entry = json.loads(touchstone("data", "list", "--data", data, "--json").stdout)["tasks"]["finfe"]
    assert (entry["train"], entry["validation_from_train"], entry["eval"]) == (20, 2, 2)
    table = touchstone("data", "list", "--data", data).stdout
    assert all(text in table for text in ("16,157", "1 (50%)", "2 of 2,020 rows", "Not imported: fpb"))
    assert "no imported task" in touchstone("data", "list", "--data", raw, expect=2).stderr


@pytest.mark.parametrize(
    ("name", "row", "message"),
    [
        (
            "fpb/flare/train_2.jsonl",
            {"query": "Do.\nText: Up.\nAnswer:", "answer": "positive"},
            "as the test split",
        ),
        (
            "ner/test.jsonl",
            {"instruction": "Do.", "input": "Acme buys", "output": "Acme/ORG"},
            "do not line up",
        ),
    ],
)
def test_rows_that_would_be_scored_wrongly_are_refused(raw, data, put, name, row, message):
    put(name, json.dumps(row))
    with pytest.raises(UserError, match=message):
        import_data(raw, data, tasks=[name.partition("/")[0]])
