"""The English extraction datasets: named entities and relations."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import Split
from touchstone_core.reading import read_text
from touchstone_eval.benchmarks.record import Dataset, Grouping
from touchstone_eval.benchmarks.touchstone.common import ENTITIES, RELATIONS, as_published, english, source
from touchstone_eval.benchmarks.touchstone.finder import Finder
from touchstone_eval.importer.origin import ANSWERED, Draft, Origin, Remarks, file_origin, located_lines

_ENTITY = re.compile(r"\s*(.+?),\s*([A-Z_]+)\s*(?:;|$)", re.MULTILINE)
_ENTITY_TYPES = {
    "PER": ("person", "people", "persons"),
    "ORG": ("organization", "organisation", "organizations", "organisations"),
    "LOC": ("location", "locations"),
}


def _ner(folder: Path) -> Iterator[Origin]:
    def origin(split: Split, name: str, part: slice) -> Iterator[Origin]:
        if (folder / name).is_file():
            yield file_origin(split, folder / name, lambda path, _: _renumbered(_tagged(path)[part]))

    yield from origin("train", "FIN5.txt", slice(408))
    yield from origin("validation", "FIN5.txt", slice(408, None))
    yield from origin("eval", "FIN3.txt", slice(None))


def _renumbered(drafts: list[Draft]) -> list[Draft]:
    for number, draft in enumerate(drafts):
        draft.key = number
    return drafts


def _tagged(path: Path) -> list[Draft]:
    """The sentences of a CoNLL file that name a person, an organization or a place."""
    drafts = []
    lines = enumerate((line.split() for line in read_text(path).split("\n")), 1)
    for filled, group in groupby(lines, key=lambda line: bool(line[1])):
        sentence = list(group) if filled else []
        tags: list[str] = []
        for number, columns in sentence:
            if len(columns) != 4:
                raise UserError(f"{path}, line {number}: expected a word and three tags. Download it again.")
            place, _, kind = columns[-1].partition("-")
            continues = place == "I" and tags and tags[-1][2:] == kind
            tags.append(f"{'I' if continues else 'B'}-{kind}" if kind in ("PER", "ORG", "LOC") else "O")
        words = [columns[0] for _, columns in sentence]
        if answer := _entity_lines(words, tags):
            where = f"{path}, line {sentence[0][0]}"
            drafts.append(Draft(0, " ".join(words), answer, where, meta={"tags": tags}))
    return drafts


def _entity_lines(words: Sequence[str], tags: Sequence[str]) -> str:
    entities: list[tuple[list[str], str]] = []
    for word, tag in zip(words, tags, strict=True):
        if tag.startswith("B-"):
            entities.append(([word], tag[2:]))
        elif tag.startswith("I-"):
            entities[-1][0].append(word)
    return "\n".join(f"{' '.join(name)}, {kind}" for name, kind in entities)


def _entity_tags(words: Sequence[str], answer: str) -> list[str] | None:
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


def _with_tags(split: Split, drafts: Iterable[Draft], _: Remarks) -> Iterator[Draft]:
    """The authors' scorer needs a BIO tag for each word."""
    for draft in drafts:
        words, answer = draft.input.split(), draft.output.strip()
        if words and answer and split != "unanswered":
            tags = draft.meta.get("tags") or _entity_tags(words, answer) or []
            if len(tags) != len(words) or not any(str(tag).startswith(("B-", "I-")) for tag in tags):
                raise UserError(
                    f"{draft.where}: the entities do not line up with the input's {len(words)} words. "
                    "Give the row a 'label' list with one BIO tag for each word."
                )
            draft.meta["tags"] = tags
        yield draft


NER = Dataset(
    task=english(
        "ner",
        "NER",
        "flare-ner",
        ENTITIES,
        "entities",
        "entity tags",
        labels=_ENTITY_TYPES,
        max_new_tokens=256,
    ),
    source=source("ner", "Salinas Alvarado et al. 2015", "CC BY 3.0"),
    find=Finder(_ner, finish=_with_tags),
    instruction="In the sentences extracted from financial agreements in U.S. SEC filings, identify the "
    "named entities that represent a person ('PER'), an organization ('ORG'), or a location ('LOC'). The "
    "required answer format is: 'entity name, entity type'.",
    sizes={"train": 408, "validation": 103, "eval": 98},
    gold=as_published,
)

# Spelt as in FinRED's triples. Its list of relations, which prompts quote, spells two of them otherwise.
_FINRED_RELATIONS = {
    "product_or_material_produced": ("product/material produced",),
    "director_/_manager": ("director or manager",),
    **dict.fromkeys(
        """manufacturer distributed_by industry position_held original_broadcaster owned_by founded_by
        distribution_format headquarters_location stock_exchange currency parent_organization
        chief_executive_officer owner_of operator member_of employer chairperson platform subsidiary
        legal_form publisher developer brand business_division location_of_formation creator""".split(),
        (),
    ),
}
_RELATIONS = (
    "product/material produced, manufacturer, distributed by, industry, position held, original broadcaster, "
    "owned by, founded by, distribution format, headquarters location, stock exchange, currency, "
    "parent organization, chief executive officer, director/manager, owner of, operator, member of, "
    "employer, chairperson, platform, subsidiary, legal form, publisher, developer, brand, "
    "business division, location of formation, creator"
)
_RELATION_LIST = _RELATIONS.replace(",", ";")
_TRIPLES = '"relation1: word1, word2; relation2: word3, word4"'
_FINRED_EXTRACTION = (
    "Given phrases that describe the relationship between two words/phrases as options, extract the "
    "word/phrase pair and the corresponding lexical relationship between them from the input text. "
    f"The output format should be {_TRIPLES}. Options: {_RELATIONS}.",
    "Given the input sentence, please extract the subject and object containing a certain relation in the "
    f"sentence according to the following relation types, in the format of {_TRIPLES}. "
    f"Relations include: {_RELATION_LIST}.",
)
_FINRED_CLASSIFICATION = (
    "Utilize the input text as a context reference, choose the right relationship between {head} and {tail} "
    f"from the options. Options: {_RELATIONS}.",
    "What is the relationship between {head} and {tail} in the context of the input sentence. "
    f"Choose an answer from: {_RELATION_LIST}.",
)


def _finred(folder: Path) -> Iterator[Origin]:
    for split, name in zip(ANSWERED, ("train", "dev", "test"), strict=True):
        sentences, triples = folder / f"{name}.sent", folder / f"{name}.tup"
        if sentences.is_file() and triples.is_file():
            yield Origin(split, [sentences, triples], _finred_reader(sentences, triples))


def _finred_reader(sentence_file: Path, triple_file: Path) -> Callable[[Remarks], Iterator[Draft]]:
    """FinGPT's prompts: two that extract for each sentence, and two that classify for each triple."""

    def read(_: Remarks) -> Iterator[Draft]:
        sentences, annotations = located_lines(sentence_file), located_lines(triple_file)
        if len(sentences) != len(annotations):
            raise UserError(
                f"{sentence_file} has {len(sentences):,} lines and {triple_file.name} has "
                f"{len(annotations):,}, so they cannot be paired. Download both again."
            )
        for number, ((text, _place), (line, where)) in enumerate(zip(sentences, annotations, strict=True)):
            triples = [[part.strip() for part in triple.split(" ; ")] for triple in line.split(" | ")]
            if any(len(triple) != 3 for triple in triples):
                raise UserError(f"{where}: expected 'head ; tail ; relation'. Download the file again.")
            answer = "; ".join(f"{relation}: {head}, {tail}" for head, tail, relation in triples)
            prompts = [(wording, answer) for wording in _FINRED_EXTRACTION] + [
                (wording.format(head=head, tail=tail), relation)
                for head, tail, relation in triples
                for wording in _FINRED_CLASSIFICATION
            ]
            for index, (instruction, output) in enumerate(prompts):
                yield Draft(f"{number}-{index}", text, output, where, instruction)

    return read


FINRED = Dataset(
    task=english(
        "finred",
        "FinRED",
        "fingpt-finred",
        RELATIONS,
        "relations",
        "relations by position",
        labels=_FINRED_RELATIONS,
        max_new_tokens=256,
    ),
    source=source("finred", "FinRED, Sharma et al. 2022"),
    find=Finder(_finred),
    sizes={"train": 27558, "eval": 5112},
    grouping=Grouping.by_text(),
    gold=as_published,
)
