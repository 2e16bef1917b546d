"""Runs a function on several Megatron ranks. They are forked from one process that has done the imports."""

import multiprocessing
import os
import tempfile
import traceback
from multiprocessing.connection import wait

from touchstone_core.errors import TouchstoneError

_TIMEOUT_SECONDS = 900


def on_ranks(count, work, *arguments):
    """The first rank's result of `work(*arguments)`. Raises what the first rank to fail raised."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["touchstone_pretrain.engine.loop"])
    pipes = [context.Pipe(duplex=False) for _ in range(count)]
    with tempfile.TemporaryDirectory() as meeting:
        ranks = [
            context.Process(target=_rank, args=(rank, count, meeting, sender, work, arguments))
            for rank, (_, sender) in enumerate(pipes)
        ]
        try:
            for rank, (_, sender) in zip(ranks, pipes, strict=True):
                rank.start()
                sender.close()
            return _collect([receiver for receiver, _ in pipes])
        finally:
            for rank in ranks:
                rank.kill()
                rank.join()


def _collect(receivers):
    results = {}
    while waiting := [receiver for receiver in receivers if receiver not in results]:
        ready = wait(waiting, _TIMEOUT_SECONDS)
        assert ready, "the ranks hang"
        for receiver in ready:
            failure, results[receiver] = receiver.recv()
            if failure:
                raise failure(results[receiver])
    return results[receivers[0]]


def _rank(rank, count, meeting, sender, work, arguments):
    import torch

    from touchstone_pretrain.engine import patches

    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    torch.cuda.is_available = lambda: False
    torch.compiler.set_stance("force_eager")
    patches.run_on_cpu()
    torch.distributed.init_process_group("gloo", f"file://{meeting}/store", rank=rank, world_size=count)
    try:
        result = work(*arguments)
        torch.distributed.barrier()
        sender.send((None, result))
    except TouchstoneError as error:
        # The nearest class that takes a plain message.
        kind = next(each for each in type(error).__mro__ if each.__module__ == TouchstoneError.__module__)
        sender.send((kind, str(error)))
    except BaseException:
        sender.send((AssertionError, traceback.format_exc()))
    # Leaving would break the others' connections before they have reported.
    multiprocessing.parent_process().join()
