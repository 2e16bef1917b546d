"""The data card as Markdown."""

import re
from collections.abc import Iterable, Sequence

from touchstone_core.formats.corpus import ORIGIN_COLUMNS, ClassifierTest, DataCard
from touchstone_core.progress import printable

SOURCE_COLUMNS = (
    "Source",
    "Domain",
    "Language",
    "Documents",
    "Tokens",
    "Held-out documents",
    "Held-out tokens",
)


def card_markdown(card: DataCard) -> str:
    trained = sum(count.documents for count in card.sources)
    held = sum(count.validation_documents for count in card.sources)
    tokens = sum(count.tokens for count in card.sources)
    dropped = sum(drop.count for drop in card.drops if drop.step != "read")
    sections = [
        "# Data card",
        f"Of {card.documents_read:,} documents read, {trained:,} are trained on ({tokens:,} tokens), "
        f"{held:,} are held out and {dropped:,} were dropped.",
        *(f"**Warning:** {_cell(warning)}" for warning in card.warnings),
        "## Sources",
        _table(SOURCE_COLUMNS, (count.model_dump().values() for count in card.sources)),
        "## Licences",
        _table(ORIGIN_COLUMNS, (origin.cells() for origin in card.origins))
        if card.origins
        else "No source states one.",
        "## Dropped",
        "The step `read` counts files and rows that never became documents. `dropped.jsonl` names all.",
        _table(
            ("Step", "Reason", "Count", "Examples"),
            ((drop.step, drop.reason, drop.count, drop.examples) for drop in card.drops),
        ),
        *(line for language, test in card.classifiers.items() for line in _classifier(language, test)),
        "## Changes inside documents",
        "Counted before duplicates are dropped.",
        _table(("Change", "Count"), card.edits.items()),
        "## Set aside",
        _table(("File or row", "Problem"), ((item.location, item.reason) for item in card.set_aside)),
        "## Benchmark overlap",
        "A task's evaluation and validation rows count together; `data-card.json` names each row found.",
        _table(
            ("Task", "Rows checked", "Too short to check", "Rows found", "Passages cut"),
            (
                (task, found.checked, found.unchecked, len(found.hits), sum(found.hits.values()))
                for task, found in card.contamination.items()
            ),
        )
        if card.contamination
        else "Not checked: this corpus may hold benchmark rows.",
    ]
    return "\n\n".join(sections) + "\n"


def _classifier(language: str, test: ClassifierTest) -> list[str]:
    return [
        f"## Finance classifier: {language}",
        f"Precision {test.precision:.2f} and recall {test.recall:.2f} on these held-out documents, "
        "each labelled with its source's domain. Precision is lower where finance text is rarer.",
        _table(
            ("Source", "Domain", "Documents", "Taken for finance", "Held out"),
            (
                (
                    each.source,
                    each.domain,
                    each.documents,
                    each.kept,
                    "whole" if each.held_out_whole else "in parts",
                )
                for each in test.sources
            ),
        ),
        _table(("Outcome", "Examples"), test.examples.items()),
    ]


def _table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [" | ".join(map(_cell, row)) for row in rows]
    top = [" | ".join(header), " | ".join(["---"] * len(header))]
    return "\n".join(f"| {line} |" for line in top + lines) if lines else "None."


def _cell(value: object) -> str:
    """Users' text stays text: nothing in it opens a tag, a link or a new cell."""
    if isinstance(value, list):
        return "<br>".join(map(_cell, value))
    if isinstance(value, int):
        return f"{value:,}"
    return re.sub(r"[\\`*_\[\]<>|&~]", r"\\\g<0>", printable(" ".join(str(value).split())))
