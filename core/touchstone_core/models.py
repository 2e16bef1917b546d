"""Finding a Hugging Face model, and reading its dimensions without its weights."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, PositiveInt, ValidationError

from touchstone_core.architectures import ARCHITECTURES, Architecture
from touchstone_core.errors import UserError, require_extra
from touchstone_core.store.fingerprint import FileDigests

_DESCRIPTION_FILES = ["*.json", "*.txt", "*.jinja", "*.model", "*.tiktoken"]
_EXPERT_KEYS = ("num_experts", "num_local_experts", "n_routed_experts")


class ModelShape(BaseModel):
    """A decoder's dimensions, named as in its `config.json`.

    The parameter counts are exact for the architectures that have a record. Others are counted like Llama.
    """

    model_type: str = "qwen2"
    num_hidden_layers: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt
    head_dim: PositiveInt | None = None
    vocab_size: PositiveInt
    max_position_embeddings: PositiveInt
    tie_word_embeddings: bool = False

    @property
    def architecture(self) -> Architecture:
        return ARCHITECTURES.get(self.model_type) or Architecture(self.model_type)

    @property
    def head_size(self) -> int:
        given = self.head_dim or self.architecture.default_head_size
        return given or self.hidden_size // self.num_attention_heads

    @property
    def query_size(self) -> int:
        return self.num_attention_heads * self.head_size

    @property
    def key_size(self) -> int:
        return self.num_key_value_heads * self.head_size

    @property
    def layer_matrix_parameters(self) -> int:
        return self.hidden_size * (2 * self.query_size + 2 * self.key_size + 3 * self.intermediate_size)

    @property
    def layer_norm_parameters(self) -> int:
        return 2 * self.hidden_size + 2 * self.head_size * self.architecture.qk_norm

    @property
    def layer_parameters(self) -> int:
        biases = (self.query_size + 2 * self.key_size) * self.architecture.qkv_bias
        return self.layer_matrix_parameters + biases + self.layer_norm_parameters

    @property
    def embedding_parameters(self) -> int:
        return self.vocab_size * self.hidden_size

    @property
    def parameters(self) -> int:
        embeddings = self.embedding_parameters * (1 if self.tie_word_embeddings else 2)
        return self.num_hidden_layers * self.layer_parameters + embeddings + self.hidden_size


def read_model_config(folder: Path) -> dict[str, Any]:
    path = folder / "config.json"
    try:
        config: dict[str, Any] = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(f"{folder} is not a Hugging Face model: it has no config.json.") from None
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None
    return config


def read_model_shape(folder: Path) -> ModelShape:
    """Works for any language model. A mixture of experts counts as the dense model with as many weights."""
    config = read_model_config(folder)
    if config.get("model_type") not in ARCHITECTURES:
        config = _in_llamas_terms(config, folder)
    try:
        return ModelShape.model_validate({"num_key_value_heads": config.get("num_attention_heads"), **config})
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        raise UserError(f"{folder / 'config.json'} has no valid '{key}': is it a language model?") from None


def _in_llamas_terms(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    config = {**config, **(config.get("text_config") or {})}
    required = [name for name, field in ModelShape.model_fields.items() if field.is_required()]
    if "model_type" in config and not all(map(config.get, required)):
        config |= _as_transformers_reads_it(folder)
    hidden = config.get("hidden_size") or 0
    # Recurrent models have no heads, and neither they nor ALiBi models have a longest input.
    usual = {"intermediate_size": 4 * hidden, "num_attention_heads": 1, "max_position_embeddings": 2**31}
    config = usual | {key: value for key, value in config.items() if value is not None}
    if isinstance(sizes := config["intermediate_size"], list):
        config["intermediate_size"] = max(sizes)
    experts = next(filter(None, map(config.get, _EXPERT_KEYS)), None)
    if isinstance(experts, int):
        config["intermediate_size"] = experts * config.get(
            "moe_intermediate_size", config["intermediate_size"]
        )
    return config


def _as_transformers_reads_it(folder: Path) -> dict[str, Any]:
    """It knows each family's own names for the dimensions, and the defaults that a config leaves out."""
    require_extra("models", f"Reading the dimensions of {folder}", "transformers")
    from transformers import AutoConfig

    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False).get_text_config()
    except (OSError, ValueError) as error:
        raise UserError(f"transformers does not take {folder}: {str(error).splitlines()[0]}") from None
    return {name: getattr(config, name, None) for name in ModelShape.model_fields}


def looks_like_path(name: str) -> bool:
    return name.startswith(("/", ".", "~")) or name.count("/") > 1 or Path(name).exists()


def locate_model(name: str | Path, *, weights: bool = True, remote_code: bool = False) -> Path:
    """The folder of a model, downloaded into the hub's cache if `name` is not a local folder."""
    if isinstance(name, Path) or looks_like_path(name):
        folder = Path(name).expanduser().absolute()
        if not folder.is_dir():
            raise UserError(f"The model folder {folder} does not exist.")
        return folder
    require_extra("hub", f"Downloading {name}", "huggingface_hub")
    from huggingface_hub import snapshot_download

    patterns = _DESCRIPTION_FILES + ["*.safetensors"] * weights + ["*.py"] * remote_code
    # Mistral's repositories hold the same weights a second time, in a layout of their own.
    ignored = ["*/*", "consolidated*"]
    try:
        return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=ignored))
    except Exception as error:  # The hub client passes on its HTTP library's errors too.
        cause = (str(error).splitlines() or [type(error).__name__])[0]
        raise UserError(
            f"'{name}' is not a folder, and the Hugging Face hub did not provide it ({cause}). "
            "Check the name, or download the model elsewhere and give its folder."
        ) from None


def model_fingerprint(folder: Path, digests: FileDigests) -> str:
    """The digest of the weights, config and tokenizer; not of optimizer state or a model card."""
    patterns = [*_DESCRIPTION_FILES, "*.safetensors", "pytorch_model*.bin", "adapter_model.bin", "*.py"]
    files = {file for pattern in patterns for file in folder.glob(pattern) if not file.name.startswith(".")}
    return digests.of_files(folder, sorted(files))


def load_tokenizer(folder: Path, *, remote_code: bool = False) -> Any:
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=remote_code)
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"{folder} has no usable tokenizer: {str(error).splitlines()[0]}") from None
    # Given only a config.json, transformers makes a tokenizer without a vocabulary and says nothing.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(f"{folder} has no tokenizer files (tokenizer.json, or vocab.json and merges.txt).")
    return tokenizer
