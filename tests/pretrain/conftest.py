import shutil
from importlib.util import find_spec

import pytest

from tests.support.environment import need
from tests.support.pretraining import changed, documents, train, write_blend
from touchstone_core.training.checkpoints import complete_checkpoints
from touchstone_pretrain.job import PretrainJob
from touchstone_pretrain.settings import PretrainSettings


@pytest.fixture(scope="session")
def make_base(tmp_path_factory):
    """Four heads in two groups, biases that are not zero, a rotary base of a million, and 260 rows."""
    need(find_spec("megatron"), "the train extra")
    from touchstone_pretrain.check.random_inputs import TINY_SHAPE, write_random_model

    def make(config=None, **dimensions):
        folder = tmp_path_factory.mktemp("base")
        write_random_model(folder, TINY_SHAPE.model_copy(update=dimensions), **config or {})
        return folder

    return make


@pytest.fixture(scope="session")
def blend(make_base, tmp_path_factory):
    parts = {
        "filings": (
            0.75,
            [documents([5, 70, 9, 33], 1), documents([2, 41, 17], 2)],
            [documents([50, 31], 3)],
        ),
        "news": (0.25, [documents([12, 25, 7], 4)], [documents([9], 5)]),
        "general": (0.0, [], [documents([20], 6), documents([26], 7)]),
    }
    return write_blend(tmp_path_factory.mktemp("blend"), parts)


@pytest.fixture(scope="session")
def make_job(make_base, blend, tmp_path_factory):
    # The tied model has a number of rows that two ranks cannot share without padding.
    bases = {"untied": make_base(), "tied": make_base(tie_word_embeddings=True, vocab_size=259)}
    bases["qwen3"] = make_base(model_type="qwen3", head_dim=16, tie_word_embeddings=True)
    # Of its four frequencies, the first is kept, the second blended, and the others slowed down.
    scaling = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.5, "high_freq_factor": 3.0}
    rope = {"rope_theta": 100.0, "rope_scaling": scaling | {"original_max_position_embeddings": 48}}
    bases["llama"] = make_base(rope, model_type="llama")

    def make(kind="untied", **overrides):
        settings = PretrainSettings(
            sequence_length=32,
            global_batch_size=4,
            steps=8,
            learning_rate=3e-3,
            warmup_ratio=0.25,
            precision="fp32",
            save_every=4,
        )
        job = PretrainJob(
            settings=settings, base=bases[kind], blend=blend, out=tmp_path_factory.mktemp("run"), seed=1
        )
        return changed(job, **overrides)

    return make


@pytest.fixture(scope="session")
def trained(make_job):
    """A finished run, shared between tests: copy it before changing it."""
    runs = {}

    def get(kind="untied", processes=1, **overrides):
        key = (kind, processes, *sorted(overrides.items()))
        if key not in runs:
            runs[key] = train(make_job(kind, **overrides), processes)
        return runs[key]

    return get


@pytest.fixture
def copy_run(tmp_path_factory):
    """A run in another folder, as if it had been killed after saving the step `until`."""

    def copy(job, until=8, **overrides):
        out = shutil.copytree(job.out, tmp_path_factory.mktemp("copy") / "run")
        for checkpoint in complete_checkpoints(out):
            if checkpoint.step > until:
                shutil.rmtree(checkpoint.folder)
        return changed(job, out, **overrides)

    return copy
