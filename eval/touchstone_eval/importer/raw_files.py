"""Which files in RAW can give each split of a built-in task, best first."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from touchstone_eval.importer import chinese, choice, english, filings, fineval
from touchstone_eval.importer.origin import Draft, Origin, Remarks
from touchstone_eval.importer.prompted import in_authors_form, is_prompted, prompted_origins, task_folders
from touchstone_eval.task import Task

# LendingClub is published as flare rows, and FinEval's questions lie outside the folder of `fineval-mc`.
_PUBLISHERS: dict[str, Callable[[Path], Iterator[Origin]]] = {
    "fpb": english.fpb,
    "fiqa-sa": english.fiqa,
    "headlines": english.headlines,
    "fomc": english.fomc,
    "ner": english.ner,
    "finred": english.finred,
    "edtsum": english.edtsum,
    "djia": english.djia,
    "finqa": filings.finqa,
    "convfinqa": filings.convfinqa,
    "cfa": choice.cfa,
    "cpa": choice.cpa,
    "astock": chinese.astock,
    **chinese.fincuge_finders(),
}


def find_origins(raw: Path, task: Task, full_security: bool = False) -> list[Origin]:
    if task.benchmark == "fineval":
        origins = list(fineval.fineval(raw, task, full_security))
        return origins if any(origin.split != "train" for origin in origins) else []
    folders = task_folders(raw, task)
    published = list(fineval.fineval_mc(raw)) if task.id == "fineval-mc" else []
    if task.id in _PUBLISHERS:
        published = [origin for folder in folders for origin in _PUBLISHERS[task.id](folder)]
    # A name such as `test.json` does not say whose form the file has.
    published = [origin for origin in published if not is_prompted(origin.files[0])]
    taken = {path for origin in published for path in origin.files}
    if task.id == "convfinqa":
        taken |= {path.with_name("test.json") for path in taken}

    def prompted(*names: str) -> list[Origin]:
        places = (folder / name for folder in folders for name in names)
        return [origin for place in places for origin in prompted_origins(place, task, taken)]

    ready = prompted("", "data", "flare")
    # The authors may have split the rows otherwise, and their test beside another's train could leak.
    if authors := list(filter(in_authors_form, ready)):
        unused = [origin for origin in (*ready, *published) if origin not in authors]
        return [_naming_unused(authors[0], unused), *authors[1:]] if unused else authors
    return [*ready, *published, *prompted("pixiu")]


def _naming_unused(origin: Origin, unused: list[Origin]) -> Origin:
    names = list(dict.fromkeys(other.files[0].name for other in unused))

    def read(remarks: Remarks) -> Iterable[Draft]:
        remarks.notes.append(f"Not read, since files with an 'output' column are there: {', '.join(names)}.")
        return origin.read(remarks)

    return replace(origin, read=read)


def unplaced_files(raw: Path, task: Task) -> list[str]:
    """For a task that was not found: what its folders hold all the same."""
    paths = (path for folder in task_folders(raw, task) for path in sorted(folder.glob("[!.]*")))
    return [path.relative_to(raw).as_posix() for path in paths]
