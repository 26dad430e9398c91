"""What a test's environment holds. Reports show only what was set here, never what was inherited."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterable, Mapping, Sequence

from hitrun.build.runtime import SIM_ROOT
from hitrun.build.simulation import library_dirs
from hitrun.machine.machine_files import MACHINE_VARIABLE
from hitrun.platforms import masks
from hitrun.spec.models import Body, Target

_BASICS = "PATH HOME USER LOGNAME SHELL TMPDIR TZ LANG LANGUAGE LC_* LD_LIBRARY_PATH"
_VENDORS = "HIP_* HIPCC_* HSA_* ROCM_* ROCR_* ROC_* AMD_* GPU_* RCCL_* CUDA_* NVIDIA_* NCCL_*"
_LAUNCHERS = "OMPI_* OPAL_* PRTE_* PMIX_* PMI_* MPI_* MPICH_* HYDRA_* I_MPI_* UCX_* FI_* SLURM_*"
_SECRET = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|_KEY|JWT")
# hitrun sets the masks itself, and the rank of the job that hitrun runs in is not a test's rank.
_NEVER_INHERITED = (*masks.VISIBILITY_VARIABLES, "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")


def _matching(globs: Iterable[str]) -> dict[str, str]:
    pattern = re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")
    return {name: value for name, value in os.environ.items() if pattern.match(name) and name not in _NEVER_INHERITED}


class Environments:
    def __init__(self, build_dir: str, machine_path: str) -> None:
        """`machine_path` is the simulator's description of the machine; empty on hardware."""
        self._build_dir = build_dir
        self._simulator = (
            {MACHINE_VARIABLE: machine_path, "ROCM_PATH": f"{build_dir}/{SIM_ROOT}"} if machine_path else {}
        )
        usual = _matching([*_BASICS.split(), *_VENDORS.split(), *_LAUNCHERS.split(), MACHINE_VARIABLE])
        self.usual = {name: value for name, value in usual.items() if not _SECRET.search(name)}
        self._inherited: dict[tuple[str, ...], dict[str, str]] = {(): self.usual}

    def make(
        self, body: Body, needs: Sequence[Target], visibility: Mapping[str, str]
    ) -> tuple[dict[str, str], dict[str, str]]:
        """The whole environment, and the part of it that hitrun and the spec set."""
        if body.inherit_env not in self._inherited:
            globs = ("*" if glob.lower() == "all" else glob for glob in body.inherit_env)
            self._inherited[body.inherit_env] = self.usual | _matching(globs)
        whole = self._inherited[body.inherit_env].copy()
        own = {**visibility}
        for name, value in body.env.items():
            if value is None:
                whole.pop(name, None)
            else:
                whole[name] = own[name] = value
        whole.update(visibility)
        whole.update(self._simulator)
        if folders := library_dirs(needs, self._build_dir, simulated=bool(self._simulator)):
            whole["LD_LIBRARY_PATH"] = ":".join(filter(None, [*folders, whole.get("LD_LIBRARY_PATH")]))
        return whole, own

    def shown(self, whole: Mapping[str, str], body: Body) -> dict[str, str]:
        """For the verbose mode. What `inherit_env` lets through may be a secret."""
        public = {*self.usual, *body.env, *self._simulator, *masks.VISIBILITY_VARIABLES, "LD_LIBRARY_PATH"}
        return {name: value if name in public else "<inherited>" for name, value in sorted(whole.items())}
