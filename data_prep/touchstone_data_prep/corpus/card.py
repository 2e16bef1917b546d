"""The last phase: gather the shards' reports into the data card, and write the validation files."""

import json
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO

from touchstone_core.errors import UserError
from touchstone_core.formats.corpus import DATA_CARD_FILE, DataCard, Drop, SourceCount
from touchstone_core.progress import say, warn
from touchstone_core.store.atomic import atomic_file, encode_json, sync_files, write_text
from touchstone_data_prep.corpus.card_text import card_markdown
from touchstone_data_prep.corpus.decontaminate.benchmark_index import contamination
from touchstone_data_prep.corpus.layout import (
    CheckedTokenFile,
    Corpus,
    Layout,
    Part,
    Plan,
    file_stem,
    part_name,
)
from touchstone_data_prep.corpus.ledger import (
    DROPPED_FILE,
    EXAMPLES,
    LISTED_SET_ASIDE,
    NO_CLASSIFIER,
    READ_AS,
    UNREADABLE,
    ShardReport,
    load_reports,
)
from touchstone_data_prep.corpus.phases.steps import HELD_OUT_FILE
from touchstone_data_prep.corpus.settings import CorpusSettings
from touchstone_data_prep.corpus.tokenize.token_files import TokenFiles
from touchstone_data_prep.corpus.tokenize.tokenizer import load_encoder
from touchstone_data_prep.hub.download import origins

_CODE_SHARE = 0.1
_GOOD_CLASSIFIER = 0.9
_ACCOUNTING_PHASES = ("read", "clean", "tokenize")


def write_card(settings: CorpusSettings, layout: Layout, plan: Plan) -> None:
    read, cleaned, tokenized = (load_reports(layout, phase, settings.shards) for phase in _ACCOUNTING_PHASES)
    reports = read + cleaned + tokenized
    parts = _parts(plan, tokenized, _write_validation(layout, plan, settings.shards))
    hits = sum((Counter(report.hits) for report in cleaned), Counter[int]())
    card = DataCard(
        documents_read=sum(report.documents for report in read),
        sources=[part.count for part in parts],
        origins=origins(settings.sources, layout.out),
        drops=_merged_drops(reports, settings),
        edits=dict(sorted(sum((Counter(report.edits) for report in reports), Counter[str]()).items())),
        set_aside=[item for report in reports for item in report.set_aside][:LISTED_SET_ASIDE],
        contamination=contamination(layout.benchmarks, hits) if plan.decontaminate else {},
        warnings=[*_code_warnings(cleaned), *_classifier_warnings(plan, cleaned)],
        classifiers=plan.classifiers,
    )
    with atomic_file(layout.dropped) as dropped:
        for phase in _ACCOUNTING_PHASES:
            for shard in range(settings.shards):
                with (layout.shard(phase, shard) / DROPPED_FILE).open("rb") as file:
                    shutil.copyfileobj(file, dropped)
    failed = [drop for drop in card.drops if drop.reason == UNREADABLE and drop.step != "read"]
    if (count := sum(drop.count for drop in failed)) > settings.max_unreadable_share * card.documents_read:
        raise UserError(
            f"{count:,} documents could not be processed, which is more than 'max_unreadable_share' allows. "
            f"{layout.dropped} names them all. One is {failed[0].examples[0]}"
        )
    if not parts:
        reasons = "; ".join(f"{drop.reason}: {drop.count:,}" for drop in card.drops)
        raise UserError(f"No document is left to train on ({reasons}). {layout.dropped} names each one.")
    corpus = Corpus(
        identity=plan.identity,
        settings=plan.settings,
        vocabulary=plan.vocabulary,
        parts=parts,
        revision=plan.revision,
    )
    if damage := corpus.damage(layout.out):
        raise UserError(f"{damage}. Delete {layout.plan} and run again.")
    card.save(layout.out / DATA_CARD_FILE)
    write_text(layout.readable_card, card_markdown(card))
    corpus.save(layout.corpus)
    _warn(card, plan, settings)


def _write_validation(layout: Layout, plan: Plan, shards: int) -> dict[str, list[CheckedTokenFile]]:
    encoder = load_encoder(layout.tokenizer, plan.vocabulary)
    tokens: dict[str, TokenFiles] = {}
    texts: dict[str, IO[bytes]] = {}
    token_folder = layout.tokens / "validation"
    for folder in (layout.validation, token_folder):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    with ExitStack() as stack:
        for shard in range(shards):
            for line in (layout.shard("tokenize", shard) / HELD_OUT_FILE).read_bytes().splitlines():
                row = json.loads(line)
                if (part := part_name(row["source"], row["language"])) not in tokens:
                    stem = file_stem(part)
                    texts[part] = stack.enter_context(atomic_file(layout.validation / f"{stem}.jsonl"))
                    tokens[part] = TokenFiles(layout.out, token_folder / stem, plan.vocabulary.size)
                texts[part].write(encode_json({**row, "domain": plan.sources[row["source"]].domain}))
                tokens[part].write(encoder.encode(row["text"]))
    written = {part: files.close() for part, files in tokens.items()}
    sync_files(token_folder)
    return written


def _parts(
    plan: Plan, reports: list[ShardReport], validation: dict[str, list[CheckedTokenFile]]
) -> list[Part]:
    train: dict[str, list[CheckedTokenFile]] = defaultdict(list)
    for report in reports:
        for name, files in report.token_files.items():
            train[name] += files
    parts = []
    for name, files in sorted(train.items()):
        source, _, language = name.rpartition(":")
        held = validation.get(name, [])
        count = SourceCount(
            source=source,
            domain=plan.sources[source].domain,
            language=language,
            documents=sum(file.documents for file in files),
            tokens=sum(file.tokens for file in files),
            validation_documents=sum(file.documents for file in held),
            validation_tokens=sum(file.tokens for file in held),
        )
        parts.append(Part(count=count, train=files, validation=held))
    return parts


def _merged_drops(reports: list[ShardReport], settings: CorpusSettings) -> list[Drop]:
    own = [step.name for step in settings.steps]
    order = ["read", "clean", "quality", "language", "finance", *own, "decontaminate", "mask", "deduplicate"]
    merged: dict[tuple[int, str], Drop] = {}
    for drop in (drop for report in reports for drop in report.drops):
        empty = Drop(step=drop.step, reason=drop.reason, count=0, examples=[])
        total = merged.setdefault((order.index(drop.step), drop.reason), empty)
        total.count += drop.count
        total.examples = (total.examples + drop.examples)[:EXAMPLES]
    return [merged[key] for key in sorted(merged)]


def _code_warnings(reports: list[ShardReport]) -> Iterator[str]:
    for source in sorted({source for report in reports for source in report.code}):
        counts = [report.code[source] for report in reports if source in report.code]
        share = sum(count.in_code for count in counts) / max(sum(count.characters for count in counts), 1)
        if share >= _CODE_SHARE:
            worst = max(count.worst for count in counts)[1]
            yield f"About {share:.0%} of {source} still looks like code or markup. Look at {worst}."


def _classifier_warnings(plan: Plan, reports: list[ShardReport]) -> Iterator[str]:
    for language, test in plan.classifiers.items():
        if min(test.precision, test.recall) < _GOOD_CLASSIFIER:
            yield (
                f"The finance classifier for '{language}' has a precision of {test.precision:.2f} and a "
                f"recall of {test.recall:.2f}. Check the sources' domains, or add more sources."
            )
    if count := sum(
        drop.count for report in reports for drop in report.drops if drop.reason == NO_CLASSIFIER
    ):
        yield (
            f"'finance_only' dropped {count:,} documents unjudged, since it has a classifier only for "
            f"{' and '.join(plan.classifiers)}. English and Chinese each need finance and general sources."
        )


def _warn(card: DataCard, plan: Plan, settings: CorpusSettings) -> None:
    for drop in card.drops:
        if drop.reason == UNREADABLE:
            examples = "".join(f"\n  {example}" for example in drop.examples)
            warn(f"Files or rows set aside: {drop.count:,}. {DROPPED_FILE} names them all.{examples}")
    for warning in card.warnings:
        warn(warning)
    for edit, count in card.edits.items():
        if edit.startswith(READ_AS):
            say(f"Not Unicode: {count:,} of the {edit}.")
    if emptied := sorted(set(plan.sources) - {count.source for count in card.sources}):
        warn(f"Nothing is left of {', '.join(emptied)}. {DROPPED_FILE} says why.")
    if settings.validation_share and not any(count.validation_documents for count in card.sources):
        warn("No source has enough documents to hold one out, so there is no validation text.")
