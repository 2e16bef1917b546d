"""A whole benchmark in one file. A test copies it into the package and adds its line to the table."""

from touchstone_core.reading import read_records
from touchstone_eval.benchmarks.record import Asking, Benchmark, Dataset
from touchstone_eval.importer.origin import Draft, file_origins
from touchstone_eval.task import Task


def _read(path, _):
    for number, record in enumerate(read_records(path, ["thing", "colour"])):
        yield Draft(number, record.text("thing"), record.text("colour"), record.where)


def _find(dataset, raw):
    return file_origins(raw / dataset.task.id, {"train": "shots.csv", "eval": "test.csv"}, _read)


def _colours(id, rows):
    task = Task(
        id=id,
        title=id.capitalize(),
        language="en",
        type="colours",
        kind="label",
        labels=["red", "green"],
        metric="accuracy",
    )
    return Dataset(task=task, find=_find, instruction="Name its colour.", sizes={"eval": rows})


BENCHMARK = Benchmark(
    name="garden",
    title="The Garden",
    datasets=[_colours("fruit", 4), _colours("leaves", 3)],
    counts_in_overall=False,
    asking=Asking(shots_in_order=True),
)
