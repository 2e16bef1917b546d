"""Whether the teacher and the student can run. As a module, it prints what its interpreter lacks for one."""

import os
import sys
from collections.abc import Sequence

from touchstone_core.errors import UserError
from touchstone_core.probe import answer_probe, probe
from touchstone_core.progress import warn
from touchstone_eval.settings import ApiSettings
from touchstone_pipeline.distil.settings import AskedModel


def check_key(role: str, api: ApiSettings, *, job_may_set_it: bool) -> None:
    """A server of one's own, at an http address, often needs none."""
    if not api.url or os.environ.get(api.key_variable, "").strip():
        return
    unset = f"distil.{role} takes its key from {api.key_variable}, which is not set. Export it in this shell"
    needed = api.url.startswith("https") or api.key_variable != ApiSettings().key_variable
    if needed and not job_may_set_it:
        raise UserError(f"{unset}. If the server needs no key, any word will do.")
    warn(f"{unset}, unless the server needs no key or the job sets it.")


def check_install(role: str, model: AskedModel, python: Sequence[str]) -> None:
    """A login node may be unable to start what a job can, so that only warns."""
    if (problem := _problem_under(python, model)) is None:
        warn(f"Whether distil.{role} can run cannot be checked from here. A fault would show in its job.")
    elif problem:
        raise UserError(
            f"distil.{role} cannot run under {python[-1]}. {problem} "
            "On Slurm, the job's section of cluster.stages can name another python."
        )


def _problem_under(python: Sequence[str], model: AskedModel) -> str | None:
    """Empty if it is fit, and None if that cannot be known."""
    if list(python) == [sys.executable]:
        return _problem(model)
    return probe(
        python, ["-m", __name__, model.model_dump_json()], "It lacks this release of touchstone-gpt."
    )


def _problem(model: AskedModel) -> str:
    try:
        model.check_installation()
        if model.backend == "vllm":
            from touchstone_eval.backends.vllm.model import vllm_version

            vllm_version(model.vllm.python or sys.executable)
    except UserError as error:
        return str(error)
    return ""


if __name__ == "__main__":
    answer_probe(_problem(AskedModel.model_validate_json(sys.argv[1])))
