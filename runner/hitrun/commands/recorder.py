"""Passes a run's events to the journal and the terminal, and turns them into its report."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec import structs

from hitrun.commands import origin
from hitrun.commands.failed_devices import FailedDevices
from hitrun.commands.loading import LoadedSuite
from hitrun.errors import HitrunError
from hitrun.integrations import command_lines
from hitrun.machine.gpu_use import DriverMeter, Meter, SimulatedMeter
from hitrun.machine.machine import Devices, Machine
from hitrun.machine.watcher import Watcher
from hitrun.model.events import CaseFinished, CaseReopened, CasesPlanned, CasesSplit, Event, Notice, RunEnding
from hitrun.model.options import Options
from hitrun.model.results import FAILING, CaseResult, Host, Report, RunInfo, new_run_id, problem
from hitrun.model.secrets import Secrets
from hitrun.plan.cases import Case
from hitrun.plan.plan import Plan
from hitrun.platforms.health import Address
from hitrun.process.supervisor import StoppedError, Supervisor
from hitrun.report.terminal import Terminal
from hitrun.store.journal import Journal, Line
from hitrun.words import counted, joined

NO_WATCH_VARIABLE = "HITRUN_NO_WATCH"
# Seconds that a run with a failure waits for the watcher's last readings.
_WATCHER_WAIT = 5.0
_NO_GPU_USED = (
    "--gpus-per-test gave each test a GPU, and no test used one. Check that the project was built with GPU support. "
    "If these tests need no GPU, give --gpus-per-test 0"
)


def describe_stop(supervisor: Supervisor, terminal: Terminal) -> str:
    if terminal.failure and supervisor.stop_signal == signal.SIGPIPE:
        return f"the run was stopped, as its output could not be written: {terminal.failure.strerror}"
    return f"the run was stopped by {signal.Signals(supervisor.stop_signal).name}"


class Recorder:
    def __init__(self, options: Options, journal: Journal, terminal: Terminal) -> None:
        self._host = Host(os.environ.get("SLURMD_NODENAME") or os.uname().nodename)
        self.run = RunInfo(options.machine.platform, hosts=[self._host], started=time.time())
        self.run.variant = options.execution.variant
        self.run.id, self.run.repeat = new_run_id(self.run.started), options.cases.repeat
        self._commit: origin.Commit | None = None
        self._options = options
        self._journal = journal
        self._terminal = terminal
        self._secrets = Secrets()
        self._suite: LoadedSuite | None = None
        self._devices: Devices | None = None
        self._watcher: Watcher | None = None
        self._failed_devices: FailedDevices | None = None
        self._meter = Meter()

    def __call__(self, event: Event) -> None:
        if isinstance(event, CaseFinished):
            self._record(event.result)
        elif isinstance(event, CasesSplit) and self.run.shard:
            self.run.shard = structs.replace(self.run.shard, case_split=event.digest)
            self._journal.write(Line(run=self.run))
        elif isinstance(event, CasesPlanned):
            self._journal.add_pending(event.unfinished)
            self._journal.write(Line(removed=event.instead_of))
        elif isinstance(event, CaseReopened):
            self._journal.add_pending([event.unfinished])
        elif isinstance(event, RunEnding):
            self._end(event.reason)
        elif isinstance(event, Notice) and event.lasting:
            self.run.notes.append(event.text)
            self._journal.write(Line(run=self.run))
        self._terminal.total = len(self._journal.entries)
        self._terminal(event)

    def _record(self, result: CaseResult) -> None:
        if result.fails and self._suite and not result.is_problem:
            file = self._suite.files.get(result.spec)
            path = file.path_to_give if file else None
            options, label = self._suite.options, self._suite.backend.label
            result.rerun = command_lines.for_rerun(options, path, result, label, self._devices)
        if result.fails or result.tries:
            self._name_devices(result)
        for attempt in (*result.tries, result):
            if attempt.log:
                with contextlib.suppress(FileNotFoundError):  # A full disk may have kept the log from being written.
                    self._secrets.hide_in_log(attempt)
        self._journal.write(Line(result=result))

    def _name_devices(self, result: CaseResult) -> None:
        if self._suite and self._host.inventory:
            if not self._failed_devices:
                self._failed_devices = FailedDevices(self._suite.backend, self._host.inventory, self._watcher)
            self._failed_devices.name(result)

    def _start_watcher(self, platform: str, supervisor: Supervisor) -> None:
        """Before the probe, so that it listens by the time of the first test. The run can do without it."""
        if not os.environ.get(NO_WATCH_VARIABLE):
            with contextlib.suppress(OSError):
                self._watcher = Watcher(platform, supervisor)

    def _expect(self, cases: Iterable[Case]) -> None:
        """From here on, these are errors until their results come."""
        self._journal.write(Line(self.run, replan=True))
        self._journal.add_pending(case.unfinished() for case in cases)

    def _are_its_tests(self, cases: Sequence[Case]) -> bool:
        """Whether each test is one case, for which the journal has an error already."""
        tests = self._suite.workload.tests if self._suite else []
        plain = [case.test for case in cases if not (case.id.devices or case.test.bind)]
        return plain == tests and len(cases) == len(tests)

    def loaded(self, suite: LoadedSuite, supervisor: Supervisor) -> None:
        self._suite = suite
        if suite.needs_a_device and not suite.backend.simulated:
            self._start_watcher(suite.backend.platform, supervisor)
        if not suite.options.output.part:
            self._commit = origin.Commit(suite.options.selection, supervisor)
        self.run.paths = origin.whole_paths(suite)
        self.run.platform, self.run.simulated = suite.backend.name, suite.backend.simulated
        self.run.shard, self.run.narrowed_to = suite.workload.shard, suite.workload.selection.narrowed_to
        self._terminal.say_progress(suite.heading)
        self._expect(map(Case.for_test, suite.workload.tests))

    def meter_for(self, machine: Machine, devices: Devices) -> Meter:
        if machine.simulator_file:
            self._meter = SimulatedMeter(machine.simulator_file)
        elif self._watcher:
            self._meter = meter = DriverMeter([Address.of(device) for device in devices.inventory.devices])
            self._watcher.on_memory = meter.add
        return self._meter

    def planned(self, plan: Plan, devices: Devices) -> None:
        self._devices = devices
        self.run.commit = self._commit.name() if self._commit else ""
        inventory = devices.inventory
        self._host.inventory = inventory if inventory.devices else None
        if self._watcher:
            for device in inventory.devices:
                self._watcher.read(device.uuid, device.pci)
        if self._are_its_tests(plan.cases):
            self._journal.write(Line(self.run))
        else:
            self._expect(plan.cases)
        unlisted = [case for case in plan.cases if case.is_program and case.runs]
        programs = Counter("program" if case.test.kind == "test" else case.test.kind for case in unlisted)
        count = plan.planner.count(case for case in plan.cases if not (case.is_program and case.runs))
        what = [counted(count, "case")] if count or not programs else []
        what += [f"the cases of {counted(number, kind)}" for kind, number in programs.items()]
        where = f" on {inventory.summary()}, {inventory.runtime_name}" if inventory.devices else "; no GPU needed"
        if not count and programs and "program" not in programs:  # The heading has counted them.
            what = ["running"]
        self._terminal.say_progress(f"hitrun: {' and '.join(what)}{where}")
        self._terminal.expect(len(plan.cases))

    def used_compilers(self, compilers: Iterable[str]) -> None:
        self._host.compiler = joined(compilers)
        self._journal.write(Line(run=self.run))

    def _end(self, reason: str) -> None:
        self.run.ending = self.run.ending or reason
        self._journal.write(Line(run=self.run))

    @contextlib.contextmanager
    def noting_the_ending(self, supervisor: Supervisor) -> Iterator[None]:
        """A stop signal ends the block and not the command, which has reports to write."""
        try:
            with contextlib.suppress(StoppedError):
                yield
        except (HitrunError, OSError) as error:
            with contextlib.suppress(OSError):
                self._end(f"the run could not go on: {error}")
            raise
        else:
            if supervisor.stop_signal:
                supervisor.end_all()
                self._end(describe_stop(supervisor, self._terminal))
            if self._failed_devices:
                self._failed_devices.hear_watcher(_WATCHER_WAIT)
        finally:
            if self._watcher:
                self._watcher.kill()

    def _left_its_gpus_unused(self) -> bool:
        """That is how a build without GPU support looks. Some of a sound suite's tests may well use no GPU."""
        run, options = self.run, self._options
        is_whole = run.paths is not None and not (run.shard or options.output.part or run.ending)
        is_whole &= not any(word in ("-k", "-m") or "::" in word for word in options.selection.pytest_choice)
        if run.simulated or not (is_whole and options.selection.gpus_per_test and self._meter.knows_none_used):
            return False
        return any(entry.status == "passed" for entry in self._journal.entries.values())

    def report(self) -> Report:
        run, journal = self.run, self._journal
        run.duration = round(time.time() - run.started, 3)
        # Every case may have passed while a build was still going.
        if run.ending and not any(entry.status in FAILING for entry in journal.entries.values()):
            journal.write(Line(result=problem("unfinished run", run.ending)))
        if self._left_its_gpus_unused():
            journal.write(Line(result=problem("no GPU used", _NO_GPU_USED)))
        stored = journal.report(run)
        if failed := self._failed_devices:
            return stored.amended(failed.with_health)
        return stored
