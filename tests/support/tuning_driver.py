"""Run many tuning jobs in one launch: importing the engines costs more than all of them together."""

import json
import os
import shutil
import traceback
from dataclasses import fields
from itertools import accumulate
from pathlib import Path
from unittest import mock

from pydantic import BaseModel

from tests.support.environment import REPOSITORY
from touchstone_core.errors import TouchstoneError
from touchstone_core.store.atomic import write_json
from touchstone_core.training.launch import Launch, run_workers
from touchstone_core.training.worker import stop_file, worker_main
from touchstone_sft.job import TuningJob
from touchstone_sft.provenance import PROVENANCE_FILE, Provenance
from touchstone_sft.stage import WORKER_ENVIRONMENT, prepare_job
from touchstone_sft.worker import work


class Case(BaseModel):
    job: TuningJob
    # Start from a copy of this folder, with these files of it cut short.
    copy_of: Path | None = None
    truncate: list[str] = []
    # Ask for a stop once this step has been logged.
    stop_after: int | None = None
    # "gradient": one gradient is NaN while the loss is finite. "template": the prompt is taught too.
    fault: str | None = None
    flash_attention: bool = False
    # Begin as release 0.1.0 did.
    as_released: bool = False
    measure_memory: bool = False


class Cases(BaseModel):
    cases: list[Case]
    folder: Path


def run_cases(cases, folder, processes):
    """Each case leaves `outcome.json` in its own folder. LlamaFactory's arguments go to `declared.json`."""
    environment = {**WORKER_ENVIRONMENT, "PYTHONPATH": str(REPOSITORY)}
    launch = Launch(processes_per_node=processes)
    job = Cases(cases=cases, folder=folder)
    run_workers("cases", "tests.support.tuning_driver", job, folder, launch, environment)


def outcome(out):
    return json.loads((out / "outcome.json").read_text())


def _run_all(job):
    import torch
    import torch.distributed as dist

    if not torch.cuda.is_available():
        from touchstone_sft.engine.patches import adapt_to_cpu

        adapt_to_cpu()
    dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    for case in job.cases:
        if dist.get_rank() == 0:
            _set_up(case, dist.get_world_size())
        dist.barrier()
        # transformers leaves a job's DeepSpeed and precision settings in the environment.
        with mock.patch.dict(os.environ):
            result = _run(case)
        if dist.get_rank() == 0:
            (case.job.out / "outcome.json").write_text(json.dumps(result))
        dist.barrier()
    from llamafactory import hparams

    sections = (
        hparams.ModelArguments,
        hparams.DataArguments,
        hparams.TrainingArguments,
        hparams.FinetuningArguments,
    )
    write_json(job.folder / "declared.json", {f.name: str(f.type) for s in sections for f in fields(s)})


def _set_up(case, processes):
    out = case.job.out
    if case.copy_of:
        shutil.copytree(case.copy_of, out, symlinks=True)
    for pattern in case.truncate:
        next(out.glob(pattern)).write_bytes(b"cut")
    stop_file(out).unlink(missing_ok=True)
    assert prepare_job(case.job, Launch(processes_per_node=processes))
    if case.as_released:
        stored = json.loads((out / PROVENANCE_FILE).read_bytes())
        write_json(
            out / PROVENANCE_FILE, {key: stored[key] for key in ("format", "version", "values", "world_size")}
        )


def _run(case):
    import pytest

    from tests.support.flash_kernels import use_flash_attention
    from touchstone_core.training import supervisor
    from touchstone_sft.engine import tokens, trainer, workflow

    fed = []

    def log_then_stop(stage, record, log=supervisor.log_step):
        log(stage, record)
        if record.step == case.stop_after:
            stop_file(stage).touch()

    def with_bad_gradient(*arguments, load=workflow.load_model, **options):
        model = load(*arguments, **options)
        model.model.norm.register_forward_hook(_spoil_gradient)
        return model

    def with_flash_attention(*arguments, load=workflow.load_model, **options):
        return use_flash_attention(load(*arguments, **options), patch)

    def note_batch(self, model, inputs, *arguments, compute=trainer.Tuner.compute_loss, **options):
        fed.extend(
            zip(*(inputs[key].tolist() for key in ("input_ids", "attention_mask", "labels")), strict=True)
        )
        return compute(self, model, inputs, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(supervisor, "log_step", log_then_stop)
        patch.setattr(trainer.Tuner, "compute_loss", note_batch)
        if case.fault == "gradient":
            patch.setattr(workflow, "load_model", with_bad_gradient)
        if case.fault == "template":
            patch.setattr(tokens, "encode_turns", _teach_the_prompt_too)
        if case.flash_attention:
            patch.setattr(workflow, "load_model", with_flash_attention)
        if case.as_released:
            patch.setattr(
                workflow, "provenance_of", lambda job, *_: Provenance.load(job.out / PROVENANCE_FILE)
            )
        try:
            measured = case.measure_memory and os.environ["RANK"] == "0"
            peak = _peak_bytes(case.job) if measured else work(case.job)
            return {"error": None, "peak_bytes": peak, "fed": fed}
        except TouchstoneError as error:
            traceback.print_exc()
            return {"error": type(error).__name__, "message": str(error)}


def _spoil_gradient(module, inputs, output):
    if output.requires_grad:
        output.register_hook(lambda gradient: gradient * float("nan"))


def _teach_the_prompt_too(chat, tokenizer, messages, tools):
    prompt = chat.prompt_ids(tokenizer, messages[:-1])
    return [(prompt[:-1], prompt[-1:] + chat.answer_ids(tokenizer, messages[-1]["content"]))]


def _peak_bytes(job):
    """The most that PyTorch's allocator held at once."""
    import gc

    import torch

    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work(job)
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work(job)
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    # Saving comes after, and its copies would not be on a GPU.
    end = max(event.end_ns() for event in events if event.name().startswith("Optimizer.step"))
    return max(accumulate(e.nbytes() for e in events if e.name() == "[memory]" and e.start_ns() < end))


if __name__ == "__main__":
    worker_main(Cases, _run_all)
