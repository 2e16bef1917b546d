import json
import shlex

import pytest

from touchstone_core.errors import UserError, require_extra


@pytest.mark.parametrize(
    ("origin", "arguments"),
    [
        ({"url": "file:///my%20clone", "dir_info": {"editable": True}}, ["-e", "/my clone[hub]"]),
        ({"url": "file:///clone", "dir_info": {}}, ["/clone[hub]"]),
        ({"url": "file:///a.whl", "archive_info": {}}, ["touchstone-gpt[hub] @ file:///a.whl"]),
        (
            {"url": "https://example.org/a.git", "vcs_info": {"vcs": "git", "commit_id": "12ab"}},
            ["touchstone-gpt[hub] @ git+https://example.org/a.git@12ab"],
        ),
        (None, ["touchstone-gpt[hub]==7.1"]),
    ],
)
def test_a_missing_extra_is_to_come_from_where_the_package_did(tmp_path, monkeypatch, origin, arguments):
    record = tmp_path / "touchstone_gpt-7.1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: touchstone-gpt\nVersion: 7.1\n")
    if origin:
        (record / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError) as refusal:
        require_extra("hub", "This", "no_such_module")
    assert shlex.split(str(refusal.value).split("`")[1]) == ["pip", "install", *arguments]
