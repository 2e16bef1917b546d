"""Digests of what each revision of a stage makes, and of what each edition of the built-ins holds.

`python -m tests.released.golden` records a new revision, edition or built-in. It never replaces a digest.
"""

import json
import shutil
import tempfile
from pathlib import Path

from tests.support.corpus import chinese, english, prefixes, read_ids, write_files
from touchstone_core.formats.corpus import BLEND_FILE, LEAKS_FILE, Blend, Leaks
from touchstone_core.formats.mix import MIX_CARD_FILE, MixCard
from touchstone_core.store.fingerprint import FileDigests, fingerprint
from touchstone_core.training.launch import Launch
from touchstone_pipeline.config.files import built_in, find_config, load_recipe, read_config
from touchstone_pipeline.packaged import LATEST_EDITION, packaged_sample, packaged_toy
from touchstone_pipeline.run.execute import run_stage
from touchstone_pipeline.run.resolve import resolve_run
from touchstone_pipeline.run.upgrades import Versions
from touchstone_pipeline.stages.data import datasets_of
from touchstone_pipeline.stages.registry import STAGE_TYPES

RECORD = Path(__file__).with_suffix(".json")
_LEAK = "The bakery chain warned that its full-year result will be clearly weaker ."
# One of each thing that cleaning or the mix acts on, so that a change to any of them shows.
_UNTIDY = {
    "corpus/finance-en/page.html": (
        f"<html><script>let a = 1;</script><nav>Home | About</nav><p>{english(1)}</p>"
        "<table><tr><td></td><td>2021</td><td>2022</td></tr><tr><td>Sales</td><td></td><td>55</td></tr></table>"
    ),
    "corpus/finance-en/rows.jsonl": [
        *(english(2), english(2), english(2) + " One more line."),
        f"{english(3)} It said so twice. {_LEAK} {english(4)}",
        f"{english(5)} Write to anna@example.com or call +1 415 555 0134. CafÃ© sales rose.",
        *("Too short.", "buy now " * 200),
    ],
    "corpus/finance-zh/rows.jsonl": [
        chinese(1) + "电话13812345678。⾏⼊⾦",
        chinese(2).replace("。", "。\n"),
    ],
    "instructions/more.jsonl": [
        {"instruction": "Is this bad news?", "input": _LEAK, "output": "Yes."},
        *[{"instruction": "Name a metal.", "output": "Copper."}] * 2,
        {"instruction": "Name a bond.", "output": ""},
        {"instruction": "Repeat this.", "input": english(6, 1200), "output": "No."},
        {"instruction": "Add 2 and 2.", "output": "5", "label": False},
        {
            "messages": [
                {"role": "system", "content": "Be brief."},
                {"role": "user", "content": "What is a coupon?"},
                {"role": "assistant", "content": "A voucher.", "loss": False},
                {"role": "user", "content": "Of a bond."},
                {"role": "assistant", "content": "Its interest.", "reasoning_content": "Bonds pay it."},
            ]
        },
    ],
}


def stage_outputs(folder):
    """By stage and revision. A stage's own name is followed by the revisions of those that it reads."""
    sample = write_files(shutil.copytree(packaged_sample(1), folder / "sample"), _UNTIDY)
    paths = ["data.raw={}/benchmark", "corpus.paths.0={}/corpus", "mix.general.0={}/instructions"]
    recipe = load_recipe(
        "quickstart", [*(path.format(sample) for path in paths), "corpus.workers=1"], edition=1
    )
    run = resolve_run(recipe, folder / "run", folder / "run", FileDigests(), Versions(edition=1))
    for name in _READERS:
        run_stage(run, name, Launch())

    def revisions(name):
        return [
            f"{name} {STAGE_TYPES[name].revision}",
            *(r for need in run.stages[name].needs for r in revisions(need)),
        ]

    return {
        ", ".join(dict.fromkeys(revisions(name))): fingerprint(read(run.path(name)))
        for name, read in _READERS.items()
    }


def _tokenizer(out):
    model = json.loads((out / "model" / "tokenizer.json").read_text())["model"]
    return [model["vocab"], model["merges"]]


def _rows(out):
    return {file.relative_to(out).as_posix(): file.read_text() for file in out.rglob("*.jsonl")}


def _tokens(out):
    return [[read_ids(prefix) for prefix in prefixes(out, split)] for split in ("train", "validation")]


def _blend(out):
    blend = Blend.load(out / BLEND_FILE)
    return [blend.token_budget, [(part.name, round(part.weight, 9)) for part in blend.parts]]


def _mix(out):
    return [MixCard.load(out / MIX_CARD_FILE).content, Leaks.load(out / LEAKS_FILE).rows]


_READERS = {"model": _tokenizer, "data": _rows, "corpus": _tokens, "blend": _blend, "mix": _mix}


def edition(number):
    """Values and not text, so that a comment may change."""
    configs = {
        f"{kind}/{name}": read_config(find_config(name, kind, edition=number), kind, number)
        for kind in ("recipes", "clusters", "ablations")
        for name in built_in(kind)
    }
    parts = configs | {
        "datasets.txt": datasets_of(number),
        "sample": FileDigests().of_path(packaged_sample(number)),
        "toy": FileDigests().of_path(packaged_toy(number)),
    }
    return {name: fingerprint(part) for name, part in parts.items()}


def recorded():
    return json.loads(RECORD.read_text())


if __name__ == "__main__":
    record, latest = recorded(), str(LATEST_EDITION)
    with tempfile.TemporaryDirectory() as scratch:
        record["stages"] = stage_outputs(Path(scratch)) | record["stages"]
    record["editions"][latest] = edition(LATEST_EDITION) | record["editions"].get(latest, {})
    RECORD.write_text(json.dumps(record, indent=2, sort_keys=True) + "\n")
