"""Stopping a command whose model is mostly cut off while it thinks. Its score would be of the limit."""

from collections import Counter
from collections.abc import Iterable

from touchstone_core.errors import UserError
from touchstone_core.progress import warn
from touchstone_eval.replies import Reply
from touchstone_eval.settings import EvalSettings

_FEWEST_CUT_TO_STOP_EARLY = 8


class ThinkingGuard:
    def __init__(self, settings: EvalSettings) -> None:
        self._settings = settings
        # By task, so that easy tasks do not hide one whose thoughts are all cut.
        self._replies: Counter[str] = Counter()
        self._cut: Counter[str] = Counter()
        self._thoughts = 0

    def count(self, task: str, replies: Iterable[Reply]) -> None:
        for reply in replies:
            self._replies[task] += 1
            self._cut[task] += reply.reasoning_cut
            self._thoughts += bool(reply.reasoning or reply.reasoning_tokens)

    def check(self, *, finished: bool) -> None:
        cut, thinking = self._cut.total(), self._settings.thinking
        if finished or cut >= _FEWEST_CUT_TO_STOP_EARLY:
            self._check_share(cut, self._replies.total(), "replies")
        for task, its_cut in self._cut.items():
            if its_cut >= _FEWEST_CUT_TO_STOP_EARLY:
                self._check_share(its_cut, self._replies[task], f"replies to {task}")
        if finished and cut:
            warn(f"{cut:,} replies were cut while thinking, and are wrong. Raise --thinking-tokens.")
        if finished and self._thoughts and thinking == "off":
            warn(f"thinking is off, yet the model thought in {self._thoughts:,} replies. That is not scored.")
        if finished and self._replies and not (self._thoughts or cut) and thinking == "on":
            warn("thinking is on, yet no reply shows any. The template or server may have no such switch.")

    def _check_share(self, cut: int, replies: int, what: str) -> None:
        settings = self._settings
        if cut > settings.cut_reasoning_share * replies:
            raise UserError(
                f"{cut:,} of {replies:,} {what} were cut while the model was still thinking, "
                f"and hold no answer. Raise --thinking-tokens (eval.thinking_tokens, now "
                f"{settings.thinking_tokens:,}; the context must hold it too), or use --thinking off. "
                "To score such replies as wrong, set cut_reasoning_share=1. The replies so far are kept."
            )
