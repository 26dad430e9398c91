"""Asking a program, or CTest, for its cases. It is done on every run, with the devices that the cases will see."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import structs

from hitrun.discover.errors import ListingError
from hitrun.execute.launch import LaunchError
from hitrun.execute.scratch import Loans
from hitrun.execute.starter import Starter
from hitrun.judge.programs import load_failure
from hitrun.machine.leases import Lease
from hitrun.plan.cases import Case, InnerCase
from hitrun.process.supervisor import Output, Process, StoppedError
from hitrun.words import describe_exit

if TYPE_CHECKING:
    from hitrun.discover.framework import Program

_LEAST_TIMEOUT = 10.0


def _exit_code(process: Process, output: Output) -> int:
    if process.cut_short:
        raise StoppedError(signal.SIGTERM)
    if process.unkillable:
        raise ListingError(f"asked for its cases, {', '.join(process.unkillable)} survived SIGKILL", survivors=True)
    if process.timed_out:
        raise ListingError("asked for its cases, it timed out")
    if process.returncode is None or process.returncode < 0:
        raise ListingError(f"asked for its cases, it ended with {describe_exit(process.returncode)}")
    if unloaded := load_failure(process.returncode, output.stderr):
        raise ListingError(unloaded)
    return process.returncode


class Lister:
    def __init__(self, starter: Starter, ctest_config: str) -> None:
        self._starter = starter
        self._ctest_config = ctest_config
        self._commands: dict[tuple[str, str], tuple[str, ...]] = {}  # By folder and test, as CTest last gave them.
        self._listed_after: set[tuple[str, tuple[str, ...]]] = set()  # By folder, and the tests that had ended.

    async def list_cases(self, program: Case, lease: Lease) -> list[InnerCase]:
        try:
            if program.body.ctest:
                return await self._list_ctest(program, lease)
            command = self._starter.commands.program(program, self._starter.environment(program, lease)[0])
            return await self.list_program(program, lease, program.body.framework, command)
        except LaunchError as error:
            raise ListingError(str(error)) from None

    async def list_program(self, case: Case, lease: Lease, name: str, command: Sequence[str]) -> list[InnerCase]:
        """Through its wrapper; or without, since one such as a sanitizer may refuse a process that uses no GPU."""
        if not self._starter.commands.is_wrapped(case):
            return await self._ask_framework(case, lease, name, command, wrapped=False)
        try:
            return await self._ask_framework(case, lease, name, command, wrapped=True)
        except ListingError as error:
            if not error.survivors:
                with contextlib.suppress(LaunchError):
                    return await self._ask_framework(case, lease, name, command, wrapped=False)
            raise

    async def _ask_framework(
        self, case: Case, lease: Lease, name: str, command: Sequence[str], *, wrapped: bool
    ) -> list[InnerCase]:
        from hitrun.discover import framework

        starter, output = self._starter, Output()
        environment, _ = starter.environment(case, lease)

        async def ask(arguments: list[str], variables: dict[str, str]) -> tuple[int, bytes]:
            nonlocal output
            output, words = Output(), [command[0], *arguments]
            if wrapped:
                words = starter.commands.wrapped(case, words, variables)
            timeout = max(case.body.timeout, _LEAST_TIMEOUT)
            process = starter.start(case, lease, words, variables, output, folder, timeout)
            await process
            return _exit_code(process, output), output.stdout_bytes

        with Loans(starter.scratch) as loans:
            folder = loans.borrow()
            try:
                return await framework.named(name).list_cases(
                    program_of(case, command, environment, folder), ask, folder
                )
            except ListingError as error:
                error.output = (output.stdout + output.stderr)[-4000:]
                raise

    async def _list_ctest(self, case: Case, lease: Lease) -> list[InnerCase]:
        from hitrun.discover import ctest

        assert case.body.ctest
        folder, output = case.body.ctest.path, Output()
        environment, _ = self._starter.environment(case, lease)
        with ctest.query(folder, self._ctest_config) as query:
            timeout = ctest.LISTING_TIMEOUT
            process = self._starter.start(case, lease, query.command, environment, output, folder, timeout)
            await process
            try:
                return query.cases(_exit_code(process, output), output.stdout_bytes, output.stderr)
            except ListingError as error:
                error.output = output.stderr[-4000:]
                raise

    async def with_command(self, case: Case, lease: Lease) -> Case:
        """CTest gives no command for a program that is missing. A test that came before may have built it since."""
        test, body, name = case.imported, case.body, case.id.inner or ""
        assert test and body.run and body.ctest
        if test.command:
            return case
        key = (body.ctest.path, name)
        if test.after and not self._commands.get(key) and (key[0], test.after) not in self._listed_after:
            with contextlib.suppress(ListingError, StoppedError):
                for inner in await self._list_ctest(Case(case.id, case.test, case.test.body, mask=case.mask), lease):
                    self._commands[key[0], inner.name] = inner.imported.command if inner.imported else ()
            self._listed_after.add((key[0], test.after))
        if not (words := self._commands.get(key)):
            raise LaunchError("CTest does not find its program; hitrun does not build the folder")
        return structs.replace(case, body=structs.replace(body, run=structs.replace(body.run, words=words)))


def program_of(case: Case, command: Sequence[str], environment: dict[str, str], folder: str) -> Program:
    from hitrun.discover.framework import Program

    body = case.body
    return Program(command[0], command[1:], environment, body.cwd.path if body.cwd else folder)
