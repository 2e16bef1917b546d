"""Putting a task's replies before the judge, and storing each verdict as it arrives."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from touchstone_core.progress import progress, warn
from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.backends.model import Model
from touchstone_eval.judge.parse import read_verdict
from touchstone_eval.judge.questions import ERROR_GRADING, Grading, judge_question
from touchstone_eval.judge.verdicts import (
    ERRORS_FILE,
    VERDICTS_FILE,
    Verdict,
    VerdictsHeader,
    judged_digest,
    rubric_digest,
)
from touchstone_eval.prompts.token_ids import Prompt
from touchstone_eval.replies import Reply
from touchstone_eval.runner.request_journal import Journal
from touchstone_eval.settings import JudgeSettings
from touchstone_eval.task import Task


def judge_task(
    task: Task, replies: Sequence[Reply], judge: Model, settings: JudgeSettings, folder: Path
) -> None:
    assert task.rubric, "`Task.checked` refuses a judged task without a rubric"
    # Until it is redone, an earlier analysis would be of another judge's imperfect replies.
    Journal(folder / ERRORS_FILE, VerdictsHeader, Verdict).retire()
    verdicts = _Grader(task, Grading.by(task.rubric), judge, settings).grade(replies, folder / VERDICTS_FILE)
    if settings.error_analysis:
        imperfect = [
            reply
            for reply, verdict in zip(replies, verdicts, strict=True)
            if verdict.attempts and verdict.score not in (None, task.rubric.points)
        ]
        _Grader(task, ERROR_GRADING, judge, settings).grade(imperfect, folder / ERRORS_FILE)


@dataclass(frozen=True)
class _Grader:
    task: Task
    grading: Grading
    judge: Model
    settings: JudgeSettings

    def grade(self, replies: Sequence[Reply], path: Path) -> list[Verdict]:
        """A verdict for each reply. Stored ones are reused."""
        header = VerdictsHeader(
            task=self.task.id,
            judge=self.judge.description,
            scale=self.grading.highest,
            rubric=rubric_digest(self.task),
        )
        journal = Journal(path, VerdictsHeader, Verdict)
        verdicts = [self._without_asking(reply, journal) for reply in replies]
        journal.rewrite(header, list(filter(None, verdicts)))
        with progress(f"{self.task.id}: judging the {self.grading.key}", verdicts.count(None)) as advance:
            for attempt in range(1, self.settings.attempts + 1):
                waiting = [place for place, verdict in enumerate(verdicts) if verdict is None]
                for answers in self.judge.answer([self._prompt(replies[at], attempt) for at in waiting]):
                    arrived = []
                    for index, answer in answers.items():
                        found, place = read_verdict(answer.reply, self.grading), waiting[index]
                        if found or attempt == self.settings.attempts:
                            score, reason = found or (None, answer.reply)
                            verdict = self._verdict(replies[place], score, reason, attempt, answer.prompt_cut)
                            verdicts[place] = verdict
                            arrived.append(verdict)
                    journal.append(arrived)
                    advance(len(arrived))
        done = list(filter(None, verdicts))
        journal.rewrite(header, done)
        self._count_faults(done, path)
        return done

    def _without_asking(self, reply: Reply, journal: Journal[Verdict]) -> Verdict | None:
        if reply.filtered or reply.reasoning_cut:
            return self._verdict(reply, 0, "There was no answer to judge.", attempts=0, cut=False)
        return journal.find(reply.id, self._request(reply))

    def _verdict(self, reply: Reply, score: float | None, reason: str, attempts: int, cut: bool) -> Verdict:
        return Verdict(
            id=reply.id,
            sample=reply.sample,
            judged=judged_digest(reply),
            request=self._request(reply),
            score=score,
            reason=reason,
            attempts=attempts,
            prompt_cut=cut,
        )

    def _prompt(self, reply: Reply, attempt: int) -> Prompt:
        where = f"The judge of {self.task.id}, row {reply.id}"
        question = judge_question(self.grading, reply, where, attempt, self.settings.max_new_tokens)
        return self.judge.prompt(question)

    def _request(self, reply: Reply) -> str:
        asked = self.judge.request(self._prompt(reply, 1))
        # Two samples may be the same text, and the journal keeps one verdict for each request.
        sample = [reply.sample] if reply.sample else []
        return fingerprint([asked, judged_digest(reply), self.settings.attempts, *sample])

    def _count_faults(self, verdicts: list[Verdict], path: Path) -> None:
        counts = {
            f"gave no readable {self.grading.key} for": sum(verdict.score is None for verdict in verdicts),
            "saw a shortened question for": sum(verdict.prompt_cut for verdict in verdicts),
        }
        for fault, count in counts.items():
            if count:
                warn(f"The judge {fault} {count} of {len(verdicts)} replies. See {path}.")
