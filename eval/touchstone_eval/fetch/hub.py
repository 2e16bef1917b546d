"""FinBen's rows from the Hugging Face hub, through `datasets`."""

from pathlib import Path

from touchstone_core.download import FetchError, Unreachable
from touchstone_core.errors import UserError, require_extra
from touchstone_core.store.atomic import write_jsonl
from touchstone_eval.fetch.sources import HubSplit

_NAMES = {"train": ("train",), "validation": ("validation", "valid"), "eval": ("test",)}


class Gated(FetchError):
    """Only the user can accept the dataset's terms, so this is no failure."""


def file_name(wanted: HubSplit) -> str:
    return f"flare/{_NAMES[wanted.split][0]}.jsonl"


def fetch_split(wanted: HubSplit, target: Path) -> None:
    try:
        require_extra("hub", "Fetching from the hub", "datasets")
    except UserError as error:
        raise FetchError(str(error).removesuffix(".")) from None
    import datasets

    try:
        splits = datasets.load_dataset(wanted.dataset, revision=wanted.revision)
    except Exception as error:
        # `datasets` lets through the errors of its HTTP, file system and Arrow libraries alike.
        cause = " ".join(str(error).split())[:200].removesuffix(".") or type(error).__name__
        if "is a gated dataset" in cause:
            raise Gated("it is gated. Accept its terms on its page, set HF_TOKEN and fetch again") from None
        raise Unreachable(
            f"the hub did not give it ({cause}). If it is gated, accept its terms and set HF_TOKEN"
        ) from None
    name = next((name for name in _NAMES[wanted.split] if name in splits), None)
    if name is None:
        raise FetchError(f"it has no {_NAMES[wanted.split][0]} split, only {', '.join(splits)}")
    if len(splits[name]) < wanted.rows:
        raise FetchError(
            f"its {name} split has {len(splits[name]):,} of {wanted.rows:,} rows, so it was not kept"
        )
    write_jsonl(target, splits[name])
