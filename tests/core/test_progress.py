"""Processes that share a log or a terminal never write into each other's lines."""

import os
import pty
import re
import socket
import subprocess
import sys
from contextlib import suppress

SAY = "from touchstone_core.progress import progress, say\n"


def test_a_line_is_one_write_which_no_other_process_can_split():
    # Such a socket keeps each write apart. The trainers run unbuffered.
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours:
        with theirs:
            subprocess.run([sys.executable, "-uc", f"{SAY}say('one'); say('two')"], stderr=theirs, check=True)
        assert list(iter(lambda: ours.recv(100), b"")) == [b"one\n", b"two\n"]


def test_lines_do_not_run_on_from_a_bar():
    child = f"{SAY}say('from a worker')"
    parent = (
        f"{SAY}import subprocess, sys\n"
        "with progress('Cleaning', 2):\n"
        f"    subprocess.run([sys.executable, '-c', {child!r}])\n"
        "    say('from the parent')"
    )
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-c", parent], stderr=theirs, env=os.environ | {"TERM": "xterm"}
    )
    os.close(theirs)
    written = b""
    with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):
        while more := terminal.read(4096):
            written += more
    assert process.wait() == 0
    left = (line.rpartition("\r\x1b[2K")[2] for line in written.decode().split("\r\n"))
    screen = [re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", line) for line in left]
    assert screen[:2] == ["from a worker", "from the parent"]
    assert screen[2].startswith("Cleaning")
