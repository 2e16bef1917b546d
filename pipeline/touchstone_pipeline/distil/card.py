"""What became of every train row, and of every reply and its tokens."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from pydantic import BaseModel

from touchstone_core.store.stored import Stored
from touchstone_eval.replies import Reply

CARD_FILE = "distil-card.json"
KEPT = "kept"


class Requests(BaseModel):
    """Tokens are the asked model's own."""

    requests: int = 0
    prompt_tokens: int = 0
    reply_tokens: int = 0
    # Requests whose tokens the server did not report.
    uncounted: int = 0


class Usage(Requests):
    # A program's second try is another request for the same reply.
    replies: int = 0

    def add(self, turns: Iterable[Reply]) -> None:
        self.replies += 1
        for turn in turns:
            self.requests += 1
            self.prompt_tokens += turn.prompt_tokens or 0
            self.reply_tokens += turn.reply_tokens or 0
            self.uncounted += turn.prompt_tokens is None or turn.reply_tokens is None


class Totals(BaseModel):
    """All that one model was asked, in this build and in every other that shares its folder of replies."""

    billed: Requests
    # What the tasks do not list: probes, replies that were asked again, and those of other builds.
    unused: Requests

    @classmethod
    def of(cls, bill: Mapping[str, int], listed: Sequence[Usage]) -> Self:
        used = {name: sum(getattr(usage, name) for usage in listed) for name in Requests.model_fields}
        # Replies that were copied in without their bill were paid for too.
        billed = {name: max(bill.get(name, 0), count) for name, count in used.items()}
        unused = {name: billed[name] - count for name, count in used.items()}
        return cls(billed=Requests(**billed), unused=Requests(**unused))


class TaskCard(BaseModel):
    # Each of these counts by fate: `KEPT`, or the reason for leaving out. `rows` adds up to the train split.
    rows: dict[str, int] = {}
    gold_programs: dict[str, int] = {}
    teacher: dict[str, Usage] = {}
    student: Usage = Usage()
    # What the mix gets, in the tokens of the model that is tuned.
    examples: int = 0
    example_tokens: int = 0


class DistilCard(Stored):
    FORMAT = "touchstone-distil-card"

    method: str
    tasks: dict[str, TaskCard]
    # The folders of the student's and the teacher's replies, relative to this card's.
    replies: dict[str, str]
    totals: dict[str, Totals] = {}
    notes: list[str]
