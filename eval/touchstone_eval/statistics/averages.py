"""Averages over tasks. Each is a weighted sum, so scoring and comparing share one definition."""

from collections.abc import Iterator, Mapping, Sequence

from touchstone_eval.benchmarks import BENCHMARKS, OWN, benchmark_of
from touchstone_eval.benchmarks.record import Benchmark
from touchstone_eval.benchmarks.weights import Scored, Weights, mix
from touchstone_eval.results import Average, TaskResult
from touchstone_eval.statistics.bootstrap import interval_of_sum
from touchstone_eval.task import Task


def _definitions(tasks: Mapping[str, Task | TaskResult]) -> Iterator[tuple[str, Benchmark, Sequence[str]]]:
    """Each named average, with its benchmark and the tasks that it is meant to cover."""
    for benchmark in BENCHMARKS.values():
        for name, ids in {benchmark.name: benchmark.ids, **benchmark.averages}.items():
            yield name, benchmark, ids
    yield OWN.name, OWN, [id for id, task in tasks.items() if task.benchmark == OWN.name]


def _in_overall() -> list[Benchmark]:
    return [benchmark for benchmark in (*BENCHMARKS.values(), OWN) if benchmark.counts_in_overall]


def strict_weights(tasks: Scored) -> dict[str, Weights]:
    """Each average that has a scored task, as the weight of each task in it."""
    named = {
        name: benchmark.weigh(
            {id: tasks[id] for id in ids if id in tasks and tasks[id].benchmark == benchmark.name}
        )
        for name, benchmark, ids in _definitions(tasks)
    }
    overall = mix((1, named[benchmark.name]) for benchmark in _in_overall())
    return {name: weights for name, weights in {"overall": overall, **named}.items() if weights}


def average_names(tasks: Mapping[str, Task]) -> list[str]:
    """The averages, besides the overall one, that results on these tasks will have."""
    return [
        name
        for name, benchmark, ids in _definitions(tasks)
        if any(id in tasks and tasks[id].benchmark == benchmark.name for id in ids)
    ]


def averages(tasks: Scored) -> dict[str, Average]:
    weights = strict_weights(tasks)
    expected = {name: ids for name, _, ids in _definitions(tasks)}
    expected["overall"] = [id for part in _in_overall() if part.name in weights for id in part.ids]
    return {name: _average(weighted, expected[name], tasks) for name, weighted in weights.items()}


def _average(weights: Weights, expected: Sequence[str], tasks: Scored) -> Average:
    low, high = interval_of_sum(
        [(weight, tasks[id].value, tasks[id].interval) for id, weight in weights.items()]
    )
    paper = paper_weights(list(weights), tasks)
    unlike = [id for id in paper if tasks[id].not_comparable]
    left_out = [id for id in weights if id not in paper] if paper else []
    notes = (
        [f"The paper score is not comparable with the published one, because of {', '.join(unlike)}."]
        if unlike
        else []
    )
    notes += [f"The paper score leaves out {', '.join(left_out)}."] if left_out else []
    bits = [weight * each for id, weight in weights.items() if (each := tasks[id].bits_per_byte) is not None]
    return Average(
        strict=round(sum(weight * tasks[id].value for id, weight in weights.items()), 12),
        low=low,
        high=high,
        paper=round(sum(w * (tasks[id].paper_figure or 0) for id, w in paper.items()), 12) if paper else None,
        bits_per_byte=sum(bits) if len(bits) == len(weights) else None,
        tasks=[id for id in tasks if id in weights],
        missing=[id for id in expected if id not in tasks],
        partial=[id for id in tasks if id in weights and (tasks[id].partial or tasks[id].limited)],
        notes=notes,
    )


def paper_weights(ids: list[str], tasks: Scored) -> Weights:
    """No paper averages across benchmarks."""
    if len({tasks[id].benchmark for id in ids}) > 1:
        return {}
    scored = {id: tasks[id] for id in ids if tasks[id].paper_figure is not None}
    return benchmark_of(tasks[ids[0]]).weigh_paper(scored)
