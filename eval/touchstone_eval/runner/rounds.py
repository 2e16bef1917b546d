"""Asking all open conversations their next turn in one batch, until none is open."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from touchstone_core.progress import listed, progress, warn
from touchstone_eval.backends.model import Model, RequestsFailed
from touchstone_eval.replies import Reply
from touchstone_eval.runner.generate import TaskReplies
from touchstone_eval.runner.thinking_guard import ThinkingGuard
from touchstone_eval.settings import EvalSettings

# A batch ends on a few long replies. Small tasks share their batches, and so that wait.
_POOLED_ROWS = 512


def answer_all(work: Sequence[TaskReplies], model: Model, settings: EvalSettings) -> None:
    """A few failed requests in one task do not hold up the others."""
    failures, guard = [], ThinkingGuard(settings)
    for task in work:
        guard.count(task.title, task.replies)
    for pool in _pools(work, _POOLED_ROWS if settings.runs_on.local else 1):
        guard.check(finished=False)
        try:
            _answer(pool, model, guard)
        except RequestsFailed as failure:
            failures.append(str(failure))
    if failures:
        raise RequestsFailed("\n".join(failures))
    guard.check(finished=True)
    _warn_of_refusals([reply for task in work for reply in task.replies], settings)


def _pools(work: Sequence[TaskReplies], rows: int) -> Iterator[list[TaskReplies]]:
    pool: list[TaskReplies] = []
    for task in filter(lambda task: task.waiting, work):
        if pool and sum(len(each.waiting) for each in (*pool, task)) > rows:
            yield pool
            pool = []
        pool.append(task)
    if pool:
        yield pool


def _answer(pool: list[TaskReplies], model: Model, guard: ThinkingGuard) -> None:
    title = listed([task.title for task in pool], 3)
    with progress(title, sum(len(task.waiting) for task in pool)) as advance:
        while waiting := [(task, conversation) for task in pool for conversation in task.waiting]:
            for answers in model.answer([conversation.prompt for _, conversation in waiting]):
                by_task = defaultdict(list)
                for index, answer in answers.items():
                    task, conversation = waiting[index]
                    by_task[task].append((conversation, answer))
                for task, arrived in by_task.items():
                    last = task.store(arrived)
                    advance(len(last))
                    guard.count(task.title, last)
                guard.check(finished=False)
    for task in pool:
        task.rewrite()


def _warn_of_refusals(replies: list[Reply], settings: EvalSettings) -> None:
    dropped = {name for reply in replies for name in reply.dropped_parameters}
    greedy = settings.temperature == 0
    effects = {
        "temperature": "decoding is not greedy, and scores will vary" if greedy else "it samples at its own",
        "top_p": "it samples with its own" if settings.top_p < 1 else None,
        "seed": "these samples cannot be drawn again",
        "enable_thinking": "the model did not think; see --thinking" if settings.thinking == "auto" else None,
    }
    for name, effect in effects.items():
        if name in dropped and effect:
            warn(f"The server refused {name}, so {effect}.")
    if filtered := sum(reply.filtered for reply in replies):
        warn(f"The provider's content filter withheld {filtered:,} of the replies. They count as wrong.")
