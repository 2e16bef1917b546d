import os
import subprocess
import sys
import warnings

import matplotlib
import pytest

from tests.support.environment import need
from touchstone_eval.report import charts
from touchstone_eval.report.blocks import Chart


def titled(text):
    return Chart("chart", "", (2, 1), lambda figure, label: figure.add_subplot().set_title(label(text)))


@pytest.fixture(autouse=True)
def a_missing_glyph_is_an_error():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        yield


def test_without_a_chinese_font_the_svg_keeps_the_text_and_the_png_gets_a_key(monkeypatch):
    monkeypatch.setattr(charts, "installed_fonts", lambda: (["DejaVu Sans"], frozenset(range(128))))
    drawn = charts.draw(titled("中文模型"))
    assert ">中文模型</text>" in drawn.svg.decode()
    assert drawn.stand_ins == {"中文模型": "[1]"}
    assert drawn.png == charts.draw(titled("[1]")).png


def test_with_a_chinese_font_both_draw_it():
    need(ord("中") in charts.installed_fonts()[1], "a Chinese font")
    drawn = charts.draw(titled("中文"))
    assert not drawn.stand_ins and b"<text" not in drawn.svg
    # Boxes would look alike.
    assert drawn.png != charts.draw(titled("模型")).png


@pytest.mark.slow
def test_a_font_installed_after_matplotlib_cached_its_list_is_found(tmp_path):
    need(ord("中") in charts.installed_fonts()[1], "a Chinese font")
    ask = f"from {charts.__name__} import installed_fonts; print({ord('中')} in installed_fonts()[1])"

    def finds_chinese(**variables):
        environment = {**os.environ, "MPLCONFIGDIR": str(tmp_path), **variables}
        return subprocess.check_output([sys.executable, "-c", ask], env=environment, text=True).strip()

    assert finds_chinese(MPL_IGNORE_SYSTEM_FONTS="1") == "False"
    assert list(tmp_path.glob("fontlist*.json"))
    assert finds_chinese() == "True"


def test_names_are_neither_mathematics_nor_tex():
    with matplotlib.rc_context({"text.usetex": True}):
        drawn = charts.draw(titled("$\\nosuch{$ --> <b>\x00"))
    assert drawn.png.startswith(b"\x89PNG") and b"<b>" not in drawn.svg
