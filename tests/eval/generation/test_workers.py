"""Transformers replicas in other processes."""

import psutil
import pytest

from touchstone_core.errors import StageFailed
from touchstone_eval.backends.local.engine import Continuation, EngineSpec, Generation
from touchstone_eval.prompts.question import Sampling

pytestmark = pytest.mark.slow


def test_replicas_share_the_jobs_give_one_engines_results_and_end(lively_model, tmp_path):
    from touchstone_eval.backends.hf.engine import TransformersEngine
    from touchstone_eval.backends.hf.model import replicas

    def merged(steps):
        return {index: result for step in steps for index, result in step.items()}

    folder = str(lively_model)
    spec = EngineSpec(weights=folder, tokenizer=folder, dtype="float32", stop_ids=[0], context_tokens=64)
    jobs = [Generation([90 - n, 7, 8 + n], 4, (), Sampling(1, 0.9, n) if n % 2 else None) for n in range(9)]
    scored = [Continuation(job.ids, 1) for job in jobs]
    alone, before = TransformersEngine(spec), set(psutil.Process().children())
    with replicas(["", ""], spec, tmp_path) as pool:
        assert merged(pool.generate(jobs)) == merged(alone.generate(jobs))
        assert merged(pool.score(scored)) == pytest.approx(merged(alone.score(scored)), rel=1e-4)
        started = set(psutil.Process().children()) - before
        assert len(started) == 2
        started.pop().kill()
        with pytest.raises(StageFailed, match="a worker was killed"):
            list(pool.generate(jobs))
    assert not started.pop().is_running()
