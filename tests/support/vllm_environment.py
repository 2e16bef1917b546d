"""An environment that has the stand-in for vLLM, and nothing of ours."""

import json
import sys
from pathlib import Path

from tests.support import vllm_stand_in


def vllm_environment(folder, monkeypatch, reply_ids):
    """Returns the `vllm` settings that use it. Its calls go to `calls.jsonl` in the folder."""
    site = folder / "site"
    files = {
        "vllm/__init__.py": Path(vllm_stand_in.__file__).read_text(),
        "vllm/lora/request.py": "from vllm import LoRARequest",
        "vllm-0.0.1.dist-info/METADATA": "Name: vllm\nVersion: 0.0.1\n",
    }
    for name, text in files.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    python = folder / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH={site} exec {sys.executable} -S "$@"\n')
    python.chmod(0o755)
    monkeypatch.setenv("VLLM_MEMORY", "4096")
    monkeypatch.setenv("VLLM_CALLS", str(folder / "calls.jsonl"))
    monkeypatch.setenv("VLLM_REPLY", json.dumps(reply_ids))
    return {"python": str(python)}
