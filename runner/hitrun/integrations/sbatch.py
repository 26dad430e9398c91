"""Slurm's commands."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence

from msgspec import Struct

from hitrun.errors import MachineError
from hitrun.files import find_program
from hitrun.platforms.masks import VISIBILITY_VARIABLES
from hitrun.process.supervisor import Supervisor

_OVER = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED REVOKED TIMEOUT GONE"
_OUT_OF_SERVICE = re.compile(r"down|drain|fail|maint|future|inval|unknown|\*", re.IGNORECASE)
_CONTROLLER_PATIENCE = 300.0


class SlurmError(MachineError):
    pass


class JobState(Struct, frozen=True):
    name: str
    reason: str = ""
    exit_code: int = 0

    @property
    def is_over(self) -> bool:
        return self.name in _OVER.split()

    def __str__(self) -> str:
        return f"{self.name} ({self.reason})" if self.reason not in ("", "None") else self.name


class Slurm:
    def __init__(self, supervisor: Supervisor) -> None:
        for name in ("sbatch", "squeue", "scancel"):
            if not find_program(name):
                raise MachineError(f"Slurm's {name} is not on PATH")
        self._supervisor = supervisor
        self._last_answer = time.monotonic()
        # A mask of this host means nothing on another, and users' defaults must not filter what we ask.
        unwanted = (*VISIBILITY_VARIABLES, "SQUEUE_", "SINFO_", "SCANCEL_", "SBATCH_WAIT")
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}

    def _ask(self, *command: str) -> str:
        process, output = self._supervisor.run(command, self._environment, timeout=120)
        if process.returncode != 0:
            raise SlurmError(f"{command[0]} failed: {output.stderr.strip() or 'it did not answer'}")
        return output.stdout

    def hostnames(self, node_list: str) -> list[str]:
        names = list(dict.fromkeys(self._ask("scontrol", "show", "hostnames", node_list).split()))
        if not names or not all(re.fullmatch(r"\w[\w.-]*", name) for name in names):
            raise SlurmError(f"--slurm-nodes: '{node_list}' is not a list of nodes, such as gpu[01-04],gpu07")
        return names

    def submit(self, script: str, options: Sequence[str]) -> str:
        # A requeued job would start over and wipe the results that it had.
        fixed = ("--parsable", "--no-requeue", "--nodes=1", f"--output={os.devnull}", "--job-name=hitrun")
        said = self._ask("sbatch", *fixed, *options, script)
        if not (found := re.search(r"^(\d+)(;.*)?$", said, re.MULTILINE)):
            raise SlurmError(f"sbatch gave no job id: {said.strip()}")
        return found[1]

    def states(self, job_ids: Sequence[str]) -> dict[str, JobState]:
        """Empty while the controller does not answer. A job that Slurm has forgotten is GONE."""
        numbers = ",".join(dict.fromkeys(each.partition("_")[0] for each in job_ids))
        columns = "--Format=ArrayJobID:|,ArrayTaskID:|,State:|,exit_code:|,Reason:"
        try:
            rows = self._ask("squeue", "--noheader", "--all", "--array", "--states=all", f"--jobs={numbers}", columns)
        except SlurmError as error:
            if "Invalid job id" not in str(error):
                if time.monotonic() - self._last_answer > _CONTROLLER_PATIENCE:
                    return dict.fromkeys(job_ids, JobState("GONE", str(error)))
                return {}
            rows = ""
        self._last_answer = time.monotonic()
        states = dict.fromkeys(job_ids, JobState("GONE", "Slurm no longer knows it"))
        for row in rows.splitlines():
            number, task, name, status, reason = (cell.strip() for cell in row.split("|", 4))
            states[f"{number}_{task}" if task.isdigit() else number] = JobState(name, reason, int(status or 0) >> 8)
        return states

    def out_of_service(self, nodes: Sequence[str]) -> dict[str, str]:
        try:
            rows = self._ask(
                "sinfo", "--noheader", "--all", "--Node", f"--nodes={','.join(nodes)}", "--format=%N|%T|%E"
            )
        except SlurmError:
            return {}
        cells = (row.split("|", 2) for row in rows.splitlines())
        return {
            node: f"{state.replace('*', ', not responding')} (Slurm's reason: {reason})"
            for node, state, reason in cells
            if _OUT_OF_SERVICE.search(state)
        }

    def cancel(self, job_ids: Sequence[str]) -> None:
        self._supervisor.run(["scancel", *job_ids], self._environment, timeout=120)
