import pytest

from touchstone_eval.programs import sandbox


@pytest.fixture
def short_limit(monkeypatch):
    """Endless loops end sooner. Nothing that ran under this limit stays cached."""
    monkeypatch.setattr(sandbox, "CPU_SECONDS", 0.3)
    yield
    sandbox.run_program.cache_clear()
