"""Ways to weigh the tasks of an average. The weights sum to 1."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from touchstone_eval.results import TaskResult

Weights = dict[str, float]
Scored = Mapping[str, "TaskResult"]
Weigh = Callable[[Scored], Weights]


def mix(parts: Iterable[tuple[float, Weights]]) -> Weights:
    """The parts that are not empty, each in proportion to its size."""
    present = [(size, weights) for size, weights in parts if weights]
    total = sum(size for size, _ in present)
    return {id: size / total * weight for size, weights in present for id, weight in weights.items()}


def equally(tasks: Scored) -> Weights:
    return {id: 1 / len(tasks) for id in tasks}


def by_language_and_type(tasks: Scored) -> Weights:
    """Languages count alike, and within a language so do the task types."""
    languages = _classes(tasks, lambda task: task.language)
    return mix(
        (1, mix((1, equally(type)) for type in _classes(language, lambda task: task.type)))
        for language in languages
    )


def _classes(tasks: Scored, key: Callable[["TaskResult"], Hashable]) -> Iterable[Scored]:
    classes: dict[Hashable, dict[str, TaskResult]] = defaultdict(dict)
    for id, task in tasks.items():
        classes[key(task)][id] = task
    return classes.values()
