"""Putting a task's replies before the judge, and storing each verdict as it arrives."""

from collections.abc import Sequence
from pathlib import Path

from touchstone_core.progress import progress, warn
from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.backends.model import Model
from touchstone_eval.judge.parse import read_verdict
from touchstone_eval.judge.rubrics import ERROR_RUBRIC, Rubric, judge_question, rubric_for
from touchstone_eval.judge.verdicts import ERRORS_FILE, VERDICTS_FILE, Verdict, VerdictsHeader, judged_digest
from touchstone_eval.prompts.token_ids import Prompt
from touchstone_eval.replies import Reply
from touchstone_eval.runner.request_journal import Journal
from touchstone_eval.settings import JudgeSettings
from touchstone_eval.task import Task


def judge_task(
    task: Task, replies: Sequence[Reply], judge: Model, settings: JudgeSettings, folder: Path
) -> None:
    rubric = rubric_for(task.id)
    # Until it is redone, an earlier analysis would be of another judge's imperfect replies.
    Journal(folder / ERRORS_FILE, VerdictsHeader, Verdict).retire()
    verdicts = _Hearing(task, rubric, judge, settings, folder / VERDICTS_FILE).hold(replies)
    if settings.error_analysis:
        imperfect = {id for id, verdict in verdicts.items() if verdict.score not in (None, rubric.highest)}
        hearing = _Hearing(task, ERROR_RUBRIC, judge, settings, folder / ERRORS_FILE)
        hearing.hold([reply for reply in replies if reply.id in imperfect])


class _Hearing:
    def __init__(self, task: Task, rubric: Rubric, judge: Model, settings: JudgeSettings, path: Path) -> None:
        self._task, self._rubric, self._judge, self._settings, self._path = (
            task,
            rubric,
            judge,
            settings,
            path,
        )

    def hold(self, replies: Sequence[Reply]) -> dict[str, Verdict]:
        header = VerdictsHeader(task=self._task.id, judge=self._judge.description, scale=self._rubric.highest)
        journal = Journal(self._path, VerdictsHeader, Verdict)
        requests = {reply.id: self._request(reply) for reply in replies}
        verdicts = {id: stored for id, request in requests.items() if (stored := journal.find(id, request))}
        journal.rewrite(header, list(verdicts.values()))
        title = f"{self._task.id}: judging the {self._rubric.key}"
        with progress(title, len(replies) - len(verdicts)) as advance:
            for attempt in range(1, self._settings.attempts + 1):
                waiting = [reply for reply in replies if reply.id not in verdicts]
                for answers in self._judge.answer([self._prompt(reply, attempt) for reply in waiting]):
                    arrived = []
                    for index, answer in answers.items():
                        reply, found = waiting[index], read_verdict(answer.reply, self._rubric)
                        if found or attempt == self._settings.attempts:
                            score, reason = found or (None, answer.reply)
                            arrived.append(
                                Verdict(
                                    id=reply.id,
                                    judged=judged_digest(reply),
                                    request=requests[reply.id],
                                    score=score,
                                    reason=reason,
                                    attempts=attempt,
                                    prompt_cut=answer.prompt_cut,
                                )
                            )
                    journal.append(arrived)
                    verdicts |= {verdict.id: verdict for verdict in arrived}
                    advance(len(arrived))
        journal.rewrite(header, [verdicts[reply.id] for reply in replies])
        self._count_faults(list(verdicts.values()))
        return verdicts

    def _prompt(self, reply: Reply, attempt: int) -> Prompt:
        where = f"The judge of {self._task.id}, row {reply.id}"
        question = judge_question(self._rubric, reply, where, attempt, self._settings.max_new_tokens)
        return self._judge.prompt(question)

    def _request(self, reply: Reply) -> str:
        asked = self._judge.request(self._prompt(reply, 1))
        return fingerprint([asked, judged_digest(reply), self._settings.attempts])

    def _count_faults(self, verdicts: list[Verdict]) -> None:
        counts = {
            f"gave no readable {self._rubric.key} for": sum(verdict.score is None for verdict in verdicts),
            "saw a shortened question for": sum(verdict.prompt_cut for verdict in verdicts),
        }
        for fault, count in counts.items():
            if count:
                warn(f"The judge {fault} {count} of {len(verdicts)} replies. See {self._path}.")
