"""Read W&B's files with W&B's own reader, and stand in for its server on loopback."""

import gzip
import json
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import distribution
from urllib.parse import quote, unquote


def read_parts(run_folder):
    """For each file, oldest first: its `run` and `metric` records, its history rows and its folder."""
    reader = distribution("wandb").locate_file("wandb/bin/wandb-core")
    files = sorted(run_folder.glob("wandb/*run-*/*.wandb"), key=lambda file: file.stat().st_mtime_ns)
    parts = []
    for file in files:
        command = [
            reader,
            "leet",
            "inspect",
            "--no-observability",
            "--json",
            "--run-file",
            file,
            file.parents[1],
        ]
        output = subprocess.run(command, capture_output=True, check=True).stdout
        records = [json.loads(line) for line in output.splitlines()]
        part = {kind: [record[kind] for record in records if kind in record] for kind in ("run", "metric")}
        rows = [record["history"]["item"] for record in records if "history" in record]
        parts.append({**part, "rows": rows, "folder": file.parent})
    return parts


class _Handler(BaseHTTPRequestHandler):
    """Keeps history lines by offset, as W&B's protocol asks: a part that starts at 0 overwrites others."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] else body
        self.server.requests += 1
        for words, status in self.server.refusals.items():
            # Only the request that makes a run is answered with a conflict.
            if (words in self.path or words.encode() in body) and (status != 409 or b"upsertBucket" in body):
                return self._answer({"errors": [{"message": f"the stand-in says {status}"}]}, status)
        if self.command == "PUT":
            self.server.files[unquote(self.path.removeprefix("/upload/"))] = body
            return self._answer({})
        request = json.loads(body)
        if history := request.get("files", {}).get("wandb-history.jsonl"):
            lines = enumerate(map(json.loads, history["content"]), history["offset"])
            self.server.runs.setdefault(self.path.split("/")[-2], {}).update(lines)
        return self._answer({"data": self._data(request)} if "query" in request else {})

    do_PUT = do_POST

    def _answer(self, document, status=200):
        answer = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def _data(self, request):
        query, variables = request["query"], request.get("variables") or {}
        lines = self.server.runs.get(variables.get("name"), {})
        bucket = {"id": "1", "name": variables.get("name"), "historyLineCount": len(lines)}

        def upload(name):
            return {"name": name, "uploadUrl": f"{self.server.url}/upload/{quote(name)}", "uploadHeaders": []}

        if "upsertBucket" in query:
            project = {"name": "touchstone-gpt", "entity": {"name": "team"}}
            return {"upsertBucket": {"bucket": {**bucket, "project": project}}}
        if "createRunFiles" in query:
            files = list(map(upload, variables["files"]))
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        if "createArtifact(" in query:
            return {"createArtifact": {"artifact": {"id": "1", "state": "PENDING", "artifactSequence": {}}}}
        if "createArtifactManifest" in query:
            return {"createArtifactManifest": {"artifactManifest": {"id": "1", "file": upload("manifest")}}}
        if "createArtifactFiles" in query:
            names = (f"artifact/{file['md5']}" for file in variables["input"]["artifactFiles"])
            edges = [{"node": {**upload(name), "artifact": {"id": "1"}}} for name in names]
            return {"createArtifactFiles": {"files": {"edges": edges}}}
        if "historyTail" in query and lines:
            last = json.dumps(lines[max(lines)])
            bucket |= {"historyTail": json.dumps([last]), "summaryMetrics": last, "eventsTail": "[]"}
            bucket |= {"config": "{}", "wandbConfig": '{"t": 1}', "logLineCount": 0, "eventsLineCount": 0}
            return {"model": {"bucket": bucket}}
        return {"viewer": {"id": "1", "entity": "team", "username": "user"}, "project": None}

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    """`refusals` maps words in a request's path or body to the status that it gets."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.runs, self.files, self.refusals, self.requests = {}, {}, {}, 0
        self.url = f"http://127.0.0.1:{self.server_port}"

    @property
    def rows(self):
        return [row for lines in list(self.runs.values()) for row in list(lines.values())]

    @property
    def tables(self):
        return [json.loads(body)["data"] for name, body in self.files.items() if name.startswith("artifact/")]


@contextmanager
def stand_in_server():
    with _Server() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
