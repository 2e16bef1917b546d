"""How long comparing two full-suite results takes, with 10,000 resamples. The limit is 30 s.

    python -m benchmarks.compare_speed DATA [--keep DIR]

DATA is imported benchmark data. For scale, the same run times the plain way on Headlines alone: calling
scikit-learn on each resample.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score

from benchmarks.full_suite import write_full_suite
from touchstone_eval.results import RESULTS_FILE, UNPARSED, load_scored
from touchstone_eval.scoring import score
from touchstone_eval.statistics import compare

SAMPLED = 20


def plain_seconds(folders, resamples):
    """Estimated from a few resamples."""
    sides = [
        [(row.gold, row.answer or UNPARSED) for row in load_scored(folder, "headlines")] for folder in folders
    ]
    codes = np.unique(sides, return_inverse=True)[1].reshape(np.shape(sides))
    rng, start = np.random.default_rng(0), time.process_time()
    for _ in range(SAMPLED):
        chosen = rng.integers(codes.shape[1], size=codes.shape[1])
        for side in codes:
            f1_score(*side[chosen].T, average="weighted")
    return (time.process_time() - start) * resamples / SAMPLED


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--keep", type=Path, help="leave the two results folders here, and reuse them")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folders = [(arguments.keep or Path(scratch)) / name for name in ("a", "b")]
        for folder, share_right in zip(folders, (0.7, 0.72), strict=True):
            if not (folder / RESULTS_FILE).exists():
                write_full_suite(arguments.data, folder, share_right)
                score(folder, out=folder)
        start, wall = time.process_time(), time.perf_counter()
        comparison = compare(*folders)
        seconds, wall = time.process_time() - start, time.perf_counter() - wall
        print(f"{comparison.overall.n:,} rows: {seconds:.1f} CPU-s, {wall:.1f} s")
        plain = plain_seconds(folders, comparison.resamples)
        print(f"scikit-learn on Headlines alone: {plain:.0f} CPU-s; ratio {seconds / plain:.2f}")


if __name__ == "__main__":
    main()
