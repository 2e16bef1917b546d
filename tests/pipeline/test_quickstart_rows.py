import gzip
import json

from tests.support.toy_rows import ROWS, toy_files
from touchstone_pipeline.packaged import TOY


def test_the_packaged_rows_are_those_of_the_generator():
    files = {file.relative_to(TOY).as_posix(): file.read_bytes() for file in TOY.rglob("*.*")}
    texts = {
        name: (gzip.decompress(data) if name.endswith(".gz") else data).decode()
        for name, data in files.items()
    }
    assert texts == toy_files(), "run `python -m tests.support.toy_rows`"


def test_no_text_occurs_twice_in_a_task():
    for folder in filter(lambda path: path.is_dir(), TOY.iterdir()):
        lines = (
            line for file in folder.iterdir() for line in gzip.decompress(file.read_bytes()).splitlines()
        )
        assert len({json.loads(line)["input"] for line in lines}) == sum(ROWS.values()), folder.name
