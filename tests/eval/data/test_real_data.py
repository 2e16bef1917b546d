"""The publishers' real files, held against the paper's counts and other people's copies of the rows."""

import csv
import json
import re
import shutil
from collections import Counter

import pytest

from tests.support.environment import need, touchstone
from touchstone_core.formats.rows import load_dataset, load_rows
from touchstone_eval.benchmarks import SUITES, TASKS
from touchstone_eval.importer.stage import available_tasks, import_data

pytestmark = pytest.mark.slow
TRAIN_AND_EVAL = {
    "fpb": (3100, 970), "fiqa-sa": (750, 235), "headlines": (71901, 20547), "fomc": (1984, 496),
    "lendingclub": (9417, 2691), "ner": (408, 98), "finred": (27558, 5112), "cfa": (1884, 100),
    "finqa": (6251, 1147), "convfinqa": (11104, 1490), "djia": (1591, 398), "finfe": (16157, 2020),
    "finnl": (7071, 884), "finese": (14252, 1781), "finre": (13486, 1489), "fineval-mc": (1151, 170),
    "cpa": (0, 1444), "finna": (28800, 3600), "finqa-cn": (19906, 2469), "fincqa": (21965, 2741),
    "astock": (11815, 1477),
}  # fmt: skip
# The larger files that `data fetch` gets and a folder may lack, and the rows that there are without them.
WITHOUT = {
    "lendingclub": ("flare/test.jsonl", (9417, 2448)),
    "finqa": ("train.json", (0, 300)),
    "convfinqa": ("train.json", (0, 300)),
    "finna": ("train_list.json", (0, 3600)),
    "finqa-cn": ("train_list.json", (0, 2469)),
    "fincqa": ("train_list.json", (0, 2741)),
    "astock": ("train.csv", (0, 1477)),
}


@pytest.fixture(scope="module")
def benchmark(shared_data):
    return shared_data / "benchmark"


@pytest.fixture(scope="module")
def real(benchmark, tmp_path_factory):
    data = tmp_path_factory.mktemp("real")
    touchstone("data", "import", benchmark, "--out", data)
    return data


@pytest.fixture(scope="module")
def listed(real):
    return json.loads(touchstone("data", "list", "--data", real, "--json").stdout)["tasks"]


@pytest.fixture
def imported(listed):
    """A task's entry in `data list`. It skips the test where the folder lacks the task."""

    def entry(task):
        need(task in listed, f"benchmark/{task} in the test data")
        return listed[task]

    return entry


@pytest.fixture
def earlier_fineval(shared_data):
    """It has answers and shots for every part, and `data fetch` does not get it."""
    return shared_data / "benchmark/fineval/industry/instruct_samples.json"


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def copy(benchmark, raw, *names):
    for name in names:
        (raw / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(benchmark / name, raw / name)


@pytest.mark.parametrize("task", TRAIN_AND_EVAL)
def test_counts_are_the_publishers_and_a_cut_copy_is_partial(imported, benchmark, task):
    entry, whole = imported(task), TRAIN_AND_EVAL[task]
    file, smaller = WITHOUT.get(task, ("", whole))
    train, scored = whole if not file or (benchmark / task / file).exists() else smaller
    # The larger train files have never been seen here, and may hold rows that are dropped.
    dropped = sum(entry["dropped"].get("train", {}).values()) if file else 0
    assert (entry["train"] + dropped, entry["eval"]) == (train, scored)
    assert entry["partial"].get("train", "").startswith("missing") == (not train)
    few_headlines = task == "djia" and "Top25" not in (benchmark / "djia/Combined_News_DJIA.csv").read_text()
    assert ("eval" in entry["partial"]) == (scored < whole[1] or few_headlines)


def test_finevals_current_release_has_its_rows(listed, benchmark):
    sizes = [sum(listed[id][split] for id in SUITES["fineval/academic"]) for split in ("eval", "unanswered")]
    assert sizes == [1151, 3340]
    assert available_tasks(benchmark) == [id for id in listed if listed[id]["eval"]]


def test_finevals_earlier_release_has_its_rows(listed, earlier_fineval):
    parts = {"industry": 300, "security": 297, "agent": 176}
    assert {part: sum(listed[id]["eval"] for id in SUITES[f"fineval/{part}"]) for part in parts} == parts
    assert not any(listed[id]["partial"].get("eval") for id in SUITES["fineval"])


def test_overlap_with_train_is_what_was_measured_on_the_raw_files(listed):
    measured = {
        "fpb": 1,
        "fiqa-sa": 16,
        "headlines": 137 * 9,
        "fomc": 16,
        "finfe": 1097,
        "finnl": 8,
        "finre": 14,
    }
    assert {id: listed[id]["eval_in_train"] for id in measured} == measured


@pytest.mark.parametrize("task", TRAIN_AND_EVAL)
def test_validation_shares_no_id_text_or_group(real, imported, task):
    has_train = imported(task)["train"]
    validation = load_rows(real, task, "validation")
    others = load_rows(real, task, "train") + load_rows(real, task, "eval")
    assert len(validation) >= 100 or not has_train
    for field in ("id", "input", "group"):
        values = {getattr(row, field) for row in validation} - {None}
        assert values.isdisjoint(getattr(row, field) for row in others)


@pytest.mark.parametrize("task", [id for id in TRAIN_AND_EVAL if id != "finred"])
def test_gold_answers_are_spelt_as_the_original_scorer_reads_them(real, imported, shared_data, task):
    imported(task)
    replies = lines(
        shared_data / "scoring/predictions" / TASKS[task].original_folder / "generated_predictions.jsonl"
    )
    ours = {row.output for split in ("eval", "validation") for row in load_rows(real, task, split)}
    assert {reply["label"].strip() for reply in replies} <= ours


def test_finred_prompts_and_answers_are_fingpts(real, shared_data):
    with (shared_data / "model-outputs/finred/mamba_tmp.csv").open(newline="") as file:
        theirs = {(row["instruction"], row["input"].strip(), row["output"]) for row in csv.DictReader(file)}
    assert theirs <= {(row.instruction, row.input, row.output) for row in load_rows(real, "finred", "eval")}


@pytest.mark.parametrize("task", ["headlines", "fomc"])
def test_rows_made_from_the_publishers_file_are_flares(real, shared_data, task):
    ours = {row.id: row for row in load_rows(real, task, "eval")}
    for flare in json.loads(
        (shared_data / f"benchmark/{task}/flare/flare-{task}_test_data.json").read_bytes()
    ):
        row = ours[flare["id"].replace(task, "eval-")]
        assert row.output == flare["answer"]
        assert row.input == flare["query"].partition("\nText: ")[2].removesuffix("\nAnswer:").strip()
        if task == "headlines":
            assert row.instruction.partition("..")[0] == flare["query"].partition("..")[0]


@pytest.mark.parametrize(
    ("task", "splits", "files"),
    [
        ("fpb", ["train", "eval"], ["Sentences_50Agree.txt"]),
        ("ner", ["eval"], ["FIN3.txt"]),
        (
            "fiqa-sa",
            ["train", "validation", "eval"],
            [f"pixiu/{n}.jsonl" for n in ("train", "valid", "test")],
        ),
    ],
)
def test_another_copy_gives_the_same_rows(real, shared_data, benchmark, raw, data, task, splits, files):
    shared_data / f"benchmark/{task}/{'flare' if task == 'fpb' else 'pixiu'}"
    copy(benchmark, raw, *(f"{task}/{name}" for name in files))
    import_data(raw, data, tasks=[task])
    assert load_dataset(data, task).sources != load_dataset(real, task).sources
    for split in splits:
        ours, theirs = (
            [row.model_dump(exclude={"id"}) for row in load_rows(d, task, split)] for d in (real, data)
        )
        assert ours == theirs


def test_djia_is_split_as_scikit_learn_splits_it(real, shared_data):
    from sklearn.model_selection import train_test_split

    with (shared_data / "benchmark/djia/Combined_News_DJIA.csv").open(newline="") as file:
        _, test = train_test_split(list(csv.DictReader(file)), test_size=0.2, random_state=42)
    rows = load_rows(real, "djia", "eval")
    assert [row.output for row in rows] == [day["Label"] for day in test]
    assert any("Haitians are so desperate" in row.input for row in rows)


def test_always_answering_0_on_astock_gives_the_papers_figure(real):
    labels = Counter(row.output for row in load_rows(real, "astock", "eval"))
    assert labels["0"] / labels.total() == pytest.approx(0.5587, abs=0.0002)


def test_convfinqa_has_its_earlier_answers(real, imported):
    is_sample = imported("convfinqa")["eval"] == 300
    rows = load_rows(real, "convfinqa", "eval")
    assert not any("{answer" in row.input for row in rows)
    assert sum("\nq0: " in row.input for row in rows) == (214 if is_sample else 1490 - 421)
    for number, row in enumerate(rows):
        history = re.findall(r"^q\d+: .* (\S+)$", row.input, re.MULTILINE)
        earlier = rows[number - len(history) : number]
        assert [f"The answer is:{answer}" for answer in history] == [turn.output for turn in earlier]
        assert all(turn.group == row.group for turn in earlier)


def test_fields_are_taken_in_each_files_own_order(real):
    assert all(len(row.output) < len(row.input) for row in load_rows(real, "finna", "eval")[:100])
    assert sum(row.output == "NaN" for row in load_rows(real, "finese", "eval")) == 317
    assert sum(row.output == "unknown" for row in load_rows(real, "finre", "eval")) == 384
    assert {len(row.meta["options"]) for row in load_rows(real, "cfa", "train")} == {3}


def test_a_question_reads_the_same_in_both_benchmarks(real):
    shots = {row.input for id in SUITES["fineval/academic"] for row in load_rows(real, id, "train")}
    assert shots == {row.input for row in load_rows(real, "fineval-mc", "eval")}


def test_no_fineval_shot_is_scored_and_no_option_repeats_its_letter(real, listed, earlier_fineval):
    for id in SUITES["fineval"]:
        scored = load_rows(real, id, "eval")
        assert {row.input for row in scored}.isdisjoint(row.input for row in load_rows(real, id, "train"))
        assert not any(re.search(r"^([A-D])\. \1[:：]", row.input, re.MULTILINE) for row in scored)
    left_out = {
        id.rpartition("/")[2]: sum(listed[id]["dropped"].get("train", {}).values())
        for id in SUITES["fineval"]
    }
    assert +Counter(left_out) == {
        "finre": 4,
        "finsales": 5,
        "finsuggestion": 5,
        "malware": 2,
        "netwrksafe": 1,
        "vulnrb": 1,
    }


def test_the_full_security_files_are_an_option(benchmark, earlier_fineval, data):
    result = import_data(benchmark, data, tasks=["fineval/security"], full_security=True)
    assert sum(rows["eval"] for rows in result["tasks"].values()) == 1540 + 27
    assert result["partial"] == {"fineval/security/appsafe": {"eval": "27 of 100 rows"}}


def test_a_cut_or_reordered_file_is_noticed(benchmark, raw, data):
    exam = "fineval/academic/val/finance_val.csv"
    copy(benchmark, raw, "fpb/Sentences_50Agree.txt", exam)
    phrases = raw / "fpb/Sentences_50Agree.txt"
    phrases.write_bytes(b"".join(sorted(phrases.read_bytes().splitlines(keepends=True))))
    (raw / exam).write_bytes(b"".join((raw / exam).read_bytes().splitlines(keepends=True)[:11]))
    partial = import_data(raw, data)["partial"]
    assert "reordered" in partial["fpb"]["eval"]
    assert partial["fineval/academic/finance"]["eval"] == "10 of 25 rows"
    assert partial["fineval-mc"]["train"] == "10 of 1,151 rows"
    phrases.write_bytes(phrases.read_bytes()[:5000])
    assert "publisher's 4,846" in touchstone("data", "import", raw, "--out", data, expect=2).stderr
