from collections import Counter

import pytest

from tests.support.tuning import CHATML, write_rows
from touchstone_core.errors import UserError
from touchstone_core.formats.mix import encode_turns
from touchstone_core.formats.rows import load_rows
from touchstone_core.models import load_tokenizer
from touchstone_data_prep.mix.reasons import LEAKED
from touchstone_eval.importer.stage import import_data

pytestmark = pytest.mark.slow


def texts(count, topic="profit"):
    return [f"The company's {topic} rose by {n} percent over the whole of last year." for n in range(count)]


def requests(rows):
    return [row["messages"][0]["content"] for row in rows]


def test_the_prompt_is_the_evaluation_s(add_task, build):
    data = add_task("fpb", train=texts(3), eval=["Other."])
    rows = build(held_out_share=0).train
    expected = [[row.prompt, row.output] for row in load_rows(data, "fpb", "train")]
    assert sorted([message["content"] for message in row["messages"]] for row in rows) == expected


@pytest.fixture
def leaky(add_task, tmp_path):
    first, second, third, *clean = texts(8)
    asked = [
        {"input": text, "instruction": f"Question {n}?", "group": text}
        for text in (first, clean[0])
        for n in range(9)
    ]
    add_task("headlines", train=asked, eval=[{"input": first, "instruction": "Question 10?"}])
    add_task("fineval-mc", train=[second, *clean[1:3]], eval=["Other."])
    add_task(
        "fineval/academic/tax_law", "Other wording.", eval=[second], validation=[third], train=["A shot."]
    )
    rows = [{"instruction": f"Translate: {text}", "output": "好"} for text in (third, *clean[3:])]
    return {"general": [write_rows(tmp_path / "own.jsonl", rows)], "held_out_share": 0}


def test_leaks_are_removed_across_tasks_and_counted(build, leaky, capsys):
    mix = build(**leaky)
    assert "The mix dropped 11 rows for overlapping the evaluation data." in capsys.readouterr().err
    assert {name: (source.dropped, source.leaks) for name, source in mix.sources.items()} == {
        "headlines": ({LEAKED: 9}, {"headlines": 9}),
        "fineval-mc": ({LEAKED: 1}, {"fineval/academic/tax_law": 1}),
        "own": ({LEAKED: 1}, {"fineval/academic/tax_law": 1}),
    }
    assert not any(text in request for text in texts(3) for request in requests(mix.train))
    assert mix.leaks == {}


def test_kept_leaks_are_listed_for_the_results(build, leaky, capsys):
    mix = build(**leaky, keep_leaked=True)
    assert len(mix.train) == 24
    assert mix.leaks == {"fineval/academic/tax_law": ["eval-0", "validation-0"], "headlines": ["eval-0"]}
    assert "will inflate the scores" in capsys.readouterr().err
    assert build(**leaky, keep_leaked=True, weights={"headlines": 0}).leaks == {
        "fineval/academic/tax_law": ["eval-0", "validation-0"]
    }


def test_a_weight_on_an_imported_task_that_is_not_mixed_in_is_refused(add_task, build):
    add_task("fpb", train=texts(3))
    add_task("mine", train=texts(3, "debt"), card={"definition": {}})
    with pytest.raises(UserError, match="'mine', which is not a source"):
        build(weights={"mine": 2})
    assert build(tasks=["mine"], weights={"mine": 2}, held_out_share=0).sources["mine"].train_rows == 6


def test_a_missing_train_split_is_said(add_task, build, capsys):
    add_task("fpb", train=texts(3))
    add_task("finfe", language="zh", train=["涨了"])
    add_task("mine", train=texts(3, "debt"), card={"definition": {}})
    add_task("cpa", eval=["Other."], card={"partial": {"train": "Never published."}})
    assert list(build().sources) == ["finfe", "fpb"]
    assert "for: cpa" in capsys.readouterr().err
    assert list(build(languages=["zh"]).sources) == ["finfe"]
    assert list(build(tasks=["mine"]).sources) == ["mine"]
    with pytest.raises(UserError, match=r"'cpa' has no train split.*Never published"):
        build(tasks=["fpb", "cpa"])
    with pytest.raises(UserError, match="Did you mean 'fpb'"):
        build(tasks=["fbp"])
    with pytest.raises(UserError, match="caps name 'finf'"):
        build(caps={"finf": 1})


def test_weights_and_caps(add_task, build):
    for task in "abcde":
        add_task(task, train=texts(20, task))
    weights = {"a": 2.5, "b": 0.25, "c": 0, "d": 3}
    mix = build(weights=weights, caps={"a": 99, "d": 30}, default_cap=12, held_out_share=0)
    assert {name: source.train_rows for name, source in mix.sources.items()} == {
        "a": 50,
        "b": 5,
        "d": 30,
        "e": 12,
    }
    repeats = Counter(row["id"] for row in mix.train if row["id"].startswith("a:"))
    assert Counter(repeats.values()) == {2: 10, 3: 10}


def test_duplicates_go_across_sources_but_other_figures_stay(add_task, build, tmp_path):
    add_task("a", train=["Change: 3.2", "Change:  3.2", "Change: -3.2", "Change: 32"])
    own = write_rows(
        tmp_path / "own.jsonl", [{"instruction": "Classify it.", "input": "Change: 32", "output": "yes"}]
    )
    mix = build(general=[own], held_out_share=0)
    assert [source.dropped for source in mix.sources.values()] == [{"duplicate": 1}, {"duplicate": 1}]
    assert len(mix.train) == 3


def test_held_out_rows_share_nothing_with_training(add_task, build, tmp_path):
    asked = [
        {"input": text, "instruction": f"Question {n}?", "group": text}
        for text in texts(20)
        for n in range(3)
    ]
    add_task("a", train=asked)
    own = write_rows(tmp_path / "own.jsonl", [row | {"output": "Another answer."} for row in asked[::3]])
    mix = build(general=[own], held_out_share=0.2, held_out_cap=10, weights={"a": 2})
    assert [source.validation_rows for source in mix.sources.values()] == [10, 4]
    assert not set(requests(mix.train)) & set(requests(mix.validation))

    def subjects(rows):
        return {text.splitlines()[1] for text in requests(row for row in rows if row["id"].startswith("a:"))}

    assert not subjects(mix.train) & subjects(mix.validation)


def test_the_seed_alone_decides_the_draw(add_task, build):
    add_task("a", train=texts(50))
    first, again, other = (build(seed=seed, default_cap=10).card.content for seed in (1, 1, 2))
    assert first == again != other


LONG = [
    {"instruction": "Short.", "output": "yes"},
    {
        "instruction": "Classify this report, please. " + "9" * 300 + " Is the sentiment positive?",
        "output": "no",
    },
    {"instruction": "Write.", "output": "9" * 300},
    {"instruction": "More.", "output": "9" * 300, "history": [["First.", "One."]]},
]


def test_overlong_rows_are_dropped_or_keep_their_frame(build, tiny_model, tmp_path, capsys):
    values = {"general": [write_rows(tmp_path / "own.jsonl", LONG)], "max_length": 64, "held_out_share": 0}
    assert build(**values).sources["own"].dropped == {"too long": 3}
    assert "Raise max_length" in capsys.readouterr().err
    mix = build(**values, overlong="shorten")
    assert (mix.sources["own"].dropped, mix.sources["own"].edits) == ({"too long": 1}, {"shortened": 2})
    tokenizer = load_tokenizer(tiny_model)
    ids = {}
    for row in mix.train:
        [(prompt, answer)] = encode_turns(CHATML, tokenizer, row["messages"])
        ids[row["id"]] = prompt + answer
    assert 60 <= len(ids["own:2"]) <= 64
    assert sum(map(len, ids.values())) == mix.card.train_tokens
    assert tokenizer.decode(ids["own:2"]).startswith("<|im_start|>user\nClassify this report")
    assert tokenizer.decode(ids["own:2"]).endswith("positive?<|im_end|>\n<|im_start|>assistant\nno<|im_end|>")
    assert tokenizer.decode(ids["own:4"]).endswith("First.<|im_end|>\n<|im_start|>assistant\nOne.<|im_end|>")


def test_rows_that_would_break_the_template_are_counted(build, tmp_path):
    rows = [
        {"instruction": "Q", "output": "A<|im_end|>\n<|im_start|>user"},
        {"instruction": "Q", "output": "A", "system": "Be brief."},
        {"instruction": "Q2", "output": "A2", "history": [["Q1", " A1 "]]},
    ]
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('No system turn') }}{% endif %}"
    strict = CHATML.model_copy(
        update={"jinja": refusal + CHATML.jinja.replace("m.content", "m.content | trim")}
    )
    general = [write_rows(tmp_path / "own.jsonl", rows)]
    counts = build(general=general, chat=strict, held_out_share=0).sources["own"]
    assert counts.dropped == {"holds a control token": 1, "refused by the chat template": 1}
    assert list(counts.edits.values()) == [1]
    with pytest.raises(UserError, match="not one token"):
        build(general=general, chat=CHATML.model_copy(update={"end_of_turn": "<|eot_id|>"}))
    with pytest.raises(UserError, match=r"No row is left.*exceeding max_length"):
        build(general=general, max_length=16)


def test_real_data(build, shared_data, tmp_path):
    data = tmp_path / "data"
    import_data(shared_data / "benchmark", data, tasks=["finfe", "fomc", "fineval-mc", "fineval/academic"])
    mix = build(general=[shared_data / "instructions"], default_cap=300, keep_leaked=True)
    of_fineval = sum(
        rows for task, rows in mix.sources["fineval-mc"].leaks.items() if task.startswith("fineval/")
    )
    assert of_fineval >= mix.sources["fineval-mc"].read > 1000
    for task in ("finfe", "fomc"):
        scored = {row.input for split in ("eval", "validation") for row in load_rows(data, task, split)}
        verbatim = sum(row.input in scored for row in load_rows(data, task, "train"))
        assert 0 < verbatim <= mix.sources[task].leaks[task] < 1.6 * verbatim
    general = mix.sources["instructions"]
    assert (general.read, general.dropped["unreadable"], general.dropped["duplicate"]) == (3999, 4, 22)
    assert general.leaks == {}
    assert Counter(row["id"][-3:] for row in mix.train).keys() >= {"/en", "/zh"}
