import os
from typing import Annotated

import pytest

from touchstone_core.errors import UserError
from touchstone_core.overrides import apply_overrides, merged
from touchstone_core.settings import InputPath, Operational, Settings
from touchstone_core.store.fingerprint import FileDigests


class Inner(Settings):
    rate: float = 0.1
    workers: Annotated[int, Operational] = 1


class Outer(Settings):
    inner: Inner = Inner()
    named: dict[str, Inner] = {}
    files: list[InputPath] = []


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"iner": {}}, "unknown key 'iner'. Did you mean 'inner'"),
        ({"named": {"a": {"rat": 1}}}, "unknown key 'named.a.rat'. Did you mean 'rate'"),
        ({"inner": {"rate": "fast"}}, "'inner.rate' is 'fast'. Input should be a valid number"),
        ({"inner": {"rate": float("nan")}}, "finite"),
        ({"inner": 3}, "section of keys"),
    ],
)
def test_a_mistake_is_named(values, message):
    with pytest.raises(UserError, match=message):
        Outer.checked(values, "config")


def test_identity_holds_content_and_no_operational_key_or_default(tmp_path):
    (tmp_path / "a").write_text("text")
    settings = Outer(inner=Inner(workers=8), named={"x": Inner(rate=1, workers=2)}, files=[tmp_path / "a"])
    assert settings.identity(lambda path: path.read_text()) == {
        "named": {"x": {"rate": 1}},
        "files": ["text"],
    }
    assert list(settings.input_paths()) == [("files.0", tmp_path / "a")]


def test_a_digest_follows_content_even_when_size_and_time_are_kept(tmp_path):
    file, digests = tmp_path / "weights", FileDigests()
    file.write_text("one")
    before, times = digests.of_path(tmp_path), (file.stat().st_atime_ns, file.stat().st_mtime_ns)
    file.write_text("two")
    os.utime(file, ns=times)
    assert digests.of_path(tmp_path) != before
    file.write_text("one")
    assert digests.of_path(tmp_path) == before


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-5", 1e-5),
        ("null", None),
        ("false", False),
        ("[a, 2]", ["a", 2]),
        ("{en: 1}", {"en": 1}),
        ("/my data/#1: 报告", "/my data/#1: 报告"),
        ("24:00:00", "24:00:00"),
        ("001", "001"),
        ("a=b", "a=b"),
    ],
)
def test_a_set_value(text, value):
    assert apply_overrides({"a": {"c": 1}}, [f"a.b={text}"]) == {"a": {"b": value, "c": 1}}


def test_set_reaches_into_lists_and_refuses_what_it_cannot_do():
    assert apply_overrides({"a": ["x", "y"]}, ["a.1=z"]) == {"a": ["x", "z"]}
    for override in ("a.2=z", "a.0.b=z", "a", "a..b=1"):
        with pytest.raises(UserError):
            apply_overrides({"a": ["x", "y"]}, [override])


def test_sections_merge_and_lists_replace():
    base = {"a": {"x": 1, "y": [1, 2]}, "b": {"x": 1}}
    assert merged(base, {"a": {"y": [3]}, "b": None}) == {"a": {"x": 1, "y": [3]}, "b": None}
