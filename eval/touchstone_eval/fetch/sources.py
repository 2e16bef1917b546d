"""Where each dataset comes from, and on what terms."""

import csv
from dataclasses import dataclass
from importlib.resources import files
from urllib.parse import quote

from touchstone_core.formats.rows import Split

AUTHORS_DATASET = "https://huggingface.co/datasets/IDEA-FinAI/Golden-Touchstone"


@dataclass(frozen=True)
class Pin:
    """A file of a GitHub repository at one commit. Checksums are `sha256:…`, or `git:…` for a blob's hash."""

    # Where it goes, relative to RAW.
    file: str
    repository: str
    commit: str
    path: str
    checksum: str | None
    # For a file inside the archive at `path`: its name there.
    member: str | None = None
    member_checksum: str | None = None

    @property
    def address(self) -> str:
        return f"{self.repository}/{self.commit}/{quote(self.path)}"

    @property
    def page(self) -> str:
        return f"https://github.com/{self.repository}/blob/{self.commit}/{quote(self.path)}"


@dataclass(frozen=True)
class HubSplit:
    """A split of a Hugging Face dataset. Nothing pins it, so it must have all its rows."""

    dataset: str
    split: Split
    rows: int


@dataclass(frozen=True)
class Source:
    folder: str
    credit: str
    licence: str
    pins: tuple[Pin, ...] = ()
    hub: tuple[HubSplit, ...] = ()
    # What the user must get by other means. `{folder}` stands for where it goes.
    by_hand: str | None = None
    remark: str | None = None


_UNSTATED = "none stated"
_FINCUGE = "FinCUGE, Lu et al. 2023"
_TERMS = {
    "fpb": ("Financial PhraseBank, Malo et al. 2014", "CC BY-NC-SA 3.0 (non-commercial)"),
    "fiqa-sa": ("FiQA 2018, Maia et al.", _UNSTATED),
    "headlines": ("Sinha and Khandait 2021", "CC BY-SA 3.0 by PIXIU's list; this copy is CC BY-NC 4.0"),
    "fomc": ("Shah et al. 2023", "CC BY-NC 4.0 (non-commercial)"),
    "lendingclub": ("CALM, Feng et al. 2023", "none stated for the loan records"),
    "ner": ("Salinas Alvarado et al. 2015", "CC BY 3.0"),
    "finred": ("FinRED, Sharma et al. 2022", _UNSTATED),
    "cfa": ("IDEAFinBench, Yang et al. 2024", _UNSTATED),
    "edtsum": ("EDT, Zhou et al. 2021, as FinBen selected it", "see its page on the hub"),
    "finqa": ("FinQA, Chen et al. 2021", "MIT"),
    "convfinqa": ("ConvFinQA, Chen et al. 2022", "MIT"),
    "djia": ("Daily News for Stock Market Prediction, Aaron7Sun 2016", "see its page on Kaggle"),
    **dict.fromkeys(
        ["finfe", "finnl", "finese", "finre", "finna", "finqa-cn", "fincqa"], (_FINCUGE, _UNSTATED)
    ),
    "cpa": ("IDEAFinBench, Yang et al. 2024", _UNSTATED),
    "astock": ("Astock, Zou et al. 2022", _UNSTATED),
    "fineval": ("FinEval, SUFE-AIFLM-Lab", "Apache-2.0; the security part is adapted from SecEval"),
}
_HUB = {
    # The only copy on GitHub lacks 243 of the test rows.
    "lendingclub": (
        HubSplit("daishen/cra-lendingclub", "train", 9417),
        HubSplit("daishen/cra-lendingclub", "validation", 1345),
        HubSplit("daishen/cra-lendingclub", "eval", 2691),
    ),
    "edtsum": (
        HubSplit("TheFinAI/flare-edtsum", "eval", 2000),
        HubSplit("TheFinAI/edtsum_train", "train", 8000),
    ),
}
_BY_HAND = {
    "djia": "Download Combined_News_DJIA.csv from https://www.kaggle.com/datasets/aaron7sun/stocknews "
    "and put it in {folder}. The copy that could be pinned keeps only 3 of each day's 25 headlines.",
}
_REMARKS = {
    "cpa": f"The publisher has no train split. The paper's is in the authors' dataset, {AUTHORS_DATASET}.",
    "fineval": "With this release you can score the academic part (its val split), fineval-mc, and 10 of the "
    "11 security subjects (their full files, without shots). It has no answers for the academic test split "
    "or for the industry and agent parts: those can be predicted, not scored.",
}


def packaged_sources() -> list[Source]:
    table = csv.DictReader(files(__package__).joinpath("pins.tsv").read_text().splitlines(), delimiter="\t")
    rows = ({name: None if cell == "-" else cell for name, cell in row.items()} for row in table)
    pins = [Pin(**row) for row in rows]  # type: ignore[arg-type]
    return [
        Source(
            folder,
            credit,
            licence,
            tuple(pin for pin in pins if pin.file.startswith(f"{folder}/")),
            _HUB.get(folder, ()),
            _BY_HAND.get(folder),
            _REMARKS.get(folder),
        )
        for folder, (credit, licence) in _TERMS.items()
    ]


def folder_of(task: str) -> str:
    return "fineval" if task.startswith("fineval") else task
