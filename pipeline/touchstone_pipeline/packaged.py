"""Where the files that ship with the package lie."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
SAMPLE = _PACKAGE / "sample"
# A wheel carries the configs inside the package; a checkout keeps them at its root.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parents[1] / "configs"
