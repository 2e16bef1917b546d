"""Which model is best, on the tasks that the models share, and whether its lead is real."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from touchstone_eval.report.contrasts import compare_models
from touchstone_eval.report.scores import leading_average
from touchstone_eval.report.sources import ScoredModel
from touchstone_eval.results import Protocol
from touchstone_eval.statistics import Comparison, Difference
from touchstone_eval.statistics.paired import SIGNIFICANCE


@dataclass(frozen=True)
class Ranking:
    tasks: list[str]
    # Best first, by the strict average of `tasks`.
    models: list[ScoredModel]
    # The others, each with the reason.
    unranked: dict[ScoredModel, str]


@dataclass(frozen=True)
class Lead:
    """The highest score against the others."""

    # Against the next best, or the reason why the two cannot be compared.
    over_next: Comparison | str
    # The first model that the best is not clearly above. None if the lead is real.
    rival: ScoredModel | None
    # The largest p-value against any other model: the best must beat each of them.
    p: float


def rankings(models: Sequence[ScoredModel]) -> list[Ranking]:
    """As many models as share a task; then, while that gives more tasks, without the least complete ones."""
    scored = [model for model in models if model.results.tasks]
    versions = Counter(model.results.scorer_version for model in scored)
    version = max(versions, key=lambda each: (versions[each], each), default=0)
    unranked = {model: "it has no score" for model in models if model not in scored}
    members: list[ScoredModel] = []
    by_tasks: dict[tuple[str, ...], list[ScoredModel]] = {}
    shared: tuple[str, ...] = ()
    for model in sorted(scored, key=lambda model: -len(model.results.tasks)):
        common = tuple(id for id in shared or model.results.tasks if id in model.results.tasks)
        if model.results.scorer_version != version:
            unranked[model] = f"it has scorer version {model.results.scorer_version}, not {version}"
        elif not common:
            unranked[model] = "it has none of the tasks that the others share"
        else:
            shared, members = common, [*members, model]
            view = model.on(shared)
            by_tasks[tuple(view.results.averages[leading_average(view)].tasks)] = members
    found = [
        Ranking(list(tasks), _best_first([m for m in models if m in ranked], tasks), {})
        for tasks, ranked in reversed(by_tasks.items())
        if len(ranked) > 1 or ranked == members
    ]
    return [Ranking(found[0].tasks, found[0].models, unranked), *found[1:]] if found else []


def _best_first(models: list[ScoredModel], tasks: Sequence[str]) -> list[ScoredModel]:
    return sorted(models, key=lambda model: -leading_score(model.on(tasks)))


def leading_score(model: ScoredModel) -> float:
    return model.results.averages[leading_average(model)].strict


def lead(
    best_first: Sequence[ScoredModel],
    tasks: Sequence[str],
    protocol: Protocol = "strict",
    metric: str | None = None,
) -> Lead:
    """In the average of `tasks`, or in one task's `metric`. It stops at the first model that is too close."""
    best, *others = best_first
    outcomes, largest = [], 0.0
    for other in others:
        outcomes.append(outcome := compare_models([other], [best], tasks, protocol, metric))
        difference = _difference(outcome, tasks, metric)
        # A weaker model that ran on fewer rows need only be clearly behind on those.
        unlike = other is others[0] and not isinstance(outcome, str) and bool(outcome.warnings)
        if difference is None or difference.delta <= 0 or difference.p >= SIGNIFICANCE or unlike:
            return Lead(outcomes[0], other, 1.0)
        largest = max(largest, difference.p)
    return Lead(outcomes[0], None, largest)


def _difference(outcome: Comparison | str, tasks: Sequence[str], metric: str | None) -> Difference | None:
    if isinstance(outcome, str) or outcome.tasks.keys() != set(tasks):
        return None
    return outcome.tasks[tasks[0]] if metric else outcome.leading
