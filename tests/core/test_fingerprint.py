import os

import pytest
import xxhash

from tests.support.corpus import write_files
from touchstone_core.store import fingerprint as module
from touchstone_core.store import listing
from touchstone_core.store.fingerprint import FileDigests, fingerprint, visible_files

NAMES = ["a/b.txt", "a.txt", "a-b/c", "a0", "B", '"引"', "😀", "\uff5e", os.fsdecode(b"\xb9\xab"), "z/y/x"]


@pytest.fixture
def read(monkeypatch):
    """The files whose content is read."""
    paths, real = [], module._content_digest
    monkeypatch.setattr(module, "_SETTLED_NANOSECONDS", -(10**9))
    monkeypatch.setattr(module, "_content_digest", lambda path: (paths.append(path), real(path))[1])
    return paths


@pytest.mark.parametrize("in_memory", [2, 100])
def test_a_folder_has_the_order_and_the_digest_of_a_listing_in_memory(monkeypatch, tmp_path, in_memory):
    monkeypatch.setattr(listing, "_SORTED_IN_MEMORY", in_memory)
    monkeypatch.setattr(module, "_FILES_AT_ONCE", 3)
    write_files(tmp_path, {name: os.fsencode(name) for name in [*NAMES, ".hidden/a"]})
    (tmp_path / "z/up").symlink_to("..")
    (tmp_path / "lost").symlink_to("nowhere")
    expected = {name: xxhash.xxh3_128_hexdigest(os.fsencode(name)) for name in NAMES} | {"lost": ""}
    assert visible_files(tmp_path) == sorted(tmp_path / name for name in expected)
    assert FileDigests().of_path(tmp_path) == fingerprint(expected)
    del expected["a/b.txt"]
    assert FileDigests().of_path(tmp_path, [tmp_path / "a"]) == fingerprint(expected)


def test_saved_digests_spare_all_but_changed_files(read, tmp_path):
    folder, cache = write_files(tmp_path / "in", {"a": "1", "b": "2"}), tmp_path / "a #1?" / "cache"

    def files_read():
        read.clear()
        digests = FileDigests(cache)
        digests.of_path(folder)
        digests.save()
        return len(read)

    assert [files_read(), files_read()] == [2, 0]
    (folder / "b").write_text("22")
    assert [files_read(), files_read()] == [1, 0]
    cache.write_bytes(b"damaged" * 1000)
    assert [files_read(), files_read()] == [2, 0]
