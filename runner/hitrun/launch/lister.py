"""Asking a test's source for its cases. It is done on every run, with the devices that the cases will see."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable, Sequence

from msgspec import structs

from hitrun.files import shown
from hitrun.frameworks.base import Answer, Launch, LaunchError, ListingError, Source, folders_for_ranks
from hitrun.frameworks.registry import Sources
from hitrun.judge.programs import load_failure
from hitrun.judge.seen import Seen
from hitrun.kinds import Kind
from hitrun.launch.mpi import MpiJob
from hitrun.launch.mpi_following import Frames
from hitrun.launch.starter import Starter
from hitrun.machine.leases import Lease
from hitrun.model.ids import CaseId
from hitrun.plan.cases import Case, InnerCase
from hitrun.process.supervisor import STDOUT, Output, Process, StoppedError
from hitrun.words import describe_exit

_OUTPUT_SHOWN = 4000


def _exit_code(process: Process, code: int | None, output: Output) -> int:
    if process.cut_short:
        raise StoppedError(signal.SIGTERM)
    if process.unkillable:
        raise ListingError(f"asked for its cases, {', '.join(process.unkillable)} survived SIGKILL", Kind.SURVIVOR)
    if process.timed_out:
        raise ListingError("asked for its cases, it timed out")
    if code is None or code < 0:
        raise ListingError(f"asked for its cases, it ended with {describe_exit(code)}")
    if unloaded := load_failure(code, output.stderr):
        raise ListingError(unloaded, Kind.NOT_STARTED)
    return code


def _first_rank(output: Output) -> Callable[[int, bytes], None]:
    """A sink that leaves out the other ranks' stdout."""
    frames = Frames()

    def keep(stream: int, data: bytes) -> None:
        if stream == STDOUT:
            data = b"".join(piece for rank, piece in frames.pieces(data) if rank == 0)
        output(stream, data)

    return keep


class Lister:
    def __init__(self, starter: Starter, sources: Sources) -> None:
        self._starter = starter
        self._sources = sources
        self._commands: dict[CaseId, tuple[str, ...]] = {}  # As the latest listing gave them.
        self._listed_after: set[tuple[str, tuple[str, ...]]] = set()  # By test, and the cases that had ended.

    async def list_cases(self, case: Case, lease: Lease, source: Source | None = None) -> list[InnerCase]:
        """By default those of its test's source. Raises ListingError."""
        source = source or self._sources.of(case)
        assert source
        try:
            if command := source.lister(case.body):
                return await self._ask(source, case, lease, command, wrapped=False)
            return await self._ask_program(source, case, lease)
        except LaunchError as error:
            raise ListingError(str(error), Kind.NOT_STARTED) from None

    async def _ask_program(self, source: Source, case: Case, lease: Lease) -> list[InnerCase]:
        """Through its wrapper; or without, since one such as a sanitizer may refuse a process that uses no GPU."""
        commands = self._starter.commands
        command = commands.program(case, self._starter.surroundings(case, lease).environment)
        try:
            return await self._ask(source, case, lease, command, wrapped=True)
        except ListingError as error:
            if commands.is_wrapped(case) and error.kind is not Kind.SURVIVOR:
                with contextlib.suppress(LaunchError):
                    return await self._ask(source, case, lease, command, wrapped=False)
            raise

    async def _ask(
        self, source: Source, case: Case, lease: Lease, command: Sequence[str], *, wrapped: bool
    ) -> list[InnerCase]:
        starter, output = self._starter, Output()
        subject = f"listing the cases of {case.id}"
        if case.body.ctest and not case.command:
            subject = f"listing the tests of {shown(case.body.ctest.path)}"

        async def ask(arguments: list[str], variables: dict[str, str]) -> Answer:
            nonlocal output
            output, words = Output(), [command[0], *arguments]
            if wrapped:
                words = starter.commands.wrapped(case, words, variables)
            job = None
            if rank_folders:  # A `main` may need all its ranks even to list.
                job = MpiJob(case.body, words, variables, new_folder(), rank_folders, is_listing=True)
                words, variables = job.command, job.environment
            sink = _first_rank(output) if job else output
            timeout = source.listing_timeout(case.body)
            process = starter.start(case, lease, words, variables, sink, cwd, timeout, subject=subject)
            await process
            code = job.with_ranks(Seen(process.returncode)).returncode if job else process.returncode
            return Answer(_exit_code(process, code, output), output.stdout_bytes, output.stderr)

        with starter.scratch.lending() as new_folder:
            folder = new_folder()
            cwd = case.body.cwd.path if case.body.cwd else folder
            rank_folders = folders_for_ranks(new_folder(), case.body.ranks) if case.body.ranks else []
            around = starter.surroundings(case, lease)
            launch = Launch([case], command, command, command, around.environment, {}, cwd, around.device_ids)
            if case.command and (own_source := self._sources.of(case)):  # Its cases may depend on its resource groups.
                launch = own_source.around(launch, new_folder)
                command = launch.command
            try:
                return await source.list_cases(launch.program, ask, rank_folders[0] if rank_folders else folder)
            except ListingError as error:
                said = output.stdout + output.stderr if error.output is None else error.output
                error.output = said[-_OUTPUT_SHOWN:]
                raise

    async def with_command(self, case: Case, lease: Lease) -> Case:
        """A source gives no command for a program that is missing. A case that came before may have built it since."""
        if not (case.command and case.body.run) or case.command.words:
            return case
        own_id, occasion = CaseId(case.test.id, inner=case.id.inner), (case.test.id, case.links.after)
        if case.links.after and not self._commands.get(own_id) and occasion not in self._listed_after:
            with contextlib.suppress(ListingError, StoppedError):
                for inner in await self.list_cases(Case(case.id, case.test, case.test.body, mask=case.mask), lease):
                    if inner.declared and inner.declared.command:
                        self._commands[CaseId(case.test.id, inner=inner.name)] = inner.declared.command.words
            self._listed_after.add(occasion)
        if not (words := self._commands.get(own_id)):
            raise LaunchError(case.command.if_missing)
        return structs.replace(case, body=structs.replace(case.body, run=structs.replace(case.body.run, words=words)))
