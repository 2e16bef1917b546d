"""Other harnesses' files: their columns, their codes, and which of their rows are the benchmark's."""

import csv
import json

import pytest

from tests.support.environment import touchstone
from tests.support.scored_folders import scored_folder
from touchstone_core.errors import UserError
from touchstone_core.formats.rows import DatasetCard, Row, write_dataset
from touchstone_eval import compare, score
from touchstone_eval.results import load_scored
from touchstone_eval.scoring.matching import candidate_rows

COLUMNS = {"reply": "Output", "gold": "Truth", "prompt": "Sentence"}
LABELS = ["negative", "neutral", "positive"]
ROWS = [
    Row(id=f"eval-{n}", instruction="Sentiment?", input=f"Unit {n} 's sales moved .", output=LABELS[n % 3])
    for n in range(12)
]


def table(path, lines):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([COLUMNS.values(), *lines])
    return path


@pytest.fixture
def data(tmp_path):
    dataset = DatasetCard(task="fpb", language="en", rows={"eval": len(ROWS)})
    write_dataset(tmp_path / "data/fpb", dataset, {"eval": ROWS})
    return tmp_path / "data"


@pytest.fixture
def coded(tmp_path):
    """The benchmark's rows backwards and respaced, with one of its own. Unit 0 and that one are wrong."""
    lines = [(LABELS[n % 3 if n else 1], n % 3, f"unit {n}'s sales moved.") for n in reversed(range(12))]
    return table(tmp_path / "study.csv", [*lines, ("neutral", "2.0", "A sentence from elsewhere.")])


def test_a_table_scores_by_its_columns_and_codes(coded):
    columns, labels = "reply=Output, gold=Truth", "0=negative,1=Neutral,2=positive"
    flags = "--task", "fpb", "--columns", columns, "--labels", labels, "--name", "Theirs", "--json"
    results = json.loads(touchstone("score", coded, *flags).stdout)
    assert results["model"]["name"] == "Theirs"
    assert results["tasks"]["fpb"]["strict"]["accuracy"] == pytest.approx(11 / 13)


def test_matched_rows_pair_with_ours_and_the_others_keep_their_gold(coded, data, tmp_path):
    results = score(coded, task="fpb", data=data, columns=COLUMNS, out=tmp_path / "theirs")
    task = results.tasks["fpb"]
    assert (results.name, task.unmatched_rows, task.strict["accuracy"]) == (
        "study",
        1,
        pytest.approx(11 / 13),
    )
    assert "1 not in the benchmark" in task.marks and score(tmp_path / "theirs") == results
    assert [row.benchmark_id for row in load_scored(tmp_path / "theirs", "fpb")][-2:] == ["eval-0", None]

    ours = [
        (row.output, row.output, {"id": row.id, "prompt": row.prompt, "input": row.input}) for row in ROWS
    ]
    scored_folder(tmp_path / "ours", {"fpb": ours})
    paired = compare(tmp_path / "ours", tmp_path / "theirs", allow_different=True).tasks["fpb"]
    assert (paired.n, paired.broken) == (12, ["eval-0"])


def test_the_benchmark_supplies_gold_answers_that_a_file_lacks(coded, data):
    task = score(coded, task="fpb", data=data, columns={"reply": "Output", "prompt": "Sentence"}).tasks["fpb"]
    assert (task.n, task.partial) == (12, "rows without a gold answer are left out: 1")
    assert task.strict["accuracy"] == pytest.approx(11 / 12)


def test_codes_that_the_benchmark_contradicts_are_warned_of(coded, data, capsys):
    score(coded, task="fpb", data=data, columns=COLUMNS, labels=dict(zip("210", LABELS, strict=True)))
    assert "8 of the 12 rows whose text is the benchmark's have another gold" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "no column 'predict'.*--columns reply=NAME"),
        ({"columns": COLUMNS}, "gold answer '2'.*--labels"),
        ({"columns": {"answer": "Output"}}, "no key 'answer'"),
        ({"columns": COLUMNS | {"prompt": "Text"}}, "no column 'Text'"),
        ({"columns": COLUMNS, "labels": {"0": "negativ"}}, "Did you mean 'negative'"),
    ],
)
def test_mistakes_name_their_cure(coded, arguments, message):
    with pytest.raises(UserError, match=message):
        score(coded, task="fpb", **arguments)


def test_a_thought_that_the_template_opened_is_never_read(tmp_path):
    replies = ["negative?</think>positive", "neutral?</think>positive", "It looks positive so far, but"]
    path = table(tmp_path / "r1.csv", [(reply, "positive", n) for n, reply in enumerate(replies)])
    task = score(path, task="fpb", columns=COLUMNS).tasks["fpb"]
    assert (task.strict["accuracy"], task.unparsed_rows) == (pytest.approx(2 / 3), 1)
    assert task.paper["accuracy"] == pytest.approx(1 / 3) and "3 replies hold reasoning" in task.notes[0]


def ids(prompts, rows):
    return [[row.id for row in found] for found in candidate_rows(prompts, rows)]


def test_an_input_is_found_in_any_template_after_shots_and_not_in_a_longer_text():
    texts = [ROWS[1].input, ROWS[11].input, f"{ROWS[3].input} Costs did not.", "Nothing of ours."]
    prompts = [f"<|user|>Text: {ROWS[0].input} Label: negative\nText: {text} Label:" for text in texts]
    assert ids(prompts, ROWS) == [["eval-1"], ["eval-11"], [], []]


def test_one_text_with_several_questions_needs_its_question():
    rows = [
        Row(id=way, instruction=f"Is it {way}?", input="Gold holds firm", output="No")
        for way in ("up", "down")
    ]
    prompts = ["Is it down?\nText: Gold holds firm", "Is it flat?\nText: Gold holds firm", "Gold holds firm"]
    assert ids(prompts, rows) == [["down"], [], []]


def test_a_page_is_known_in_another_layout_and_by_its_question_alone():
    page = " ".join(f"line {n} of the filing" for n in range(100))
    questions = ["what was the change in net sales?", "and what percentage is that of the total?"]
    rows = [
        Row(id=q[:3], instruction="", input=f"{page}\nq0: a? 5\nQuestion: {q}", output="1") for q in questions
    ]
    prompts = [f"{page}\nq0: a? {{answer0}}\nQuestion: {questions[1]}\nAnswer:", questions[0], f"{page} Why?"]
    assert ids(prompts, rows) == [["and"], ["wha"], []]
