"""Reads typed items: entities as (name, type) and relations as (relation, head, tail)."""

import re
from collections.abc import Iterator, Mapping, Sequence

from touchstone_eval.extract import wording
from touchstone_eval.extract.cleaning import before_run_on, plain

Item = tuple[str, ...]

_PIECE = re.compile(r"[;\n]")
_BULLET = re.compile(r"^ ?(?:[-•+] |\(?\d{1,2}[.)] )")
_EXPLANATION = re.compile(rf"\n{wording.EXPLANATION}", re.I)
_FINAL = re.compile(r"(?:^|\n)(?:final )?answer ?:|\bthe (?:final )?answer is\b|答案[是为:]", re.I)
_JSON_KEY = re.compile(
    r"""(,\s*)?["']?\b(?:(?:entity[ _])?(?:name|type)|entity|text|label|relation|head|tail"""
    r"""|subject|object)["']? ?: ?""",
    re.I,
)
_TAIL_FIRST = re.compile(r'("(?:tail|object)": ?"[^"]*")(,[^{}]{0,80}?)("(?:head|subject)": ?"[^"]*")')
_ARGUMENTS = re.compile(r"([^,]{1,200}),(.{1,200})")


def _key(text: str) -> str:
    """Case, spacing and punctuation do not make another name."""
    return re.sub(r"[\W_]+", "", text.casefold()) or text.strip()


def _pieces(reply: str) -> Iterator[str]:
    text = plain(reply)
    text = _FINAL.split(before_run_on(text) or text)[-1]
    text = _EXPLANATION.split(text, maxsplit=1)[0]
    text = _JSON_KEY.sub(lambda key: ", " if key[1] else "", _TAIL_FIRST.sub(r"\3\2\1", text))
    for piece in _PIECE.split(re.sub(r"(?<=[})\]]), ?(?=[{(\[])|(?<=\]), ?(?=[\"'])", "\n", text)):
        yield _BULLET.sub("", piece).strip(" |")


def _alternatives(types: Mapping[str, Sequence[str]]) -> tuple[str, dict[str, str]]:
    names = {name: label for label, others in types.items() for name in (label, *others)}
    patterns = (r"[ _/]{1,3}".join(map(re.escape, re.split(r"[ _/]+", name))) for name in names)
    longest_first = "|".join(sorted(patterns, key=len, reverse=True)) or "(?!)"
    return longest_first, {_key(name): label for name, label in names.items()}


class EntityReader:
    def __init__(self, types: Mapping[str, Sequence[str]]) -> None:
        known, self._type_of = _alternatives(types)
        # A type that the task lacks is a wrong item, and is told from a name's "INC" by ending its line.
        other = r"(?-i:[A-Z]{2,12})(?=\W{0,4}$)" if types else r"\w{1,30}(?=\W{0,4}$)"
        self._typed = re.compile(
            rf"""(?:[,:(\[|→]|[=-]>| [—–-] | is an? )[ "']{{0,3}}({known}|{other})(?: \((?:{known})\))?"""
            r"""(?=[ "')\]}]{0,4}(?:$|[,.|。、]|and\b)|[)\]]| [(—–-])""",
            re.I,
        )
        self._heading = re.compile(
            rf"""[\[{{"' ]{{0,3}}({known})(?: \((?:{known})\))?["']? ?(?::|,(?![ "']*(?:{known})\b))(.*)""",
            re.I,
        )

    def read(self, reply: str) -> set[Item]:
        items: set[Item] = set()
        section = None
        for piece in _pieces(reply):
            if heading := self._heading.fullmatch(piece):
                found = [
                    (name, heading[1])
                    for name in re.split(r"[,、](?! ?(?:inc|ltd|llc)\b)", heading[2], flags=re.I)
                ]
                section = None if heading[2].strip(" [") else heading[1]
            else:
                found = list(self._typed_names(piece)) or ([(piece, section)] if section else [])
                section = section if piece else None
            items |= {
                (_key(name), self._type_of.get(_key(type), type.upper()))
                for name, type in found
                if re.search(r"\w", name) and _key(name) not in ("none", "na")
            }
        return items

    def _typed_names(self, piece: str) -> Iterator[tuple[str, str]]:
        start = 0
        for typed in self._typed.finditer(piece):
            name = piece[start : typed.start()].rpartition(": ")[2]
            yield re.sub(r"^\W+and ", "", name) if start else name, typed[1]
            start = typed.end()


class RelationReader:
    def __init__(self, types: Mapping[str, Sequence[str]]) -> None:
        known, self._relation_of = _alternatives(types)
        self._named = re.compile(rf"""(?<![a-z_])({known})["']? ?[:(]""", re.I)
        self._other = re.compile(r"(\w[\w/]{0,40}(?: [\w/]{1,20}){0,3}) ?:([^,:]{1,80}),([^,:]{1,80})")

    def read(self, reply: str) -> set[Item]:
        return {
            (self._relation_of.get(_key(relation), _key(relation)), _key(head), _key(tail))
            for piece in _pieces(reply)
            for relation, head, tail in self._triples(piece)
        }

    def _triples(self, piece: str) -> Iterator[tuple[str, ...]]:
        named = list(self._named.finditer(piece))
        for match, following in zip(named, [*named[1:], None], strict=False):
            arguments = piece[match.end() : following.start() if following else None]
            if pair := _ARGUMENTS.match(arguments):
                yield match[1], pair[1], pair[2]
        if named:
            return
        # A tuple, table line or JSON object has the relation anywhere, and the head before the tail.
        fields = re.split(r"[,|]|-+>|→", piece.rstrip(" ,"))
        places = [at for at in (1, 0, 2) if len(fields) == 3 and _key(fields[at]) in self._relation_of]
        if 0 < len(places) < 3:
            yield fields.pop(places[0]), *fields
        elif other := self._other.fullmatch(piece):
            yield other.groups()
