"""A quicker start and exit for the command and the trainers."""

import atexit
import gc


def spare_garbage_collection() -> None:
    """Importing an engine makes a million objects that never die, and Python walks them again and again.

    Young cycles, which may hold tensors, are collected as often as before.
    """
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 100)
    atexit.register(gc.freeze)
