"""Where the nodes of a job meet. Task 0 need not run on the first listed node, so it says where it is."""

import os
import random
import socket
import time
from contextlib import suppress
from pathlib import Path

from touchstone_core.errors import TouchstoneError, UserError
from touchstone_core.store.stored import Stored
from touchstone_core.training.launch import Launch

_PATIENCE_SECONDS = 1800
# Below the ports of outgoing connections, one of which could take ours before torchrun listens on it.
_PORTS = range(20_000, 32_000)


class Rendezvous(Stored):
    FORMAT = "touchstone-rendezvous"

    # The job, its restart and its step, so that no task goes to an earlier attempt's address.
    step: str
    address: str
    port: int


def launch_from_environment() -> Launch | None:
    """This node's part in the job, or None outside the jobs that we submit. Waits for task 0's address."""
    if "TOUCHSTONE_JOB_NODES" not in os.environ:
        return None
    nodes, rank = int(os.environ["TOUCHSTONE_JOB_NODES"]), int(os.environ["SLURM_PROCID"])
    if nodes == 1:
        address, port = Launch.master_address, Launch.master_port
    elif "TOUCHSTONE_JOB_STATE" in os.environ:
        file = Path(f"{os.environ['TOUCHSTONE_JOB_STATE']}.rendezvous")
        place = _wait_for(file) if rank else _publish(file)
        address, port = place.address, place.port
    else:  # A script that release 0.1.0 queued has chosen already.
        address, port = os.environ["TOUCHSTONE_JOB_ADDRESS"], int(os.environ["TOUCHSTONE_JOB_PORT"])
    return Launch(
        processes_per_node=int(os.environ["TOUCHSTONE_JOB_PROCESSES"]),
        nodes=nodes,
        node_rank=rank,
        master_address=address,
        master_port=port,
    )


def _this_step() -> str:
    names = ("SLURM_JOB_ID", "SLURM_RESTART_COUNT", "SLURM_STEP_ID")
    return ".".join(os.environ.get(name, "0") for name in names)


def _publish(file: Path) -> Rendezvous:
    addresses = dict(pair.split("=", 1) for pair in os.environ.get("TOUCHSTONE_JOB_ADDRESSES", "").split())
    node = os.environ["SLURMD_NODENAME"]
    place = Rendezvous(step=_this_step(), address=addresses.get(node, node), port=_free_port())
    place.save(file)
    return place


def _wait_for(file: Path) -> Rendezvous:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError, UserError):
            if (place := Rendezvous.load(file)).step == _this_step():
                return place
        time.sleep(0.2)
    raise TouchstoneError(
        f"The job's first task did not write its address to {file}. Check that all nodes share that folder."
    )


def _free_port() -> int:
    for port in random.SystemRandom().sample(_PORTS, 100):
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("", port))
            return port
    raise TouchstoneError(f"No port from {_PORTS.start} to {_PORTS.stop} is free on this node.")
