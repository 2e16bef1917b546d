"""A transformers replica inside a worker process."""

from collections.abc import Callable, Iterator
from typing import Any, assert_never

from touchstone_eval.backends.local.engine import Continuation, EngineSpec, Generation, Method
from touchstone_eval.prompts.question import Sampling


def start(spec: dict[str, Any]) -> Callable[[Method, list[Any]], Iterator[dict[int, Any]]]:
    from touchstone_eval.backends.hf.engine import TransformersEngine

    engine = TransformersEngine(EngineSpec(**spec))

    def run(method: Method, jobs: list[Any]) -> Iterator[dict[int, Any]]:
        match method:
            case "score":
                return engine.score([Continuation(*job) for job in jobs])
            case "generate":
                return engine.generate(
                    [
                        Generation(ids, limit, stops, drawn and Sampling(*drawn))
                        for ids, limit, stops, drawn in jobs
                    ]
                )
            case _:
                assert_never(method)

    return run
