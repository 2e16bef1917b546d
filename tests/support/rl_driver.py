"""Runs several RL jobs in one launch, as importing the engines costs more than a job does."""

import json
import os
import traceback
from unittest import mock

from pydantic import BaseModel

from tests.support.environment import REPOSITORY
from touchstone_core.errors import TouchstoneError
from touchstone_core.training.launch import Launch, run_workers
from touchstone_core.training.worker import stop_file, worker_main
from touchstone_rl.install import prefer_own_libraries
from touchstone_rl.job import RlJob
from touchstone_rl.stage import WORKER_ENVIRONMENT, finish_job, prepare_job


class Case(BaseModel):
    job: RlJob
    # It is asked to stop once this step is logged, and stops after the next.
    stop_after: int | None = None
    # TRL's own vLLM code runs, on the stand-in.
    vllm: bool = False
    garbled: bool = False


class Cases(BaseModel):
    cases: list[Case]


def variant(job, out, seed=0, **settings):
    return job.model_copy(
        update={"out": out, "seed": seed, "settings": job.settings.model_copy(update=settings)}
    )


def run_cases(cases, folder, processes):
    environment = WORKER_ENVIRONMENT | {"PYTHONPATH": str(REPOSITORY), "OMP_NUM_THREADS": "1"}
    run_workers("cases", __spec__.name, Cases(cases=cases), folder, Launch(processes), environment)


def outcome(out, rank=0):
    """`error`, and `fed`: the prompt, the reply and the advantage of all that the rank was trained on."""
    return json.loads((out / f"outcome-{rank}.json").read_text())


def _run_all(job):
    prefer_own_libraries()
    import torch.distributed as dist

    if any(case.vllm for case in job.cases):
        from tests.support.colocated_vllm import install

        install()
    # Here, as it sets variables that must outlast the first case.
    import touchstone_rl.engine.patches  # noqa: F401

    dist.init_process_group("gloo")
    for case in job.cases:
        out, first = case.job.out, dist.get_rank() == 0
        if first:
            out.mkdir(parents=True, exist_ok=True)
            stop_file(out).unlink(missing_ok=True)
            assert prepare_job(case.job, Launch(dist.get_world_size()))
        dist.barrier()
        # transformers leaves a job's DeepSpeed and precision settings in the environment.
        with mock.patch.dict(os.environ):
            result = _run(case)
        (out / f"outcome-{dist.get_rank()}.json").write_text(json.dumps(result))
        if first and not result["error"]:
            finish_job(case.job)
        dist.barrier()


def _run(case):
    from touchstone_rl.engine import workflow

    # isort: split
    from transformers.integrations.deepspeed import unset_hf_deepspeed_config

    from tests.support.colocated_vllm import LLM
    from touchstone_core.training import supervisor

    fed = []

    def log_then_stop(stage, record, log=supervisor.log_step):
        log(stage, record)
        if record.step == case.stop_after:
            stop_file(stage).touch()

    def note_batch(self, model, inputs, compute=workflow.Trainer._compute_loss):
        for row, advantage in enumerate(inputs["advantages"].tolist()):
            parts = (
                inputs[f"{part}_ids"][row][inputs[f"{part}_mask"][row] > 0]
                for part in ("prompt", "completion")
            )
            fed.append([*(part.tolist() for part in parts), advantage])
        return compute(self, model, inputs)

    def arguments(*given, gpu, real=workflow.grpo_arguments):
        return real(*given, gpu=case.vllm) | {"use_cpu": True}

    with (
        mock.patch.object(supervisor, "log_step", log_then_stop),
        mock.patch.object(workflow.Trainer, "_compute_loss", note_batch),
        mock.patch.object(workflow, "grpo_arguments", arguments),
        mock.patch.object(LLM, "garbles", case.garbled),
    ):
        try:
            workflow.train(case.job)
            return {"error": None, "fed": fed}
        except TouchstoneError as error:
            traceback.print_exc()
            return {"error": type(error).__name__, "fed": fed}
        finally:
            unset_hf_deepspeed_config()


if __name__ == "__main__":
    worker_main(Cases, _run_all)
