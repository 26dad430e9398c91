"""Starting a program as the ranks of an MPI job, and learning how they ended."""

from __future__ import annotations

import json
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import structs

from hitrun.files import find_program
from hitrun.frameworks.base import Launch, LaunchError, Layer, NewFolder
from hitrun.frameworks.registry import FRAMEWORKS
from hitrun.judge.ranks import StrandedRank, ending_of_job, is_allowed
from hitrun.judge.seen import Rank, Seen
from hitrun.launch import mpi_settings
from hitrun.launch.mpi_following import RanksFollower
from hitrun.launch.shims import rank_relay, rank_waiter
from hitrun.plan.cases import Case
from hitrun.spec.models import Body

# How long ranks that use MPI may go on once another has skipped. From outside, one that waits looks like one at work.
_PATIENCE = 10.0
_CUT_LINE = "a rank's line of more than 1 MiB was cut by other output, so `expect` cannot be checked"


class Mpi(Layer):
    def needs_own_process(self, case: Case) -> bool:
        return bool(case.body.ranks)

    def around(self, launch: Launch, new_folder: NewFolder) -> Launch:
        body = launch.case.body
        if not body.ranks:
            return launch
        job = MpiJob(body, launch.command, launch.environment, new_folder(), list(launch.ranks))
        return structs.replace(
            launch,
            command=job.command,
            shown=[*job.launcher, *launch.shown],
            environment=job.environment,
            follower=RanksFollower(list(launch.ranks.values())) if launch.ranks else None,
            readers=(job.with_ranks, *launch.readers),  # A sanitizer must know which ranks were stopped.
        )


class MpiJob:
    """`folder` is an empty one of its own. With `rank_folders` each rank has its own, and stdout comes as `Frames`.

    In a listing a rank may exit with any code, as Catch2 2 does, and `main` may return before MPI_Finalize.
    """

    def __init__(
        self,
        body: Body,
        command: Sequence[str],
        environment: Mapping[str, str],
        folder: str,
        rank_folders: Sequence[str],
        *,
        is_listing: bool = False,
    ) -> None:
        launcher = find_program("mpirun", environment.get("PATH")) or find_program("mpiexec", environment.get("PATH"))
        if not launcher:
            raise LaunchError("`ranks` needs the MPI launcher, and mpirun is not on PATH")
        self._body = body
        self._folder = folder
        skip_code = FRAMEWORKS[body.framework].skip_code if body.framework else None
        allowed = [code for code in range(-signal.NSIG, 256) if is_allowed(body, code) or code == skip_code]
        job = {
            "command": list(command),
            "ranks": body.ranks,
            "host": os.uname().nodename,
            "variables": mpi_settings.for_ranks(environment),
            "allowed": list(range(256)) if is_listing else allowed,
            "is_listing": is_listing,
            "folders": rank_folders,
            # An abstract socket, since not every file system can hold one. Anyone may write to such a one.
            "relay": f"\0hitrun-{os.urandom(16).hex()}",
            "password": os.urandom(16).hex(),
            "patience": min(_PATIENCE, body.timeout / 2),
        }
        hosts = Path(folder, "hosts")
        try:
            Path(folder, rank_waiter.JOB).write_text(json.dumps(job))
            Path(folder, rank_waiter.NOTES).touch()
            hosts.write_text("localhost\n")
        except OSError as error:
            raise LaunchError(f"its ranks could not be set up: {error.strerror}") from None
        self.launcher = [launcher, "-n", str(body.ranks)]
        python = [sys.executable, "-I", "-S"]
        self.command = [*python, rank_relay.__file__, folder, *self.launcher, *python, rank_waiter.__file__, folder]
        self.environment = mpi_settings.for_launcher(environment, body.env, folder, str(hosts))

    def with_ranks(self, launcher: Seen) -> Seen:
        """What was seen of the launcher, with what is known of its ranks."""
        try:
            notes = rank_waiter.read_notes(self._folder)
        except (OSError, ValueError):
            notes = []
        report = launcher.report
        if report and report.ending == "skipped":
            notes = [(number, word, 0 if code == report.skip_code else code) for number, word, code in notes]
        ranks = _ranks(notes)
        returncode = ending_of_job(self._body, ranks, launcher.returncode)
        left = [f"those of rank {number}" for number, word, _ in sorted(notes) if word == rank_waiter.OUTLIVED]
        seen = structs.replace(launcher, ranks=ranks, returncode=returncode, outlived_by=(*launcher.outlived_by, *left))
        expect = self._body.expect
        reads_output = expect.stdout or expect.stderr or expect.output or expect.metrics
        if reads_output and Path(self._folder, rank_relay.CUT).exists():
            return structs.replace(seen, doubt=_CUT_LINE)
        return seen


def _ranks(notes: Sequence[tuple[int, str, int]]) -> tuple[Rank, ...]:
    """Those that started, in the order in which they ended."""
    ranks: dict[int, Rank] = {}
    for number, word, code in notes:
        if word == rank_waiter.ENDED:
            ranks.setdefault(number, Rank(number, code))
        elif word == rank_waiter.STOPPED:
            ranks.setdefault(number, Rank(number, code, was_stopped=True))
        elif word == rank_waiter.STRANDED:
            ranks.setdefault(number, StrandedRank(number, code, was_stopped=True))
    for number, word, _ in notes:
        if word == rank_waiter.STARTED:
            ranks.setdefault(number, Rank(number, None))
    return tuple(ranks.values())
