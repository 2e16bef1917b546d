"""An open answer, which a judge model has scored against a rubric."""

from touchstone_eval.judge.verdicts import (
    ERROR_KINDS,
    ERRORS_FILE,
    error_counts,
    read_verdicts,
    rubric_digest,
)
from touchstone_eval.kinds.record import Answered, AnswerKind, Mark, NotScorable, Scorer
from touchstone_eval.replies import Reply


def _scorer(answered: Answered) -> Scorer:
    folder, replies = answered.path.parent, answered.replies
    stored = read_verdicts(folder, replies)
    if stored is None:
        raise NotScorable("it needs a judge: run `touchstone eval` with --judge")
    header, verdicts = stored
    if header.rubric not in (None, rubric_digest(answered.task)):
        raise NotScorable("its verdicts follow another rubric: run `touchstone eval` with --judge")
    if len(verdicts) < len(replies):
        raise NotScorable(f"only {len(verdicts)} of {len(replies)} replies are judged: run eval with --judge")
    if all(verdict.score is None for verdict in verdicts.values()):
        raise NotScorable(f"none of the judge's {len(verdicts)} verdicts could be read")
    _, errors = read_verdicts(folder, replies, ERRORS_FILE) or (None, {})

    def mark(text: str, row: Reply) -> Mark:
        verdict, error = verdicts[row.id, row.sample], errors.get((row.id, row.sample))
        if verdict.score is None:
            return Mark("no verdict", None, {}, row.gold, reason=verdict.reason)
        share = verdict.score / header.scale
        return Mark(
            f"{verdict.score:g} of {header.scale}",
            share,
            {"rows": 1, "judge_score": share},
            row.gold,
            reason=verdict.reason,
            error_kind=ERROR_KINDS[int(error.score) - 1] if error and error.score else None,
        )

    signature = f"mean share of {header.scale} points from {header.judge.get('name')}, over readable verdicts"
    details = {"judge": header.judge, "error_kinds": error_counts(folder, replies) or {}}
    return Scorer(mark, {"judge_score": signature}, details)


KIND = AnswerKind(
    metrics=("judge_score",),
    scorer=_scorer,
    baselines=lambda task, rows, marks, scorer: (),
    keys=("rubric",),
    max_new_tokens=1024,
    is_prose=True,
    judged=True,
)
