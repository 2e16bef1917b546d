import pytest

from tests.support.environment import wait_until
from touchstone_core.errors import StageFailed
from touchstone_pipeline.checkpoint_eval.background import EvaluationQueue

# Fails always for "broken", and the first time for "flaky".
SCRIPT = """cd "$0"; for name; do
  echo $name >> tries
  if [ $name = broken ] || [ $name$(grep -c flaky tries) = flaky1 ]; then
    echo "Error: $name broke"; exit 1
  fi
  touch $name.done
done"""


def queue_of(folder, names):
    return EvaluationQueue(
        pending=lambda: [name for name in names if not (folder / f"{name}.done").exists()],
        command=["sh", "-c", SCRIPT, str(folder)],
        log=folder / "log",
        attempts=3,
    )


def test_failures_are_retried_a_bounded_number_of_times_and_hold_up_no_other(tmp_path):
    queue = queue_of(tmp_path, ["broken", "flaky", "sound"])
    queue.drain()
    tries = (tmp_path / "tries").read_text().split()
    assert [tries.count(name) for name in ("broken", "flaky", "sound")] == [3, 2, 1]
    with pytest.raises(StageFailed, match="broken could not be evaluated: broken broke"):
        queue.raise_for_failures()


def test_what_comes_due_is_evaluated_once_while_the_block_goes_on(tmp_path):
    names = []
    queue = queue_of(tmp_path, names)
    with queue.in_background():
        for name in ("first", "second"):
            names.append(name)
            wait_until((tmp_path / f"{name}.done").exists, seconds=60)
    queue.drain()
    assert (tmp_path / "tries").read_text().split() == ["first", "second"]
