"""Programs that a model might write: what they give, and what they cannot do."""

import signal
import socket
import subprocess
import sys
import threading
import time

import psutil
import pytest

from touchstone_eval.programs import sandbox
from touchstone_eval.programs.in_reply import run_reply


@pytest.mark.parametrize(
    ("reply", "result"),
    [
        ("ans = 0", "0"),
        ("ans = 0.1 + 0.2", "0.3"),
        ("ans = 3 / 1e7", "0.0000003"),
        ("ans = 1234567890123.45", "1234567890123.45"),
        ("ans = 2 > 3", "no"),
        ("ans = ['a', 2]", "a; 2"),
        ("ans = {'c', 'a', 'b'}", "a; b; c"),
        ("ans = 14.5\nunits = 'percent'", "14.5%"),
        ("ans = 3\nunits = 'USD Millions'", "3 million"),
        ("ans = 3\nunits = '亿元'", "3亿"),
        ("ans = '$3 million'\nunits = 'million'", "$3 million"),
        ("ans = 2019\nunits = 'year'", "2019"),
        ("from decimal import Decimal\nans = Decimal('1.10') * 2", "2.2"),
        ("import math, statistics\nans = math.sqrt(statistics.mean([2, 6]))", "2.0"),
        ("def solution():\n    print(1)\n    return 2", "2"),
        ("def solution(x):\n    return 2 * x\nans = solution(4)", "8"),
        ("list = [1]\nstr = 2\nanswer = 3", "3"),
        ("x = 4\nx + 1", "5"),
        ("if __name__ == '__main__':\n    print('first', 1)\n    print(6)", "6"),
        ("import time\ntime.sleep(3600)\nans = 1", "1"),
        ("import datetime\nans = datetime.date.today().year", "2024"),
        ("Use ```\na / b\n```:\r\n```Python\r\nans = 1\r\n```\r\n```python\r\nans = 2\r\n```", "1"),
        ("1. Run:\n   ```\n   x = 1\n   ans = x\n   ```", "1"),
        ("<think>```python\nans = 1\n```</think>```py\nans = 2\n```", "2"),
    ],
)
def test_results(reply, result):
    outcome = run_reply(reply)
    assert (outcome.cause, outcome.text()) == (None, result)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("", "no program"),
        ("<think>ans = 1", "no program"),
        ("```python\nans = 1\nans = ans", "unfinished"),
        ("The answer is 5.", "syntax error"),
        ("ans = '\ud800'", "syntax error"),
        ("import numpy as np\nans = np.sqrt(4)", "missing library"),
        ("def f():\n    yield 1\nans = sum(f())", "unsupported Python"),
        ("ans = 1\nans = 1 / 0", "runtime error"),
        ("def solution():\n    return missing", "runtime error"),
        ("ans = 1\nwhile True:\n    pass", "time limit"),
        ("try:\n    sum(range(10**12))\nexcept Exception:\n    ans = 1", "time limit"),
        ("ans = len([0] * 10**10)", "memory limit"),
        ("ans = 9**9**9", "memory limit"),
        ("while True:\n    print('row' * 100000)", "memory limit"),
        ("def f(n):\n    return f(n + 1)\nans = f(0)", "recursion limit"),
        ("x = 1", "no result"),
        ("def solution():\n    x = 1", "no result"),
        *(
            (f"ans = {value}", "no result")
            for value in ("float('nan')", "1e999", "10**5000", "(-8)**0.5", "{'a': 1}", "[]", "''", "len")
        ),
        ("ans = range(3)", "no result"),
        ("ans = [{1: 2}.keys()]", "no result"),
        ("'''Returns 5.'''", "no result"),
        ("ans = list(range(10**4))", "no result"),
        ("ans = []\nfor _ in range(60):\n    ans = [ans, ans]", "no result"),
    ],
)
def test_failures_have_a_cause_and_the_same_message_every_time(short_limit, reply, cause):
    outcome = run_reply(reply)
    assert (outcome.cause, outcome.text()) == (cause, "")
    sandbox.run_program.cache_clear()
    assert run_reply(reply) == outcome


def test_a_cut_reply_runs_only_if_its_block_is_closed():
    assert run_reply("ans = 12", cut=True).cause == "unfinished"
    assert run_reply("```python\nans = 12\n```\nThis comp", cut=True).text() == "12"


def test_no_program_sees_another_and_random_numbers_repeat():
    first = run_reply("import random\nkept = 1\nans = random.random()")
    assert run_reply("import random\nans = random.random()").values == first.values
    assert run_reply("ans = kept").cause == "runtime error"


def test_files_are_out_of_reach(tmp_path, monkeypatch):
    made, new = tmp_path / "rates.py", tmp_path / "new.txt"
    made.write_text("rate = 7")
    monkeypatch.chdir(tmp_path)
    for program in (
        f"ans = open({str(made)!r}).read()",
        "from pathlib import Path\nans = Path('rates.py').read_text()",
        f"import os\nans = os.listdir({str(tmp_path)!r})",
        f"ans = open({str(new)!r}, 'w').write('7')",
    ):
        assert run_reply(program).cause == "no access", program
    assert run_reply("from rates import rate\nans = rate").cause == "missing library"
    assert list(tmp_path.iterdir()) == [made]


def test_the_environment_is_out_of_reach(monkeypatch):
    monkeypatch.setenv("TEST_RATE", "7")
    # Workers that are started with the variable set.
    sandbox._workers.cache_clear()
    for read in ("os.environ['TEST_RATE']", "os.getenv('TEST_RATE')"):
        assert run_reply(f"import os\nans = {read}").cause == "no access"


def test_the_network_is_out_of_reach():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        for program in (
            f"import socket\nsocket.create_connection(('127.0.0.1', {port}))",
            f"from urllib.request import urlopen\nurlopen('http://127.0.0.1:{port}', timeout=1)",
            f"import requests\nrequests.get('http://127.0.0.1:{port}', timeout=1)",
        ):
            assert run_reply(program).cause == "missing library"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_forked_process_is_told_and_its_parent_goes_on():
    script = """
import multiprocessing
from touchstone_eval.programs.in_reply import run_reply
run_reply("1")
child = multiprocessing.get_context("fork").Process(target=run_reply, args=["3"])
child.start()
child.join()
print(run_reply("2").text())
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert (ran.stdout, "cannot run in a forked process" in ran.stderr) == ("2\n", True)


def workers():
    return [child for child in psutil.Process().children() if child.name() == "monty"]


def test_time_without_a_cpu_does_not_count(short_limit, monkeypatch):
    """The worker is stopped in the middle of the program, for longer than the limit."""
    stopped = []

    class Stopping:
        output = ""

        def __call__(self, stream, text):
            if not stopped:
                stopped.extend(workers())
                for worker in stopped:
                    worker.send_signal(signal.SIGSTOP)
                threading.Timer(1.5, lambda: [worker.resume() for worker in stopped]).start()

    monkeypatch.setattr(sandbox, "CollectString", lambda size: Stopping())
    started = time.monotonic()
    outcome = run_reply("print('x' * 50000)\nans = 0\nfor n in range(300000):\n    ans += 1")
    assert outcome.text() == "300000"
    assert time.monotonic() - started > 1.5


def test_a_worker_that_was_killed_fails_no_program():
    run_reply("ans = 'started'")
    killed = workers()
    for worker in killed:
        worker.kill()
    assert killed
    assert run_reply("ans = 'replaced'").text() == "replaced"
