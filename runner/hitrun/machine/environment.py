"""What a test's environment holds. Reports show only what was set here, never what was inherited."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from hitrun.build.runtime import SIM_ROOT
from hitrun.build.simulation import library_dirs
from hitrun.machine.machine_files import MACHINE_VARIABLE
from hitrun.model.secrets import INHERITED, PASSWORD_IN_URL, looks_secret
from hitrun.plan import variable_changes
from hitrun.platforms import BY_NAME, masks
from hitrun.spec.models import Body, Target

_USUAL_GLOBS = (
    "PATH HOME USER LOGNAME SHELL TMPDIR TZ LANG LANGUAGE LC_*",
    "LD_* GLIBC_TUNABLES MALLOC_* GLIBCXX_*",  # The loader and the C library.
    "ASAN_* HWASAN_* LSAN_* MSAN_* TSAN_* UBSAN_* SANITIZER_* GCOV_* LLVM_PROFILE_FILE",
    "OMP_* GOMP_* KMP_* LIBOMP* OFFLOAD_* ACC_*",
    "OMPI_* OPAL_* PRTE_* PMIX_* PMI_* MPI_* MPICH_* MPIR_* HYDRA_* I_MPI_* UCX_* UCC_* FI_* SLURM_*",
    "GPU_* OCL_* OPENCL_* KOKKOS_*",
    "GTEST_OUTPUT",  # It asks for a report. GoogleTest's other variables would change what runs.
    *(platform.settings for platform in BY_NAME.values()),
    MACHINE_VARIABLE,
)
_USUAL = re.compile("|".join(map(fnmatch.translate, " ".join(_USUAL_GLOBS).split())))
# hitrun sets the masks itself, and the rank of the job that hitrun runs in is not a test's rank.
_NEVER_INHERITED = (*masks.VISIBILITY_VARIABLES, "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")


def _inheritable() -> dict[str, str]:
    """CTest's ids count the devices that hitrun sees, and not those that a test does."""
    return {
        name: value
        for name, value in os.environ.items()
        if name not in _NEVER_INHERITED and not name.startswith("CTEST_RESOURCE_GROUP_")
    }


def _usual() -> dict[str, str]:
    variables = _inheritable().items()
    return {name: value for name, value in variables if _USUAL.match(name) and not looks_secret(name)}


def _asked_for(globs: Iterable[str]) -> dict[str, str]:
    variables = _inheritable()
    names = (name for glob in globs for name in fnmatch.filter(variables, "*" if glob.lower() == "all" else glob))
    return {name: variables[name] for name in names}


class Environments:
    def __init__(self, build_dir: str, machine_path: str, inherit: Sequence[str] = ()) -> None:
        """`machine_path` is the simulator's description of the machine; empty on hardware."""
        self._build_dir = build_dir
        self._simulator = (
            {MACHINE_VARIABLE: machine_path, "ROCM_PATH": f"{build_dir}/{SIM_ROOT}"} if machine_path else {}
        )
        self._usual = _usual()
        self._inherited: dict[tuple[str, ...], dict[str, str]] = {(): self._usual | _asked_for(inherit)}

    def _library_dirs(self, needs: Sequence[Target]) -> list[str]:
        return library_dirs(needs, self._build_dir, simulated=bool(self._simulator))

    @cached_property
    def _own_library_dirs(self) -> list[str]:
        return self._library_dirs(())

    def held_back(self) -> list[str]:
        """The names of the variables that a test gets only by asking for them."""
        return sorted(_inheritable().keys() - self._inherited[()].keys())

    def make(
        self,
        body: Body,
        needs: Sequence[Target],
        visibility: Mapping[str, str],
        changes: Sequence[tuple[str, str, str]] = (),
    ) -> tuple[dict[str, str], dict[str, str]]:
        """The whole environment, and the part of it that hitrun and the spec set."""
        if body.inherit_env not in self._inherited:
            self._inherited[body.inherit_env] = self._inherited[()] | _asked_for(body.inherit_env)
        whole = self._inherited[body.inherit_env].copy()
        own = {**visibility}
        for name, value in body.env.items():
            if value is None:
                whole.pop(name, None)
            else:
                whole[name] = own[name] = value
        changes = [each for each in changes if each[0] not in masks.VARIABLES.values()]
        variable_changes.apply(changes, whole)
        for name, operation, _ in changes:
            # Other operations keep an inherited part, which reports must not show. They show no secret, and hide it.
            if name in whole and (operation == "set" or looks_secret(name)):
                own[name] = whole[name]
        whole.update(visibility)
        whole.update(self._simulator)
        if folders := self._library_dirs(needs) if needs else self._own_library_dirs:
            whole["LD_LIBRARY_PATH"] = ":".join(filter(None, [*folders, whole.get("LD_LIBRARY_PATH")]))
        return whole, own

    def shown(self, whole: Mapping[str, str], body: Body) -> dict[str, str]:
        """For the verbose mode. What `inherit_env` lets through may be a secret."""
        public = {*self._usual, *self._simulator, *masks.VISIBILITY_VARIABLES, "LD_LIBRARY_PATH"}
        shown = {}
        for name, value in sorted(whole.items()):
            is_public = name in public and not PASSWORD_IN_URL.search(value)
            shown[name] = value if is_public or name in body.env else INHERITED
        return shown
