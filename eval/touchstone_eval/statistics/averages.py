"""Averages over tasks. Each is a weighted sum, so scoring and comparing share one definition."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from touchstone_eval.benchmarks import PART_SIZES, SUITES, TASK_TYPES, TASKS
from touchstone_eval.benchmarks.fineval import ACADEMIC_SUBJECTS
from touchstone_eval.results import Average, TaskResult
from touchstone_eval.statistics.bootstrap import interval_of_sum

Weights = dict[str, float]
Tasks = Mapping[str, TaskResult]

# The paper's chain-of-thought tables average industry without these.
_NO_CHAIN_OF_THOUGHT = ("fineval/industry/finfetext", "fineval/industry/finsales")


def _members() -> dict[str, list[str]]:
    """The built-in tasks that each named average is meant to cover."""
    members = {name: SUITES[name] for name in ("touchstone", "en", "zh")}
    for type in TASK_TYPES:
        members[type] = [id for id in SUITES["touchstone"] if TASKS[id].type == type]
        members |= {
            f"{code}/{type}": [id for id in SUITES[code] if id in members[type]] for code in ("en", "zh")
        }
    members["fineval"] = SUITES["fineval"]
    members["fineval without agent"] = [id for id in SUITES["fineval"] if id not in SUITES["fineval/agent"]]
    members |= {f"fineval/{part}": SUITES[f"fineval/{part}"] for part in PART_SIZES}
    for group, subjects in ACADEMIC_SUBJECTS.items():
        members[f"fineval/academic/{group}"] = [f"fineval/academic/{subject}" for subject in subjects]
    return members


_MEMBERS = _members()


def _mix(parts: Iterable[tuple[float, Weights]]) -> Weights:
    present = [(size, weights) for size, weights in parts if weights]
    total = sum(size for size, _ in present)
    return {id: size / total * weight for size, weights in present for id, weight in weights.items()}


def _nested_mean(ids: Sequence[str], *levels: Callable[[str], Hashable]) -> Weights:
    if not levels:
        return dict.fromkeys(ids, 1 / len(ids)) if ids else {}
    classes = defaultdict(list)
    for id in ids:
        classes[levels[0](id)].append(id)
    return _mix((1, _nested_mean(members, *levels[1:])) for members in classes.values())


def by_part_size(parts: Mapping[str, Weights]) -> Weights:
    """FinEval's weighted average, over the parts that are there."""
    return _mix((PART_SIZES[part], weights) for part, weights in parts.items())


def _fineval(ids: Sequence[str], tasks: Tasks) -> Weights:
    parts = {}
    for part in PART_SIZES:
        members = [id for id in ids if id.startswith(f"fineval/{part}/")]
        # The authors pool the academic items, and give every task of the other parts the same weight.
        parts[part] = _mix((tasks[id].n if part == "academic" else 1, {id: 1.0}) for id in members)
    return by_part_size(parts)


def strict_weights(tasks: Tasks) -> dict[str, Weights]:
    """Each average that has a scored task, as the weight of each task in it."""

    def weigh(ids: Sequence[str]) -> Weights:
        if ids and tasks[ids[0]].benchmark == "fineval":
            return _fineval(ids, tasks)
        return _nested_mean(ids, lambda id: tasks[id].language, lambda id: tasks[id].type)

    own = [id for id in tasks if id not in TASKS]
    named = {name: weigh([id for id in ids if id in tasks]) for name, ids in _MEMBERS.items()}
    named["own"] = _nested_mean(own, lambda id: tasks[id].language, lambda id: tasks[id].type)
    overall = _mix((1, named[benchmark]) for benchmark in ("touchstone", "fineval", "own"))
    return {name: weights for name, weights in {"overall": overall, **named}.items() if weights}


def averages(tasks: Tasks) -> dict[str, Average]:
    weights = strict_weights(tasks)
    benchmarks = [name for name in ("touchstone", "fineval") if name in weights]
    expected = {**_MEMBERS, "overall": [id for name in benchmarks for id in _MEMBERS[name]]}
    return {name: _average(weighted, expected.get(name, []), tasks) for name, weighted in weights.items()}


def _average(weights: Weights, expected: list[str], tasks: Tasks) -> Average:
    low, high = interval_of_sum(
        [(weight, tasks[id].value, tasks[id].interval) for id, weight in weights.items()]
    )
    paper = _paper_weights(list(weights), tasks)
    unlike = [id for id in paper if tasks[id].not_comparable]
    left_out = [id for id in weights if id not in paper] if paper else []
    notes = (
        [f"The paper figure cannot stand beside the published one, because of {', '.join(unlike)}."]
        if unlike
        else []
    )
    notes += [f"The paper figure leaves out {', '.join(left_out)}."] if left_out else []
    return Average(
        strict=round(sum(weight * tasks[id].value for id, weight in weights.items()), 12),
        low=low,
        high=high,
        paper=round(sum(w * (tasks[id].paper_figure or 0) for id, w in paper.items()), 12) if paper else None,
        tasks=[id for id in tasks if id in weights],
        missing=[id for id in expected if id not in tasks],
        partial=[id for id in tasks if id in weights and (tasks[id].partial or tasks[id].limited)],
        notes=notes,
    )


def _paper_weights(ids: list[str], tasks: Tasks) -> Weights:
    """Golden Touchstone's authors take the plain mean of datasets. No paper averages across benchmarks."""
    benchmarks = {tasks[id].benchmark for id in ids}
    ids = [id for id in ids if tasks[id].paper_figure is not None]
    if benchmarks == {"fineval"}:
        dropped = [
            id for id in ids if id in _NO_CHAIN_OF_THOUGHT and tasks[id].settings.get("chain_of_thought")
        ]
        return _fineval([id for id in ids if id not in dropped], tasks)
    return _nested_mean(ids) if benchmarks == {"touchstone"} else {}
