from types import SimpleNamespace

import pytest

from tests.support.tuning import CHATML, read_rows
from touchstone_core.formats.corpus import LEAKS_FILE, Leaks
from touchstone_core.formats.mix import MIX_CARD_FILE, MixCard
from touchstone_core.formats.rows import DatasetCard, Row, write_dataset
from touchstone_data_prep.mix.build import build_mix
from touchstone_data_prep.mix.settings import MixSettings
from touchstone_eval.benchmarks import SHOTS_ONLY


@pytest.fixture
def add_task(tmp_path):
    """Imports a task into `tmp_path/data`. A row is its input, or a dict of `Row` fields."""

    def add(task, instruction="Classify it.", language="en", card=None, **splits):
        def row(split, number, given):
            fields = {"input": given} if isinstance(given, str) else given
            return Row(**{"id": f"{split}-{number}", "instruction": instruction, "output": "yes"} | fields)

        rows = {split: [row(split, *each) for each in enumerate(given)] for split, given in splits.items()}
        counts = {split: len(given) for split, given in splits.items()}
        dataset = DatasetCard(task=task, language=language, rows=counts, **card or {})
        write_dataset(tmp_path / "data" / task, dataset, rows)
        return tmp_path / "data"

    return add


@pytest.fixture
def build(tmp_path, tiny_model):
    """Builds a mix, and checks that its card accounts for every row."""

    def build(seed=0, chat=CHATML, data=tmp_path / "data", tokenizer=tiny_model, **values):
        out, settings = tmp_path / "mix", MixSettings.checked(values, "test")
        build_mix(
            settings,
            data=data if data.exists() else None,
            tokenizer=tokenizer,
            chat=chat,
            seed=seed,
            out=out,
            shots_only=SHOTS_ONLY,
        )
        card = MixCard.load(out / MIX_CARD_FILE)
        train, validation = read_rows(out), read_rows(out, "validation")
        for source in card.sources:
            ours = [
                [r["id"] for r in rows if r["id"].startswith(f"{source.name}:")]
                for rows in (train, validation)
            ]
            assert [len(ids) for ids in ours] == [source.train_rows, source.validation_rows]
            assert len({*ours[0], *ours[1]}) + sum(source.dropped.values()) == source.read
        sources = {source.name: source for source in card.sources}
        leaks = Leaks.load(out / LEAKS_FILE).rows
        return SimpleNamespace(card=card, train=train, validation=validation, sources=sources, leaks=leaks)

    return build
