"""Which files in RAW can give each split of a dataset, best first."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from touchstone_core.formats.rows import Split
from touchstone_eval.benchmarks.record import Dataset
from touchstone_eval.benchmarks.touchstone.prompted import (
    in_authors_form,
    is_prompted,
    prompted_origins,
    task_folders,
)
from touchstone_eval.importer.origin import Draft, Origin, Remarks


@dataclass(frozen=True)
class Finder:
    """Looks for the authors' files, then flare's, the publisher's and PIXIU's."""

    # Reads the publisher's files from the dataset's folder, or from elsewhere in RAW.
    read: Callable[[Path], Iterable[Origin]] = lambda _: ()
    read_elsewhere: Callable[[Path], Iterable[Origin]] = lambda _: ()
    # A publisher's file to skip: it is named like a split and is not one.
    unused: str | None = None
    # A last step for the rows, whichever copy they were read from.
    finish: Callable[[Split, Iterable[Draft], Remarks], Iterable[Draft]] = lambda _, drafts, __: drafts

    def __call__(self, dataset: Dataset, raw: Path) -> list[Origin]:
        def finished(origin: Origin) -> Origin:
            return replace(
                origin, read=lambda remarks: self.finish(origin.split, origin.read(remarks), remarks)
            )

        return list(map(finished, self._origins(dataset, raw)))

    def _origins(self, dataset: Dataset, raw: Path) -> list[Origin]:
        folders = task_folders(raw, dataset)
        published = [
            *self.read_elsewhere(raw),
            *(origin for folder in folders for origin in self.read(folder)),
        ]
        # A name such as `test.json` does not say whose form the file has.
        published = [origin for origin in published if not is_prompted(origin.files[0])]
        taken = {path for origin in published for path in origin.files}
        taken |= {path.with_name(self.unused or path.name) for path in taken}

        def prompted(*names: str) -> list[Origin]:
            places = (folder / name for folder in folders for name in names)
            return [origin for place in places for origin in prompted_origins(place, dataset, taken)]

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
