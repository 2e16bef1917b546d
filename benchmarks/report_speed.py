"""The cost of a report on two full-suite results, beside that of reading and comparing them.

    python -m benchmarks.report_speed DATA [--keep DIR]

DATA is imported benchmark data. The prompts are real; each reply is the row's gold answer or another row's.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path

from tests.support.browser import chromium, settled
from tests.support.reports import write_results
from touchstone_core.formats.rows import imported_tasks, load_rows
from touchstone_eval.benchmarks import SUITES
from touchstone_eval.replies import Reply
from touchstone_eval.report.build import write_report
from touchstone_eval.results import load_results, load_scored_replies
from touchstone_eval.statistics import compare


def made_up_results(data, folder, share_right):
    draw, replies = random.Random(folder.name), {}
    for task in sorted(set(SUITES["touchstone"]) & set(imported_tasks(data))):
        rows = load_rows(data, task, "eval")
        replies[task] = [
            Reply(
                reply=(row if draw.random() < share_right else draw.choice(rows)).output,
                prompt=row.prompt,
                gold=row.output,
                **row.model_dump(include={"id", "input", "group", "meta"}),
            )
            for row in rows
        ]
    return folder if (folder / "results.json").exists() else write_results(folder, folder.name, replies)


def seconds(work, clock=time.process_time):
    start = clock()
    work()
    return clock() - start


def read_and_compare(folders):
    compare(*folders)
    for folder in folders:
        results = load_results(folder)
        for task in results.tasks:
            load_scored_replies(folder, task, results)


def time_the_page(path):
    with chromium() as browser:
        page = browser.new_page()
        page.set_default_timeout(300_000)
        steps = {
            "open": lambda: page.goto(path.as_uri()),
            "filter all tasks": lambda: page.select_option("[name=show]", "wrong"),
            "next page": lambda: page.evaluate("document.getElementById('row-next').click()"),
            "first search": lambda: page.fill("[name=search]", "dividend"),
            "later search": lambda: page.fill("[name=search]", "银行"),
        }
        for name, step in steps.items():
            taken = seconds(lambda step=step: (step(), settled(page)), time.perf_counter)
            print(f"{name}: {taken:.2f} s, {settled(page)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--keep", type=Path, help="keep the results and the report here, and reuse the results"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = (options.keep or Path(scratch)).absolute()
        folders = [
            made_up_results(options.data, root / name, share) for name, share in (("a", 0.5), ("b", 0.6))
        ]
        rows = sum(task.n for task in load_results(folders[0]).tasks.values())
        floor = seconds(lambda: read_and_compare(folders))
        report = seconds(lambda: write_report(folders, root / "report"))
        page = root / "report" / "report.html"
        replies = sum(file.stat().st_size for folder in folders for file in folder.rglob("replies.jsonl"))
        print(f"{rows:,} rows a model")
        print(f"report: {report:.1f} CPU-s, {report / floor:.1f} times reading and comparing ({floor:.1f})")
        print(f"page: {page.stat().st_size / 1e6:.1f} MB, from {replies / 1e6:.0f} MB of replies files")
        time_the_page(page)


if __name__ == "__main__":
    main()
