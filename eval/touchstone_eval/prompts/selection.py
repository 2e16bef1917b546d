"""Which rows of a task are asked, and how: the sample, the shots and the request to reason."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from touchstone_core.formats.rows import Row, load_dataset, load_rows
from touchstone_core.progress import warn
from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.benchmarks import asking_of
from touchstone_eval.prompts.question import Question, Sampling
from touchstone_eval.settings import EvalSettings
from touchstone_eval.solvers import solver_for
from touchstone_eval.task import Task

_REASONING_TOKENS = 512
_ANSWER_CUE = {"en": "The answer is: ", "zh": "答案："}
_REQUEST_TO_REASON = {
    "en": "Before you answer, reason step by step. Then give the answer, in the form asked for, "
    'on a last line that starts with "The answer is:".',
    "zh": "作答之前，请先一步一步地分析。最后另起一行，以“答案：”开头，按要求的格式给出答案。",
}


def sample_rows(rows: Sequence[Row], limit: int | None, seed: int) -> list[Row]:
    """In the rows' own order. A larger limit keeps the rows of a smaller one, so their replies are reused."""
    chosen = {row.id for row in _shuffled(rows, seed)[:limit]}
    return [row for row in rows if row.id in chosen]


def spread_sample(rows: Sequence[Row], size: int) -> list[Row]:
    """As `sample_rows`, but each subject gets its share of the rows, and no seed changes them."""
    totals, seen = Counter(row.meta.get("subject") for row in rows), Counter[object]()
    places = {}
    for row in _shuffled(rows, 0):
        subject = row.meta.get("subject")
        places[row.id] = (seen[subject] + 0.5) / totals[subject]
        seen[subject] += 1
    chosen = set(sorted(places, key=places.__getitem__)[:size])
    return [row for row in rows if row.id in chosen]


def _shuffled(rows: Sequence[Row], seed: int) -> list[Row]:
    return sorted(rows, key=lambda row: fingerprint([seed, row.id]))


class Asker:
    """Turns the rows of one task into questions."""

    def __init__(self, task: Task, data: Path, settings: EvalSettings) -> None:
        self.task, self._settings = task, settings
        self._kind, self._asking = task.answer_kind, asking_of(task)
        self.solver = solver_for(task, settings.method)
        if self.solver.zero_shot and (settings.shots or settings.chain_of_thought):
            warn(f"Method {self.solver.name} asks {task.id} without shots or chain of thought.")
        zero_shot = self._asking.zero_shot or self._kind.judged or self.solver.zero_shot
        self.shots = 0 if zero_shot else settings.shots
        self.chain_of_thought = settings.chain_of_thought and not (zero_shot or self._asking.reasons)
        self._frame = None if self.chain_of_thought else self._asking.frame
        self.max_new_tokens = settings.max_new_tokens or (
            task.max_new_tokens + _REASONING_TOKENS * self.chain_of_thought + self.solver.extra_tokens
        )
        self.date: str | None = None
        self._examples = self._load_examples(data, settings.seed) if self.shots else []

    def question(self, row: Row) -> Question:
        # All rows share their shots, and so their prefix, unless a shot would give the row away.
        alike = (other for other in self._examples if other.meta.get("subject") == row.meta.get("subject"))
        examples = islice((other for other in alike if not _related(row, other)), self.shots)
        shots = tuple(map(self._shot, examples))
        question = Question(
            where=f"{self.task.id}, row {row.id}",
            instruction=row.instruction if row.input else "",
            context=self._framed(row).input or row.instruction,
            closing=self._closing,
            shots=shots,
            max_new_tokens=self.max_new_tokens,
            system_prompt=self._settings.system_prompt or "",
            date=self.date,
            is_exam=self._frame is not None,
            paragraphs=self.chain_of_thought
            or ((self._kind.is_prose or self._asking.reasons) and not shots)
            or any("\n\n" in answer for _, answer in shots),
        )
        return self.solver.first_question(self.task, row, question)

    def sampling(self, row: Row, sample: int) -> Sampling | None:
        """A sample's seed depends on no other row or sample, so more of either reuses what is stored."""
        settings = self._settings
        if not settings.temperature:
            return None
        # Some servers take only 32-bit signed seeds.
        seed = (int(fingerprint([settings.seed, self.task.id, row.id]), 16) + sample) % 2**31
        return Sampling(float(settings.temperature), float(settings.top_p), seed)

    @property
    def _closing(self) -> str:
        return _REQUEST_TO_REASON[self.task.language] if self.chain_of_thought else ""

    def _load_examples(self, data: Path, seed: int) -> list[Row]:
        rows = load_rows(data, self.task.id, "train")
        if not rows:
            why = load_dataset(data, self.task.id).partial.get("train", "none was imported")
            warn(f"{self.task.id} has no train split to take shots from ({why}), so it is asked zero-shot.")
        return rows if self._asking.shots_in_order else _shuffled(rows, seed)

    def _framed(self, row: Row) -> Row:
        return row.model_copy(update={"input": self._frame.format(row.input)}) if self._frame else row

    def _shot(self, row: Row) -> tuple[str, str]:
        if not self.chain_of_thought:
            return self._framed(row).prompt, row.output
        cue = _ANSWER_CUE[self.task.language]
        answer = cue + row.output.removeprefix(cue.strip()).strip()
        return f"{row.prompt}\n{self._closing}", f"{row.meta.get('explanation', '')}\n{answer}".strip()


def _related(row: Row, other: Row) -> bool:
    same_group = row.group is not None and row.group == other.group
    return row.id == other.id or same_group or _bare(row) == _bare(other)


def _bare(row: Row) -> str:
    return "".join(filter(str.isalnum, (row.input or row.instruction).casefold()))
