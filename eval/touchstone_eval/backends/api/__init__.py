"""A model at an OpenAI-compatible server."""

from pathlib import Path
from typing import TYPE_CHECKING

from touchstone_core.errors import require_extra
from touchstone_eval.backends.record import Backend

if TYPE_CHECKING:
    from touchstone_eval.backends.model import Model
    from touchstone_eval.settings import ModelSettings


def _open(source: str | Path, settings: "ModelSettings", logs: Path) -> "Model":
    from touchstone_eval.backends.api.model import ApiModel

    return ApiModel(str(source), settings)


def _check_settings(settings: "ModelSettings") -> None:
    if not settings.api.url:
        raise ValueError("the api backend needs the server's address in api.url (--api-url).")
    if not settings.api.tokenizer and (
        settings.template or settings.context_tokens or settings.template_date
    ):
        raise ValueError(
            "through an API, template, template_date and context_tokens need api.tokenizer (the served "
            "model's folder or hub name). Without it the server applies its own template and limit."
        )


def _check_installation(settings: "ModelSettings") -> None:
    if settings.api.tokenizer:
        require_extra("data", "Tokenizing prompts", "transformers")


API = Backend(
    "api", _open, local=False, check_settings=_check_settings, check_installation=_check_installation
)
