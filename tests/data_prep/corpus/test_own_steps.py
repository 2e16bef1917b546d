import json

import pytest

from tests.support.corpus import card_of, english, read_texts, write_files
from touchstone_core.errors import UserError
from touchstone_core.store.fingerprint import FileDigests
from touchstone_data_prep.corpus.settings import CorpusSettings

CODE = """
from datatrove.data import Document
from datatrove.pipeline.base import PipelineStep
from datatrove.pipeline.filters import RegexFilter
from datatrove.pipeline.filters.base_filter import BaseFilter

class NoAds(BaseFilter):
    def filter(self, doc):
        doc.metadata["seen"] = object()
        return (False, "an advertisement") if "Buy now" in doc.text else True

class Backwards(PipelineStep):
    def run(self, data, rank=0, world_size=1):
        yield from [doc for doc in data if "Sponsored" not in doc.text][::-1]

class Bare(PipelineStep):
    def run(self, data, rank=0, world_size=1):
        yield from (Document(doc.text, doc.id) for doc in data)

class Broken(BaseFilter):
    def filter(self, doc):
        return 1 / 0
"""
ROWS = [
    english(0),
    *(f"{english(n)} {word}." for n, word in enumerate(["Buy now", "Sponsored", "Coupon"], 1)),
]


@pytest.fixture
def file(tmp_path):
    return write_files(tmp_path, {"mine.py": CODE}) / "mine.py"


def test_what_each_kind_of_step_drops_is_counted_and_named(build, file, tokenizer):
    steps = [{"file": file, "name": name} for name in ("NoAds", "Backwards", "RegexFilter")]
    steps[2]["arguments"] = {"regex_exp": "Coupon"}
    out = build({"a.jsonl": [*ROWS, english(9)]}, steps=steps)
    assert read_texts(out, tokenizer) == [english(9), english(0)]
    dropped = [tuple(json.loads(line).values()) for line in (out / "dropped.jsonl").read_text().splitlines()]
    assert sorted(dropped) == [
        ("a.jsonl, line 2", "NoAds", "an advertisement"),
        ("a.jsonl, line 3", "Backwards", "dropped"),
        ("a.jsonl, line 4", "RegexFilter", "dropped"),
    ]
    assert [(drop.step, drop.count) for drop in card_of(out).drops] == [(step["name"], 1) for step in steps]


def test_the_code_counts_only_where_it_is_used(build, file, tokenizer):
    def keys():
        return [CorpusSettings(steps=each).identity(FileDigests().of_path) for each in ([], steps)]

    steps = [{"file": file, "name": "NoAds"}]
    before = keys()
    assert len(read_texts(build({"a.jsonl": ROWS}, steps=steps), tokenizer)) == 3
    file.write_text(CODE.replace("Buy now", "Sell now"))
    assert keys()[0] == before[0] == {"path_names": []} and keys()[1] != before[1]
    assert len(read_texts(build({}, steps=steps), tokenizer)) == 4


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"name": "NoAd"}, "Did you mean 'NoAds'"),
        ({"name": "Document"}, "must be a subclass"),
        ({"name": "RegexFilter"}, "could not be loaded.*regex_exp"),
        ({"name": "Broken"}, r"mine\.py, line 22: the step Broken failed: ZeroDivisionError"),
        ({"name": "Bare"}, "lost the 'source'"),
        ({"name": "NoAds", "file": "nowhere.py"}, "does not exist"),
    ],
)
def test_a_faulty_step_is_named(build, file, step, message):
    with pytest.raises(UserError, match=message):
        build({"a.jsonl": ROWS}, steps=[{"file": file} | step])
