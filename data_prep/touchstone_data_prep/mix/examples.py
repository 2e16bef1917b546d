"""An example on its way into the mix, and a source that accounts for each of its examples."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from touchstone_core.formats.mix import MixSource, is_taught

# A `role` and its `content`. An answer may also have `REASONING`, `CALLS`, `LOSS` and `TAUGHT`.
ChatTurn = dict[str, Any]
REASONING, CALLS = "reasoning_content", "tool_calls"
_NAMED_DROPS = 5


@dataclass(slots=True)
class Example:
    id: str
    # An optional system turn, then requests or tool results and answers by turns. The last is taught.
    messages: list[ChatTurn]
    # The text that is asked about, without the wording of the request where the two can be told apart.
    subject: str
    # Examples of a source that share a group stay on one side of the held-out split.
    group: str
    tools: Sequence[dict[str, Any]] = ()
    tokens: int = 0

    @property
    def texts(self) -> Iterator[str]:
        """All that the model may see of it."""
        for message in self.messages:
            yield from (message[key] for key in ("content", REASONING) if key in message)
            yield from (json.dumps(call["function"], ensure_ascii=False) for call in message.get(CALLS, ()))
        yield from (json.dumps(tool, ensure_ascii=False) for tool in self.tools)

    @property
    def requests(self) -> list[str]:
        return [message["content"] for message in self.messages if message["role"] == "user"]


@dataclass
class SourceRows:
    counts: MixSource
    examples: list[Example] = field(default_factory=list)

    @classmethod
    def named(cls, name: str) -> "SourceRows":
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


def turn(role: str, content: str) -> ChatTurn:
    return {"role": role, "content": content}


def up_to_last_taught(turns: list[ChatTurn]) -> list[ChatTurn]:
    return turns[: max((index + 1 for index, each in enumerate(turns) if is_taught(each)), default=0)]
