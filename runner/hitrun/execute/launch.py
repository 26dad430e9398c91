"""The command that a case starts."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from hitrun.discover import frameworks
from hitrun.errors import UsageError
from hitrun.files import find_program, shown
from hitrun.plan.cases import Case

# Ranks share this host and the leased devices, however few cores it has and whoever runs them.
_LAUNCHER_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}


class LaunchError(Exception):
    """The case cannot start."""


def find_wrapper(words: Sequence[str]) -> list[str]:
    """By its whole path, as tests run in other folders."""
    if not words:
        return []
    if not (program := find_program(words[0])):
        raise UsageError(f"--wrap: '{words[0]}' is not a program")
    return [program, *words[1:]]


class Commands:
    def __init__(self, build_dir: str, wrap: Sequence[str]) -> None:
        self._build_dir = build_dir
        self._wrap = find_wrapper(wrap)
        self._found: dict[tuple[str, str, str], str] = {}

    def program(self, case: Case, environment: Mapping[str, str]) -> list[str]:
        """The program and its arguments, with no wrapper or launcher."""
        run, target = case.body.run, case.test.program
        if run:
            arguments = list(run.words[1:])
            if case.inner:
                arguments += frameworks.choosing(case.body.framework, case.inner.name)
        else:
            devices = case.id.devices
            device = devices[0] if devices else 0
            src, dst = devices if len(devices) == 2 else (0, 1)
            arguments = [str(device), str(src), str(dst)]
        name = f"{self._build_dir}/{target.outputs[0]}" if target else run.words[0] if run else ""
        return [self._find(name, run.folder if run else "", environment.get("PATH", os.defpath)), *arguments]

    def _find(self, name: str, folder: str, search_path: str) -> str:
        key = (name, folder, search_path)
        if key not in self._found:
            beside = os.path.join(folder, name)
            found = find_program(beside) if "/" in name else find_program(name, search_path)
            if found:
                self._found[key] = found
            elif "/" in name:
                raise LaunchError(
                    f"{shown(beside)} {'is not executable' if os.path.exists(beside) else 'does not exist'}"
                )
            else:
                hint = f"; for the file beside the spec write ./{name}" if os.path.isfile(beside) else ""
                raise LaunchError(f"'{name}' is neither a target nor a command on PATH{hint}")
        return self._found[key]

    def whole(self, case: Case, environment: Mapping[str, str]) -> list[str]:
        command = [*self._wrap, *self.program(case, environment)]
        if not case.body.ranks:
            return command
        launcher = find_program("mpirun", environment.get("PATH")) or find_program("mpiexec", environment.get("PATH"))
        if not launcher:
            raise LaunchError("`ranks` needs the MPI launcher, and mpirun is not on PATH")
        if ":" in command:
            import shlex

            command = ["/bin/sh", "-c", f"exec {shlex.join(command)}"]  # To mpirun a colon starts another program.
        return [launcher, "-n", str(case.body.ranks), *command]


def for_launcher(environment: Mapping[str, str], own_folder: str) -> dict[str, str]:
    """Without Slurm's variables the launcher stays on this host. Two launchers race to make a shared folder."""
    local = {name: value for name, value in environment.items() if not name.startswith("SLURM_")}
    return _LAUNCHER_SETTINGS | {"OMPI_MCA_orte_tmpdir_base": own_folder} | local
