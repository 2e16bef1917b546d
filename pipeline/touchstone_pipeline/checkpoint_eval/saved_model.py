"""A model as a trainer saved it: Hugging Face weights, a LoRA adapter, or a Megatron checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from touchstone_core.errors import UserError, require_extra
from touchstone_core.models import model_fingerprint, read_model_config
from touchstone_core.store.fingerprint import FileDigests, fingerprint
from touchstone_core.training.checkpoints import Checkpoint
from touchstone_core.training.saved_models import ADAPTER_CONFIG
from touchstone_eval.backends.local.model_files import ModelFiles
from touchstone_pipeline.checkpoint_eval.model_copies import link_or_copy
from touchstone_pretrain.checkpoint_files import DESCRIPTION, OPTIMIZER, PROBE, STATE, TrainingState
from touchstone_pretrain.convert.export import export_checkpoint
from touchstone_sft.export import export_model


@dataclass(frozen=True)
class SavedModel:
    """Plain weights, which need no conversion."""

    folder: Path

    @property
    def is_plain(self) -> bool:
        return type(self) is SavedModel

    @property
    def config_folder(self) -> Path:
        return self.folder

    @property
    def tokenizer_folder(self) -> Path:
        return self.folder

    def digest(self, digests: FileDigests) -> str:
        return model_fingerprint(self.folder, digests)

    def link_into(self, out: Path) -> None:
        """All but the optimizer's state."""
        unneeded = {*Checkpoint(0, self.folder).optimizer_files(), self.folder / "README.md"}
        for file in {*filter(Path.is_file, self.folder.glob("[!.]*"))} - unneeded:
            link_or_copy(file, out / file.name)

    def convert(self, out: Path, *, remote_code: bool = False) -> None:
        """Write it as plain weights."""
        raise NotImplementedError(f"{self.folder} needs no conversion.")


class _Megatron(SavedModel):
    @property
    def config_folder(self) -> Path:
        return self.folder / DESCRIPTION

    @property
    def tokenizer_folder(self) -> Path:
        return self.config_folder

    @property
    def _digests(self) -> dict[str, str]:
        """As saved. The export checks the files against them."""
        saved = TrainingState.load(self.folder / STATE).digests
        return {name: digest for name, digest in saved.items() if not name.startswith(f"{OPTIMIZER}/")}

    def digest(self, digests: FileDigests) -> str:
        return fingerprint(self._digests)

    def link_into(self, out: Path) -> None:
        for name in (*self._digests, STATE, Checkpoint(0, self.folder).mark_file.name):
            link_or_copy(self.folder / name, out / name)

    def convert(self, out: Path, *, remote_code: bool = False) -> None:
        export_checkpoint(self.folder, out)


class _Adapter(SavedModel):
    @property
    def config_folder(self) -> Path:
        return ModelFiles.locate(self.folder, remote_code=False).weights

    def digest(self, digests: FileDigests) -> str:
        if not (self.folder / "generation_config.json").is_file():
            raise UserError(f"{self.folder} is an adapter that no run saved. Merge it into its base first.")
        return fingerprint([model_fingerprint(each, digests) for each in (self.config_folder, self.folder)])

    def link_into(self, out: Path) -> None:
        super().link_into(out)
        SavedModel(self.config_folder).link_into(out / ".base")

    def convert(self, out: Path, *, remote_code: bool = False) -> None:
        require_extra("models", "Merging an adapter", "torch", "peft")
        config = read_model_config(self.config_folder)
        bf16 = (config.get("dtype") or config.get("torch_dtype")) == "bfloat16"
        export_model(self.folder, self.config_folder, out, bf16=bf16, remote_code=remote_code)


def saved_model(folder: Path) -> SavedModel:
    if (folder / STATE).is_file() and (folder / PROBE).is_file():
        return _Megatron(folder)
    is_adapter = (folder / ADAPTER_CONFIG).is_file() and not (folder / "config.json").is_file()
    return _Adapter(folder) if is_adapter else SavedModel(folder)


@contextmanager
def evaluable(model: str, scratch: Path) -> Iterator[str | Path]:
    """`model` as the backends take it. A Megatron checkpoint is exported into `scratch` for the while."""
    saved = saved_model(Path(model).expanduser().absolute())
    if not isinstance(saved, _Megatron):
        yield model
        return
    scratch.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".export-", dir=scratch) as folder:
        saved.convert(exported := Path(folder) / saved.folder.name)
        yield exported
