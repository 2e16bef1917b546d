"""Break two minimal recipes in each of their stages, and check that they still end as unbroken ones do.

    python -m tests.faults [SEED]

The first has the paper's stages, and the second the optional ones. The full disk and the read-only folder are
mounts, so those two need root.
"""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support import rl_task
from tests.support.environment import touchstone, wait_until
from tests.support.runs import SMALL, set_flags, start_touchstone, weights
from touchstone_core.training.checkpoints import complete_checkpoints
from touchstone_eval.results import load_results

TRAINERS = ("pretrain", "sft", "rl")


class Recipe(NamedTuple):
    arguments: list
    stages: tuple
    # Each is too small for the next stage that writes much.
    disk_sizes: tuple


PAPER = Recipe(
    [
        SMALL,
        *set_flags("pretrain.steps=12", "pretrain.save_every=4", "sft.steps=12", "sft.save_every=4"),
        *set_flags("eval.tasks=[fpb,finfe]", "hooks.checkpoints=last", "local.cpu_processes=1"),
    ],
    ("model", "data", "corpus", "blend", "mix", "pretrain", "export", "sft", "eval-sft"),
    ("300k", "1300k", "5m", "14m"),
)


def optional_stages(folder):
    """Its model guesses, so the teacher is sometimes right and RL has rewards that differ."""
    file = rl_task.write_recipe(folder)
    teacher = {"model": str(folder / "guesser"), "max_new_tokens": 4}
    sections = {
        "distil": {"tasks": [rl_task.TASK], "teacher": teacher, "drop_guesses": False},
        "mix": {"tasks": [rl_task.TASK], "held_out_share": 0.2},
        "sft": {"steps": 2, "global_batch_size": 8, "zero_stage": 0, "precision": "fp32"},
        "merge": {"weights": [0.5, 0.75, 1], "max_general_loss": None},
    }
    flags = [f"{name}={json.dumps(section)}" for name, section in sections.items()]
    flags += ["rl.steps=12", "rl.save_every=4", "hooks.checkpoints=last", "local.cpu_processes=1"]
    return Recipe([file, *set_flags(*flags)], ("distil", "rl_rows", "rl", "merge"), ("300k", "900k", "3m"))


def ending(folder):
    scores = {path.name: load_results(path).scalars() for path in (folder / "eval").iterdir()}
    return scores, weights(folder / "model")


def finish(recipe, folder):
    return touchstone("run", *recipe.arguments, "--out", folder)


@contextmanager
def running(recipe, folder):
    """Afterwards, no process may be left that works in the folder."""
    log = folder.with_name(f"{folder.name}.log")
    log.unlink(missing_ok=True)
    process = start_touchstone("run", *recipe.arguments, "--out", folder, log=log)
    yield process, log
    process.wait()

    def leftovers():
        everything = psutil.process_iter(["cmdline"])
        return [found for found in everything if str(folder) in " ".join(found.info["cmdline"] or [])]

    wait_until(lambda: not leftovers(), 30)


def stage_path(folder, stage):
    return next((folder / "stages").glob(f"{stage}-*"), None)


def manifest_of(path):
    """An evaluation's lies one folder down."""
    return next(path.glob("*/manifest.json" if path.name.startswith("eval-") else "manifest.json"), None)


def is_done(folder, stage):
    path = stage_path(folder, stage)
    return bool(path and manifest_of(path))


def await_stage(process, folder, stage, since):
    """Until the stage has been entered anew; for training, until it has begun to take steps."""
    marks = dict.fromkeys(TRAINERS, "metrics.jsonl") | {"eval-sft": "*/.lock"}

    def entered():
        path = stage_path(folder, stage)
        files = path.glob(marks.get(stage, ".stage-lock")) if path else []
        return any(file.stat().st_mtime > since for file in files) or is_done(folder, stage)

    # No pause to speak of: some stages last milliseconds.
    while not entered() and process.poll() is None:
        time.sleep(0.05 if stage in marks else 0.002)


def kill_each_stage_twice(recipe, folder, seconds, chance):
    for number, stage in enumerate(recipe.stages):
        kills, span = 0, seconds[stage]
        while kills < 2:
            began = time.time()
            with running(recipe, folder) as (process, _log):
                await_stage(process, folder, stage, began)
                time.sleep(delay := chance.uniform(0, span))
                process.kill()
            if is_done(folder, stage):
                # Too late to count: take back what it finished, and aim earlier.
                span = delay / 2
                for path in filter(None, (stage_path(folder, later) for later in recipe.stages[number:])):
                    shutil.rmtree(path)
            else:
                kills += 1
                print(f"  killed {delay:.3f} s into {stage}")
    finish(recipe, folder)


def interrupt_and_cut_a_checkpoint(recipe, folder, stage, files):
    with running(recipe, folder) as (process, log):
        wait_until(lambda: (folder / "run.json").exists())
        assert (
            "Another touchstone command"
            in touchstone("run", *recipe.arguments, "--out", folder, expect=2).stderr
        )
        wait_until(lambda: len(complete_checkpoints(folder / stage)) >= 2)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130 and "Interrupted" in log.read_text(), log.read_text()
    last = complete_checkpoints(folder / stage)[-1]
    os.truncate(next(last.folder.rglob(files)), 100)
    assert last.folder.name in finish(recipe, folder).stderr


def cut_a_reply_file(recipe, folder):
    evaluation = (folder / "eval" / "final").resolve()
    (evaluation.parent / "manifest.json").unlink()
    replies = next(evaluation.glob("*/replies.jsonl"))
    os.truncate(replies, replies.stat().st_size - 40)
    finish(recipe, folder)


def fill_the_disk(recipe, folder):
    """The disk grows after each failure, so that one stage after another meets its end."""
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "ro", "tmpfs", folder], check=True)
    try:
        assert "Read-only" in touchstone("run", *recipe.arguments, "--out", folder, expect=2).stderr
        for size in recipe.disk_sizes:
            subprocess.run(["mount", "-o", f"remount,rw,size={size}", folder], check=True)
            message = touchstone("run", *recipe.arguments, "--out", folder, expect=1).stderr
            assert "No space left" in message, message
            print(f"  {size}: {message[message.index('Error: ') :].splitlines()[0][:150]}")
        subprocess.run(["mount", "-o", "remount,size=1g", folder], check=True)
        finish(recipe, folder)
        shutil.copytree(folder, folder.with_name("was-full"), symlinks=True)
    finally:
        subprocess.run(["umount", folder], check=True)
    folder.rmdir()
    folder.with_name("was-full").rename(folder)


def stage_seconds(recipe, folder):
    """How long each stage of an unbroken run worked, from the moment that `await_stage` sees."""
    seconds = {}
    for stage in recipe.stages:
        path = stage_path(folder, stage)
        manifest = manifest_of(path)
        lock = next(manifest.parent.glob(".stage-lock"), manifest.with_name(".lock"))
        seconds[stage] = manifest.stat().st_mtime - lock.stat().st_mtime
        if stage in TRAINERS:
            records = map(json.loads, (path / "metrics.jsonl").read_text().splitlines())
            seconds[stage] = 1 + max(record.get("seconds_left", 0) for record in records)
    return seconds


def check(recipe, root, seed, cut):
    """`cut` names a stage, and the files of its checkpoints of which one is cut short."""
    root.mkdir()
    finish(recipe, root / "unbroken")
    expected, seconds = ending(root / "unbroken"), stage_seconds(recipe, root / "unbroken")
    faults = [
        ("kills", "killed", kill_each_stage_twice, (seconds, random.Random(seed))),
        ("a second command, Ctrl-C and a cut checkpoint", "interrupted", interrupt_and_cut_a_checkpoint, cut),
        ("a cut reply file", "interrupted", cut_a_reply_file, ()),
        ("a read-only folder and a full disk", "full", fill_the_disk, ()),
    ]
    for title, name, fault, arguments in faults:
        if fault is fill_the_disk and os.geteuid():
            print(f"Skipped, for want of root: {title}")
            continue
        fault(recipe, root / name, *arguments)
        assert ending(root / name) == expected, f"another ending after {title}"
        print(f"Same weights and scores after {title}")


def main(seed):
    root = Path(tempfile.mkdtemp(prefix="faults-"))
    print(f"Working in {root}")
    check(PAPER, root / "paper", seed, ("pretrain", "*.distcp"))
    check(optional_stages(root / "inputs"), root / "optional", seed, ("rl", "model.safetensors"))
    shutil.rmtree(root)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
