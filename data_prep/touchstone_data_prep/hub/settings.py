"""The keys that say where a source of the corpus or of the mix comes from."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import field_validator, model_validator

from touchstone_core.settings import InputPath, Operational, Settings


class SourceSettings(Settings):
    path: InputPath | None = None
    """A file or folder. Its files are not read a second time if `corpus.paths` covers them."""
    dataset: str | None = None
    """A dataset on the Hugging Face hub, in place of `path`."""
    files: list[str] = []
    """Globs for the dataset's files, such as `zh/*.parquet`. Only `**` spans folders."""
    revision: str | None = None
    """The dataset's commit, tag or branch. By default, the newest when the stage first starts."""
    licence: Annotated[str | None, Operational] = None
    """The licence that the data card and model card show. By default, the hub's tag."""

    @field_validator("files", mode="before")
    @classmethod
    def _one_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.path is None) == (self.dataset is None):
            raise ValueError("give either 'path' or 'dataset'.")
        if self.files and not self.is_on_hub:
            raise ValueError("'files' picks from a dataset on the hub. Give files on disk as 'path' alone.")
        return self

    @property
    def is_on_hub(self) -> bool:
        """The `datasets` library also takes a folder as a dataset."""
        return self.dataset is not None and not Path(self.dataset).is_dir()

    @property
    def subset_and_split(self) -> tuple[str | None, str]:
        """What picks the dataset's files when `files` does not."""
        return None, "train"
