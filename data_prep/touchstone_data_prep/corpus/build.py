"""The corpus stage: its phases one shard at a time, as a Slurm array runs them, or all on this machine."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from touchstone_core.errors import ReadFailed, TouchstoneError, UserError, did_you_mean, require_extra
from touchstone_core.formats.corpus import DATA_CARD_FILE, DataCard, origin_counts
from touchstone_core.progress import progress, say
from touchstone_core.store.atomic import remove_folder
from touchstone_core.store.fingerprint import FileDigests
from touchstone_core.store.listing import walk
from touchstone_core.store.locking import exclusive
from touchstone_data_prep.corpus.layout import REVISION, Corpus, Layout, Plan
from touchstone_data_prep.corpus.ledger import UNREADABLE
from touchstone_data_prep.corpus.phases.workers import default_workers, worker_pool
from touchstone_data_prep.corpus.read.discovery import is_note
from touchstone_data_prep.corpus.settings import CorpusSettings
from touchstone_data_prep.hub.download import download_sources

_SHARDED = {"read": "Reading", "clean": "Cleaning", "match": "Finding duplicates", "tokenize": "Tokenising"}
# Below this, starting workers costs more than they save.
_BYTES_WORTH_WORKERS = 4_000_000
_LIBRARIES = (
    "datatrove ftfy gigatoken loky lxml mammoth orjson pdf_oxide pypdfium2 tokenizers transformers warcio"
)


class Phase(NamedTuple):
    name: str
    shards: int


def phases(settings: CorpusSettings) -> list[Phase]:
    """In order. Each starts when all shards of the one before have finished."""
    return [Phase("prepare", 1), *(Phase(name, settings.shards) for name in _SHARDED), Phase("card", 1)]


def check_corpus(settings: CorpusSettings) -> None:
    """Refuse a corpus that is missing or empty. Looks no further than each path's first document."""
    if not settings.paths and not settings.sources:
        raise UserError("The corpus is empty. Name files or folders of documents in 'corpus.paths'.")
    for step in settings.steps:
        if not step.file.is_file():
            raise UserError(f"The file {step.file} of the corpus step {step.name} does not exist.")
    for path in settings.text_paths():
        if not path.exists():
            raise UserError(f"The corpus path {path} does not exist.")
        files = (Path(file.path) for file in walk(path) if file.is_file)
        if not any(file.stat().st_size for file in files if file == path or not is_note(file)):
            raise UserError(f"The corpus path {path} is empty: it holds no document. Add some, or remove it.")


def run_phase(
    settings: CorpusSettings,
    phase: str,
    shard: int,
    *,
    tokenizer: Path,
    data: Path | None,
    out: Path,
    others: Sequence[Path] = (),
    digests: FileDigests | None = None,
) -> None:
    """Does nothing for a shard that is done. Other processes may run other shards of the same phase."""
    shards = dict(phases(settings))
    if phase not in shards:
        raise UserError(f"The corpus stage has no phase '{phase}'. {did_you_mean(phase, list(shards))}")
    if not 0 <= shard < shards[phase]:
        raise UserError(f"The phase '{phase}' has shards 0 to {shards[phase] - 1}, and no shard {shard}.")
    require_extra("data", "Building a corpus", *_LIBRARIES.split())
    layout = Layout(out)
    if phase == "prepare":
        from touchstone_data_prep.corpus.phases.prepare import prepare

        check_corpus(settings)
        with exclusive(out, "corpus-prepare-lock"):
            download_sources({out: settings.sources})
            prepare(settings, layout, tokenizer, data if settings.decontaminate else None, others, digests)
    elif plan := _unfinished_plan(settings, layout, phase):
        _run_once(settings, layout, plan, phase, shard)


def _run_once(settings: CorpusSettings, layout: Layout, plan: Plan, phase: str, shard: int) -> None:
    """A second process on the same shard waits for the first, and then finds it done."""
    from touchstone_data_prep.corpus.card import write_card
    from touchstone_data_prep.corpus.phases.reuse import keep_finished
    from touchstone_data_prep.corpus.phases.shards import run_shard
    from touchstone_data_prep.corpus.read.retries import TRY_AGAIN, retrying

    if phase == "card":
        with exclusive(layout.out, "corpus-card-lock", wait=True):
            if not layout.corpus.exists():
                write_card(settings, layout, plan)
            if DataCard.load(layout.out / DATA_CARD_FILE).set_aside:
                keep_finished(layout)
                say(f"{layout.kept} saves work if you mend what was set aside. Otherwise, delete it.")
            else:
                remove_folder(layout.kept)
            remove_folder(layout.work)
        return
    with exclusive(layout.work / "locks", f"{phase}-{shard}", wait=True):
        if not layout.completion(phase, shard).exists():
            try:
                retrying(ReadFailed)(run_shard, settings, layout, plan, phase, shard)
            except ReadFailed as error:
                # Not a user's mistake, which Slurm would not try again.
                raise TouchstoneError(f"{error} {TRY_AGAIN}") from None


def _unfinished_plan(settings: CorpusSettings, layout: Layout, phase: str) -> Plan | None:
    if layout.corpus.is_file() and Corpus.load(layout.corpus).settings == settings.digest():
        return None
    plan = Plan.load(layout.plan) if layout.plan.is_file() else None
    if plan is None or (plan.settings, plan.revision) != (settings.digest(), REVISION):
        raise UserError(
            f"{layout.out} was not prepared with these settings and this release. "
            "Run the phase 'prepare' first."
        )
    names = [each.name for each in phases(settings)]
    before = names[names.index(phase) - 1]
    if before in _SHARDED and (waiting := _pending(settings, layout, before)):
        raise UserError(
            f"The phase '{phase}' needs shard {waiting[0]} of '{before}', which has not finished."
        )
    return plan


def _pending(settings: CorpusSettings, layout: Layout, phase: str) -> list[int]:
    return [shard for shard in range(settings.shards) if not layout.completion(phase, shard).exists()]


def build_corpus(
    settings: CorpusSettings,
    *,
    tokenizer: Path,
    data: Path | None,
    out: Path,
    others: Sequence[Path] = (),
    digests: FileDigests | None = None,
) -> dict[str, Any]:
    """Run or resume every phase on this machine. Finished shards may be taken from `others`."""
    check_corpus(settings)
    layout = Layout(out)
    with exclusive(out, "corpus-lock"):
        run_phase(
            settings, "prepare", 0, tokenizer=tokenizer, data=data, out=out, others=others, digests=digests
        )
        if not layout.corpus.is_file():
            is_small = Plan.load(layout.plan).input_bytes < _BYTES_WORTH_WORKERS
            count = settings.workers or (1 if is_small else default_workers())
            with worker_pool(min(count, settings.shards)) as map_jobs:
                for phase, title in _SHARDED.items():
                    pending = _pending(settings, layout, phase)
                    jobs = [(settings, phase, shard, tokenizer, data, out) for shard in pending]
                    with progress(f"{title}, in shards", len(pending)) as advance:
                        for _ in map_jobs(_run_job, jobs):
                            advance(1)
            run_phase(settings, "card", 0, tokenizer=tokenizer, data=data, out=out)
        return corpus_counts(out)


def _run_job(job: tuple[CorpusSettings, str, int, Path, Path | None, Path]) -> None:
    settings, phase, shard, tokenizer, data, out = job
    run_phase(settings, phase, shard, tokenizer=tokenizer, data=data, out=out)


def corpus_counts(out: Path) -> dict[str, Any]:
    card = DataCard.load(out / DATA_CARD_FILE)
    totals = ("documents", "tokens", "validation_documents", "validation_tokens")
    return {
        "documents_read": card.documents_read,
        **{name: sum(getattr(count, name) for count in card.sources) for name in totals},
        "dropped": sum(drop.count for drop in card.drops if drop.step != "read"),
        "set_aside": sum(drop.count for drop in card.drops if drop.reason == UNREADABLE),
        "benchmark_rows_found": sum(len(found.hits) for found in card.contamination.values()),
        **origin_counts(card.origins),
    }
