"""How long scoring a full suite takes under both protocols, with intervals and baselines. The limit is 60 s.

    python -m benchmarks.score_speed DATA [--keep DIR]

DATA is imported benchmark data. For scale, the same run times the libraries' own ROUGE and BLEU on the two
summary tasks alone.
"""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.full_suite import write_full_suite
from touchstone_eval.replies import REPLIES_FILE, read_replies
from touchstone_eval.scoring import score
from touchstone_eval.statistics import overlap

SAMPLED = 10


def libraries_seconds(folder):
    """Estimated from every tenth row."""
    import jieba
    from rouge_chinese import Rouge
    from rouge_score.rouge_scorer import RougeScorer

    strict, paper = RougeScorer(list(overlap.ROUGES), tokenizer=overlap), Rouge()
    rows = {task: read_replies(folder / task / REPLIES_FILE)[1][::SAMPLED] for task in ("edtsum", "finna")}
    start = time.process_time()
    for task, language in (("edtsum", "en"), ("finna", "zh")):
        for row in rows[task]:
            strict.score(row.gold, row.reply)
            paper.get_scores(" ".join(jieba.cut(row.reply)), " ".join(jieba.cut(row.gold)))
            overlap.bleu_counts(row.reply, row.gold, language)
            overlap.paper_bleu(row.reply, row.gold)
    return SAMPLED * (time.process_time() - start)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--keep", type=Path, help="leave the results folder here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch) / "model"
        rows = write_full_suite(arguments.data, folder, 0.7)
        start, wall = time.process_time(), time.perf_counter()
        results = score(folder, out=folder)
        seconds, wall = time.process_time() - start, time.perf_counter() - wall
        print(f"{rows:,} rows of {len(results.tasks)} tasks: {seconds:.1f} CPU-s, {wall:.1f} s")
        libraries = libraries_seconds(folder)
        print(f"the libraries on the summaries alone: {libraries:.1f} CPU-s; ratio {seconds / libraries:.1f}")


if __name__ == "__main__":
    main()
