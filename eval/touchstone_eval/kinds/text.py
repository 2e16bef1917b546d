"""Free text, such as a summary, scored by its overlap with a reference."""

from collections.abc import Iterator, Sequence
from statistics import fmean, median_low

from touchstone_eval.extract.texts import read_free_text
from touchstone_eval.kinds.baselines import answering_alike, score_of
from touchstone_eval.kinds.record import Answered, AnswerKind, Mark, Scorer
from touchstone_eval.replies import Reply
from touchstone_eval.statistics import overlap
from touchstone_eval.task import Task


def _scorer(answered: Answered) -> Scorer:
    language = answered.task.language

    def mark(text: str, row: Reply) -> Mark:
        answer, gold = read_free_text(text, answered.chain_of_thought), read_free_text(row.gold) or row.gold
        rouge = overlap.strict_rouge(answer, gold)
        counts = {"rows": 1, **rouge, **overlap.bleu_counts(answer, gold, language)}
        return Mark(answer or None, rouge["rougeL"], counts, gold)

    return Scorer(mark, overlap.strict_signatures(language))


def _baselines(
    task: Task, rows: Sequence[Reply], marks: Sequence[Mark], scorer: Scorer
) -> Iterator[tuple[str, float]]:
    inputs = [row.input or row.prompt for row in rows]
    if task.headline != "rougeL":
        yield from answering_alike(task, rows, marks, scorer)
        yield "the input repeated", score_of(inputs, task, rows, scorer)
        return
    pairs = [
        (overlap.tokenize(text), overlap.tokenize(m.gold)) for text, m in zip(inputs, marks, strict=True)
    ]
    usual = median_low(len(gold) for _, gold in pairs)
    for name, length in (("the input repeated", None), (f"the input's first {usual} tokens", usual)):
        yield name, fmean(overlap.rouge_l(text[:length], gold) for text, gold in pairs)


KIND = AnswerKind(
    metrics=("rougeL", "rouge1", "rouge2", "bleu"),
    scorer=_scorer,
    baselines=_baselines,
    max_new_tokens=256,
    is_prose=True,
)
