"""A Hugging Face hub on the loopback interface, with the public recipes' datasets in miniature."""

import gzip
import hashlib
import io
import json
import os
import random
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from touchstone_pipeline.packaged import SAMPLE

PAGE_ENTRIES = 3


@dataclass
class Repository:
    # From the oldest commit to the newest, the files of each.
    commits: dict[str, dict[str, bytes]]
    licence: str | None = None
    token: str | None = None

    def commit(self, revision):
        newest = [*self.commits][-1]
        return (
            newest if revision == "main" else next((c for c in self.commits if c.startswith(revision)), None)
        )


def is_lfs(name):
    return name.endswith((".parquet", ".gz"))


def blob_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def entry(name, content):
    found = {"type": "file", "path": name, "size": len(content), "oid": blob_id(content)}
    lfs = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 134}
    return found | {"oid": blob_id(b"pointer"), "lfs": lfs} if is_lfs(name) else found


class Hub(ThreadingHTTPServer):
    def __init__(self, repositories):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repositories = repositories
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        # The name of each file that was sent, with the range of its bytes.
        self.sent = []
        # By a file's name, what happens to its next transfers: "cut", "gone" or "wrong".
        self.faults = {}
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def environment(self, home):
        others = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        quiet = {"HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_TELEMETRY": "1", "COLUMNS": "200"}
        return others | quiet | {"HF_ENDPOINT": self.url, "HF_HOME": str(home)}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=(), length=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def refuse(self, status, code):
        self.reply(status, {"error": code}, {"X-Error-Code": code})

    def do_GET(self):
        self.server.requests.append(self.path)
        url = urlsplit(self.path)
        parts = re.fullmatch(r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/([\w-]+)(?:/([^/]+)/?(.*))?)?", url.path)
        repository = parts and self.server.repositories.get(parts[1])
        if not repository:
            return self.refuse(401, "RepoNotFound")
        id, action, revision, name = (unquote(part or "") for part in parts.groups())
        if not (commit := repository.commit(revision or "main")):
            return self.refuse(404, "RevisionNotFound")
        files = repository.commits[commit]
        is_allowed = not repository.token or self.headers["Authorization"] == f"Bearer {repository.token}"
        if action in ("resolve", "auth-check") and not is_allowed:
            return self.refuse(401, "GatedRepo")
        if action == "resolve":
            return self.send_file(commit, name, files.get(name))
        if action == "tree":
            return self.send_tree(files, name, url)
        if action == "paths-info":
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            return self.reply(200, [each for each in _tree(files) if each["path"] in asked])
        tags = [f"license:{repository.licence}"] if repository.licence else []
        return self.reply(
            200, {"id": id, "sha": commit, "tags": tags, "gated": bool(repository.token) and "auto"}
        )

    do_HEAD = do_POST = do_GET

    def send_tree(self, files, folder, url):
        query, prefix = parse_qs(url.query), f"{folder}/" if folder else ""
        found = [each for each in _tree(files) if each["path"].startswith(prefix)]
        if query.get("recursive", [""])[0].lower() != "true":
            found = [each for each in found if "/" not in each["path"].removeprefix(prefix)]
        if not found:
            return self.refuse(404, "EntryNotFound")
        end = int(query.get("cursor", [0])[0]) + PAGE_ENTRIES
        following = f"{self.server.url}{url.path}?recursive={query['recursive'][0]}&cursor={end}"
        link = {"Link": f'<{following}>; rel="next"'} if end < len(found) else {}
        return self.reply(200, found[end - PAGE_ENTRIES : end], link)

    def send_file(self, commit, name, content):
        if content is None:
            return self.refuse(404, "EntryNotFound")
        headers = {"X-Repo-Commit": commit, "ETag": f'"{blob_id(content)}"'}
        if self.command == "HEAD":
            return self.reply(200, content, headers)
        if is_lfs(name) and "?" not in self.path:
            return self.reply(302, headers={"Location": f"{self.server.url}{self.path}?signed=1"})
        fault = (self.server.faults.get(name) or [None]).pop(0)
        if fault == "gone":
            return self.refuse(403, "Forbidden")
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "bytes=0-")
        start, end = int(asked[1]), min(int(asked[2] or len(content)) + 1, len(content))
        body = content[start:end][:: -1 if fault == "wrong" else 1]
        self.server.sent.append((name, start, end))
        if self.headers["Range"]:
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(content)}"
        status = 206 if self.headers["Range"] else 200
        return self.reply(status, body[:40_000] if fault == "cut" else body, headers, len(body))


def _tree(files):
    folders = {name[:end] for name in files for end, letter in enumerate(name) if letter == "/"}
    entries = [{"type": "directory", "path": name, "oid": "0" * 40, "size": 0} for name in sorted(folders)]
    return entries + [entry(name, content) for name, content in sorted(files.items())]


def encoded(name, rows):
    if name.endswith(".parquet"):
        from pyarrow import Table, parquet

        parquet.write_table(Table.from_pylist(rows), file := io.BytesIO())
        return file.getvalue()
    if name.endswith(".json"):
        return json.dumps(rows, ensure_ascii=False, indent=2).encode()
    lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
    return gzip.compress(lines, mtime=0) if name.endswith(".gz") else lines


def documents(kind, seed, count=4):
    """Distinct texts, from the words of one folder of the packaged sample."""
    text = " ".join(file.read_text() for file in sorted((SAMPLE / "corpus" / kind).glob("*.txt")))
    words, choose = re.findall(r"[a-z]+ |[\u4e00-\u9fff]{2}", text), random.Random(seed).choices
    end = ". " if kind.endswith("en") else "。"
    return ["".join("".join(choose(words, k=14)).strip() + end for _ in range(8)) for _ in range(count)]


def _instructions(kind):
    texts = documents(kind, "instructions", 12)
    return [{"instruction": text[:30], "input": "", "output": text[30:70]} for text in texts]


def public_datasets():
    """Laid out as the real ones are reported to be, with some files that no recipe may take."""

    def repository(commit, licence, columns, **names):
        files = {
            name: encoded(
                name, [{"text": text, **columns} for text in documents(kind.replace("_", "-"), name)]
            )
            for kind, listed in names.items()
            for name in listed.split()
        }
        return Repository({commit.ljust(40, "0"): {"README.md": b"# A card\n", **files}}, licence)

    beans = " ".join(f"train/bc-{number:03}-of-512.jsonl.gz" for number in (0, 1, 5, 510, 511))
    parts = "announcement_data fin_articles_data fin_news_data_final fin_exam"
    english = [row | {"text": " ".join(row.values())} for row in _instructions("general-en")]
    alpaca = "data/train-00000-of-00001-6ef3991c06080e14.parquet"
    found = {
        "bradfordlevy/BeanCounter": repository(
            "bea",
            None,
            {"date": "2006-01-03", "type_filing": "8-K"},
            finance_en=f"{beans} sample/{beans[:28]}",
        ),
        "PleIAs/SEC": repository(
            "b09d02e", "cc0-1.0", {"cik": 1, "year": 2020}, finance_en="1993.parquet 2020.parquet"
        ),
        "BAAI/IndustryCorpus2_finance_economics": repository(
            "0b8a03a36c7db0264f66cecc32f1e3a3caf6aada",
            "apache-2.0",
            {"quality_score": 4.1},
            finance_en="english/high/rank_00978.parquet english/middle/rank_01000.parquet english/low/a",
            finance_zh="chinese/high/rank_00050.parquet chinese/middle/rank_00100.parquet chinese/low/a",
        ),
        "BAAI/IndustryCorpus_finance": repository(
            "764779f", "apache-2.0", {}, finance_zh="zh/rank_1207.jsonl.gz", finance_en="en/rank_1.jsonl.gz"
        ),
        "Duxiaoman-DI/FinCorpus": repository(
            "dae52562603787e65ee00cc95561bab4fa818d9b",
            "apache-2.0",
            {"meta": {"source": "news"}},
            finance_zh=" ".join(f"data/{part}.jsonl.gz" for part in parts.split()),
        ),
        "HuggingFaceFW/fineweb-edu": repository(
            "87f09149ef4734204d70ed1d046ddc9ca3f2b8f9",
            "odc-by",
            {"score": 3.2},
            general_en="sample/10BT/000_00000.parquet sample/10BT/013_00000.parquet sample/100BT/0.parquet",
        ),
        "HuggingFaceFW/fineweb-2": repository(
            "af9c13333eb981300149d5ca60a8e9d659b276b9",
            "odc-by",
            {"language_score": 0.9},
            general_zh="data/cmn_Hani/train/000_00000.parquet data/cmn_Hani/train/000_00004.parquet",
        ),
        "opencsg/Fineweb-Edu-Chinese-V2.1": repository(
            "a5b574efa48beb3a8f6887ef0b093becf004328b",
            "apache-2.0",
            {"score": 0.9, "source": "CCI3"},
            general_zh="4_5/000000.parquet 4_5/000999.parquet 4_5/001000.parquet",
        ),
    }
    for id, commit, licence, name, rows in (
        ("vicgalle/alpaca-gpt4", "f7e3ded725cb81e8e564e32feb12860f376f2b51", "cc-by-nc-4.0", alpaca, english),
        (
            "shibing624/alpaca-zh",
            "f39db019a94f8dbea48ab30d2bdc090703284559",
            "cc-by-4.0",
            "alpaca_gpt4_data_zh.json",
            _instructions("general-zh"),
        ),
    ):
        found[id] = Repository({commit: {name: encoded(name, rows)}}, licence)
    return found
