"""Bits per byte of the gold answers, which move while accuracy is still at chance.

The text is plain and has no shots, whatever the settings say, so every model reads the same.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import Row, imported_tasks, load_rows
from touchstone_core.progress import progress
from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.backends.local.engine import Continuation
from touchstone_eval.backends.local.model import LocalModel
from touchstone_eval.backends.registry import open_model
from touchstone_eval.benchmarks import dataset_of
from touchstone_eval.gold_bits import GOLD_BITS_FILE, GoldBits, GoldBitsHeader, bits_per_byte
from touchstone_eval.prompts.selection import spread_sample
from touchstone_eval.prompts.token_ids import PromptEncoder
from touchstone_eval.runner.request_journal import Journal
from touchstone_eval.settings import EvalSettings, GeneralSettings
from touchstone_eval.task import Task


def measure_gold_bits(
    model: LocalModel, task: Task, rows: Sequence[Row], folder: Path, setup: str = ""
) -> list[GoldBits]:
    """Stores each row's as it arrives, and measures only those that `folder` lacks."""
    if not (gold_text := dataset_of(task).gold_text):
        return []
    texts = {row.id: text for row in rows if (text := gold_text(row))}
    every = {id: _continuation(model.encoder, *text) for id, text in texts.items()}
    # One position is kept free because vLLM must be allowed to generate a token.
    jobs = {id: job for id, job in every.items() if len(job.ids) < model.encoder.context_tokens}
    requests = {id: fingerprint([model.identity, job.ids, job.start]) for id, job in jobs.items()}
    journal = Journal(folder / GOLD_BITS_FILE, GoldBitsHeader, GoldBits)
    stored = {id: found for id in jobs if (found := journal.find(id, requests[id]))}
    journal.rewrite(GoldBitsHeader(setup=setup, row_ids=list(jobs)), list(stored.values()))
    missing = [id for id in jobs if id not in stored]
    with progress(f"{task.id}, bits per byte", len(missing), quiet_when_quick=True) as advance:
        for scores in model.log_likelihoods([jobs[id] for id in missing]):
            # Rounded, so that the last bits, which depend on the batch, are not stored.
            arrived = {missing[job]: round(-value / math.log(2), 4) for job, value in scores.items()}
            journal.append(
                [
                    GoldBits(id=id, request=requests[id], bits=bits, bytes=len(texts[id][1].encode()))
                    for id, bits in arrived.items()
                ]
            )
            advance(len(arrived))
    return list(journal.records)


def _continuation(encoder: PromptEncoder, question: str, answer: str) -> Continuation:
    tokenizer = encoder.tokenizer
    # Some tokenizers name a start token that their model was not trained to begin with.
    start = [tokenizer.bos_token_id] * (tokenizer.encode("a")[0] == tokenizer.bos_token_id)
    asked, whole = encoder.encode(question), encoder.encode(question + answer)
    if whole[: len(asked)] != asked:
        # A token that spans both would count bits of the question.
        whole = asked + encoder.encode(answer)
    return Continuation(start + whole, len(start + asked))


def validation_bits_per_byte(model: str | Path, settings: EvalSettings, *, data: Path, out: Path) -> float:
    """The general tasks' mean on rows that are never reported, for choosing among models."""
    general, present = settings.general or GeneralSettings(), imported_tasks(data)
    figures = []
    with open_model(model, general.asking(settings), out / "logs") as opened:
        if not isinstance(opened, LocalModel):
            raise UserError("Bits per byte need the transformers or vllm backend.")
        for task in (task for task in general.resolved(data) if task.id in present):
            rows = spread_sample(load_rows(data, task.id, "train"), general.size(settings))
            figures.append(bits_per_byte(measure_gold_bits(opened, task, rows, out / task.id)))
    if not (measured := [figure for figure in figures if figure is not None]):
        raise UserError(
            f"{data} has no train rows of {', '.join(general.tasks)} that fit the model's context. "
            "`touchstone data fetch` gets them."
        )
    return fmean(measured)
