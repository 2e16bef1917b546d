"""The corpus data card: what was kept, and what was dropped, changed or set aside."""

from collections.abc import Sequence

from touchstone_core.formats.corpus import DataCard
from touchstone_eval.report.blocks import Block, Fold, Section, numbered
from touchstone_eval.report.table import Cell, Number, Table, TableLine, columns, counted

_MOST_SET_ASIDE = 200
# What this step drops are files and rows that never became documents.
_READING = "read"


def corpus_section(cards: Sequence[tuple[str, DataCard]]) -> Section:
    blocks: list[Block] = []
    for index, (name, card) in enumerate(cards):
        blocks += [f"{name}: {corpus_sentence(card)}", *(f"Warning: {warning}" for warning in card.warnings)]
        blocks += [sources_table(card, numbered("corpus-sources", index))]
        blocks += [_documents(card, index), *(table for table in [_left_out(card, index)] if table.lines)]
        details = (_examples(card, index), _edits(card, index), _leaks(card, index), _set_aside(card, index))
        blocks += [Fold(table.title, [table]) for table in details if table.lines]
    return Section("corpus", "Corpus", blocks)


def corpus_sentence(card: DataCard) -> str:
    documents, tokens = sum(s.documents for s in card.sources), sum(s.tokens for s in card.sources)
    held = sum(source.validation_documents for source in card.sources)
    passages = sum(sum(task.hits.values()) for task in card.contamination.values())
    benchmark = (
        f"Passages cut because they matched benchmark rows: {passages:,}."
        if card.contamination
        else "It was not checked against the benchmark."
    )
    return (
        f"{counted(card.documents_read, 'document')} read; {documents:,} kept for training, with "
        f"{counted(tokens, 'token')}; {held:,} held out for validation; "
        f"{card.documents_read - documents - held:,} dropped. {benchmark}"
    )


def sources_table(card: DataCard, name: str = "corpus-sources") -> Table:
    total = max(1, sum(source.tokens for source in card.sources))
    lines = []
    for source in card.sources:
        cells: list[Cell] = [source.source, source.domain, source.language, source.documents, source.tokens]
        cells += [Number(100 * source.tokens / total, digits=1)]
        lines.append(TableLine([*cells, source.validation_documents, source.validation_tokens]))
    header = columns("Source", "Domain", "Language", "Documents", "Tokens", "% of tokens")
    return Table(name, "Kept", [*header, *columns("Validation documents", "Validation tokens")], lines)


def _documents(card: DataCard, index: int) -> Table:
    fates = [(drop.step, drop.reason, drop.count) for drop in card.drops if drop.step != _READING]
    fates += [
        ("kept", "held out for validation", sum(source.validation_documents for source in card.sources)),
        ("kept", "trained on", sum(source.documents for source in card.sources)),
    ]
    if rest := card.documents_read - sum(count for _, _, count in fates):
        fates.append(("unknown", "the data card does not say", rest))
    lines = [
        TableLine(
            [step, why, count, Number(100 * count / max(1, card.documents_read), digits=1)], strong=not why
        )
        for step, why, count in [*fates, ("all documents read", "", card.documents_read)]
    ]
    header = columns("Step", "Reason", "Documents", "% of those read")
    return Table(numbered("corpus-drops", index), "What became of the documents", header, lines)


def _left_out(card: DataCard, index: int) -> Table:
    lines = [TableLine([drop.reason, drop.count]) for drop in card.drops if drop.step == _READING]
    title = "Files and rows that never became documents"
    return Table(numbered("corpus-left-out", index), title, columns("Reason", "Files or rows"), lines)


def _examples(card: DataCard, index: int) -> Table:
    lines = [TableLine([drop.reason, example]) for drop in card.drops for example in drop.examples]
    title = "Examples of dropped documents"
    return Table(numbered("corpus-drop-examples", index), title, columns("Reason", "Example"), lines)


def _edits(card: DataCard, index: int) -> Table:
    lines = [TableLine([edit, count]) for edit, count in card.edits.items()]
    title = "Changes inside kept documents"
    return Table(numbered("corpus-edits", index), title, columns("Change", "Times"), lines)


def _leaks(card: DataCard, index: int) -> Table:
    lines = [
        TableLine([id, task.checked, task.unchecked, len(task.hits), sum(task.hits.values())])
        for id, task in card.contamination.items()
    ]
    header = columns("Task", "Rows checked", "Too short to check", "Rows found", "Passages cut")
    return Table(numbered("corpus-contamination", index), "Benchmark rows in the corpus", header, lines)


def _set_aside(card: DataCard, index: int) -> Table:
    lines = [TableLine([item.location, item.reason]) for item in card.set_aside[:_MOST_SET_ASIDE]]
    # The card lists only the first ones, and its drops count them all.
    total = max(len(card.set_aside), sum(drop.count for drop in card.drops if drop.reason == "unreadable"))
    notes = [f"The first {len(lines):,}; the corpus's dropped.jsonl names them all."] * (len(lines) < total)
    title = f"Unreadable files and lines ({total:,})"
    return Table(numbered("corpus-set-aside", index), title, columns("Where", "Why"), lines, notes)
