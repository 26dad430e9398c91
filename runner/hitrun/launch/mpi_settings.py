"""The variables that keep an MPI launcher on this host and its output plain, whatever the site has set."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from hitrun.judge.ranks import OTHER_MPI
from hitrun.platforms.masks import VISIBILITY_VARIABLES

# Inherited, these place ranks, redirect them or end them, or belong to the job that hitrun itself runs in.
_LEFT_OUT = re.compile(
    r"""SLURM_ | OMPI_COMM_WORLD_ | PMI_(RANK|SIZE|FD|ID|PORT)$ | PMIX_(RANK|NAMESPACE|SERVER_URI|MCA_pmix_iof)
    | (OMPI|PRTE)_MCA_(rmaps|ras|plm|iof|ess|state|errmgr|(orte|prte)_(?!tmpdir|if_))
    | HYDRA_(?!IFACE|BINDING|MEMBIND) | I_MPI_HYDRA_(HOST_FILE|BOOTSTRAP|RMK) | MPIEXEC_(TIMEOUT|PREFIX)""",
    re.VERBOSE,
)

# Ranks share this host and the leased devices, however few cores it has and whoever runs them.
_DEFAULTS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}

# A variable outweighs the launchers' files of settings.
_OPEN_MPI_4 = {
    "OMPI_MCA_orte_default_dash_host": "",
    "OMPI_MCA_orte_rankfile": "",
    "OMPI_MCA_ras": "^slurm,tm,lsf,gridengine,alps",
    "OMPI_MCA_plm_rsh_agent": "/bin/false",  # Or it will not start without ssh, which it has no use for here.
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_rmaps_base_no_oversubscribe": "0",
    "OMPI_MCA_rmaps_base_no_schedule_local": "0",
    "OMPI_MCA_orte_tag_output": "0",
    "OMPI_MCA_orte_timestamp_output": "0",
    "OMPI_MCA_orte_xml_output": "0",
    "OMPI_MCA_orte_xml_file": "",
    "OMPI_MCA_iof_base_redirect_app_stderr_to_stdout": "0",
}
_OPEN_MPI_5 = {
    "PRTE_MCA_prte_default_dash_host": "",
    "PRTE_MCA_ras": "^slurm,pbs,lsf,gridengine",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PMIX_MCA_pmix_iof_redirect_app_stderr_to_stdout": "0",
}
_MPICH = {"HYDRA_RMK": "user", "HYDRA_LAUNCHER": "fork", "HYDRA_ENV": "all", "HYDRA_CONFIG_FILE": "/dev/null"}
_HOST_FILE_VARIABLES = ("OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile", "HYDRA_HOST_FILE")


def for_launcher(environment: Mapping[str, str], from_spec: Collection[str], folder: str, hosts: str) -> dict[str, str]:
    """What the spec's own `env` sets stands. `hosts` is a file that names only this host."""
    own_folder = {"OMPI_MCA_orte_tmpdir_base": folder}  # Two launchers race to make a shared one.
    kept = {name: value for name, value in environment.items() if not _LEFT_OUT.match(name)}
    fixed = _OPEN_MPI_4 | _OPEN_MPI_5 | _MPICH | dict.fromkeys(_HOST_FILE_VARIABLES, hosts)
    own = {name: value for name, value in environment.items() if name in from_spec}
    return _DEFAULTS | own_folder | kept | fixed | own


def for_ranks(environment: Mapping[str, str]) -> dict[str, dict[str, str | None]]:
    """What a rank's waiter sets or removes, under Open MPI's launcher and under any other.

    A launcher can be told to set variables, so the masks are set again. And a library that does not know its launcher
    would make each rank a world of its own, so it gets a setting on which MPI_Init fails instead.
    """
    masks = {name: environment.get(name) for name in VISIBILITY_VARIABLES}
    # Open MPI 4 fails on this before it starts a daemon, through which its complaints are sometimes lost.
    no_singleton = {"OMPI_MCA_ess_singleton_server": f"file:/{OTHER_MPI}"}
    return {
        "open_mpi": masks | no_singleton | {"PMI_PORT": OTHER_MPI},
        "other": masks | no_singleton | {"OMPI_MCA_pml": OTHER_MPI},
    }
