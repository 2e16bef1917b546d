"""The pipeline of each phase that runs in shards."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from importlib.metadata import version
from typing import Any

from touchstone_core.errors import UserError
from touchstone_core.store.atomic import sync_files
from touchstone_core.store.fingerprint import fingerprint, streamed_fingerprint
from touchstone_data_prep.corpus.dedup.duplicates import find_duplicates
from touchstone_data_prep.corpus.layout import REVISION, Layout, Plan, read_inputs
from touchstone_data_prep.corpus.ledger import Ledger, load_reports
from touchstone_data_prep.corpus.phases import steps
from touchstone_data_prep.corpus.phases.blocks import DocumentBlock, blocks_of, read_blocks, write_blocks
from touchstone_data_prep.corpus.phases.executor import ShardExecutor
from touchstone_data_prep.corpus.phases.own_steps import Counted, step_digests
from touchstone_data_prep.corpus.phases.reuse import take_over, write_key
from touchstone_data_prep.corpus.read.files import ReadInputs
from touchstone_data_prep.corpus.settings import CorpusSettings

_NAMED_IN_ERROR = 10


def run_shard(settings: CorpusSettings, layout: Layout, plan: Plan, phase: str, shard: int) -> None:
    folders = [layout.shard(phase, shard), *([layout.shard_tokens(shard)] if phase == "tokenize" else [])]
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
    if phase == "clean":
        _check_losses(settings, layout)
        if plan.step_code != step_digests(settings):
            raise UserError("The file of a corpus step has changed since the stage began. Run it again.")
    key = _key(settings, layout, plan, phase, shard)

    def finish() -> None:
        for folder in folders:
            sync_files(folder)
        if key:
            write_key(folders[0], key)

    if key and take_over(folders[0], key, layout, plan.others):
        ShardExecutor([], shard, settings.shards, layout.work / phase, finish).run()
        return
    with closing(Ledger(folders[0])) as ledger:
        pipeline = _PIPELINES[phase](settings, layout, plan, ledger, shard)
        ShardExecutor(pipeline, shard, settings.shards, layout.work / phase, ledger.save, finish).run()


def _key(settings: CorpusSettings, layout: Layout, plan: Plan, phase: str, shard: int) -> str | None:
    """A digest of all that decides a shard's output, for the phases in which other shards do not."""
    inputs: list[object]
    if phase == "read":
        sources = {name: fingerprint(source.model_dump()) for name, source in plan.sources.items()}
        items = (
            item.model_dump_json(exclude={"path"}) + sources.get(item.source, "")
            for item in read_inputs(layout.inputs(shard))
        )
        inputs = [streamed_fingerprint("", items, "")]
    elif phase == "clean":
        inputs = [plan.cleaning, *(block.digest for block in _read_share(settings, layout, shard))]
    else:
        return None
    return fingerprint([version("touchstone-gpt"), REVISION, inputs])


def _read_share(settings: CorpusSettings, layout: Layout, shard: int) -> list[DocumentBlock]:
    return blocks_of([layout.shard("read", each) for each in range(settings.shards)], shard, settings.shards)


def _read(settings: CorpusSettings, layout: Layout, plan: Plan, ledger: Ledger, shard: int) -> list[Any]:
    return [ReadInputs(read_inputs(layout.inputs(shard)), plan.sources, ledger), _block_writer(ledger)]


def _clean(settings: CorpusSettings, layout: Layout, plan: Plan, ledger: Ledger, shard: int) -> list[Any]:
    return [
        lambda _, rank, world_size: read_blocks(_read_share(settings, layout, rank)),
        steps.Clean(settings, ledger),
        steps.FilterQuality(settings, ledger),
        steps.FilterLanguage(settings, ledger),
        *_finance_filter(settings, layout, ledger),
        *(Counted(step, ledger) for step in settings.steps),
        # Before masking, which would hide a benchmark sentence that holds a phone number.
        *([steps.Decontaminate(settings, ledger, layout.benchmarks)] if plan.decontaminate else []),
        *([steps.Mask(settings, ledger)] if settings.mask_personal_data else []),
        steps.CountCode(settings, ledger),
        steps.WriteSignatures(settings, ledger.folder),
        _block_writer(ledger),
    ]


def _finance_filter(settings: CorpusSettings, layout: Layout, ledger: Ledger) -> Iterator[Any]:
    if sources := settings.finance_only():
        from touchstone_data_prep.corpus.finance.classifier import KeepFinance

        yield KeepFinance(sources, ledger, layout.classifiers)


def _match(settings: CorpusSettings, layout: Layout, plan: Plan, ledger: Ledger, shard: int) -> list[Any]:
    similarity = settings.near_duplicate_similarity
    return [lambda _, rank, world_size: find_duplicates(layout, rank, world_size, similarity)]


def _tokenize(settings: CorpusSettings, layout: Layout, plan: Plan, ledger: Ledger, shard: int) -> list[Any]:
    return [
        lambda _, rank, world_size: read_blocks(blocks_of([layout.shard("clean", rank)])),
        steps.DropDuplicatesAndHoldOut(settings, ledger, layout),
        steps.Tokenize(ledger, layout, plan.vocabulary),
    ]


_PIPELINES = {"read": _read, "clean": _clean, "match": _match, "tokenize": _tokenize}


def _block_writer(ledger: Ledger) -> Callable[..., None]:
    def write(documents: Iterator[Any], rank: int, world_size: int) -> None:
        ledger.report.documents = write_blocks(documents, ledger.folder)

    return write


def _check_losses(settings: CorpusSettings, layout: Layout) -> None:
    """Fail as soon as reading is over, before the costly phases."""
    reports = load_reports(layout, "read", settings.shards)
    losses = [report.loss for report in reports]
    share = max(
        sum(loss.lost_files for loss in losses) / max(sum(loss.files for loss in losses), 1),
        sum(loss.lost_size for loss in losses) / max(sum(loss.size for loss in losses), 1),
    )
    if share > settings.max_unreadable_share + 1e-9:
        items = [item for report in reports for item in report.set_aside][:_NAMED_IN_ERROR]
        raise UserError(
            f"{share:.0%} of the corpus could not be read, and 'max_unreadable_share' allows "
            f"{settings.max_unreadable_share:.0%}. Mend or remove these, or raise that limit:"
            + "".join(f"\n  {item.location}: {item.reason}" for item in items)
            + f"\nAll are listed in {layout.work / 'read'}/*/dropped.jsonl."
        )
