"""When a trainer saves: at the steps that the user chose, and by the clock in between."""

import time
from collections.abc import Callable
from typing import Annotated

from pydantic import Field

from touchstone_core.settings import Operational

# The type of each trainer's `save_every_minutes`.
SaveMinutes = Annotated[Annotated[float, Field(gt=0)] | None, Operational]


class SaveSchedule:
    """Make it just before the first step. A save at a step that is not `scheduled` is a temporary one."""

    def __init__(
        self,
        total_steps: int,
        every_steps: int,
        every_minutes: float | None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._total_steps, self._every_steps, self._every_minutes = total_steps, every_steps, every_minutes
        self._clock = clock
        self._saved_at = self._asked_at = clock()
        self._step_seconds = self._save_seconds = 0.0

    def scheduled(self, step: int) -> bool:
        return step % self._every_steps == 0 or step == self._total_steps

    def overdue(self) -> bool:
        """Whether to save now, because a save after the next step would finish too late.

        Ask once after every step, on one rank, and broadcast the answer: no two clocks agree.
        """
        now = self._clock()
        self._step_seconds, self._asked_at = now - self._asked_at, now
        if self._every_minutes is None:
            return False
        limit = 60 * self._every_minutes
        # However slow the disk, half of the interval is left for training.
        return now - self._saved_at + self._step_seconds + min(self._save_seconds, limit / 2) >= limit

    def saved(self) -> None:
        """Call once a checkpoint of any kind is whole."""
        now = self._clock()
        self._save_seconds = now - self._asked_at
        self._saved_at = self._asked_at = now
