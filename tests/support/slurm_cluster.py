"""A private Slurm on loopback: two nodes with four GPUs each, and a third that never comes up."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from harness import need, wait_until

DAEMON_PATH = f"{os.environ['PATH']}:/usr/sbin"
# The daemons listen on the address of the host's name, which on many machines is not 127.0.0.1.
AS_LOCALHOST = """
#include <string.h>
int gethostname(char *name, size_t size) { return !strncpy(name, "localhost", size); }
"""


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _configure(folder, more):
    user, (controller, *ports) = getpass.getuser(), _free_ports(4)
    settings = f"""
        ClusterName=hitrun SlurmctldHost=localhost(127.0.0.1) SlurmctldPort={controller}
        SlurmUser={user} SlurmdUser={user} AuthType=auth/munge AuthInfo=socket={folder}/munge.socket
        CommunicationParameters=NoCtldInAddrAny,NoInAddrAny ProctrackType=proctrack/linuxproc TaskPlugin=task/none
        MpiDefault=none StateSaveLocation={folder}/state SlurmdSpoolDir={folder}/spool-%n MailProg=/bin/true
        SlurmctldPidFile={folder}/slurmctld.pid SlurmdPidFile={folder}/%n.pid SlurmdParameters=config_overrides
        SlurmctldLogFile={folder}/slurmctld.log SlurmdLogFile={folder}/%n.log ReturnToService=0 KillWait=10
        SelectType=select/cons_tres SelectTypeParameters=CR_CPU GresTypes=gpu
        SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
    """.split()
    nodes = [
        f"NodeName=n{n} NodeHostname=n{n} NodeAddr=127.0.0.1 Port={port} CPUs=2 Gres=gpu:4"
        for n, port in enumerate(ports, 1)
    ]
    nodes[2] += " State=DOWN Reason=unplugged"
    partitions = ["PartitionName=main Nodes=n[1-3] Default=YES", "PartitionName=second Nodes=n2"]
    partitions.append("PartitionName=short Nodes=n2 MaxTime=1")
    (folder / "slurm.conf").write_text("\n".join([*settings, *more, *nodes, *partitions, ""]))
    for index in range(4):
        (folder / f"gpu{index}").symlink_to("/dev/" + ("null", "zero", "full", "urandom")[index])
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-3] Flags=amd_gpu_env\n")
    (folder / "state").mkdir()
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "localhost.so"], input=AS_LOCALHOST, text=True, check=True
    )


@contextlib.contextmanager
def cluster(*settings):
    """Gives the variables by which Slurm's commands find it. `settings` are more lines for slurm.conf."""
    for name in ("munged", "slurmctld", "slurmd", "sbatch"):
        need(name, bool(shutil.which(name, path=DAEMON_PATH)))
    # Not under pytest's folder: a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="slurm") as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        _configure(folder, settings)
        variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        env = {"PATH": DAEMON_PATH, "LD_PRELOAD": str(folder / "localhost.so"), **variables}

        def start(*command):
            daemon = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            stack.callback(daemon.wait, 60)
            stack.callback(daemon.terminate)

        def says(*command):
            return subprocess.run(command, env=env, capture_output=True, text=True).stdout.split()

        start(
            "munged",
            "--foreground",
            "--force",
            *(f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed", "log")),
            f"--socket={folder}/munge.socket",
        )
        wait_until((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        for node in ("n1", "n2"):
            start("slurmd", "-D", "-N", node)
        wait_until(lambda: says("sinfo", "-h", "-N", "-p", "main", "-o", "%T")[:2] == ["idle", "idle"])
        try:
            yield variables
        finally:
            if left := says("squeue", "-h", "-o", "%i"):
                says("scancel", *left)
            wait_until(lambda: not says("squeue", "-h"))
