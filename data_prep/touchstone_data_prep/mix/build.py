"""The mix stage: read, remove leaks and duplicates, hold out, weight, and write LlamaFactory's files."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from touchstone_core.errors import UserError, did_you_mean, require_extra
from touchstone_core.formats.chat import ChatFormat
from touchstone_core.formats.corpus import LEAKS_FILE, Leaks, origin_counts
from touchstone_core.formats.mix import MIX_CARD_FILE, TRAIN, VALIDATION, MixCard
from touchstone_core.models import load_tokenizer
from touchstone_core.progress import progress, say, warn
from touchstone_core.store.atomic import write_json, write_jsonl
from touchstone_core.store.fingerprint import FileDigests
from touchstone_core.store.locking import exclusive
from touchstone_data_prep.hub.download import download_sources, origins
from touchstone_data_prep.mix.answers import UNUSED_REASONING, UNUSED_TEXT, UNUSED_TOOLS
from touchstone_data_prep.mix.examples import Example, SourceRows, count
from touchstone_data_prep.mix.leaks import LeakIndex
from touchstone_data_prep.mix.lengths import NO_TOOLS, REFUSED, REWRITTEN, TOO_LONG, Fitter
from touchstone_data_prep.mix.reasons import LEAKED, dropped_sentence
from touchstone_data_prep.mix.selection import Selector, drop_duplicates, drop_replaced
from touchstone_data_prep.mix.settings import MixSettings
from touchstone_data_prep.mix.sources.benchmark import check_tasks, read_tasks, task_names, task_source
from touchstone_data_prep.mix.sources.conversations import CONTEXT_ONLY
from touchstone_data_prep.mix.sources.distilled import DISTIL, read_distilled
from touchstone_data_prep.mix.sources.general import check_general, on_disk, read_general

_NOTABLE_SHARE = 0.1
_SHAREGPT = {
    "formatting": "sharegpt",
    "columns": {"messages": "messages"},
    "tags": {
        "role_tag": "role",
        "content_tag": "content",
        "user_tag": "user",
        "assistant_tag": "assistant",
        "system_tag": "system",
    },
}

RowsBySource = dict[str, list[Example]]


def check_mix(settings: MixSettings, shots_only: Collection[str] = (), *, distils: bool = False) -> None:
    """The checks that need neither the benchmark data nor a tokenizer."""
    if settings.tasks == [] and not settings.general and not distils:
        raise UserError("The mix has no source. Give it `tasks` or `general` instructions.")
    check_tasks(settings, shots_only)
    if settings.tasks is not None:
        _check_names(settings, settings.tasks, distils)
    for general in settings.general:
        if general.path:
            check_general(general)


def build_mix(
    settings: MixSettings,
    *,
    data: Path | None,
    tokenizer: Path,
    chat: ChatFormat,
    seed: int,
    out: Path,
    shots_only: Collection[str] = (),
    distilled: Path | None = None,
) -> dict[str, Any]:
    """`shots_only` are the tasks whose train rows are only few-shot examples."""
    require_extra("data", "The instruction mix", "transformers", "ahocorasick")
    check_mix(settings, shots_only, distils=bool(distilled))
    with exclusive(out, "mix"):
        notes: list[str] = []
        download_sources({out: settings.general_by_name})
        index = LeakIndex(data)
        _check_names(settings, task_names(settings, data, shots_only), bool(distilled))
        given = _read_sources(settings, data, shots_only, notes, out)
        taught = [read_distilled(distilled)] if distilled and settings.weight(DISTIL) else []
        sources = [*given, *taught]
        _remove_leaks_and_duplicates(sources, index, settings.keep_leaked)
        selector = Selector(settings, Fitter(settings, chat, load_tokenizer(tokenizer)), seed)
        # No distilled row is held out: the teacher has seen it, and its direct answer is trained on.
        validation = {source.name: selector.hold_out(source) for source in given}
        with progress("Measuring rows", _size(sources), quiet_when_quick=True) as advance:
            train = {source.name: selector.train_rows(source, advance) for source in taught}
            drop_replaced(given, train.get(DISTIL, []))
            train |= {source.name: selector.train_rows(source, advance) for source in given}
        notes += filter(None, map(_notable_losses, sources))
        if taught and DISTIL not in settings.caps and len(train[DISTIL]) == settings.default_cap:
            notes.append(f"default_cap also holds for {DISTIL}, all its tasks together. Set caps.{DISTIL}.")
        notes += (note for source in sources for note in _untaught_parts(source))
        if not any(train.values()):
            raise UserError(" ".join(["No row is left for the mix.", *notes]))
        leaks = _kept_leaks(index, train) if settings.keep_leaked else Leaks(rows={})
        if leaks.rows:
            kept = ", ".join(f"{task} ({len(rows):,})" for task, rows in leaks.rows.items())
            notes.append(
                f"keep_leaked: evaluation rows are trained on, and will inflate the scores of {kept}."
            )
        (out / MIX_CARD_FILE).unlink(missing_ok=True)
        leaks.save(out / LEAKS_FILE)
        card = MixCard(
            max_length=settings.max_length,
            sources=[source.counts for source in sources],
            leaks_checked=index.tasks,
            notes=notes,
            origins=origins(settings.general_by_name, out),
            content=_write_rows(out, {TRAIN: train, VALIDATION: validation}),
        )
        card.save(out / MIX_CARD_FILE)
    return _report(card)


def free_rows(
    settings: MixSettings,
    tasks: Sequence[str],
    *,
    data: Path,
    tokenizer: Path,
    chat: ChatFormat,
    seed: int,
    shots_only: Collection[str],
) -> dict[str, SourceRows]:
    """The train rows of `tasks`, without those that are evaluation rows or that `build_mix` will hold out."""
    index = LeakIndex(data)
    selector = Selector(settings, Fitter(settings, chat, load_tokenizer(tokenizer)), seed)
    mixed = [source for source in read_tasks(settings, data, shots_only, []) if settings.weight(source.name)]
    _remove_leaks_and_duplicates(mixed, index, settings.keep_leaked)
    for source in mixed:
        selector.hold_out(source)
    sources = [task_source(data, task) for task in tasks]
    _remove_leaks_and_duplicates(sources, index, keep_leaked=False)
    for source in sources:
        selector.drop_held_out(source)
    return {source.name: source for source in sources}


def _read_sources(
    settings: MixSettings, data: Path | None, shots_only: Collection[str], notes: list[str], out: Path
) -> list[SourceRows]:
    sources = list(read_tasks(settings, data, shots_only, notes))
    for general in settings.general:
        if any(source.name == general.name for source in sources):
            raise UserError(
                f"A general source is called '{general.name}', like a task. Give it another `name`."
            )
        sources.append(read_general(on_disk(general, out), settings, notes))
    return [source for source in sources if settings.weight(source.name)]


def _check_names(settings: MixSettings, tasks: list[str], distils: bool) -> None:
    names = [*tasks, *(general.name for general in settings.general)]
    if distils and DISTIL in names:
        raise UserError(f"A source of the mix is called '{DISTIL}', like the stage. Give it another name.")
    names += [DISTIL] * distils
    for key, named in (("weights", settings.weights), ("caps", settings.caps)):
        for name in named:
            if name not in names:
                raise UserError(
                    f"The mix's {key} name '{name}', which is not a source. {did_you_mean(name, names)}"
                )


def _size(sources: list[SourceRows]) -> int:
    return sum(len(source.examples) for source in sources)


def _remove_leaks_and_duplicates(sources: list[SourceRows], index: LeakIndex, keep_leaked: bool) -> None:
    seen: set[int] = set()
    with progress("Looking for evaluation rows", _size(sources), quiet_when_quick=True) as advance:
        for source in sources:

            def leaked(example: Example, source: SourceRows = source) -> bool:
                advance(1, source.name)
                tasks = sorted({row.task for row in index.find(example)})
                for task in tasks:
                    count(source.counts.leaks, task)
                return bool(tasks) and not keep_leaked

            source.drop_if(LEAKED, leaked)
            drop_duplicates(source, seen)


def _kept_leaks(index: LeakIndex, train: RowsBySource) -> Leaks:
    """From the rows as they will be trained on, after caps and cuts."""
    rows = defaultdict(set)
    for examples in train.values():
        for example in examples:
            for row in index.find(example):
                rows[row.task].add(row.id)
    return Leaks(rows={task: sorted(rows[task]) for task in sorted(rows)})


def _notable_losses(source: SourceRows) -> str | None:
    counts = source.counts
    tried = counts.read - counts.dropped.get("over the weight or cap", 0)
    notable = {
        reason: rows
        for reason, rows in counts.dropped.items()
        if not counts.train_rows
        or (reason == LEAKED and rows > _NOTABLE_SHARE * counts.read)
        or (reason in (TOO_LONG, NO_TOOLS, REFUSED) and rows > _NOTABLE_SHARE * tried)
    }
    if not notable:
        return None
    cure = " Raise max_length, or set overlong to shorten." if TOO_LONG in notable else ""
    given = f"{source.name} gives {counts.train_rows:,} of its {counts.read:,} rows."
    return f"{given} {dropped_sentence(notable)}{cure}"


def _untaught_parts(source: SourceRows) -> Iterator[str]:
    for edit in (CONTEXT_ONLY, REWRITTEN, UNUSED_REASONING, UNUSED_TOOLS, UNUSED_TEXT):
        if rows := source.counts.edits.get(edit):
            yield f"{source.name}, {rows:,} rows: {edit}."


def _write_rows(out: Path, splits: dict[str, RowsBySource]) -> str:
    """Returns a digest of the rows."""
    files = {split: out / f"{split}.jsonl" for split in splits}
    for split, rows in splits.items():
        records = (
            {"id": f"{name}:{row.id}", "messages": row.messages} | ({"tools": row.tools} if row.tools else {})
            for name in rows
            for row in rows[name]
        )
        write_jsonl(files[split], records)
    described = {split: {"file_name": files[split].name, **_SHAREGPT} for split in splits}
    write_json(out / "dataset_info.json", described)
    return FileDigests().of_files(out, list(files.values()))


def _report(card: MixCard) -> dict[str, Any]:
    for note in card.notes:
        warn(note)
    dropped: dict[str, int] = {}
    for source in card.sources:
        for reason, rows in source.dropped.items():
            count(dropped, reason, rows)
    say(f"The mix has {card.train_rows:,} training rows and {card.validation_rows:,} validation rows.")
    if dropped:
        say(dropped_sentence(dropped))
    return {
        "train_rows": card.train_rows,
        "validation_rows": card.validation_rows,
        "train_tokens": card.train_tokens,
        "dropped": dropped,
        "sources": {source.name: source.train_rows for source in card.sources},
        **origin_counts(card.origins),
    }
