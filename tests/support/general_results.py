"""Results on a sample of two general tasks, with no model."""

from tests.support.scored_folders import write_replies
from touchstone_core.store.journal import write_journal
from touchstone_eval.gold_bits import GOLD_BITS_FILE, GoldBitsHeader
from touchstone_eval.scoring import score


def general_results(folder, right, extra_bits=(), **header):
    """`right` of 40 replies are right. An answer of 10 bytes takes 20 bits, and about `extra_bits` more."""
    for task in ("mmlu", "cmmlu"):
        pairs = [("ABCD"[(n + (n >= right)) % 4], "ABCD"[n % 4]) for n in range(40)]
        ids = [reply.id for reply in write_replies(folder, task, pairs, split_rows=1000, **header)]
        if extra_bits is not None:
            extra = dict(extra_bits).get(task, 0)
            records = (
                {"id": id, "request": "", "bits": 20 + extra * (0.5 + n % 2), "bytes": 10}
                for n, id in enumerate(ids)
            )
            write_journal(folder / task / GOLD_BITS_FILE, GoldBitsHeader(setup="", row_ids=ids), records)
    score(folder, out=folder)
    return folder
