"""The first phase: list the inputs, throw away work that no longer fits them, and load what shards share."""

import json
import shutil
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from itertools import chain, islice, pairwise
from pathlib import Path

import xxhash

from touchstone_core.errors import ReadFailed, TouchstoneError, UserError
from touchstone_core.formats.corpus import BLEND_FILE, DATA_CARD_FILE
from touchstone_core.formats.rows import imported_tasks
from touchstone_core.progress import progress, say
from touchstone_core.store.atomic import atomic_file, encode_json, remove_folder
from touchstone_core.store.fingerprint import FileDigests, fingerprint, in_batches, streamed_fingerprint
from touchstone_data_prep.corpus.decontaminate.benchmark_index import build_index
from touchstone_data_prep.corpus.layout import REVISION, Corpus, Input, Layout, Plan, SourcePlan, read_inputs
from touchstone_data_prep.corpus.phases.own_steps import load_step, step_digests
from touchstone_data_prep.corpus.phases.reuse import keep_finished, shard_bounds
from touchstone_data_prep.corpus.read.discovery import discover
from touchstone_data_prep.corpus.read.retries import TRY_AGAIN, retrying
from touchstone_data_prep.corpus.settings import CorpusSettings
from touchstone_data_prep.corpus.tokenize.tokenizer import export_tokenizer, tokenizer_digest

_DIGESTS_FILE = ".corpus-digests.db"
_LISTING_FILE = ".corpus-inputs.jsonl"
# Opening a file costs about as much as reading this many bytes.
_BYTES_PER_FILE = 10_000


def prepare(
    settings: CorpusSettings,
    layout: Layout,
    tokenizer: Path,
    data: Path | None,
    others: Sequence[Path],
    digests: FileDigests | None,
) -> None:
    if not tokenizer.exists():
        raise UserError(f"The tokenizer {tokenizer} does not exist.")
    if data is not None and not imported_tasks(data):
        raise UserError(
            f"{data} holds no benchmark task. Run `touchstone data import RAW --out {data}` first."
        )
    # A step that does not load should cost seconds, and not the reading of the corpus.
    for step in settings.steps:
        load_step(step)
    step_code = step_digests(settings)
    sources, inputs = discover(settings, layout.out)
    digests = digests or FileDigests(layout.out / _DIGESTS_FILE)
    shared = [tokenizer_digest(tokenizer, digests), digests.of_path(data) if data else None]
    listing = layout.out / _LISTING_FILE
    count, size = _write_listing(inputs, digests, listing)
    identity = _identity(settings, sources, shared, listing, step_code)
    for leftover in layout.out.glob(f".{layout.work.name}.*.partial"):
        shutil.rmtree(leftover)
    if _is_finished(layout, identity):
        remove_folder(layout.work)
        listing.unlink()
        return
    plan = Plan.load(layout.plan) if layout.plan.is_file() else None
    if plan is None or (plan.identity, plan.revision) != (identity, REVISION) or layout.corpus.exists():
        _refuse_foreign_files(layout)
        # A tokenizer that is refused must not cost the corpus that is there.
        scratch = layout.out / ".tokenizer.partial"
        vocabulary = export_tokenizer(tokenizer, settings.end_of_document, scratch)
        _start_afresh(layout)
        scratch.replace(layout.tokenizer)
        if data is not None:
            build_index(data, layout.benchmarks)
        plan = Plan(
            identity=identity,
            settings=settings.digest(),
            sources=sources,
            vocabulary=vocabulary,
            decontaminate=data is not None,
            input_bytes=size,
            step_code=step_code,
            revision=REVISION,
            cleaning=fingerprint([settings.digest(), step_code, shared[1]]),
        )
        if settings.finance_only():
            _add_classifiers(settings, layout, plan, listing)
    plan.others = [str(other.absolute()) for other in others if other != layout.out]
    # On a resume too, since the same files may now lie elsewhere.
    _assign_inputs(listing, size + count * _BYTES_PER_FILE, layout, settings.shards)
    listing.unlink()
    plan.save(layout.plan)


def _add_classifiers(settings: CorpusSettings, layout: Layout, plan: Plan, listing: Path) -> None:
    from touchstone_data_prep.corpus.finance.training import train_classifiers

    try:
        plan.classifiers = retrying(ReadFailed)(
            lambda: train_classifiers(settings, layout, plan, read_inputs(listing))
        )
    except ReadFailed as error:
        raise TouchstoneError(f"{error} {TRY_AGAIN}") from None
    # A change in any other source can change the weights, and so what a finished shard would keep.
    plan.cleaning = fingerprint([plan.cleaning, FileDigests().of_file(layout.classifiers)])


def _write_listing(inputs: Iterator[Input], digests: FileDigests, listing: Path) -> tuple[int, int]:
    """Each input with its digest. Returns their number and their bytes."""
    count = size = 0
    with listing.open("wb") as file, progress("Listing the corpus", None, quiet_when_quick=True) as advance:
        for batch in in_batches(inputs):
            paths = [item.path for item in batch if item.path and not item.is_special]
            try:
                found = retrying(OSError)(digests.of_each, paths)
            except OSError as error:
                digests.save()
                raise TouchstoneError(
                    f"{error.filename} cannot be read: {error.strerror}. {TRY_AGAIN}"
                ) from None
            for item in batch:
                file.write(encode_json(item.model_dump() | {"digest": found.get(item.path or "")}))
                count, size = count + 1, size + item.size
            advance(len(batch))
    digests.save()
    return count, size


def _identity(
    settings: CorpusSettings,
    sources: dict[str, SourcePlan],
    shared: list[str | None],
    listing: Path,
    step_code: list[str],
) -> str:
    """The fingerprint of `[*head, [*shared, *inputs], *step_code]`, as finished corpora have it stored."""
    encode = json.JSONEncoder(sort_keys=True).encode
    head = [
        version("touchstone-gpt"),
        settings.digest(),
        {name: each.model_dump() for name, each in sources.items()},
    ]
    inputs = (
        [item.model_dump(exclude={"path", "is_special", "digest"}), item.digest]
        for item in read_inputs(listing)
    )
    tail = "".join(f", {encode(code)}" for code in step_code)
    return streamed_fingerprint(f"{encode(head)[:-1]}, [", map(encode, chain(shared, inputs)), f"]{tail}]")


def _is_finished(layout: Layout, identity: str) -> bool:
    if not layout.corpus.is_file():
        return False
    corpus = Corpus.load(layout.corpus)
    if corpus.identity != identity:
        say("The inputs or settings have changed, so the corpus is built again.")
        return False
    card = layout.out / DATA_CARD_FILE
    if damage := corpus.damage(layout.out) or (None if card.is_file() else f"{card} is missing"):
        say(f"{damage}, so the corpus is built again.")
    elif corpus.revision < REVISION:
        say(f"An earlier release built this corpus. For today's cleaning, delete {layout.out} and run again.")
    return not damage


def _refuse_foreign_files(layout: Layout) -> None:
    if not layout.work.exists() and not layout.corpus.exists():
        for path in (layout.tokens, layout.validation, layout.dropped):
            if path.exists():
                raise UserError(
                    f"{path} is not from this stage, and would be replaced. Choose another --out."
                )


def _start_afresh(layout: Layout) -> None:
    """The files that mark work as done are deleted first. The work folder stays: it marks `out` as ours."""
    layout.work.mkdir(exist_ok=True)
    cards = (layout.out / DATA_CARD_FILE, layout.readable_card, layout.dropped)
    for file in (layout.plan, layout.corpus, layout.out / BLEND_FILE, *cards):
        file.unlink(missing_ok=True)
    keep_finished(layout)
    for path in (layout.tokens, layout.validation, *layout.work.iterdir()):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _assign_inputs(listing: Path, total: int, layout: Layout, shards: int) -> None:
    """Consecutive inputs go to one shard, which keeps the reading order the same for any number of shards."""
    items = (
        (item.size + _BYTES_PER_FILE, xxhash.xxh32_intdigest(item.name.encode()))
        for item in read_inputs(listing)
    )
    with listing.open("rb") as lines:
        for shard, (start, end) in enumerate(pairwise(shard_bounds(items, total, shards))):
            with atomic_file(layout.inputs(shard)) as file:
                file.writelines(islice(lines, end - start))
