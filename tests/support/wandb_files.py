"""Read W&B's files with W&B's own reader, and stand in for its server on loopback."""

import gzip
import json
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import distribution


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
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] else body)
        self.server.requests += 1
        if self.server.status != 200:
            return self.send_error(self.server.status)
        if history := request.get("files", {}).get("wandb-history.jsonl"):
            self.server.history.update(enumerate(map(json.loads, history["content"]), history["offset"]))
        answer = json.dumps({"data": self._data(request)} if "query" in request else {}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        return self.wfile.write(answer)

    def _data(self, request):
        lines, variables = self.server.history, request.get("variables") or {}
        bucket = {"id": "1", "name": variables.get("name"), "historyLineCount": len(lines)}
        if "upsertBucket" in request["query"]:
            project = {"name": "touchstone-gpt", "entity": {"name": "team"}}
            return {"upsertBucket": {"bucket": {**bucket, "project": project}}}
        if "createRunFiles" in request["query"]:
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}
        if "historyTail" in request["query"] and lines:
            last = json.dumps(lines[max(lines)])
            bucket |= {"historyTail": json.dumps([last]), "summaryMetrics": last, "eventsTail": "[]"}
            bucket |= {"config": "{}", "wandbConfig": '{"t": 1}', "logLineCount": 0, "eventsLineCount": 0}
            return {"model": {"bucket": bucket}}
        return {"viewer": {"id": "1", "entity": "team", "username": "user"}}

    def log_message(self, *arguments):
        pass


@contextmanager
def stand_in_server():
    """Holds one run. Set `status` to make it fail."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.history, server.requests, server.status = {}, 0, 200
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
