"""What a report needs to read, and what it writes, shortens and leaves alone."""

import shutil

import pytest

from tests.support.reports import (
    label_results,
    words,
)
from touchstone_core.errors import UserError
from touchstone_eval.report import build
from touchstone_eval.report.build import write_report
from touchstone_eval.report.page import row_data

pytestmark = pytest.mark.usefixtures("draw_only_in_slow_tests")


def test_a_second_report_removes_its_own_stale_files_and_no_others(tmp_path):
    a, b = label_results(tmp_path / "a", "a", 20), label_results(tmp_path / "b", "b", 50)
    write_report([a, b], out := tmp_path / "paper")
    (out / "figures" / "architecture.svg").write_text("mine")
    write_report([a], out)
    assert not list(out.glob("*/differences.*"))
    assert (out / "figures" / "architecture.svg").read_text() == "mine"


def test_a_failure_leaves_the_earlier_report_whole(tmp_path, monkeypatch):
    a, b = label_results(tmp_path / "a", "a", 20), label_results(tmp_path / "b", "b", 50)
    write_report([a], out := tmp_path / "out")
    before = {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}
    monkeypatch.setattr(build, "render_page", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        write_report([b], out)
    assert {file: file.read_bytes() for file in out.rglob("*") if file.is_file()} == before


def test_missing_rows_cost_only_their_place_in_the_browser(tmp_path, capsys):
    shutil.rmtree(label_results(tmp_path, "m", 50) / "fpb")
    write_report([tmp_path], tmp_path)
    assert "The rows of fpb for m are missing" in words(tmp_path) and "fpb" in capsys.readouterr().err


def test_a_parent_folder_is_refused_with_the_cure(tmp_path):
    label_results(tmp_path / "a", "a", 20)
    with pytest.raises(UserError, match=f"Name the folders inside it, such as {tmp_path / 'a'}"):
        write_report([tmp_path], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_unscored_replies_are_refused_with_the_cure(tmp_path):
    (label_results(tmp_path, "a", 20) / "results.json").unlink()
    with pytest.raises(UserError, match="has replies and no scores"):
        write_report([tmp_path], tmp_path)


def test_only_the_longest_texts_lose_their_middles():
    texts = ["short", "a" * 1000, "start" + "b" * 9000 + "end"]
    assert row_data.within_budget(texts, 10_013) == texts
    short, middling, long = row_data.within_budget(texts, 3005)
    assert [short, middling] == texts[:2]
    assert long.startswith("start") and long.endswith("end") and "7,008 characters left out" in long
