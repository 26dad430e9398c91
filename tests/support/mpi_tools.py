"""The Open MPI on PATH, and the MPIs in OPENMPI_5_PREFIX and MPICH_PREFIX."""

import os
import shutil
from pathlib import Path

from harness import need

PREFIX_VARIABLES = {"open-mpi-5": "OPENMPI_5_PREFIX", "mpich": "MPICH_PREFIX"}
MPIS = ["open-mpi", *PREFIX_VARIABLES]


def prefix_of(mpi):
    if mpi not in PREFIX_VARIABLES:
        need("mpicc")
        return Path(shutil.which("mpicc")).parent.parent
    need(PREFIX_VARIABLES[mpi], PREFIX_VARIABLES[mpi] in os.environ)
    return Path(os.environ[PREFIX_VARIABLES[mpi]])


def use_mpi(project, mpi):
    project.env["PATH"] = f"{prefix_of(mpi)}/bin:{project.env['PATH']}"
    project.env["OMPI_MCA_btl"] = "self,vader"
