"""Slurm's commands."""

from __future__ import annotations

import contextlib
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
_HELD = "REQUEUE_HOLD RESV_DEL_HOLD SPECIAL_EXIT"
# Reasons for which Slurm keeps a job pending, though no wait can help: it asks for more than any one job may have.
# PartitionNodeLimit is not among them, as Slurm gives it for nodes that are down too.
_PAST_A_LIMIT = re.compile(
    r"PartitionTimeLimit|(QOS|Assoc)Max\w+Per(Job|JobLimit|Node)|QOSMin\w+|MaxMemPerLimit|DependencyNeverSatisfied"
)
_JOB_COLUMNS = "--Format=ArrayJobID:|,ArrayTaskID:|,State:|,exit_code:|,Reason:"
_JOB_ROW = re.compile(r"^ *(\d+) *\|([^|\n]*)\|([^|\n]*)\|([^|\n]*)\|(.*)", re.MULTILINE)
_NODE_ROW = re.compile(r"^([^|\s]+)\|([^|\n]*)\|(.*)", re.MULTILINE)
_CONTROLLER_PATIENCE = 300.0
# This host's devices mean nothing on another, and users' defaults must not change what we ask.
_UNWANTED = (*VISIBILITY_VARIABLES, "CTEST_RESOURCE_", "SQUEUE_", "SINFO_", "SCANCEL_", "SBATCH_WAIT", "SBATCH_ARRAY")


class SlurmError(MachineError):
    pass


class JobState(Struct, frozen=True):
    name: str
    reason: str = ""
    exit_code: int = 0

    @property
    def is_over(self) -> bool:
        return self.name in _OVER.split()

    @property
    def is_held(self) -> bool:
        """Until someone releases it."""
        return self.name in _HELD.split()

    def __str__(self) -> str:
        return f"{self.name} ({self.reason})" if self.reason not in ("", "None") else self.name


class NodeState(Struct, frozen=True):
    name: str  # As sinfo prints it, with a sign for a flag.
    reason: str

    @property
    def is_out_of_service(self) -> bool:
        return self.name.startswith(("down", "drain", "fail", "future", "inval"))

    @property
    def is_silent(self) -> bool:
        return self.name.endswith("*") or self.name.startswith("unknown")

    def may_keep_out(self, job: JobState) -> bool:
        """A node is silent for a while after it is resumed, and one in maintenance runs its reservation's jobs."""
        if self.is_silent:
            return True
        is_in_maintenance = self.name.startswith("maint") or self.name.endswith("$")
        return is_in_maintenance and job.reason.startswith("ReqNodeNotAvail")

    def __str__(self) -> str:
        return f"{self.name.replace('*', ', not responding')} (Slurm's reason: {self.reason})"


def _exit_code(text: str) -> int:
    """Slurm 22.05 prints a wait status. Later ones print CODE:SIGNAL, or nothing while there is none."""
    if found := re.fullmatch(r"(\d{1,3}):\d+", text):
        return int(found[1])
    return int(text) >> 8 if re.fullmatch(r"\d{1,5}", text) else 0


class Slurm:
    def __init__(self, supervisor: Supervisor) -> None:
        for name in ("sbatch", "squeue", "scancel"):
            if not find_program(name):
                raise MachineError(f"Slurm's {name} is not on PATH")
        self._supervisor = supervisor
        self._last_answer = time.monotonic()
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith(_UNWANTED)}
        # The option for the cluster that took our jobs. On another, their ids are not ours.
        self._cluster: list[str] = []
        self._partitions = ""  # Those in which our jobs wait.

    def _ask(self, *command: str) -> str:
        try:
            process, output = self._supervisor.run(command, self._environment, timeout=120)
        except OSError as error:
            raise SlurmError(f"Slurm's {command[0]} could not start: {error.strerror}") from None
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
        said = self._ask("sbatch", *fixed, *options, *self._cluster, script)
        if not (found := re.search(r"^(\d+)(?:;([\w.-]+))?$", said, re.MULTILINE)):
            raise SlurmError(f"sbatch gave no job id: {said.strip()}")
        if found[2]:
            self._cluster = [f"--clusters={found[2]}"]
        return found[1]

    def _known_states(self, job_ids: Sequence[str]) -> dict[str, JobState]:
        numbers = ",".join(dict.fromkeys(each.partition("_")[0] for each in job_ids))
        which = ("--all", "--array", "--states=all", f"--jobs={numbers}", *self._cluster)
        try:
            said = self._ask("squeue", "--noheader", *which, _JOB_COLUMNS)
        except SlurmError as error:
            if "Invalid job id" in str(error):
                return {}
            raise
        states = {}
        for row in _JOB_ROW.findall(said):
            number, task, name, status, reason = (cell.strip() for cell in row)
            job_id = f"{number}_{task}" if task.isdigit() else number
            states[job_id] = JobState(name, reason, _exit_code(status))
        if not states and re.sub(r"CLUSTER: .*", "", said).strip():
            raise SlurmError(f"squeue's answer was not understood: {said.strip()[:200]!r}")
        return states

    def states(self, job_ids: Sequence[str]) -> dict[str, JobState]:
        """Empty while the controller does not answer. A job that Slurm has forgotten is GONE."""
        try:
            known = self._known_states(job_ids)
        except SlurmError as error:
            if time.monotonic() - self._last_answer > _CONTROLLER_PATIENCE:
                return dict.fromkeys(job_ids, JobState("GONE", str(error)))
            return {}
        self._last_answer = time.monotonic()
        return dict.fromkeys(job_ids, JobState("GONE", "Slurm no longer knows it")) | known

    def never_starts(self, job_id: str, state: JobState) -> bool:
        """A job that waits in several partitions shows the reason of only one, and may still start in another."""
        if state.name != "PENDING" or not _PAST_A_LIMIT.fullmatch(state.reason):
            return False
        if not self._partitions:
            with contextlib.suppress(SlurmError):
                which = ("--all", f"--jobs={job_id}", *self._cluster)
                self._partitions = self._ask("squeue", "--noheader", *which, "--Format=Partition:").strip()
        return bool(self._partitions) and "," not in self._partitions

    def node_states(self, nodes: Sequence[str]) -> dict[str, NodeState]:
        which = ("--all", "--Node", f"--nodes={','.join(nodes)}", *self._cluster)
        try:
            said = self._ask("sinfo", "--noheader", *which, "--format=%N|%T|%E")
        except SlurmError:
            return {}
        return {node: NodeState(name.strip().lower(), reason) for node, name, reason in _NODE_ROW.findall(said)}

    def cancel(self, job_ids: Sequence[str]) -> None:
        if job_ids:
            with contextlib.suppress(SlurmError):  # One of them may have just ended.
                self._ask("scancel", *self._cluster, *job_ids)
