import os

import pytest

from tests.support.environment import RealData, need, shared_path
from touchstone_core.startup import spare_garbage_collection

spare_garbage_collection()
# Many small processes share the cores better than threads that spin while they wait.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENIZER_TEXT = [
    "Net profit rose 12.5% to EUR 3.4 million, and the central bank held interest rates steady.",
    "The sentiment is positive, negative or neutral. The answer is: yes, no, hawkish, dovish.",
    "净利润同比增长12.5%，央行宣布降息。答案：积极、中性、消极。",
]
_LONGEST_FILES = ("test_cluster.py", "test_run.py", "test_two_processes.py", "test_engine.py")


def pytest_collection_modifyitems(items):
    """A file that takes minutes must not start last, while the other worker has nothing left to do."""
    items.sort(key=lambda item: item.path.name not in _LONGEST_FILES)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data, read in place."""
    return RealData(shared_path())


@pytest.fixture(scope="session")
def make_tiny_model(tmp_path_factory):
    """Builds a random Qwen2 model with a ChatML tokenizer. Keywords are Qwen2Config's."""
    from touchstone_pipeline.stages.tiny_model import build_tiny_model

    def make(**config):
        folder = tmp_path_factory.mktemp("tiny-model")
        build_tiny_model(TOKENIZER_TEXT, folder, **{"vocab_size": 384, **config})
        return folder

    return make


@pytest.fixture(scope="session")
def tiny_model(make_tiny_model):
    return make_tiny_model()


@pytest.fixture(scope="session")
def real_model():
    from touchstone_core.errors import UserError
    from touchstone_core.models import locate_model

    try:
        return locate_model(REAL_MODEL)
    except UserError as error:
        return need(False, f"{REAL_MODEL} ({error})")
