"""`data fetch` against a server on the loopback interface. No real source is ever contacted."""

import csv
import hashlib
import io
import json
import os
import shutil
import socket
import struct
import subprocess
import threading
import zipfile
import zlib
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from types import SimpleNamespace
from urllib.parse import unquote

import pytest

from tests.support.environment import need, touchstone
from touchstone_core import download
from touchstone_core.errors import UserError
from touchstone_core.formats.rows import load_rows
from touchstone_eval.benchmarks import TASKS
from touchstone_eval.fetch.fetcher import fetch_data, select_sources
from touchstone_eval.fetch.sources import DatasetSource, HubSplit, Pin
from touchstone_eval.importer.stage import available_tasks, import_data

pytestmark = pytest.mark.slow
BODY = bytes(range(256)) * 400
CUT = 2**14


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(self.path).removeprefix("/")
        self.server.requests.append((path, self.headers.get("Range")))
        fault = self.server.faults.pop(0) if self.server.faults else None
        body = self.server.files.get(path)
        start = 0 if fault == "no ranges" else int(self.headers.get("Range", "bytes=0-")[6:-1])
        if isinstance(fault, int) or body is None or start >= len(body):
            self.send_response(fault or (self.server.absent if body is None else 416))
            self.send_header("Retry-After", "7" if fault == 429 else "0")
            self.send_header("X-Error-Code", self.server.error_code)
            self.send_header("Content-Length", "0")
            self.end_headers()
            return
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.send_header("Content-Length", str(len(body) - start))
        self.end_headers()
        self.wfile.write(body[start : start + CUT if fault == "cut" else None])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults, server.requests, server.absent = {}, [], [], 404
        server.error_code = ""
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    waited = []
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=waited.append))
    return waited


def sha256(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def served(server, name="a.csv", content=BODY):
    server.files[f"o/r/c/{name}"] = content
    return Pin(f"fpb/{name}", "o/r", "c", name, sha256(content))


def fetch(raw, server, *pins):
    return fetch_data(raw, [DatasetSource("fpb", "Credit", "CC0", pins)], server.url + "/")["datasets"]["fpb"]


@pytest.fixture
def unpacker():
    need(any(map(shutil.which, ["unrar", "7zz", "bsdtar"])), "unrar, 7zz or bsdtar")


def rar(members):
    """An uncompressed RAR 4 archive. No free program writes the format."""

    def block(kind, flags, fields):
        header = struct.pack("<BHH", kind, flags, len(fields) + 7) + fields
        return struct.pack("<H", zlib.crc32(header) & 0xFFFF) + header

    archive = b"Rar!\x1a\x07\x00" + block(0x73, 0, bytes(6))
    for name, content in members.items():
        size, checksum = len(content), zlib.crc32(content)
        fields = struct.pack("<IIBIIBBHI", size, size, 2, checksum, 0x50210000, 20, 0x30, len(name), 0x20)
        archive += block(0x74, 0x8000, fields + name.replace("/", "\\").encode()) + content
    return archive + block(0x7B, 0, b"")


def test_a_file_is_fetched_once_and_its_licence_shown(raw, server, capsys):
    pin = served(server)
    assert [fetch(raw, server, pin)["state"] for _ in range(2)] == ["fetched", "fetched"]
    assert (raw / "fpb/a.csv").read_bytes() == BODY
    assert len(server.requests) == 1
    assert "Licence: CC0" in capsys.readouterr().err


def test_a_broken_transfer_resumes_within_a_run_and_in_the_next(raw, server):
    pin = served(server)
    server.faults = ["cut"] * download.ATTEMPTS
    assert fetch(raw, server, pin)["state"] == "failed"
    assert not (raw / "fpb/a.csv").exists()
    assert fetch(raw, server, pin)["state"] == "fetched"
    assert [start for _, start in server.requests] == [None, *(f"bytes={n * CUT}-" for n in range(1, 5))]
    assert (raw / "fpb/a.csv").read_bytes() == BODY


@pytest.mark.parametrize("faults", [["cut", "no ranges"], ["cut", 416], [500, 503, 408]])
def test_passing_faults_end_in_the_right_file(raw, server, faults):
    server.faults = list(faults)
    assert fetch(raw, server, served(server))["state"] == "fetched"
    assert (raw / "fpb/a.csv").read_bytes() == BODY


def test_waits_double_and_honour_retry_after(raw, server, waits):
    server.faults = [503, 503, 429]
    fetch(raw, server, served(server))
    assert waits == [2, 7]


def test_a_resumed_file_that_began_wrongly_is_fetched_afresh(raw, server):
    pin = served(server)
    server.files[pin.address], server.faults = BODY[::-1], ["cut"] * download.ATTEMPTS
    fetch(raw, server, pin)
    server.files[pin.address] = BODY
    assert fetch(raw, server, pin)["state"] == "fetched"
    assert (raw / "fpb/a.csv").read_bytes() == BODY


def test_failures_say_where_to_get_the_file_and_stop_nothing_else(raw, server):
    altered, absent, good = (served(server, name) for name in ("altered.csv", "absent.csv", "good.csv"))
    server.files[altered.address] = BODY[:-1]
    del server.files[absent.address]
    first, second = fetch(raw, server, altered, absent, good)["to_do"]
    assert "checksum" in first and "404" in second
    assert "https://github.com/o/r/blob/c/absent.csv" in second and str(raw / "fpb/absent.csv") in second
    assert [path.name for path in (raw / "fpb").iterdir()] == ["good.csv"]


def test_a_server_that_is_down_is_waited_for_once(raw, waits):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = fetch_data(
            raw, select_sources(["cfa,fpb,ner"]), f"http://127.0.0.1:{unused.getsockname()[1]}"
        )
    assert {entry["state"] for entry in result["datasets"].values()} == {"failed"}
    assert len(result["datasets"]["cfa"]["to_do"]) == 60
    assert waits == [2, 4]


def test_a_file_that_the_user_changed_is_kept(raw, server, put):
    put("fpb/a.csv", "mine")
    fetch(raw, server, served(server))
    assert (raw / "fpb/a.csv.bak").read_text() == "mine"
    assert (raw / "fpb/a.csv").read_bytes() == BODY


def test_a_zip_is_checked_by_gits_own_hash_and_only_named_members_come_out(raw, server):
    need(shutil.which("git"), "git")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("data/dev.json", "data/x_dev.json", "__MACOSX/data/._dev.json", "../outside.json"):
            archive.writestr(name, name)
    server.files["o/r/c/data.zip"] = buffer.getvalue()
    blob = (
        subprocess.check_output(["git", "hash-object", "--stdin"], input=buffer.getvalue()).decode().strip()
    )
    assert (
        fetch(raw, server, Pin("fpb/dev.json", "o/r", "c", "data.zip", f"git:{blob}", "dev.json"))["to_do"]
        == []
    )
    assert (raw / "fpb/dev.json").read_text() == "data/dev.json"
    assert sorted(path.name for path in raw.parent.rglob("*.json")) == ["dev.json"]


ARCHIVE = rar({"x/a.csv": BODY})
MEMBER = Pin("fpb/a.csv", "o/r", "c", "v2/a.rar", sha256(ARCHIVE), "x/a.csv", sha256(BODY))


@pytest.mark.parametrize("wrong", [b"<html>Sign in</html>", rar({"x/a.csv": b"altered"})])
def test_a_wrong_archive_is_refused_and_fetched_again(raw, server, unpacker, wrong):
    server.files[MEMBER.address] = wrong
    assert fetch(raw, server, MEMBER)["state"] == "failed"
    assert not (raw / "fpb").exists()
    server.files[MEMBER.address] = ARCHIVE
    assert fetch(raw, server, MEMBER)["state"] == "fetched"


def test_a_program_that_prints_a_banner_is_passed_over(raw, server, tmp_path, monkeypatch):
    """As Debian's unrar-free does."""
    need(shutil.which("bsdtar"), "bsdtar")
    (tmp_path / "unrar").write_text("#!/bin/sh\necho unrar-free 0.1.3\n")
    (tmp_path / "unrar").chmod(0o755)
    server.files[MEMBER.address], path = ARCHIVE, os.environ["PATH"]
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "unrar could not unpack" in fetch(raw, server, MEMBER)["to_do"][0]
    assert [path.name for path in (raw / "fpb").iterdir()] == ["a.rar"]
    monkeypatch.setenv("PATH", f"{tmp_path}:{path}")
    assert fetch(raw, server, MEMBER)["state"] == "fetched"
    assert (raw / "fpb/a.csv").read_bytes() == BODY and len(server.requests) == 1


def test_an_archive_saved_by_hand_is_unpacked(raw, server, unpacker, monkeypatch):
    pin = MEMBER
    assert str(raw / "fpb/a.rar") in fetch(raw, server, pin)["to_do"][0]
    (raw / "fpb").mkdir()
    (raw / "fpb/a.rar").write_bytes(rar({"x/a.csv": BODY}))
    with monkeypatch.context() as without_programs:
        without_programs.setenv("PATH", str(raw))
        assert "needs unrar" in fetch(raw, server, pin)["to_do"][0]
    assert fetch(raw, server, pin)["state"] == "fetched"


@pytest.mark.parametrize("mirror", ["", "127.0.0.1:80", "ftp://127.0.0.1", "http://"])
def test_a_mirror_must_be_an_address(raw, mirror):
    with pytest.raises(UserError, match="--mirror"):
        fetch_data(raw, [], mirror)


def test_every_task_has_a_source_and_every_pin_a_checksum():
    sources = select_sources(None)
    assert {source.folder for source in sources} == {
        "fineval" if id.startswith("fineval") else id for id in TASKS
    }
    assert all(source.pins or source.hub or source.by_hand for source in sources)
    pins = [pin for source in sources for pin in source.pins]
    assert all(len(pin.commit) == 40 and (pin.checksum or pin.member_checksum) for pin in pins)
    assert all(pin.checksum and pin.member_checksum for pin in pins if pin.path.endswith(".rar"))


def test_only_finevals_current_release_is_fetched():
    [source] = select_sources(["fineval/agent", "fineval-mc"])
    assert {pin.commit for pin in source.pins} == {"b676e912f52f35d515d635ea67df4626deaa69b2"}
    open_parts = [pin.file for pin in source.pins if pin.file.split("/")[1] in ("industry", "agent")]
    assert open_parts and all("/unanswered_20pct/" in file for file in open_parts)


def test_the_packaged_pins_fetch_real_files_that_import(shared_data, raw, data, server, unpacker):
    """The server has what the sources' own manifests list, at the addresses that they give."""
    benchmark = (shared_data / "benchmark/FILES.tsv").parent
    for row in csv.DictReader((benchmark / "FILES.tsv").read_text().splitlines(), delimiter="\t"):
        address = f"{row['github_repository']}/{row['commit']}/{row['path_in_repository']}"
        server.files[address] = (benchmark / row["file"]).read_bytes()
    archives = {}
    for row in csv.DictReader((benchmark / "fineval/MANIFEST.tsv").read_text().splitlines(), delimiter="\t"):
        path, _, member = row["path"].partition("!")
        address = f"{row['repository']}/b676e912f52f35d515d635ea67df4626deaa69b2/{path}"
        content = (benchmark / "fineval" / row["file"]).read_bytes()
        if member:
            archives.setdefault(address, {})[member] = content
        elif row["file"].startswith("security/full"):
            server.files[address] = content
    # The test data has the members of FinEval's archives, and not the archives, whose checksums are pinned.
    server.files |= {address: rar(members) for address, members in archives.items()}
    [fineval] = select_sources(["fineval"])
    pins = [
        replace(pin, checksum=sha256(server.files[unquote(pin.address)])) if pin.member else pin
        for pin in fineval.pins
    ]
    fetch_data(raw, [replace(fineval, pins=pins)], server.url)
    tasks = ",".join(source.folder for source in select_sources(["touchstone"]) if not source.hub)

    done = touchstone(
        "data", "fetch", "--out", raw, "--mirror", server.url, "--tasks", tasks, "--json", expect=1
    )
    states = {name: entry["state"] for name, entry in json.loads(done.stdout)["datasets"].items()}
    # The test data lacks the larger files of these.
    failed = {"finqa", "convfinqa", "finna", "finqa-cn", "fincqa", "astock"}
    assert {name for name, state in states.items() if state != "fetched"} == {*failed, "djia"}
    assert "kaggle.com" in done.stderr and "predicted, not scored" in done.stderr

    result = import_data(
        raw, data, tasks=["fpb,fiqa-sa,ner,cfa,fineval-mc,fineval/security,fineval/industry"]
    )
    assert result["tasks"]["fpb"]["eval"] == 970 and "fpb" not in result["partial"]
    assert sum(rows["eval"] for id, rows in result["tasks"].items() if "security" in id) == 1540
    assert result["tasks"]["fineval/industry/finna"] == {
        "train": 0,
        "validation": 0,
        "eval": 0,
        "unanswered": 30,
    }
    assert "fineval/industry/finna" not in available_tasks(raw)


def test_the_pins_of_the_later_suites_fetch_real_files_that_import(shared_data, raw, data, server):
    folder, packed = (shared_data / "more-benchmarks/FILES.tsv").parent, io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for row in csv.DictReader((folder / "FILES.tsv").read_text().splitlines(), delimiter="\t"):
            path, _, member = row["source_path"].partition("!")
            address = f"{row['repository']}/{row['commit']}/{path}"
            if member:
                archive.write(folder / row["path"], member)
                archive_address = address
            else:
                server.files[address] = (folder / row["path"]).read_bytes()
    sources = select_sources(["general,finance-extra"])
    server.files[archive_address] = b"<html>Sign in</html>"
    assert "does not hold" in fetch_data(raw, sources[:1], server.url)["datasets"]["mmlu"]["to_do"][0]
    server.files[archive_address] = packed.getvalue()
    datasets = fetch_data(raw, sources, server.url)["datasets"]
    # The test data has only the start of GSM8K's train split.
    assert [len(entry["to_do"]) for entry in datasets.values()] == [0, 0, 1, 0, 0, 0, 1, 1]
    assert available_tasks(raw) == ["mmlu", "cmmlu", "gsm8k", "tatqa", "financeiq", "financereasoning"]


def test_hub_rows_are_kept_only_when_whole(raw, data, tmp_path, monkeypatch):
    need(find_spec("datasets"), "datasets")
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    local = tmp_path / "flare-edtsum"
    rows = [{"query": f"Sum up.\nText: Article {n}\nAnswer:", "answer": f"Title {n}"} for n in range(3)]
    for split in ("train", "test"):
        datasets.Dataset.from_list(rows).to_parquet(local / f"data/{split}-00000-of-00001.parquet")
    wanted = [("train", 4), ("validation", 1), ("eval", 3)]
    source = DatasetSource("edtsum", "", "", hub=tuple(HubSplit(str(local), *split) for split in wanted))
    cut, absent = fetch_data(raw, [source])["datasets"]["edtsum"]["to_do"]
    assert "3 of 4 rows" in cut and "no validation split" in absent
    assert import_data(raw, data)["tasks"]["edtsum"]["train"] == 0
    assert [(row.input, row.output) for row in load_rows(data, "edtsum", "eval")][2] == (
        "Article 2",
        "Title 2",
    )


@pytest.mark.parametrize(("error_code", "state"), [("", "failed"), ("GatedRepo", "manual")])
def test_a_hub_dataset_that_is_withheld_says_what_to_do(raw, server, tmp_path, error_code, state):
    need(find_spec("datasets"), "datasets")
    server.absent, server.error_code = 401, error_code
    hub = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "hub"), "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | hub
    done = touchstone(
        "data",
        "fetch",
        "--out",
        raw,
        "--tasks",
        "edtsum",
        "--json",
        "--mirror",
        server.url,
        env=environment,
        expect=int(state == "failed"),
    )
    assert json.loads(done.stdout)["datasets"]["edtsum"]["state"] == state
    assert any("flare-edtsum" in path and "e371543" in path for path, _ in server.requests)
    assert "HF_TOKEN" in done.stderr and str(raw / "edtsum/flare") in done.stderr
