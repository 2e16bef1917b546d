"""A real Slurm on loopback: four nodes with eight pretend GPUs each. Import the fixture to use it."""

import contextlib
import getpass
import os
import random
import shutil
import socket
import stat
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from tests.support.environment import need

NODES = ("n1", "n2", "n3", "n4")
SEARCH_PATH = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])
CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={port}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.sock,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1000
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MessageTimeout=30
ReturnToService=2
KillWait=5
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
JobCompType=jobcomp/filetxt
JobCompLoc={folder}/completed.txt
GresTypes=gpu
{nodes}
PartitionName=gpu Nodes=ALL Default=YES MaxTime=INFINITE
PartitionName=cpu Nodes=ALL MaxTime=1-00:00:00
PartitionName=pair Nodes=n1,n2
PartitionName=grace Nodes=ALL GraceTime=60
PartitionName=requeue Nodes=ALL PreemptMode=REQUEUE
PartitionName=urgent Nodes=ALL PriorityTier=2
"""
NODE = (
    "NodeName={} NodeHostname=localhost NodeAddr=127.0.0.1 Port={} "
    "CPUs=128 RealMemory=1024000 Gres=gpu:a100:8"
)
# As a profile's `setup`, it makes the batch script drop Slurm's warning of the time limit.
NO_SIGNAL = ["trap '' USR1"]


class SlurmCluster:
    def __init__(self, folder):
        self.folder = folder
        self.config = folder / "slurm.conf"
        self._daemons = []

    def run(self, *command):
        environment = {**os.environ, "SLURM_CONF": str(self.config)}
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def wait_until(self, condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, f"Timed out.\n{self._logs()}"
            time.sleep(0.3)
        return result

    def start(self):
        self._write_files()
        files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={self.folder}/munge.{suffix}" for option, suffix in files.items()]
        self._spawn("munge", "munged", "--foreground", "--origin=127.0.0.1", *options)
        self.wait_until((self.folder / "munge.sock").exists, 30)
        self._spawn("controller", "slurmctld", "-D", "-c")
        for node in NODES:
            self._spawn(node, "slurmd", "-D", "-N", node)
        self.wait_until(self._is_ready, 90)

    def stop(self):
        if self._daemons and all(daemon.poll() is None for daemon in self._daemons):
            with contextlib.suppress(AssertionError):
                self.run("scancel", f"--user={getpass.getuser()}")
                self.wait_until(lambda: not self.run("squeue", "--noheader"), 20)
        for daemon in reversed(self._daemons):
            daemon.kill()
            daemon.wait()
        # Job steps detach from the daemons. Only what this cluster started has its config in the environment.
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.pid != os.getpid() and process.environ().get("SLURM_CONF") == str(self.config):
                    process.kill()

    def _write_files(self):
        for name in ("state", "spool", "dev"):
            (self.folder / name).mkdir()
        (self.folder / "munge.key").write_bytes(os.urandom(128))
        (self.folder / "munge.key").chmod(0o600)
        for index in range(8):
            device = self.folder / "dev" / f"gpu{index}"
            try:
                os.mknod(device, stat.S_IFCHR | 0o666, os.makedev(1, 3))
            except PermissionError:
                # Jobs still run, but without CUDA_VISIBLE_DEVICES.
                device.touch()
        (self.folder / "gres.conf").write_text(f"Name=gpu Type=a100 File={self.folder}/dev/gpu[0-7]\n")
        port, *node_ports = _free_ports(1 + len(NODES))
        nodes = "\n".join(map(NODE.format, NODES, node_ports))
        self.config.write_text(
            CONFIG.format(folder=self.folder, user=getpass.getuser(), port=port, nodes=nodes)
        )

    def _spawn(self, name, program, *arguments):
        command = [shutil.which(program, path=SEARCH_PATH), *arguments]
        environment = {**os.environ, "SLURM_CONF": str(self.config)}
        with (self.folder / f"{name}.log").open("w") as log:
            self._daemons.append(
                subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)
            )

    def _is_ready(self):
        assert all(daemon.poll() is None for daemon in self._daemons), self._logs()
        with contextlib.suppress(AssertionError):
            return self.run("sinfo", "--noheader", "--partition=gpu", "--format=%D %T") == "4 idle"

    def _logs(self):
        return "\n".join(
            f"{log.name}:\n{log.read_text()[-600:]}" for log in sorted(self.folder.glob("*.log"))
        )


def wrapper(folder, before=""):
    """A container's runtime at its worst: it passes no signal on, and dies of one. `before` runs in it."""
    script = (
        f'cd "$1"; echo $PPID >pid.$$; mv pid.$$ task-$SLURM_PROCID.pid; {before or ":"}; "${{@:2}}"; exit $?'
    )
    return ["bash", "-c", script, "wrapper", str(folder)]


def first_process(folder, task):
    """Of the task that last started `wrapper(folder)`."""
    return int((folder / f"task-{task}.pid").read_text())


def _free_ports(count):
    """From below the range of outgoing connections, one of which could take a port before its daemon does."""
    ports = set()
    while len(ports) < count:
        port = random.SystemRandom().randrange(10_000, 20_000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.add(port)
    return list(ports)


@pytest.fixture(scope="module")
def slurm_cluster():
    programs = ("munged", "slurmctld", "slurmd", "sbatch")
    need(all(shutil.which(name, path=SEARCH_PATH) for name in programs), "Slurm (slurm-wlm and munge)")
    need(os.geteuid() == 0, "root, to start Slurm's daemons")
    # Not under pytest's folder: munge wants its socket on a short path that everyone may enter.
    with (
        tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as name,
        pytest.MonkeyPatch.context() as patch,
    ):
        Path(name).chmod(0o755)
        cluster = SlurmCluster(Path(name))
        for variable in [variable for variable in os.environ if variable.startswith(("SLURM_", "SBATCH_"))]:
            patch.delenv(variable)
        patch.setenv("SLURM_CONF", str(cluster.config))
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop()
