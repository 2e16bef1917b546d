"""Overtrain SmolLM2-135M-Instruct on FPB, and see how much of what it forgets a merge brings back.

    python benchmarks/merge_repair.py --raw RAW --out DIR [--set KEY=VALUE]

RAW needs `fpb`, `mmlu` and `gsm8k`, which `touchstone data fetch` gets. Another `--set merge...` on the same
DIR trains nothing again. All figures are from the reported rows, which take no part in choosing the weight.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from touchstone_core.formats.summaries import RUN_SUMMARY_FILE, RunSummary


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--raw", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--set", action="append", default=[], dest="overrides")
    given = parser.parse_args()
    flags = [part for each in (f"data.raw={given.raw}", *given.overrides) for part in ("--set", each)]
    command = ["run", Path(__file__).with_suffix(".yaml"), "--out", given.out, *flags]
    subprocess.run([sys.executable, "-m", "touchstone_pipeline", *command], check=True)

    summary = RunSummary.load(given.out / RUN_SUMMARY_FILE)
    base, tuned, merged = summary.models
    losses = []
    for model in (tuned, merged):
        found = summary.forgetting.models[model.name]
        change = found.bits_per_byte["general"]
        losses.append(change.delta)
        print(
            f"{model.name}: FPB {base.score:.3f} -> {model.score:.3f}; general bits per byte "
            f"{change.base:.3f} -> {change.value:.3f} ({change.low:+.3f} to {change.high:+.3f}).",
            found.verdict,
        )
    print(f"General loss recovered: {1 - losses[1] / losses[0]:.0%}")
    print(f"FPB gain kept: {(merged.score - base.score) / (tuned.score - base.score):.0%}")


if __name__ == "__main__":
    main()
