"""Whether an interpreter has the engines that RL was written for. As a module, it prints what is wrong."""

import sys
from collections.abc import Iterator, Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NoReturn

from touchstone_core.errors import UserError
from touchstone_core.installation import pip_arguments
from touchstone_core.probe import answer_probe, probe
from touchstone_core.progress import warn

# `engine/patches.py` overrides private methods of this TRL. None takes any version.
VERSIONS = {"trl": "1.13.0", "deepspeed": "0.19.9", "datasets": None, "torch": None, "transformers": None}
VLLM_VERSION = "0.19.1"
# As in the lock file, with which the tests run.
_TESTED_WITH = "accelerate==1.11.0 transformers==5.6.0"


def prefer_own_libraries() -> None:
    """`./with-env` installs TRL there, apart from the older one that LlamaFactory needs."""
    sys.path.insert(0, str(Path(sys.prefix) / "trl"))


def problems(*, gpus: bool) -> str:
    """Empty if this interpreter is fit."""
    return ", and ".join(_differences(gpus))


def _differences(gpus: bool) -> Iterator[str]:
    for name, wanted in (VERSIONS | ({"vllm": VLLM_VERSION} if gpus else {})).items():
        try:
            found = version(name).partition("+")[0]
        except PackageNotFoundError:
            yield f"it lacks {name}"
        else:
            if wanted not in (None, found):
                yield f"it has {name} {found} and not {wanted}"


def check_install(python: Sequence[str], *, gpus: bool) -> None:
    """A login node may be unable to start what a job can, so that only warns."""
    arguments = ["-m", "touchstone_rl.install", *["--gpus"] * gpus]
    if (problem := probe(python, arguments, "it lacks this release of touchstone-gpt")) is None:
        warn(
            "The environment of stage rl cannot be checked from here, and a fault in it would show only "
            f"after the earlier training. Run `python {' '.join(arguments)}` in it: it prints nothing if all "
            "is well."
        )
    elif problem:
        refuse(python[-1], problem, gpus=gpus)


def refuse(python: str, problem: str, *, gpus: bool) -> NoReturn:
    vllm = f" vllm=={VLLM_VERSION}" * gpus
    raise UserError(
        f"Stage rl cannot run under {python}: {problem}. Run `uv venv -p 3.12 rl-env && "
        f"uv pip install -p rl-env {pip_arguments('rl')}{vllm} {_TESTED_WITH}`. Then set local.python.rl, "
        "or for Slurm cluster.stages.rl.python, to the full path of rl-env/bin/python."
        + " On a CPU, a clone's ./with-env is enough."
        * (not gpus)
    )


if __name__ == "__main__":
    prefer_own_libraries()
    answer_probe(problems(gpus="--gpus" in sys.argv))
