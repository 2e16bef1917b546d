"""The stage's work: ask the student, take gold programs, ask the teacher, and write the rows and the card."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from touchstone_core.errors import UserError
from touchstone_core.formats.corpus import Provenance, origin_counts
from touchstone_core.progress import say, warn
from touchstone_data_prep.mix.lengths import TOO_LONG
from touchstone_data_prep.mix.sources.distilled import write_distilled
from touchstone_pipeline.distil.asking import Asked, ask
from touchstone_pipeline.distil.card import CARD_FILE, KEPT, DistilCard, TaskCard, Totals
from touchstone_pipeline.distil.lessons import NO_GOLD, Lessons
from touchstone_pipeline.distil.settings import AskedModel, DistilSettings
from touchstone_pipeline.distil.verdicts import BARE, CUT, CUT_THINKING

_NOTABLE_SHARE = 0.1
_CURES = {
    TOO_LONG: "Raise mix.max_length; no stored reply is paid for again.",
    CUT: "Raise distil.teacher.max_new_tokens, and eval.max_new_tokens with it. Only these are asked again.",
    CUT_THINKING: "Raise distil.teacher.thinking_tokens.",
    BARE: "Thoughts count only where the teacher shows them and the chat template has a place for them.",
    NO_GOLD: "Those are in the publisher's train file, which `data fetch` gets, or in `columns.program`.",
}


def distil(
    settings: DistilSettings,
    tasks: Sequence[Lessons],
    *,
    raw: Path | None,
    data: Path,
    store: Path,
    out: Path,
) -> dict[str, Any]:
    """Replies are kept in `store`. All in `out` can be made again from them at no cost."""
    folders, bills = {}, {}
    origins: list[Provenance] = []

    def answers(role: str, model: AskedModel, *, sampled: bool) -> Iterator[tuple[Lessons, Asked]]:
        if waiting := [each for each in tasks if each.rows]:
            assert model.model
            questions = [(e.task, settings.asking(e.task, model, sampled=sampled), e.rows) for e in waiting]
            asked, folder, bills[role] = ask(
                role,
                model.model,
                questions,
                data=data,
                store=store,
                logs=out / "logs",
                needs_thoughts=sampled and settings.method == "thinking",
            )
            folders[role] = os.path.relpath(folder, out)
            yield from ((each, asked[each.task.id]) for each in waiting)

    for each, asked in answers("student", settings.student, sampled=False) if settings.student else ():
        each.drop_known(asked)
    for each in tasks if settings.uses_gold else ():
        each.take_gold(raw)
    for each, asked in answers("teacher", settings.teacher, sampled=True) if settings.teacher else ():
        each.take_replies(asked)
        if KEPT in each.card.teacher:
            source = f"replies of {asked.answered.header.model['name']}"
            origins = [Provenance(source=source, dataset=None, revision=None, licence="The teacher's terms")]
    for each in tasks:
        each.finish()

    cards = {each.task.id: each.card for each in tasks}
    notes = [note for task, card in cards.items() for note in _losses(task, card)]
    if settings.samples < 3 and (guessable := [each.task.id for each in tasks if each.guessable]):
        notes.append(f"{', '.join(guessable)}: under 3 samples cannot tell a known label from a lucky one.")
    usages = [usage for card in cards.values() for usage in card.teacher.values()]
    listed = {"teacher": usages, "student": [card.student for card in cards.values()]}
    totals = {role: Totals.of(bill, listed[role]) for role, bill in bills.items()}
    notes += [
        f"The totals lack the tokens of {unknown:,} of the {role}'s requests, which may have been billed: "
        "they broke off, or the server gave no count."
        for role, total in totals.items()
        if (unknown := total.billed.uncounted)
    ]
    whole = DistilCard(method=settings.method, tasks=cards, replies=folders, totals=totals, notes=notes)
    whole.save(out / CARD_FILE)
    for task, card in cards.items():
        say(f"{task}: of {sum(card.rows.values()):,} train rows, {_listed(card.rows)}.")
        if card.teacher:
            say(f"{task}: of the teacher's replies, {_listed(_replies(card))}.")
    for note in notes:
        warn(note)
    examples = [example for each in tasks for example in each.examples]
    if not examples:
        raise UserError(f"distil kept no row. {out / CARD_FILE} says what became of each.")
    write_distilled(out, examples)
    return {
        "examples": len(examples),
        "rows": dict(sum((Counter(card.rows) for card in cards.values()), Counter())),
        "sources": {task: card.examples for task, card in cards.items() if card.examples},
        "teacher": settings.teacher.model if settings.teacher and usages else None,
        "teacher_requests": sum(usage.requests for usage in usages),
        "teacher_tokens": sum(usage.prompt_tokens + usage.reply_tokens for usage in usages),
        **origin_counts(origins),
    }


def _replies(card: TaskCard) -> dict[str, int]:
    return {fate: usage.replies for fate, usage in card.teacher.items()}


def _listed(fates: Mapping[str, int]) -> str:
    return "; ".join(f"{fate}: {number:,}" for fate, number in Counter(fates).most_common())


def _losses(task: str, card: TaskCard) -> Iterator[str]:
    """The losses that a setting can mend, where they are many."""
    for what, fates in (("rows", card.rows), ("rows", card.gold_programs), ("replies", _replies(card))):
        total = sum(fates.values())
        for fate, cure in _CURES.items():
            if fates.get(fate, 0) > _NOTABLE_SHARE * total:
                yield f"{task}, {fates[fate]:,} of {total:,} {what}: {fate}. {cure}"
    if KEPT not in card.rows:
        yield f"{task} gives no example."
