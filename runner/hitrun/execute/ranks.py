"""Starting a program as the ranks of an MPI job, and learning how they ended."""

from __future__ import annotations

import shlex
import signal
from collections.abc import Mapping, Sequence

from msgspec import structs

from hitrun.execute.launch import LaunchError
from hitrun.files import find_program
from hitrun.judge.attempt import ProgramRun
from hitrun.spec.models import Body

# Ranks share this host and the leased devices, however few cores it has and whoever runs them.
_LAUNCHER_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}


class MpiJob:
    """`folder` is an empty one of its own."""

    def __init__(self, body: Body, command: Sequence[str], environment: Mapping[str, str], folder: str) -> None:
        launcher = find_program("mpirun", environment.get("PATH")) or find_program("mpiexec", environment.get("PATH"))
        if not launcher:
            raise LaunchError("`ranks` needs the MPI launcher, and mpirun is not on PATH")
        if ":" in command:
            command = ["/bin/sh", "-c", f"exec {shlex.join(command)}"]  # To mpirun a colon starts another program.
        self.command = [launcher, "-n", str(body.ranks), *command]
        self.shown_command = self.command
        # Without Slurm's variables the launcher stays on this host. Two launchers race to make a shared folder.
        local = {name: value for name, value in environment.items() if not name.startswith("SLURM_")}
        self.environment = _LAUNCHER_SETTINGS | {"OMPI_MCA_orte_tmpdir_base": folder} | local

    def with_ranks(self, launcher: ProgramRun) -> ProgramRun:
        """What was seen of the launcher, with what is known of its ranks."""
        code = launcher.returncode
        return structs.replace(launcher, returncode=128 - code) if code and 128 < code < 128 + signal.NSIG else launcher
