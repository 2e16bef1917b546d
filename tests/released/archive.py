"""Keeps what this release stores, for later ones to open: `python -m tests.released.archive NAME`.

It runs a study of a model of 7,000 parameters on a part of the packaged sample. An archive is never remade.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from fnmatch import fnmatch
from pathlib import Path

import yaml

from tests.support.environment import touchstone
from touchstone_pipeline.packaged import SAMPLE
from touchstone_pipeline.stages.tiny_model import build_tiny_model

ARCHIVES = Path(__file__).with_name("archives")
_DIMENSIONS = {
    "num_hidden_layers": 1,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": 288,
}
# In fp32, so that every CPU resumes to the same losses.
_TRAINING = {"global_batch_size": 4, "steps": 4, "save_every": 2, "learning_rate": 0.01, "precision": "fp32"}
_RECIPE = {
    "model": {"base": "inputs/model"},
    "data": {"raw": "inputs/benchmark"},
    "corpus": {"paths": ["inputs/corpus"], "shards": 1, "validation_share": 0.2},
    "pretrain": {**_TRAINING, "sequence_length": 64, "validation_sequences": 2},
    "sft": _TRAINING,
    "eval": {
        "tasks": ["fpb", "finfe", "fineval/agent/fincot"],
        "method": "likelihood",
        "max_new_tokens": 4,
        "perplexity": {"documents": 1},
        "judge": {"model": "inputs/model", "max_new_tokens": 4, "attempts": 1},
    },
    "hooks": {"checkpoints": "last"},
    "wandb": {"mode": "disabled"},
}
_STUDY = {"base": "recipe.yaml", "arms": {"full": {}, "lora": {"sft.method": "lora"}}}
_AGENT_ROW = {"id": "eval-1", "input": "100元按5%的年利率存一年，利息是多少？", "gold_answer": "5元"}
# What is made again on request, or only describes the machine that did the work.
_LEFT_OUT = ("logs", "figures", "tables", "report.html", ".report-files.json", ".*digests.*")


def _write_inputs(folder):
    inputs = folder / "inputs"
    for part in ("benchmark/fpb", "benchmark/finfe", "corpus/finance-en"):
        shutil.copytree(SAMPLE / part, inputs / part)
    agent = inputs / "benchmark" / "fineval" / "agent"
    agent.mkdir(parents=True)
    (agent / "fincot-eval.jsonl").write_text(json.dumps(_AGENT_ROW) + "\n")
    build_tiny_model(map(Path.read_text, (inputs / "corpus").rglob("*.txt")), inputs / "model", **_DIMENSIONS)
    (folder / "recipe.yaml").write_text(yaml.safe_dump(_RECIPE))
    (folder / "study.yaml").write_text(yaml.safe_dump(_STUDY))


def _kept(member):
    if any(fnmatch(Path(member.name).name, pattern) for pattern in _LEFT_OUT):
        return None
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def make_archive(name):
    ARCHIVES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _write_inputs(folder)
        touchstone("ablate", "study.yaml", "--out", "study", cwd=folder)
        for record in folder.rglob("run.json"):
            record.write_text(record.read_text().replace(sys.executable, "python"))
        with tarfile.open(ARCHIVES / f"{name}.tar.xz", "x:xz") as archive:
            archive.add(folder, ".", filter=_kept)


if __name__ == "__main__":
    make_archive(*sys.argv[1:])
