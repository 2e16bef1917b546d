import json
from types import SimpleNamespace

import pytest
import yaml

from tests.support.api_server import api_server
from touchstone_core.formats.mix import MIX_CARD_FILE, MixCard
from touchstone_core.formats.rows import load_dataset
from touchstone_core.overrides import merged
from touchstone_core.store.atomic import write_jsonl
from touchstone_core.store.fingerprint import FileDigests
from touchstone_pipeline.config.recipe import Recipe
from touchstone_pipeline.distil.card import CARD_FILE, KEPT, DistilCard
from touchstone_pipeline.executors.local import run_stages
from touchstone_pipeline.run.preflight import check_data
from touchstone_pipeline.run.resolve import resolve_run


class Project:
    """A folder of raw data with the task `sums`, and a recipe whose teacher is `server`."""

    def __init__(self, folder, server):
        self.raw, self.out, self.server, self.base = folder / "raw", folder / "run", server, "tiny"
        self.raw.mkdir()
        self.teacher = {"model": "teacher", "backend": "api", "api": {"url": server.url, "attempts": 1}}

    def task(self, train, eval=(("What is left of nothing?", "0"),), validation=None, **record):
        """A row is its input and output, or a dict of columns."""
        (self.raw / "sums").mkdir(exist_ok=True)
        splits = {"train": train, "eval": eval, "validation": validation or [("And of less?", eval[0][1])]}
        for split, rows in splits.items():
            rows = (row if isinstance(row, dict) else {"input": row[0], "output": row[1]} for row in rows)
            write_jsonl(self.raw / "sums" / f"{split}.jsonl", rows)
        usual = {"id": "sums", "language": "en", "kind": "number", "instruction": "Answer."}
        files = {split: f"{split}.jsonl" for split in splits}
        (self.raw / "sums/task.yaml").write_text(yaml.safe_dump(usual | record | {"files": files}))

    def config(self, distil=(), **sections):
        usual = {
            "name": "test",
            "model": {"base": str(self.base)},
            "data": {"raw": str(self.raw)},
            "pretrain": None,
            "distil": {"tasks": ["sums"], "teacher": self.teacher, "samples": 1},
            "mix": {"tasks": ["sums"], "held_out_share": 0, "max_length": 100_000},
            "eval": {"tasks": ["sums"]},
        }
        return merged(usual, {"distil": distil if distil is None else dict(distil), **sections})

    def recipe(self, distil=(), **sections):
        return Recipe.checked(self.config(distil, **sections), "test")

    def resolve(self, distil=(), **sections):
        recipe = self.recipe(distil, **sections)
        run = resolve_run(recipe, self.out, self.out, FileDigests())
        check_data(recipe, self.out, run.record.edition)
        return run

    def build(self, distil=(), **sections):
        """Runs up to the mix, and checks that the card accounts for every row and example."""
        run, before = self.resolve(distil, **sections), len(self.server.requests)
        run.record.save(self.out / "run.json")
        run_stages(run, ["model", "data", "distil", "mix"])
        card = DistilCard.load(run.path("distil") / CARD_FILE)
        train, held_out = (
            {row["id"]: row["messages"] for row in map(json.loads, lines.read_bytes().splitlines())}
            for lines in (run.path("mix") / f"{split}.jsonl" for split in ("train", "validation"))
        )
        taught = {
            id.removeprefix("distil:"): turns for id, turns in train.items() if id.startswith("distil:")
        }
        sources = {source.name: source for source in MixCard.load(run.path("mix") / MIX_CARD_FILE).sources}
        for task, its in card.tasks.items():
            assert sum(its.rows.values()) == load_dataset(run.data, task).rows["train"]
        assert sum(its.examples for its in card.tasks.values()) == len(taught)
        assert sum(its.example_tokens for its in card.tasks.values()) == sources["distil"].train_tokens
        first = next(iter(card.tasks.values()))
        assert first.rows[KEPT]
        return SimpleNamespace(
            run=run,
            card=first,
            notes=card.notes,
            totals=card.totals,
            fates={fate: usage.replies for fate, usage in first.teacher.items()},
            taught=taught,
            kept={int(id.split("/")[1].removeprefix("train-")) for id in taught},
            train=train,
            held_out=held_out,
            sources=sources,
            asked=self.server.requests[before:],
        )


@pytest.fixture
def project(tmp_path):
    with api_server(None) as server:
        yield Project(tmp_path, server)
