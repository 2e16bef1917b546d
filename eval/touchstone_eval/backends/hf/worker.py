"""A transformers replica inside a worker process."""

from collections.abc import Callable, Iterator
from typing import Any

from touchstone_eval.backends.local.engine import Continuation, EngineSpec, Generation
from touchstone_eval.prompts.question import Sampling


def start(spec: dict[str, Any]) -> Callable[[str, list[Any]], Iterator[dict[int, Any]]]:
    from touchstone_eval.backends.hf.engine import TransformersEngine

    engine = TransformersEngine(EngineSpec(**spec))

    def run(method: str, jobs: list[Any]) -> Iterator[dict[int, Any]]:
        if method == "score":
            return engine.score([Continuation(*job) for job in jobs])
        return engine.generate(
            [Generation(ids, limit, stops, drawn and Sampling(*drawn)) for ids, limit, stops, drawn in jobs]
        )

    return run
