"""`touchstone corpus`: the corpus stage alone, with its blend."""

from pathlib import Path

import click

from touchstone_pipeline.commands._shared import (
    EXISTING_FOLDER,
    EXISTING_PATH,
    PATH,
    json_option,
    print_json,
    print_table,
    set_option,
)


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, type=EXISTING_PATH)
@click.option("--tokenizer", required=True, help="A model's folder or hub name, or a tokenizer.json.")
@click.option("--out", required=True, type=PATH, help="The folder for token files and the data card.")
@click.option("--data", type=EXISTING_FOLDER, help="Imported benchmark data, whose rows are cut out.")
@set_option
@json_option
def command(
    paths: tuple[Path, ...],
    tokenizer: str,
    out: Path,
    data: Path | None,
    overrides: tuple[str, ...],
    as_json: bool,
) -> None:
    """Clean, deduplicate and tokenise documents for pretraining.

    --set takes the keys of a config's corpus and blend sections, as in --set shards=64 or
    --set blend.general_share=0.2.
    """
    from touchstone_core.formats.corpus import DATA_CARD_FILE, DataCard
    from touchstone_core.models import locate_model
    from touchstone_core.overrides import apply_overrides
    from touchstone_core.progress import say
    from touchstone_core.store.locking import exclusive
    from touchstone_data_prep.corpus.blend import BlendSettings, build_blend
    from touchstone_data_prep.corpus.build import build_corpus, check_corpus
    from touchstone_data_prep.corpus.card_text import SOURCE_COLUMNS
    from touchstone_data_prep.corpus.layout import Layout
    from touchstone_data_prep.corpus.settings import CorpusSettings

    values = apply_overrides({"paths": list(paths)}, [each.removeprefix("corpus.") for each in overrides])
    blend = BlendSettings.checked(values.pop("blend", {}), "--set blend")
    settings = CorpusSettings.checked(values, "--set")
    check_corpus(settings)
    located = Path(tokenizer) if Path(tokenizer).is_file() else locate_model(tokenizer, weights=False)
    with exclusive(out):
        counts = build_corpus(settings, tokenizer=located, data=data, out=out)
        counts["blend"] = build_blend(blend, corpus=out, out=out)
    card = DataCard.load(out / DATA_CARD_FILE)
    if as_json:
        print_json(counts | {"sources": [count.model_dump() for count in card.sources]})
    else:
        rows = (count.model_dump().values() for count in card.sources)
        cells = ([f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in rows)
        print_table(f"{counts['tokens']:,} tokens to train on", SOURCE_COLUMNS, cells)
    if not card.contamination:
        say("Benchmark rows were not looked for; --data cuts them out.")
    say(
        f"Read {counts['documents_read']:,} documents and dropped {counts['dropped']:,}; files or rows set "
        f"aside: {counts['set_aside']:,}. Data card: {Layout(out).readable_card}"
    )
