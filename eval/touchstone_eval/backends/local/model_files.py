"""Where a model's weights, adapter and tokenizer are, and what its config says about generating."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from touchstone_core.errors import UserError
from touchstone_core.models import load_tokenizer, locate_model, model_fingerprint, read_model_config
from touchstone_core.store.fingerprint import FileDigests, fingerprint
from touchstone_eval.prompts.token_ids import PromptEncoder
from touchstone_eval.settings import ModelSettings

_ADAPTER_CONFIG = "adapter_config.json"
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "model_max_length")
# For a model that states no limit, such as one with ALiBi.
_ASSUMED_CONTEXT = 4096


@dataclass(frozen=True)
class ModelFiles:
    weights: Path
    adapter: Path | None = None

    @classmethod
    def locate(cls, name: str | Path, *, remote_code: bool, weights: bool = True) -> "ModelFiles":
        folder = locate_model(name, weights=weights, remote_code=remote_code)
        if not (folder / _ADAPTER_CONFIG).is_file():
            return cls(folder)
        base = _read_json(folder / _ADAPTER_CONFIG).get("base_model_name_or_path")
        try:
            if not base:
                raise UserError("It names none.")
            # Our own checkpoints link to their base, so that the run folder can be moved.
            beside = folder / ".base" if (folder / ".base").is_dir() else folder / base
            found = locate_model(
                beside if beside.is_dir() else base, weights=weights, remote_code=remote_code
            )
        except UserError as error:
            raise UserError(
                f"Cannot find the base model of the adapter {folder}. {error} "
                f"Set base_model_name_or_path in its {_ADAPTER_CONFIG}."
            ) from None
        return cls(found, folder)

    @property
    def tokenizer(self) -> Path:
        own = self.adapter and (self.adapter / "tokenizer_config.json").is_file()
        return self.adapter if self.adapter and own else self.weights

    @property
    def config(self) -> dict[str, Any]:
        config = read_model_config(self.weights)
        return config | (config.get("text_config") or {})

    @property
    def adapter_config(self) -> dict[str, Any]:
        return _read_json(self.adapter / _ADAPTER_CONFIG) if self.adapter else {}

    def digest(self) -> str:
        folders = [self.weights, *filter(None, [self.adapter])]
        for folder in folders:
            if not any(folder.glob("*.safetensors")):
                raise UserError(
                    f"{folder} has no .safetensors weights. Pickled ones (.bin, .pt) are not loaded, as they "
                    "can run code: if you trust them, load them and call save_pretrained."
                )
        digests = [model_fingerprint(folder, FileDigests()) for folder in folders]
        return fingerprint(digests) if self.adapter else digests[0]

    def encoder(self, settings: ModelSettings) -> PromptEncoder:
        context_tokens = self._context_tokens(settings.context_tokens)
        tokenizer = load_tokenizer(self.tokenizer, remote_code=settings.remote_code)
        # We cut prompts ourselves; the tokenizer would warn of each long one before we do.
        tokenizer.model_max_length = 1 << 62
        return PromptEncoder(tokenizer, settings, context_tokens)

    def stop_ids(self, encoder: PromptEncoder) -> list[int]:
        """The template's end of turn, and every token that the checkpoint says ends a text."""
        generation = self.weights / "generation_config.json"
        end_of_turn = encoder.encode(encoder.chat.end_of_turn)
        stated = (
            end_of_turn if len(end_of_turn) == 1 else None,
            encoder.tokenizer.eos_token_id,
            self.config.get("eos_token_id"),
            _read_json(generation).get("eos_token_id") if generation.is_file() else None,
        )
        lists = (ids if isinstance(ids, list) else [ids] for ids in stated if ids is not None)
        return sorted({id for ids in lists for id in ids})

    def _context_tokens(self, asked: int | None) -> int:
        if asked and not (self.weights / "config.json").is_file():
            return asked
        config = self.config
        stated: int | None = next((config[key] for key in _CONTEXT_KEYS if config.get(key)), None)
        most, rope = stated, config.get("rope_parameters") or config.get("rope_scaling") or {}
        if stated and "yarn" in (rope.get("rope_type"), rope.get("type")):
            trained = rope.get("original_max_position_embeddings") or stated
            most = max(stated, int(trained * (rope.get("factor") or 1)))
        if asked and most and asked > most:
            raise UserError(f"context_tokens is {asked:,}, and {self.weights} takes at most {most:,}.")
        return asked or stated or _ASSUMED_CONTEXT


def adapter_shapes(adapter: Path) -> dict[str, list[int]]:
    """The shape of each of an adapter's tensors, by name."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(adapter / "adapter_model.safetensors", "numpy") as tensors:
            names = tensors.keys()
            return {name: tensors.get_slice(name).get_shape() for name in names}
    except (OSError, SafetensorError) as error:
        raise UserError(f"The adapter {adapter} is damaged ({error}). Restore it.") from None


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore it.") from None
