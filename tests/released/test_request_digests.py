"""A stored reply is found by its request's digest. These are the digests that release 0.1.0 gave."""

import json
from pathlib import Path

import pytest

from touchstone_core.formats.rows import DatasetCard, Row, write_dataset
from touchstone_eval.backends.registry import open_model
from touchstone_eval.benchmarks import get_task
from touchstone_eval.prompts.selection import Asker
from touchstone_eval.runner.generate import setup_digest
from touchstone_eval.settings import EvalSettings

pytestmark = pytest.mark.slow

RECORD = Path(__file__).with_name("request_digests.json")
API = {"url": "http://127.0.0.1:1/v1"}
GOLD = {
    "fpb": "positive",
    "cfa": "B",
    "finqa": "The answer is:0.5",
    "finna": "央行降息",
    "ner": "Acme, ORG",
    "fineval/academic/auditing": "C",
    "fineval/agent/fincot": "10",
}
CASES = {
    "transformers": {},
    "bfloat16": {"dtype": "bfloat16", "max_new_tokens": 9},
    "shots": {"shots": 2, "seed": 3},
    "chain of thought": {"shots": 1, "chain_of_thought": True},
    "likelihood": {"method": "likelihood"},
    "plain": {"template": "plain", "shots": 2},
    "plain likelihood": {"template": "plain", "shots": 1, "method": "likelihood"},
    "qwen2": {"template": "qwen2"},
    "fingpt": {"template": "fingpt", "shots": 1},
    "cut": {"context_tokens": 200, "max_new_tokens": 8, "shots": 1},
    "vllm": {"backend": "vllm", "gpus": 1, "shots": 1},
    "vllm likelihood": {"backend": "vllm", "gpus": 1, "method": "likelihood"},
    "api": {"backend": "api", "api": API},
    "api shots": {"backend": "api", "api": API, "shots": 2, "chain_of_thought": True},
    "api extra body": {"backend": "api", "api": API | {"extra_body": {"temperature": None, "seed": 1}}},
    "api token ids": {"backend": "api", "api": API | {"tokenizer": "model"}, "template": "finma"},
}


def write_model(folder):
    """One token a byte, and weights that are never loaded: no library's version changes these files."""
    from tokenizers.pre_tokenizers import ByteLevel

    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    template = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    documents = {
        "config.json": {"model_type": "qwen2", "max_position_embeddings": 8192, "eos_token_id": 256},
        "vocab.json": {token: id for id, token in enumerate([*sorted(ByteLevel.alphabet()), *special])},
        "tokenizer_config.json": {
            "tokenizer_class": "Qwen2Tokenizer",
            "additional_special_tokens": special[1:],
            "chat_template": template,
        },
    }
    folder.mkdir()
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    (folder / "model.safetensors").write_text("weights")


def row(task, number):
    text = f"Report {number}: " + "净利润 rose by 3%. " * 20 + "\nQuestion: what changed?"
    return Row(id=f"row-{number}", instruction="Read and answer.", input=text, output=GOLD[task])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("requests")
    write_model(folder / "model")
    (folder / "python").write_text("#!/bin/sh\necho 0.35.0\n")
    (folder / "python").chmod(0o755)
    for task in GOLD:
        dataset = DatasetCard(task=task, language=get_task(task).language, rows={"train": 4})
        write_dataset(folder / "data" / task, dataset, {"train": [row(task, n) for n in range(1, 5)]})
    return folder


def digests(folder, case):
    settings = EvalSettings(**{"gpus": 0, "vllm": {"python": str(folder / "python")}, **CASES[case]})
    with open_model("model", settings, folder / "logs") as model:
        askers = {task: Asker(get_task(task), folder / "data", settings) for task in GOLD}
        found = {task: model.request(model.prompt(askers[task].question(row(task, 0)))) for task in GOLD}
        return found | {"setup": setup_digest(model, settings, "eval")}


@pytest.mark.parametrize("case", CASES)
def test_a_request_has_the_digest_that_it_was_stored_under(folder, monkeypatch, case):
    monkeypatch.chdir(folder)
    assert digests(folder, case) == json.loads(RECORD.read_text())[case]
