"""Stopping a command whose model is mostly cut off while it thinks. Its score would be of the limit."""

from collections.abc import Iterable

from touchstone_core.errors import UserError
from touchstone_core.progress import warn
from touchstone_eval.replies import Reply
from touchstone_eval.settings import EvalSettings

_FEWEST_CUT_TO_STOP_EARLY = 8


class ThinkingGuard:
    def __init__(self, settings: EvalSettings) -> None:
        self._settings = settings
        self._replies = self._cut = self._thoughts = 0

    def count(self, replies: Iterable[Reply]) -> None:
        for reply in replies:
            self._replies += 1
            self._cut += reply.reasoning_cut
            self._thoughts += bool(reply.reasoning or reply.reasoning_tokens)

    def check(self, *, finished: bool) -> None:
        settings = self._settings
        enough = finished or self._cut >= _FEWEST_CUT_TO_STOP_EARLY
        if enough and self._cut > settings.cut_reasoning_share * self._replies:
            raise UserError(
                f"{self._cut:,} of {self._replies:,} replies were cut while the model was still thinking, "
                f"and hold no answer. Raise --thinking-tokens (eval.thinking_tokens, now "
                f"{settings.thinking_tokens:,}; the context must hold it too), or use --thinking off. "
                "To score such replies as wrong, set cut_reasoning_share=1. The replies so far are kept."
            )
        if finished and self._cut:
            warn(f"{self._cut:,} replies were cut while thinking, and are wrong. Raise --thinking-tokens.")
        if finished and self._thoughts and settings.thinking == "off":
            warn(f"thinking is off, yet the model thought in {self._thoughts:,} replies. That is not scored.")
