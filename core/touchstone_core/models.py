"""Finding a Hugging Face model, and reading its dimensions without its weights."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from touchstone_core.errors import UserError, require_extra
from touchstone_core.store.fingerprint import FileDigests

_DESCRIPTION_FILES = ["*.json", "*.txt", "*.jinja", "*.model", "*.tiktoken"]


class ModelShape(BaseModel):
    """A Qwen2 model's dimensions, named as in its `config.json`."""

    num_hidden_layers: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    vocab_size: int
    max_position_embeddings: int
    tie_word_embeddings: bool = False

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads

    @property
    def layer_parameters(self) -> int:
        hidden = self.hidden_size
        qkv = hidden + 2 * self.num_key_value_heads * self.head_size
        return qkv * (hidden + 1) + hidden * hidden + 3 * hidden * self.intermediate_size + 2 * hidden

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
    try:
        return ModelShape.model_validate(read_model_config(folder))
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        raise UserError(f"{folder / 'config.json'} has no valid '{key}': is it a Qwen2 model?") from None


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
    try:
        return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))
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
