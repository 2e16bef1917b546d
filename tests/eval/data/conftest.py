import json

import pytest


@pytest.fixture
def raw(tmp_path):
    (tmp_path / "raw").mkdir()
    return tmp_path / "raw"


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def put(raw):
    """Writes a file under RAW: text as it is, and anything else as JSON or JSON Lines."""

    def write(name, content):
        path = raw / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str):
            values = content if name.endswith(".jsonl") else [content]
            content = "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)
        path.write_text(content)
        return path

    return write
