"""The one way to start tests. A process for one case and a process for a batch go through the same layers."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial

from msgspec import structs

from hitrun.errors import MachineError
from hitrun.files import shown
from hitrun.frameworks.base import Launch, LaunchError, Layer, NewFolder
from hitrun.frameworks.registry import FRAMEWORKS, Consoles, Sources
from hitrun.judge import attempts
from hitrun.judge.attempts import Observed
from hitrun.judge.devices import count_fault
from hitrun.judge.verdict import is_red
from hitrun.kinds import Kind
from hitrun.launch.debugger import Debugger
from hitrun.launch.lister import Lister
from hitrun.launch.mpi import Mpi
from hitrun.launch.reading import OneCase, Reader, SeveralCases, Shared
from hitrun.launch.sanitizer import Sanitizer
from hitrun.launch.starter import Starter, Surroundings
from hitrun.launch.worker import Worker
from hitrun.launch.wrappers import Wrappers
from hitrun.machine.leases import Lease
from hitrun.machine.machine import Machine
from hitrun.machine.probe import ProbeCutShortError
from hitrun.model.attempt import Attempt
from hitrun.model.options import ExecutionOptions
from hitrun.model.remembered import EarlierValues
from hitrun.plan.cases import Case
from hitrun.process.limits import ShortageError
from hitrun.process.supervisor import Process, Streams, discard


class _GpuUse(Layer):
    """A context is its whole process's, so in a batch an earlier case may have made it."""

    def needs_own_process(self, case: Case) -> bool:
        return case.body.expect.gpu_used is not None

    def around(self, launch: Launch, new_folder: NewFolder) -> Launch:
        return launch


class Launcher:
    def __init__(self, starter: Starter, machine: Machine, options: ExecutionOptions, earlier: EarlierValues) -> None:
        self.sources = sources = Sources(options, starter.scratch.take)
        sanitizer = [Sanitizer(options.sanitize, machine.tools)] if options.sanitize else []
        self._wrappers = Wrappers(starter)
        self._debugger = Debugger(options.debugger)
        # From the program outwards.
        self._layers: list[Layer] = [sources, self._debugger, *sanitizer, self._wrappers, Consoles(), Mpi(), _GpuUse()]
        self.starter = starter
        self.lister = Lister(starter, sources)
        self._earlier = earlier
        self._left_running: dict[Case, Process] = {}

    def needs_own_process(self, case: Case) -> bool:
        return any(layer.needs_own_process(case) for layer in self._layers)

    async def _check_surroundings(self, case: Case, lease: Lease) -> None:
        """Raises an error if the runtime ignores the case's mask, or its wrapper would hide a failure."""
        await self.starter.probes.confirm(case, lease.devices)
        await self._wrappers.confirm(case, lease)

    async def _run(
        self, cases: Sequence[Case], lease: Lease, around: Surroundings, folder: str, reader: Reader
    ) -> None:
        """Runs the cases in one process. `folder` serves if they name none. Raises LaunchError."""
        starter, case = self.starter, cases[0]
        command = starter.commands.program(case, around.environment)
        cwd = case.body.cwd.path if case.body.cwd else folder
        launch = Launch(
            cases, command, command, command, around.environment, around.own_variables, cwd, around.device_ids
        )
        with starter.scratch.lending() as new_folder:
            for layer in self._layers:
                launch = layer.around(launch, new_folder)
            reader.echo = starter.echo(launch, lambda: reader.process.label)
            streams = reader.begin(launch)
            if self._debugger.takes(case):
                streams = Streams.TERMINAL
            reader.process = process = starter.start(
                case, lease, launch.command, launch.environment, reader, cwd, reader.timeout, launch.shown, streams
            )
            process.is_spared, process.awaits_output = case.is_clean_up, launch.awaits_output
            starter.meter.follow(process, lease.devices)
            if case.may_leave_processes:
                await process.let_leftovers_live()
                self._left_running[case] = process
            else:
                await process
            reader.end()
            starter.meter.forget(process)
            process.sink = discard  # The two refer to each other, and would keep the output in memory.

    async def share(self, reader: SeveralCases, lease: Lease) -> Shared:
        """Runs the reader's cases in one process."""
        cases, starter = list(reader.left.values()), self.starter
        folder = "" if cases[0].body.cwd else starter.scratch.take()
        try:
            await self._check_surroundings(cases[0], lease)
            await self._run(cases, lease, starter.surroundings(cases[0], lease), folder, reader)
        except ShortageError:
            raise
        except (LaunchError, MachineError) as error:
            reader.shared.confusion = str(error)
        shared = reader.shared
        if shared.stopper:
            shared.stopper = shared.stopper[0], self._leave_folder(folder, *shared.stopper)
        elif shared.ending:
            shared.ending = self._leave_folder(folder, cases[0], shared.ending)
        elif folder:
            starter.scratch.give_back(folder)
        return shared

    async def work(self, worker: Worker, lease: Lease) -> None:
        """Runs a worker's process, for as long as it is given cases."""
        case = worker.like
        try:
            await self._check_surroundings(case, lease)
            await self._run([case], lease, self.starter.surroundings(case, lease), "", worker)
        except ShortageError:
            raise
        except (LaunchError, MachineError) as error:
            kind = error.kind if isinstance(error, MachineError) else Kind.NOT_STARTED
            worker.ending = Attempt("error", str(error), kind, cut_short=isinstance(error, ProbeCutShortError))

    async def attempt(self, case: Case, lease: Lease, earlier_tries: int) -> Attempt:
        """Runs the case in a process of its own, if it has a program, and makes the checks of its devices."""
        body, starter = case.body, self.starter
        folder = starter.scratch.take() if (body.run or body.call) and not body.cwd else ""
        reader = OneCase(
            FRAMEWORKS.get(body.framework), partial(starter.log_path, case.id, earlier_tries), starter.meter
        )
        observed = await self._observe(case, lease, earlier_tries, folder, reader)
        self._add_earlier_values(case, observed)
        attempt = self._leave_folder(folder, case, attempts.of_run(case, observed, starter.inventory))
        if reader.capture:
            attempt = reader.capture.with_log(attempt, is_wanted=bool(observed.program) and is_red(case, attempt))
        if not body.holds_devices and is_red(case, attempt):
            attempt = structs.replace(attempt, devices=starter.devices_behind(case, attempt))
        return attempt

    async def _observe(self, case: Case, lease: Lease, earlier_tries: int, folder: str, reader: OneCase) -> Observed:
        body, probes, clock = case.body, self.starter.probes, self.starter.supervisor.clock
        around = self.starter.surroundings(case, lease)
        observed, began = Observed(time.time(), held=lease.devices, environment=around.own_variables), clock()
        try:
            await self._check_surroundings(case, lease)
            case = await self.lister.with_command(case, lease)
            observed.started, began = time.time(), clock()
            if body.probes:
                observed.visible = await probes.visible_to(case, around.environment, earlier_tries)
            if (body.run or body.call) and not (observed.visible and count_fault(body, observed.visible)):
                await self._run([case], lease, around, folder, reader)
                observed.program, observed.cut_short = reader.seen, reader.process.cut_short
                observed.use, observed.is_debugged = reader.use, self._debugger.takes(case)
                observed.environment = reader.launch.own_variables
            visible = None if observed.cut_short else observed.visible
            if visible and (body.expect.health or body.expect.asks_for_lost_cards(len(visible.devices))):
                observed.visible = await probes.health.examine(case, visible, earlier_tries)
        except ShortageError:
            raise
        except LaunchError as error:
            observed.error, observed.error_kind = str(error), Kind.NOT_STARTED
        except MachineError as error:
            observed.error, observed.error_kind = str(error), error.kind
            observed.cut_short = isinstance(error, ProbeCutShortError)
        observed.error = observed.error or (reader.capture.search_fault if reader.capture else "")
        observed.command, observed.duration = reader.shown, round(clock() - began, 6)
        return observed

    def _add_earlier_values(self, case: Case, observed: Observed) -> None:
        """For the metrics with `within`."""
        expect, values_of = case.body.expect, self._earlier.of
        if not (expect.metrics and expect.compared_metrics and observed.program):
            return
        if values_of:
            values = {name: values_of(case.id.base, name, rule.unit) for name, rule in expect.compared_metrics.items()}
            observed.program = structs.replace(observed.program, earlier_values=values)
        else:
            observed.error = observed.error or self._earlier.fault

    def _leave_folder(self, folder: str, case: Case, attempt: Attempt) -> Attempt:
        """A failure's files stay for the user to look at."""
        if folder and self.starter.scratch.give_back(folder, keep_files=is_red(case, attempt)):
            return attempts.with_warning(attempt, f"the files that it left are in {shown(folder)}")
        return attempt

    async def end_leftovers(self, case: Case) -> None:
        """Of a set-up, whose processes were let live for the tests that need them."""
        if process := self._left_running.pop(case, None):
            self.starter.supervisor.terminate(process)
            await process
