"""Named entities in their two forms: BIO tags on a text's words, and `name, TYPE` lines."""

import re
from collections.abc import Sequence

_ENTITY = re.compile(r"\s*(.+?),\s*([A-Z_]+)\s*(?:;|$)", re.MULTILINE)


def entity_lines(words: Sequence[str], tags: Sequence[str]) -> str:
    entities: list[tuple[list[str], str]] = []
    for word, tag in zip(words, tags, strict=True):
        if tag.startswith("B-"):
            entities.append(([word], tag[2:]))
        elif tag.startswith("I-"):
            entities[-1][0].append(word)
    return "\n".join(f"{' '.join(name)}, {kind}" for name, kind in entities)


def entity_tags(words: Sequence[str], answer: str) -> list[str] | None:
    """Tags for rows that come without them. None if a name is not among the words."""
    tags = ["O"] * len(words)
    for name, kind in _ENTITY.findall(answer):
        parts = name.split()
        for start in range(len(words) - len(parts) + 1):
            place = slice(start, start + len(parts))
            if list(words[place]) == parts and set(tags[place]) == {"O"}:
                tags[place] = [f"B-{kind}"] + [f"I-{kind}"] * (len(parts) - 1)
                break
        else:
            return None
    return tags
