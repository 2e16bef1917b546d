"""FinEval: 62 Chinese tasks in four parts."""

from collections.abc import Mapping

from touchstone_eval.benchmarks.fineval import academic, agent, industry, security
from touchstone_eval.benchmarks.record import Asking, Benchmark, deferred
from touchstone_eval.benchmarks.weights import Scored, Weights, mix

# The paper weights its average by each part's full number of questions, not by the rows it scored.
PART_SIZES = {"academic": 4661, "industry": 1434, "security": 1640, "agent": 616}
ACADEMIC_SUBJECTS = academic.GROUPS
_DATASETS = [*academic.DATASETS, *industry.DATASETS, *security.DATASETS, *agent.DATASETS]
_PARTS = {part: [d.task.id for d in _DATASETS if d.task.type == f"fineval {part}"] for part in PART_SIZES}
_SUITES = {f"fineval/{part}": ids for part, ids in _PARTS.items()}


def by_part_size(parts: Mapping[str, Weights]) -> Weights:
    """FinEval's weighted average, over the parts that are there."""
    return mix((PART_SIZES[part], weights) for part, weights in parts.items())


def _weigh(tasks: Scored) -> Weights:
    """The authors pool the academic items, and give every task of the other parts the same weight."""
    return by_part_size(
        {
            part: mix((tasks[id].n if part == "academic" else 1, {id: 1.0}) for id in ids if id in tasks)
            for part, ids in _PARTS.items()
        }
    )


def _weigh_paper(tasks: Scored) -> Weights:
    reasoned = {id for id, task in tasks.items() if task.settings.get("chain_of_thought")}
    dropped = reasoned.intersection(industry.NO_CHAIN_OF_THOUGHT)
    return _weigh({id: task for id, task in tasks.items() if id not in dropped})


BENCHMARK = Benchmark(
    name="fineval",
    title="FinEval",
    datasets=_DATASETS,
    counts_in_overall=True,
    suites=_SUITES,
    averages={
        "fineval without agent": [*_PARTS["academic"], *_PARTS["industry"], *_PARTS["security"]],
        **_SUITES,
        **{
            f"fineval/academic/{group}": [f"fineval/academic/{subject}" for subject in subjects]
            for group, subjects in academic.GROUPS.items()
        },
    },
    weigh=_weigh,
    weigh_paper=_weigh_paper,
    asking=Asking(shots_in_order=True),
    parts={f"fineval/{part}": f"FinEval {part}" for part in PART_SIZES},
    report_section=deferred("fineval.report:fineval_section"),
    published_tables=deferred("fineval.report:published_tables"),
)
