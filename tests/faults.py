"""Break a minimal recipe in each of its stages, and check that it still ends as an unbroken one does.

    python -m tests.faults [SEED]

The full disk and the read-only folder are mounts, so those two need root.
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

import psutil

from tests.support.environment import touchstone, wait_until
from tests.support.runs import SMALL, set_flags, start_touchstone, weights
from touchstone_core.training.checkpoints import complete_checkpoints
from touchstone_eval.results import load_results

RECIPE = [
    SMALL,
    *set_flags("pretrain.steps=12", "pretrain.save_every=4", "sft.steps=12", "sft.save_every=4"),
    *set_flags("eval.tasks=[fpb,finfe]", "hooks.checkpoints=last", "local.cpu_processes=1"),
]
STAGES = ("model", "data", "corpus", "blend", "mix", "pretrain", "export", "sft", "eval-sft")


def ending(folder):
    scores = {path.name: load_results(path).scalars() for path in (folder / "eval").iterdir()}
    return scores, weights(folder / "model")


def finish(folder):
    return touchstone("run", *RECIPE, "--out", folder)


@contextmanager
def running(folder):
    """Afterwards, no process may be left that works in the folder."""
    log = folder.with_name(f"{folder.name}.log")
    log.unlink(missing_ok=True)
    process = start_touchstone("run", *RECIPE, "--out", folder, log=log)
    yield process, log
    process.wait()

    def leftovers():
        everything = psutil.process_iter(["cmdline"])
        return [found for found in everything if str(folder) in " ".join(found.info["cmdline"] or [])]

    wait_until(lambda: not leftovers(), 30)


def stage_path(folder, stage):
    return next((folder / "stages").glob(f"{stage}-*"), None)


def is_done(folder, stage):
    path = stage_path(folder, stage)
    return bool(path and any(path.rglob("manifest.json")))


def await_stage(process, folder, stage, since):
    """Until the stage has been entered anew; for training, until it has begun to take steps."""
    marks = {"pretrain": "metrics.jsonl", "sft": "metrics.jsonl", "eval-sft": "*/.lock"}

    def entered():
        path = stage_path(folder, stage)
        files = path.glob(marks.get(stage, ".stage-lock")) if path else []
        return any(file.stat().st_mtime > since for file in files) or is_done(folder, stage)

    # No pause to speak of: some stages last milliseconds.
    while not entered() and process.poll() is None:
        time.sleep(0.05 if stage in marks else 0.002)


def kill_each_stage_twice(folder, seconds, chance):
    for number, stage in enumerate(STAGES):
        kills, span = 0, seconds[stage]
        while kills < 2:
            began = time.time()
            with running(folder) as (process, _log):
                await_stage(process, folder, stage, began)
                time.sleep(delay := chance.uniform(0, span))
                process.kill()
            if is_done(folder, stage):
                # Too late to count: take back what it finished, and aim earlier.
                span = delay / 2
                for path in filter(None, (stage_path(folder, later) for later in STAGES[number:])):
                    shutil.rmtree(path)
            else:
                kills += 1
                print(f"  killed {delay:.3f} s into {stage}")
    finish(folder)


def interrupt_and_cut_a_checkpoint(folder):
    with running(folder) as (process, log):
        wait_until(lambda: (folder / "run.json").exists())
        assert "Another touchstone command" in touchstone("run", *RECIPE, "--out", folder, expect=2).stderr
        wait_until(lambda: len(complete_checkpoints(folder / "pretrain")) >= 2)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130 and "Interrupted" in log.read_text(), log.read_text()
    last = complete_checkpoints(folder / "pretrain")[-1]
    os.truncate(next(last.folder.rglob("*.distcp")), 100)
    assert last.folder.name in finish(folder).stderr


def cut_a_reply_file(folder):
    evaluation = (folder / "eval" / "final").resolve()
    (evaluation.parent / "manifest.json").unlink()
    replies = evaluation / "fpb" / "replies.jsonl"
    os.truncate(replies, replies.stat().st_size - 40)
    finish(folder)


def fill_the_disk(folder):
    """The disk grows after each failure, so that one stage after another meets its end."""
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "ro", "tmpfs", folder], check=True)
    try:
        assert "Read-only" in touchstone("run", *RECIPE, "--out", folder, expect=2).stderr
        for size in ("300k", "1300k", "5m", "14m"):
            subprocess.run(["mount", "-o", f"remount,rw,size={size}", folder], check=True)
            message = touchstone("run", *RECIPE, "--out", folder, expect=1).stderr
            assert "No space left" in message, message
            print(f"  {size}: {message[message.index('Error: ') :].splitlines()[0][:150]}")
        subprocess.run(["mount", "-o", "remount,size=1g", folder], check=True)
        finish(folder)
        shutil.copytree(folder, folder.with_name("was-full"), symlinks=True)
    finally:
        subprocess.run(["umount", folder], check=True)
    folder.rmdir()
    folder.with_name("was-full").rename(folder)


def stage_seconds(folder):
    """How long each stage of an unbroken run worked, from the moment that `await_stage` sees."""
    seconds = {}
    for stage in STAGES:
        path = stage_path(folder, stage)
        (manifest,) = path.rglob("manifest.json")
        lock = next(manifest.parent.glob(".stage-lock"), manifest.with_name(".lock"))
        seconds[stage] = manifest.stat().st_mtime - lock.stat().st_mtime
        if (log := path / "metrics.jsonl").exists():
            records = map(json.loads, log.read_text().splitlines())
            seconds[stage] = 1 + max(record.get("seconds_left", 0) for record in records)
    return seconds


def main(seed):
    root = Path(tempfile.mkdtemp(prefix="faults-"))
    print(f"Working in {root}")
    finish(root / "unbroken")
    expected, seconds = ending(root / "unbroken"), stage_seconds(root / "unbroken")
    faults = [
        ("kills", "killed", lambda folder: kill_each_stage_twice(folder, seconds, random.Random(seed))),
        ("a second command, Ctrl-C and a cut checkpoint", "interrupted", interrupt_and_cut_a_checkpoint),
        ("a cut reply file", "interrupted", cut_a_reply_file),
        ("a read-only folder and a full disk", "full", fill_the_disk),
    ]
    for title, name, fault in faults:
        if fault is fill_the_disk and os.geteuid():
            print(f"Skipped, for want of root: {title}")
            continue
        fault(root / name)
        assert ending(root / name) == expected, f"another ending after {title}"
        print(f"Same weights and scores after {title}")
    shutil.rmtree(root)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
