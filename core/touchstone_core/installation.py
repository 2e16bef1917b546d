"""Where this package was installed from, so that a hint can install more of it from the same place."""

import json
import shlex
from importlib.metadata import PackageNotFoundError, distribution
from urllib.parse import unquote, urlsplit

_NAME = "touchstone-gpt"


def pip_arguments(extra: str) -> str:
    """What follows `pip install` in a shell to get this same code with an extra, from any folder."""
    try:
        installed = distribution(_NAME)
    except PackageNotFoundError:
        return shlex.quote(f"PATH/TO/{_NAME}[{extra}]")
    # Installers record this for a folder, a file or a repository, but not for an index.
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if not origin:
        return shlex.quote(f"{_NAME}[{extra}]=={installed.version}")
    url = origin["url"]
    if "dir_info" in origin:
        editable = "-e " if origin["dir_info"].get("editable") else ""
        return editable + shlex.quote(f"{unquote(urlsplit(url).path)}[{extra}]")
    if repository := origin.get("vcs_info"):
        url = f"{repository['vcs']}+{url}@{repository['commit_id']}"
    if folder := origin.get("subdirectory"):
        url += f"#subdirectory={folder}"
    return shlex.quote(f"{_NAME}[{extra}] @ {url}")
