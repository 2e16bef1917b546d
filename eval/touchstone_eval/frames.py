"""Results and their rows as pandas data frames."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, get_args

import pandas as pd

from touchstone_core.errors import UserError, did_you_mean
from touchstone_eval.results import Protocol, Results, load_results, load_scored_samples

_TASK_FIELDS = {"benchmark", "language", "type", "split", "n", "samples", "unparsed", "inferred"}
_ROW_FIELDS = {"id", "group", "answer", "score", "rule", "inferred", "paper_answer", "paper_score", "leaked"}
_REPLY_FIELDS = {"prompt", "reply", "reasoning", "gold", "sample", "prompt_cut", "reply_cut", "filtered"}


def scores_frame(*results: Results | str | Path) -> pd.DataFrame:
    """One line for each model, task, protocol and metric. Each argument is a result or its folder."""
    lines = []
    for each in results:
        found = each if isinstance(each, Results) else load_results(Path(each))
        source = {"model": found.name, "folder": None if each is found else str(each)}
        for id, task in found.tasks.items():
            about = task.model_dump(include=_TASK_FIELDS) | {"marks": "; ".join(task.marks)}
            for protocol in get_args(Protocol):
                for metric, value in task.scores(protocol).items():
                    low, high = task.intervals.get(protocol, {}).get(metric, (None, None))
                    headline = protocol == "strict" and metric == task.headline
                    lines.append(
                        source
                        | {"task": id, "protocol": protocol, "metric": metric, "headline": headline}
                        | {"value": value, "low": low, "high": high}
                        | {"baseline": task.baseline.value if headline and task.baseline else None}
                        | about
                        | {"scorer_version": found.scorer_version}
                    )
    return pd.DataFrame(lines)


def rows_frame(*folders: str | Path, tasks: Collection[str] | None = None) -> pd.DataFrame:
    """One line for each reply in these results folders, with its prompt and how it was scored."""
    results = {Path(folder): load_results(Path(folder)) for folder in folders}
    scored = list(dict.fromkeys(id for found in results.values() for id in found.tasks))
    wanted = scored if tasks is None else [tasks] if isinstance(tasks, str) else list(tasks)
    if unknown := [id for id in wanted if id not in scored]:
        raise UserError(f"These results have no task '{unknown[0]}'. {did_you_mean(unknown[0], scored)}")
    lines: list[dict[str, Any]] = [
        {"model": found.name, "folder": str(folder), "task": id}
        | row.model_dump(include=_ROW_FIELDS)
        | reply.model_dump(include=_REPLY_FIELDS)
        | (row.samples[reply.sample].model_dump() if row.samples else {})
        for folder, found in results.items()
        for id in wanted
        if id in found.tasks
        for samples, row in load_scored_samples(folder, id, found)
        for reply in samples
    ]
    return pd.DataFrame(lines)
