"""Tune SmolLM2 once on gold programs and once on direct answers, and compare the two on the same rows.

    python benchmarks/programs_or_answers.py convfinqa_dev.json OUT

The file is Program of Thoughts' copy of ConvFinQA's dev set (Chen et al. 2023), which has each turn's program
and each conversation's gold evidence. These are the benchmark's test turns, so they become a task of their
own, split by annual report, and the result is not ConvFinQA's score. Run again, it does only what is missing.
"""

import argparse
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import yaml

from touchstone_core.store.atomic import write_jsonl
from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.programs.sandbox import run_program

TASK = "evidence"
TURNS = {"eval": 100, "train": 130}
# Short evidence keeps the experiment within minutes on a CPU.
EVIDENCE_CHARACTERS = 300
ARMS = {
    "answers": {"mix": {"tasks": [TASK]}},
    "programs": {
        "distil": {"tasks": [TASK], "method": "program"},
        "mix": {"tasks": []},
        "eval": {"method": "program"},
    },
}


def turns_of(conversation, report):
    """The file has only the last turn's answer, so each answer is its program's result."""
    evidence = f"{conversation['golden_text']}\n{conversation['golden_table']}".strip()
    outcomes = list(map(run_program, conversation["programs"]))
    if len(evidence) > EVIDENCE_CHARACTERS or any(outcome.cause for outcome in outcomes):
        return
    history = ""
    for question, outcome in zip(conversation["questions"], outcomes, strict=True):
        (value,) = outcome.values
        answer = str(round(value, 5)) if isinstance(value, float) else outcome.text()
        yield {
            "input": f"{evidence}{history}\nQuestion: {question}",
            "output": answer,
            "program": outcome.program.replace("; ", "\n"),
            "report": report,
        }
        history += f"\nQuestion: {question} {answer}"


def write_task(source, folder):
    reports = defaultdict(list)
    for conversation in json.loads(source.read_text()):
        # As in Single_UNP/2008/page_77.pdf-2.
        reports[conversation["id"].partition("_")[2].rpartition("/")[0]].append(conversation)
    waiting = iter(sorted(reports, key=fingerprint))
    for split, wanted in TURNS.items():
        rows = []
        while len(rows) < wanted:
            report = next(waiting)
            rows += turns_of(reports[report][0], report)
        write_jsonl(folder / f"{split}.jsonl", rows)
    record = {
        "id": TASK,
        "language": "en",
        "kind": "number",
        "gold_decimals": 5,
        "instruction": "Answer the last question.",
        "files": {split: f"{split}.jsonl" for split in TURNS},
        "columns": {"group": "report", "program": "program"},
    }
    (folder / "task.yaml").write_text(yaml.safe_dump(record))


def recipe(raw, arm, precision):
    return {
        **arm,
        "model": {"base": "HuggingFaceTB/SmolLM2-135M-Instruct"},
        "data": {"raw": str(raw)},
        "pretrain": None,
        "mix": {"held_out_share": 0, "max_length": 512, **arm["mix"]},
        "sft": {
            "precision": precision,
            "zero_stage": 0,
            "gradient_checkpointing": False,
            "global_batch_size": 8,
            "micro_batch_size": 2,
            "epochs": 3,
            "learning_rate": 2e-4,
        },
        "eval": {"tasks": [TASK], "max_new_tokens": 64, **arm.get("eval", {})},
        # The untuned model is not what is compared.
        "hooks": {"checkpoints": "final", "pick_best": False, "untuned": {"limit": 2}},
    }


def touchstone(*arguments):
    subprocess.run([sys.executable, "-m", "touchstone_pipeline", *map(str, arguments)], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="bf16")
    options = parser.parse_args()
    out = options.out.absolute()
    (out / "raw" / TASK).mkdir(parents=True, exist_ok=True)
    write_task(options.source, out / "raw" / TASK)
    for name, arm in ARMS.items():
        (out / f"{name}.yaml").write_text(yaml.safe_dump(recipe(out / "raw", arm, options.precision)))
        touchstone("run", out / f"{name}.yaml", "--out", out / name)
    touchstone("compare", *(out / name / "eval" / "final" for name in ARMS))


if __name__ == "__main__":
    main()
