import pytest

from tests.support.api_server import api_server
from touchstone_core.formats.rows import DatasetCard, Row, write_dataset
from touchstone_eval import evaluate
from touchstone_eval.backends.api import client
from touchstone_eval.benchmarks import TASKS

SENTIMENTS = ("positive", "negative", "neutral")


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "results"


@pytest.fixture
def write_task(data):
    def write(task, **splits):
        counts = {split: len(rows) for split, rows in splits.items()}
        write_dataset(data / task, DatasetCard(task=task, language=TASKS[task].language, rows=counts), splits)

    return write


@pytest.fixture
def sentiment_rows():
    """Each input ends in its gold label, so that a server can be right."""

    def make(split, count):
        return [
            Row(
                id=f"{split}-{number}",
                instruction="What is the sentiment?",
                input=f"Profit {split} {number} is {SENTIMENTS[number % 3]}",
                output=SENTIMENTS[number % 3],
            )
            for number in range(count)
        ]

    return make


@pytest.fixture
def fpb(write_task, sentiment_rows):
    splits = {"eval": 12, "train": 6, "validation": 3}
    write_task("fpb", **{split: sentiment_rows(split, count) for split, count in splits.items()})


@pytest.fixture
def server(monkeypatch):
    """Answers with the prompt's last word until a test sets `respond`."""
    monkeypatch.setattr(client, "FIRST_WAIT_SECONDS", 0.001)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with api_server(lambda request: request.text.split()[-1]) as running:
        yield running


@pytest.fixture
def ask(server, data, out):
    """`evaluate` through the server, whose `requests` then holds this call's only."""

    def run(tasks="fpb", model="served", api=(), **settings):
        server.requests.clear()
        return evaluate(
            model, tasks, data=data, out=out, backend="api", api={"url": server.url, **dict(api)}, **settings
        )

    return run


@pytest.fixture(scope="session")
def lively_model(make_tiny_model):
    """With weights this wide, different prompts get different replies."""
    return make_tiny_model(initializer_range=0.3)
