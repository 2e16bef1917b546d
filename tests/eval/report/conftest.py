import pytest

from touchstone_eval.report import build
from touchstone_eval.report.charts import Drawn


@pytest.fixture
def draw_only_in_slow_tests(request, monkeypatch):
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(build, "draw", lambda chart, names: Drawn(b"", b"", {}))
