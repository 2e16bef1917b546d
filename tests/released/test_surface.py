import pytest

from tests.released.surface import released, surface

pytestmark = pytest.mark.slow


def test_every_released_command_flag_key_default_and_name_is_still_there():
    assert sorted(released() - surface()) == []


def test_what_is_new_has_been_recorded():
    assert sorted(surface() - released()) == [], "run: python -m tests.released.surface"
