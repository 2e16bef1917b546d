"""Where each number came from: weights, data, prompts and versions."""

import json
from collections.abc import Mapping
from typing import Any

from touchstone_eval.report.blocks import Block, Facts, Fold, Section, numbered
from touchstone_eval.report.scores import all_tasks
from touchstone_eval.report.sources import ReportedRun, ScoredModel, Sources
from touchstone_eval.report.table import Cell, Table, TableLine, columns
from touchstone_eval.results import TaskResult


def provenance_section(sources: Sources) -> Section:
    blocks: list[Block] = [
        Fold(model.name, _model(model, index)) for index, model in enumerate(sources.models)
    ]
    blocks += [Fold(f"Run {run.summary.name}: config and stages", _run(run)) for run in sources.runs]
    return Section("provenance", "Provenance", blocks)


def dotted(values: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            flat |= dotted(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = (
                value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            )
    return flat


def _model(model: ScoredModel, index: int) -> list[Block]:
    results, tasks = model.results, all_tasks([model])
    # A task can differ from its folder: it may have been added later, with other settings.
    described = {
        id: dotted({"model": task.model, "judge": task.judge or {}, **task.settings})
        for id, task in tasks.items()
    }
    common = {
        key: value
        for key, value in next(iter(described.values()), {}).items()
        if all(other.get(key) == value for other in described.values())
    }
    facts = dotted({"model": results.model}) | common
    facts |= dotted({"scorer version": results.scorer_version, "scoring libraries": results.versions})
    lines = []
    for id, task in tasks.items():
        own = "; ".join(f"{key}={value}" for key, value in described[id].items() if key not in common)
        cells: list[Cell] = [
            id,
            task.split,
            task.n,
            task.rows_digest,
            task.prompts_digest,
            task.replies_digest,
        ]
        notes = " ".join(filter(None, [task.partial, *task.notes]))
        lines.append(TableLine([*cells, task.baseline.name if task.baseline else None, own, notes]))
    digests = ("Rows digest", "Prompts digest", "Replies digest")
    header = columns("Task", "Split", "Rows", *digests, "Trivial baseline", "Own settings", "Notes")
    return [
        Facts(
            "Weights, settings and versions", {key: value for key, value in facts.items() if value != "{}"}
        ),
        Table(numbered("provenance", index), f"Data and prompts of {model.name}", header, lines),
        _signatures(tasks, numbered("signatures", index)),
    ]


def _signatures(tasks: dict[str, TaskResult], name: str) -> Table:
    users: dict[tuple[str, str, str], list[str]] = {}
    for id, task in tasks.items():
        for protocol, signatures in task.signatures.items():
            for metric, signature in signatures.items():
                users.setdefault((protocol, metric, signature), []).append(id)
    lines = [
        TableLine([metric, how, ", ".join(ids)], protocol)
        for (protocol, metric, how), ids in sorted(users.items())
    ]
    header = columns("Metric", "Signature", "Tasks")
    return Table(name, "How each metric was computed", header, lines, section_name="Protocol")


def _run(run: ReportedRun) -> list[Block]:
    stages = (
        Fold(
            f"Stage {name}",
            [Facts("", dotted(manifest.model_dump(mode="json", exclude={"stage", "config"})))],
        )
        for name, manifest in run.summary.manifests.items()
    )
    return [Facts("Config", dotted(run.summary.config)), *stages]
