"""Rows are paired by what they hold, and never by their place in a file."""

import json
import random
import tarfile

import pytest

from tests.released.archive import ARCHIVES
from touchstone_core.errors import UserError
from touchstone_eval import compare, score

LABELS = ("positive", "negative", "neutral")


def predictions(right=40, rows=90):
    """Every tenth sentence occurs three times, with replies that differ."""
    lines = []
    for row in range(rows):
        sentence = row - row % 10 if row % 10 < 3 else row
        reply = LABELS[(sentence + (row >= right or row % 10 == 1)) % 3]
        lines.append({"prompt": f"{sentence} shares rose", "predict": reply, "label": LABELS[sentence % 3]})
    return lines


def scored(folder, lines, template="{}"):
    file = folder.with_suffix(".in") / "generated_predictions.jsonl"
    file.parent.mkdir()
    asked = (line | {"prompt": template.format(line["prompt"])} for line in lines)
    file.write_text("".join(json.dumps(line) + "\n" for line in asked))
    score(file, task="fpb", out=folder)
    return folder


def shuffled(lines, seed=0):
    return random.Random(seed).sample(lines, len(lines))


@pytest.mark.parametrize("seed", range(3))
def test_a_file_equals_its_shuffled_copy_repeats_included(tmp_path, seed):
    a, b = scored(tmp_path / "a", predictions()), scored(tmp_path / "b", shuffled(predictions(), seed))
    found = compare(a, b).tasks["fpb"]
    assert (found.n, found.delta, found.low, found.high, found.p) == (90, 0, 0, 0, 1)
    assert (found.fixed, found.broken, found.marks) == ([], [], [])


def test_the_order_of_a_file_changes_no_comparison(tmp_path):
    a, better = scored(tmp_path / "a", predictions()), predictions(right=60)
    mixed = shuffled(better)
    in_order = compare(a, scored(tmp_path / "b", better)).tasks["fpb"]
    found = compare(a, scored(tmp_path / "c", mixed)).tasks["fpb"]
    assert found.model_dump(exclude={"ids_in_b"}) == in_order.model_dump(exclude={"ids_in_b"})
    assert len(found.fixed) == 18 and found.significant
    for id in found.fixed:
        assert mixed[int(found.ids_in_b.get(id, id)) - 1]["prompt"] == better[int(id) - 1]["prompt"]


def test_other_questions_with_the_same_gold_answers_do_not_pair(tmp_path):
    others = [line | {"prompt": f"{row} bonds fell {row}"} for row, line in enumerate(predictions(), 100)]
    with pytest.raises(UserError, match="no row with the same text"):
        compare(scored(tmp_path / "a", predictions()), scored(tmp_path / "b", others), allow_different=True)


def test_the_same_rows_under_another_chat_template_pair_and_are_marked(tmp_path):
    a = scored(tmp_path / "a", predictions(), "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n")
    b = scored(tmp_path / "b", shuffled(predictions()), "[INST] {} [/INST]")
    with pytest.raises(UserError, match="different prompts: fpb"):
        compare(a, b)
    found = compare(a, b, allow_different=True).tasks["fpb"]
    assert (found.n, found.low, found.high, found.marks) == (90, 0, 0, ["different prompts"])


@pytest.mark.parametrize("prompt", ["", "The same instruction"])
def test_files_without_prompts_pair_by_line_only_if_all_gold_answers_agree(tmp_path, prompt):
    a = scored(tmp_path / "a", predictions(), prompt)
    found = compare(a, scored(tmp_path / "b", predictions(right=60), prompt)).tasks["fpb"]
    assert (found.n, len(found.fixed), found.marks) == (90, 18, ["paired by line"])
    one_changed = [*predictions()[:-1], {"prompt": "", "predict": "neutral", "label": "positive"}]
    for name, lines in {"c": shuffled(predictions()), "d": predictions()[:-1], "e": one_changed}.items():
        with pytest.raises(UserError, match="gold answers do not agree line by line"):
            compare(a, scored(tmp_path / name, lines, prompt), allow_different=True)


def test_results_of_the_first_release_pair_with_their_rescored_copy(tmp_path):
    with tarfile.open(ARCHIVES / "0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    old = tmp_path / "study/arms/lora/seed-0/eval/final"
    new = score(old, out=tmp_path / "new")
    for id, found in compare(old, tmp_path / "new", allow_different=True).tasks.items():
        assert found.n == new.tasks[id].n and not {"different rows", "different prompts"} & set(found.marks)
