"""The agent part: seven tasks whose replies a model judges."""

from typing import Any

from touchstone_eval.benchmarks.fineval.common import dataset, fineval_task
from touchstone_eval.benchmarks.fineval.rubrics import RUBRICS
from touchstone_eval.benchmarks.fineval.samples import sample_origins
from touchstone_eval.benchmarks.record import Asking, Dataset

_WRONG_TEXT_JUDGED = (
    "The published figure comes from judging the reference in place of the reply. Ours judges the reply."
)


def _dataset(name: str, title: str, instruction: str = "", rows: int = 27, **more: Any) -> Dataset:
    return dataset(
        fineval_task(
            "agent", name, title, "judged", "fineval judge", max_new_tokens=1024, rubric=RUBRICS[name], **more
        ),
        sample_origins,
        instruction=instruction,
        sizes={"eval": rows},
        asking=Asking(zero_shot=True),
    )


DATASETS = [
    _dataset("fincot", "Reasoning", "请分步解答下面的问题，给每一步编号，并在最后给出数值答案。"),
    _dataset("finrag", "Retrieval-augmented answering"),
    _dataset("fintask", "Task planning", "请以金融专家的身份，把下面的任务分解为可以执行的步骤。", rows=14),
    _dataset("findiag", "Multi-turn dialogue", not_comparable=_WRONG_TEXT_JUDGED),
    _dataset("findoc", "Multi-document answering"),
    _dataset("apiutil", "API use"),
    _dataset("apifind", "API retrieval"),
]
