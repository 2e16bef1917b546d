"""From a model's name and settings to its backend."""

from pathlib import Path

from touchstone_core.models import looks_like_path
from touchstone_eval.backends.model import Model
from touchstone_eval.settings import ModelSettings


def open_model(source: str | Path, settings: ModelSettings, logs: Path, name: str | None = None) -> Model:
    """`name` is what results call the model: by default its hub or API name, or its folder's."""
    settings.check_installation()
    if settings.backend == "api":
        from touchstone_eval.backends.api.model import ApiModel

        return ApiModel(str(source), settings, name or str(source))
    from touchstone_eval.backends.local.model import LocalModel

    return LocalModel(source, settings, name or _short_name(source), logs)


def _short_name(source: str | Path) -> str:
    if isinstance(source, str) and not looks_like_path(source):
        return source
    folder = Path(source).expanduser().absolute()
    # The hub's cache keeps a model under models--<owner>--<name>/snapshots/<commit>.
    if folder.parent.name == "snapshots":
        return folder.parents[1].name.removeprefix("models--").replace("--", "/")
    return folder.name
