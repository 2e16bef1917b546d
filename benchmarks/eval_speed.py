"""Our transformers backend against lm-eval's `hf` backend, on real rows, in one process.

Both get the same weights in float32, the same prompts, token limit and threads. Each is timed from the
rows' text to the replies' text: templating, tokenizing, batching and generating, but not imports or
loading. lm-eval is run in full at each batch size, and its best time counts.
"""

import argparse
import json
import logging
import os
import sys
import tempfile
import time
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import torch

from touchstone_core.formats.rows import load_rows
from touchstone_core.models import locate_model
from touchstone_core.progress import say
from touchstone_eval.backends.registry import open_model
from touchstone_eval.benchmarks import get_task
from touchstone_eval.importer.stage import import_data
from touchstone_eval.prompts.question import Question, Sampling
from touchstone_eval.prompts.selection import Asker, sample_rows
from touchstone_eval.settings import EvalSettings

SHORT_TASKS = ("fpb", "fomc", "headlines")
LONG_TASKS = ("finqa",)
# In place of the short tasks' instructions, this gets real answers of very uneven length.
EXPLAIN = "Explain what this means for investors."
TEST_DATA = Path(os.environ.get("TOUCHSTONE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", type=Path, help="imported rows; by default the test data is imported")
    parser.add_argument("--rows", type=int, default=32, help="of each of FPB, FOMC and Headlines; or 0")
    parser.add_argument("--long-rows", type=int, default=3, help="of FinQA; 0 leaves it out")
    parser.add_argument("--max-new-tokens", type=int, default=8)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[8, 16, 32], help="tried for lm-eval")
    parser.add_argument("--long-batch-sizes", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--reply-rows", type=int, default=8, help="of each short task, to explain; or 0")
    parser.add_argument("--reply-tokens", type=int, default=256, help="the longest explanation")
    parser.add_argument("--reply-batch-sizes", type=int, nargs="+", default=[12, 24])
    parser.add_argument("--samples", type=int, default=8, help="of one FinQA row, timed against one; or 0")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--json", action="store_true")
    return parser.parse_args()


class Race:
    def __init__(self, arguments, data, scratch):
        from lm_eval.models.huggingface import HFLM

        self.data = data
        # With one thread, CPU time is the time on an idle machine, and other work does not distort it.
        self.clock = time.process_time if arguments.threads == 1 else time.perf_counter
        self.settings = EvalSettings(dtype="float32", gpus=0)
        self.ours = open_model(arguments.model, self.settings, scratch)
        self.theirs = HFLM(str(locate_model(arguments.model)), dtype="float32", device="cpu")
        self.ask_ours([Question("warm-up", "", "Hello", 4)])
        self.ask_theirs([Question("warm-up", "", "Hello", 4)], batch_size=1)

    def questions(self, tasks, limit, **changes):
        askers = [Asker(get_task(task), self.data, self.settings) for task in tasks]
        return [
            replace(asker.question(row), **changes)
            for asker in askers
            for row in sample_rows(load_rows(self.data, asker.task.id, "eval"), limit, seed=0)
        ]

    def ask_ours(self, questions):
        """All tasks in one call, as `evaluate` asks tasks of this size."""
        answers = {}
        for arrived in self.ours.answer(list(map(self.ours.prompt, questions))):
            answers |= arrived
        return [answers[index] for index in range(len(questions))]

    def ask_theirs(self, questions, batch_size):
        """All tasks in one call, as lm-eval's evaluator does."""
        from lm_eval.api.instance import Instance

        self.theirs.batch_size_per_gpu = batch_size
        options = {"until": [], "do_sample": False, "max_gen_toks": questions[0].max_new_tokens}
        texts = [self.theirs.apply_chat_template(question.messages) for question in questions]
        requests = [
            Instance("generate_until", {}, (text, options), index) for index, text in enumerate(texts)
        ]
        return self.theirs.generate_until(requests, disable_tqdm=True)

    def timed(self, title, work, *arguments):
        started = self.clock()
        replies = work(*arguments)
        seconds = self.clock() - started
        say(f"{title}: {seconds:.1f} s")
        return seconds, replies

    def run(self, questions, batch_sizes):
        seconds, answers = self.timed(f"touchstone on {len(questions)} rows", self.ask_ours, questions)
        theirs = {
            size: self.timed(f"lm-eval at batch {size}", self.ask_theirs, questions, size)
            for size in batch_sizes
        }
        best = min(theirs, key=lambda size: theirs[size][0])
        same = sum(answer.reply == reply for answer, reply in zip(answers, theirs[best][1], strict=True))
        lengths = sorted(answer.reply_tokens for answer in answers)
        return {
            "speedup": round(theirs[best][0] / seconds, 2),
            "same_replies": same / len(questions),
            "rows": len(questions),
            "reply_tokens": {"least": lengths[0], "median": lengths[len(lengths) // 2], "most": lengths[-1]},
            "touchstone_seconds": round(seconds, 2),
            "lm_eval_best_batch_size": best,
            "lm_eval_seconds": {size: round(timing[0], 2) for size, timing in theirs.items()},
        }

    def sample(self, question, count):
        samples = [replace(question, sampling=Sampling(0.7, 0.95, seed)) for seed in range(count)]
        one, _ = self.timed("one sample", self.ask_ours, samples[:1])
        many, _ = self.timed(f"{count} samples", self.ask_ours, samples)
        return {"samples": count, "times_one": round(many / one, 2), "one_seconds": round(one, 2)}


def measure(arguments):
    torch.set_num_threads(arguments.threads)
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        data = arguments.data or Path(scratch, "data")
        if not arguments.data:
            import_data(TEST_DATA / "benchmark", data, tasks=[*SHORT_TASKS, *LONG_TASKS])
        race = Race(arguments, data, Path(scratch))
        result, short = {}, {"max_new_tokens": arguments.max_new_tokens}
        if arguments.rows:
            result |= race.run(race.questions(SHORT_TASKS, arguments.rows, **short), arguments.batch_sizes)
        if arguments.long_rows:
            questions = race.questions(LONG_TASKS, arguments.long_rows, **short)
            result["finqa"] = race.run(questions, arguments.long_batch_sizes)
        if arguments.reply_rows:
            explain = {"instruction": EXPLAIN, "max_new_tokens": arguments.reply_tokens}
            questions = race.questions(SHORT_TASKS, arguments.reply_rows, **explain)
            result["long_replies"] = race.run(questions, arguments.reply_batch_sizes)
        if arguments.samples:
            result["sampling"] = race.sample(race.questions(LONG_TASKS, 1, **short)[0], arguments.samples)
    return result | {key: getattr(arguments, key) for key in ("model", "max_new_tokens", "threads")}


def main():
    arguments = parse_arguments()
    with redirect_stdout(sys.stderr):
        result = measure(arguments)
    if arguments.json:
        print(json.dumps(result, indent=2))
        return
    parts = {
        "FPB, FOMC, Headlines": result,
        "FinQA": result.get("finqa"),
        "Long replies": result.get("long_replies"),
    }
    for title, part in parts.items():
        if part and "speedup" in part:
            print(
                f"{title}: {part['speedup']} times lm-eval at its best batch size "
                f"({part['lm_eval_best_batch_size']}); "
                f"{part['same_replies']:.0%} of {part['rows']} replies identical"
            )
    if sampling := result.get("sampling"):
        print(f"{sampling['samples']} samples of a FinQA row: {sampling['times_one']} times the time of one")


if __name__ == "__main__":
    main()
