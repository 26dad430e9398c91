"""The layer for `--wrap` and `wrap`. It refuses a wrapper that would hide a failure."""

from __future__ import annotations

import shlex

from msgspec import structs

from hitrun.frameworks.base import Launch, LaunchError, Layer, NewFolder
from hitrun.launch.starter import Starter, printable
from hitrun.machine.leases import Lease
from hitrun.machine.probe import ProbeCutShortError
from hitrun.plan.cases import Case
from hitrun.process.supervisor import Output, Process

# A container's image may lack it. The wrapper then fails too, and is accepted.
_FAILING_PROGRAM = "/bin/false"
_LEAST_TIMEOUT = 10.0


class Wrappers(Layer):
    def __init__(self, starter: Starter) -> None:
        self._starter = starter
        self._trials: dict[tuple[str, ...], Process] = {}  # By the wrapper's words.

    def around(self, launch: Launch, new_folder: NewFolder) -> Launch:
        if not (words := self._starter.commands.wrapped(launch.case, (), launch.environment)):
            return launch
        return structs.replace(launch, command=[*words, *launch.command], shown=[*words, *launch.shown])

    async def confirm(self, case: Case, lease: Lease) -> None:
        """Tries each wrapper once on a program that fails. Raises LaunchError if the wrapper then exits with 0.

        The trial comes before the first test, so that it overwrites no test's profile. It has that test's variables,
        folder and devices, which the wrapper may need.
        """
        starter, body = self._starter, case.body
        if not ((body.run or body.call) and starter.commands.is_wrapped(case)):
            return
        environment = starter.surroundings(case, lease).environment
        words = tuple(starter.commands.wrapped(case, (), environment))
        with starter.scratch.lending() as new_folder:
            if words not in self._trials:
                cwd, timeout = body.cwd.path if body.cwd else new_folder(), max(body.timeout, _LEAST_TIMEOUT)
                command = [*words, _FAILING_PROGRAM]
                self._trials[words] = starter.start(case, lease, command, environment, Output(), cwd, timeout)
            trial = self._trials[words]
            await trial
        if trial.cut_short:
            self._trials.pop(words, None)  # A clean-up test may still need the wrapper.
            raise ProbeCutShortError("the run ended before its wrapper had been tried")
        if trial.returncode == 0 and not trial.timed_out:
            place = f"{body.wrap.place}: wrap" if body.wrap else "--wrap"
            raise LaunchError(
                f"{place}: the wrapper hides failures: `{shlex.join(printable(words))} {_FAILING_PROGRAM}` exits "
                'with 0. A wrapper must exit as its program does; in a script, end with `exec "$@"`'
            )
