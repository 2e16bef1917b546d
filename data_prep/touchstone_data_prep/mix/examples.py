"""An example on its way into the mix, and a source that accounts for each of its examples."""

from collections.abc import Callable
from dataclasses import dataclass, field

from touchstone_core.formats.mix import MixSource

_NAMED_DROPS = 5


@dataclass(slots=True)
class Example:
    id: str
    # An optional system turn, then users' and assistants' turns by turns. The last is an answer.
    messages: list[dict[str, str]]
    # The text that is asked about, without the wording of the request where the two can be told apart.
    subject: str
    # Examples of a source that share a group stay on one side of the held-out split.
    group: str
    tokens: int = 0

    @property
    def requests(self) -> list[str]:
        return [message["content"] for message in self.messages if message["role"] == "user"]


@dataclass
class Source:
    counts: MixSource
    examples: list[Example] = field(default_factory=list)

    @classmethod
    def named(cls, name: str) -> "Source":
        return cls(MixSource(name=name))

    @property
    def name(self) -> str:
        return self.counts.name

    def drop(self, reason: str, which: str) -> None:
        count(self.counts.dropped, reason)
        if len(named := self.counts.examples.setdefault(reason, [])) < _NAMED_DROPS:
            named.append(which)

    def drop_if(self, reason: str, unwanted: Callable[[Example], bool]) -> None:
        kept = []
        for example in self.examples:
            if unwanted(example):
                self.drop(reason, example.id)
            else:
                kept.append(example)
        self.examples = kept


def count(counts: dict[str, int], key: str, amount: int = 1) -> None:
    if amount:
        counts[key] = counts.get(key, 0) + amount


def turn(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}
