"""The model that a run starts from: its dimensions, its digests, and whether it can be pretrained."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from touchstone_core.errors import UserError
from touchstone_core.formats.lineage import LINEAGE_FILE, Lineage
from touchstone_core.models import (
    ModelShape,
    locate_model,
    looks_like_path,
    read_model_config,
    read_model_shape,
)
from touchstone_core.reading import read_text, read_yaml
from touchstone_core.settings import Settings
from touchstone_core.store.atomic import atomic_folder, remove_folder
from touchstone_core.store.fingerprint import FileDigests, fingerprint, visible_files
from touchstone_pipeline.checkpoint_eval.model_copies import TOKENIZER_FILES, model_files
from touchstone_pipeline.checkpoint_eval.saved_model import saved_model
from touchstone_pipeline.packaged import CONFIGS, LATEST_EDITION, packaged_sample
from touchstone_pipeline.stages.record import BASE_MODEL, BuildStage, Inputs, StageCounts, Upstream
from touchstone_pipeline.stages.tiny_model import build_tiny_model, tiny_dimensions
from touchstone_pretrain.model_config import ModelConfig, read_pretrainable

if TYPE_CHECKING:
    from touchstone_pipeline.config.recipe import Recipe
    from touchstone_pipeline.run.folder import Run

TINY = "tiny"
# In the stage's folder: a checkpoint that the stage has yet to turn into `model/`.
UNCONVERTED = "checkpoint"
# Up to this size, a model that trains on CPUs by mistake wastes only minutes.
TOY_PARAMETERS = 20_000_000


class BaseSource(BaseModel):
    # Holds its tokenizer, and plain weights too. None for the tiny model, and in a dry run.
    folder: Path | None = None
    # The folder that `model.base` names, unless that is a name on the hub.
    original: Path | None = None
    weights: str
    # Apart from the weights, so that models which share a tokenizer share a corpus.
    tokenizer: str


def locate_base(name: str, digests: FileDigests, edition: int = LATEST_EDITION) -> BaseSource:
    """Downloads a hub model, so that compute nodes need no internet."""
    if name == TINY:
        digest = fingerprint([tiny_dimensions(), digests.of_path(packaged_sample(edition))])
        return BaseSource(weights=digest, tokenizer=digest)
    saved = saved_model(locate_model(name))
    model_type, folder = read_model_config(saved.config_folder).get("model_type"), saved.tokenizer_folder
    if not any(saved.folder.glob("*.safetensors")):
        raise UserError(
            f"model.base: {folder} has no weights (*.safetensors). If they are .bin files, load the model "
            "in transformers and save it again."
        )
    files = model_files(folder, TOKENIZER_FILES)
    if not files:
        raise UserError(
            f"model.base: {folder} has no tokenizer (tokenizer.json, or vocab.json and merges.txt)."
        )
    tokenizer = fingerprint([model_type, digests.of_files(folder, files)])
    original = saved.folder if looks_like_path(name) or not saved.is_plain else None
    return BaseSource(folder=folder, original=original, weights=saved.digest(digests), tokenizer=tokenizer)


def base_shape(name: str) -> ModelShape:
    """Needs no weights, and no network for the models that `configs/models.yaml` lists."""
    return _built_in_shape(name) or read_model_shape(_config_folder(name))


def pretrainable_config(name: str) -> ModelConfig:
    """Refuses what pretraining cannot take. For a built-in model, only the dimensions are known."""
    shape = _built_in_shape(name)
    return ModelConfig(shape) if shape else read_pretrainable(_config_folder(name))


def _config_folder(name: str) -> Path:
    return saved_model(locate_model(name, weights=False)).config_folder


def _built_in_shape(name: str) -> ModelShape | None:
    known = {TINY: tiny_dimensions()} | ({} if looks_like_path(name) else read_yaml(CONFIGS / "models.yaml"))
    return ModelShape.model_validate(known[name]) if name in known else None


def prepare_base(source: BaseSource, out: Path, edition: int = LATEST_EDITION) -> dict[str, Any]:
    """Writes only the tiny model to `out`. Any other is there already, or is used in its own folder.

    Release 0.1.0 wrote a Llama model to `out` as Qwen2. Its runs find that copy, and go on with it.
    """
    if source.folder is None:
        with atomic_folder(out) as scratch:
            build_tiny_model(map(read_text, visible_files(packaged_sample(edition))), scratch)
    return {"parameters": read_model_shape(out if out.is_dir() else source.folder or out).parameters}


class BaseModelStage(BuildStage[Settings]):
    name = BASE_MODEL
    # The run's `model` is the one that it ends with.
    linked = False

    def inputs(self, recipe: "Recipe", upstream: Upstream) -> Inputs:
        return Inputs(values={"weights": upstream.base.weights})

    def resources_for(self, recipe: "Recipe") -> str:
        """A conversion loads the model, as an evaluation does."""
        return self.resources if saved_model(Path(recipe.model.base).expanduser()).is_plain else "eval"

    def build(self, run: "Run") -> StageCounts:
        folder = run.path(self.name)
        if (folder / UNCONVERTED).is_dir():
            saved_model(folder / UNCONVERTED).convert(
                folder / "model", remote_code=run.recipe.eval.remote_code
            )
            remove_folder(folder / UNCONVERTED)
        counts = prepare_base(run.record.base, folder / "model", run.record.edition)
        if (folder / LINEAGE_FILE).is_file():
            lineage = Lineage.load(folder / LINEAGE_FILE)
            counts |= {
                "continues": lineage.model,
                "first_base": lineage.first_base,
                **lineage.data.model_dump(),
            }
        return counts


STAGE = BaseModelStage()
