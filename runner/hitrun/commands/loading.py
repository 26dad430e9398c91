"""From paths and options to a backend, and the tests and targets that are asked for on it."""

from __future__ import annotations

import os
import shlex
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

from msgspec import Struct, structs

from hitrun.build import runtime
from hitrun.build.toolchain import ToolNames
from hitrun.commands import last_failed
from hitrun.errors import MachineError, SpecError, UsageError
from hitrun.files import STATE_DIR, digest, find_program, read_text, shown
from hitrun.frameworks.ctest import listing as ctest
from hitrun.machine.backend import Backend, choose_backend
from hitrun.machine.machine import Devices, Machine
from hitrun.model.ids import PYTEST, PYTEST_SPEC
from hitrun.model.options import Options, SelectionOptions
from hitrun.plan import workload
from hitrun.plan.plan import Plan, RepeatingPlanner
from hitrun.plan.selection import Selection, devices_under_each
from hitrun.plan.slots import choose_slots
from hitrun.plan.targets import buildable, met_by_devices, needs_a_device
from hitrun.plan.undeclared import need_any_output
from hitrun.plan.workload import Workload
from hitrun.platforms.catalogue import PLATFORMS
from hitrun.report import text
from hitrun.spec import grammar
from hitrun.spec.discovery import SUITE_FILE, SpecFile, find_specs
from hitrun.spec.expectations import Tolerance
from hitrun.spec.loader import Loaded, Loader, Trees
from hitrun.spec.models import ALL_GPUS, NO_TIMEOUT, Program, Spec, Suite, Target, Test
from hitrun.spec.shapes import InputPath
from hitrun.store import places, timings
from hitrun.store.output import OutputFolder
from hitrun.words import counted, joined


class Earlier(Struct, frozen=True):
    """What earlier runs add to the selection."""

    timings: Mapping[str, float] = {}  # For `--timings`.
    failed: Sequence[str] | None = None  # The ids that `--last-failed` selects; None if it runs every test.
    failed_on: Mapping[str, Sequence[str]] = {}  # The GPUs on which to repeat them.
    room: Mapping[str, int] = {}  # From `--timings`.


def recall(options: Options, folder: OutputFolder) -> tuple[Options, Earlier]:
    """With the options that `--last-failed` adds."""
    chosen = options.selection
    seconds, room = timings.read(chosen.timings)
    if not (chosen.last_failed or chosen.failed_in):
        return options, Earlier(seconds, room=room)
    source = OutputFolder(chosen.failed_in) if chosen.failed_in else folder
    repeating, failures = last_failed.as_they_failed(options, source)
    failed_on = {each.id: each.devices for each in failures if each.devices and not each.check}
    if chosen.failed_in:  # The run that started this part has chosen its cases and options.
        return options, Earlier(seconds, None, failed_on, room)
    if not failures or folder.last_runs.lacks_tests:
        return structs.replace(repeating, selection=chosen), Earlier(seconds, None, failed_on, room)
    return repeating, Earlier(seconds, [failure.id for failure in failures], failed_on, room)


def recall_failures(options: Options) -> tuple[Options, Earlier]:
    """For the commands that run nothing. To list every test under `--last-failed` would say that they all failed."""
    folder = OutputFolder(options.output.out)
    options, earlier = recall(options, folder)
    if options.selection.last_failed and earlier.failed is None and not folder.last_runs.lacks_tests:
        raise UsageError(f"nothing selected: no case failed in the last run in {options.output.out}")
    return options, earlier


class Specs:
    """The spec files under the given paths. Each is parsed once, however many platforms it is loaded for."""

    def __init__(self, options: Options, earlier: Earlier, *, loads_once: bool = False) -> None:
        paths = options.selection.paths
        self.files: list[SpecFile] = find_specs(paths)
        self._imported = [_ctest_test(options, self.files)] if options.selection.ctest else []
        self._imported += [_pytest_test(options.selection)] if options.selection.pytest else []
        _refuse_ctest_folders(paths)
        if paths and not self.files:
            raise UsageError(f"nothing selected: no spec in {', '.join(paths)}; `hitrun init` writes a first one")
        self.roots = list(dict.fromkeys(file.root for file in self.files))
        self._options = options
        self._earlier = earlier
        self._trees = Trees(keeps_tests=not loads_once)

    def loader(self, backend: Backend) -> Loader:
        out, holder = self._options.output.out, self._options.execution.holder
        fixtures = os.path.dirname(holder) or os.path.abspath(os.path.join(out, STATE_DIR, "fixtures"))
        return Loader(backend.platform, self._options.build.folder(backend.label), self._trees, fixtures)

    def choose_backend(self) -> Backend:
        # That a login node has no GPU says nothing of the nodes that Slurm will choose.
        fallbacks = [] if self._options.slurm.is_used else list(map(self._trees.fallback_sim, self.roots))
        try:
            return choose_backend(self._options.machine, fallbacks)
        except MachineError as error:
            # Loading comes first in any case, since a broken spec is the first thing to mend on any machine.
            if self._runs_anywhere() and not (self._options.slurm.is_used or self._options.machine.min_devices):
                return Backend(PLATFORMS[0], is_bare_host=True)
            if self._imported:
                raise MachineError(f"{error}. For tests that use no GPU, give --gpus-per-test 0") from None
            raise

    def _runs_anywhere(self) -> bool:
        """Whether the selected tests need no device, and are the same on every platform."""
        specs = Specs(self._options, self._earlier)
        alike: list[object] = []
        for platform in PLATFORMS:
            loaded = specs.load(Backend(platform, is_bare_host=True))
            try:
                selection = Selection(self._options.selection, self._earlier.failed, loaded.tests)
                chosen = workload.select(loaded, selection, "", is_whole_suite=False)
            except UsageError:
                alike.append(None)  # A selection that every platform refuses is not the missing driver's fault.
                continue
            if needs_a_device(chosen.tests, chosen.extra_targets):
                return False
            alike.append([(test.id, test.skip, test.body) for test in chosen.tests])
        return all(each == alike[0] for each in alike)

    def load(self, backend: Backend, count_devices: Callable[[], int] = lambda: 1) -> Loaded:
        """`count_devices` is asked only for a suite so large that it may be past the limit of cases."""
        options = self._options
        loader, selection = self.loader(backend), Selection(options.selection, self._earlier.failed)

        @cache
        def cases_per_test(each: str) -> int:
            per_repeat = len(devices_under_each(each, count_devices())) if each else 1
            return options.cases.repeat * per_repeat or 1

        if selection.is_unfiltered and not options.selection.shard:
            loader.cases_per_test = cases_per_test
        loaded = loader.load([file for file in self.files if selection.may_use_spec(file.name)])
        for test in self._imported:
            test.order = len(loaded.tests)
            loaded.tests.append(test)
        return loaded

    def select(self, loaded: Loaded, *, by_case: bool = True) -> Workload:
        options = self._options.selection
        is_split = options.shard or self._options.slurm.slurm
        selection = Selection(options, self._earlier.failed, loaded.tests, self._options.cases.repeat)
        basis = self._basis() if is_split else ""
        whole = workload.select(loaded, selection, basis, is_whole_suite=not self._options.output.part)
        if not options.shard:
            # Under `hitrun_discover_tests` each test is a part, and the report judges the run as a whole.
            return structs.replace(whole, has_tests_elsewhere=self._options.output.part and bool(options.only))
        index, count = options.shard
        return workload.Split(whole, count, self._earlier.timings, by_case=by_case).shard(index)

    def _basis(self) -> str:
        """A digest of the specs and of what selects their cases, which is the same in every checkout."""
        suite_files = filter(os.path.isfile, (os.path.join(root, SUITE_FILE) for root in self.roots))
        named = [*((file.name, file.path) for file in self.files), *(("", path) for path in suite_files)]
        texts = sorted((name, digest(read_text(path).splitlines())) for name, path in named)
        options = self._options
        return digest(texts, _selecting(options.selection), options.cases.repeat, options.execution.variant)


def _refuse_ctest_folders(paths: Sequence[str]) -> None:
    """Unless the project has put specs there. CMake's own log and the fetched projects have YAML files too."""
    for folder in (path for path in paths if not ctest.folder_fault(path)):
        if all({"CMakeFiles", "_deps"}.intersection(file.name.split("/")) for file in find_specs([folder])):
            command = shlex.join(["hitrun", "ctest", "--test-dir", folder])
            raise UsageError(f"{folder} has no spec, but is a CTest folder. To run its tests, type: {command}")


def _ctest_test(options: Options, files: Sequence[SpecFile]) -> Test:
    """For `--ctest`. It has no name, so that the ids of its cases are `ctest::` and CTest's names."""
    folder = os.path.abspath(options.selection.ctest)
    if fault := ctest.folder_fault(folder):
        raise UsageError(f"--ctest: {fault}")
    if not find_program("ctest"):
        raise MachineError(ctest.NO_CTEST)
    if clashing := next((file for file in files if file.name == last_failed.CTEST_SPEC), None):
        raise UsageError(f"--ctest: its ids would clash with those of {shown(clashing.path)}; rename that spec")
    given = {"gpus": options.selection.gpus_per_test, "timeout": options.execution.ctest_timeout}
    keys = {name: value for name, value in given.items() if value is not None}
    place = f"{shown(folder)}/CTestTestfile.cmake:1:1"
    body = grammar.make_body(ctest=InputPath(folder, place), **keys)
    return Test(f"{last_failed.CTEST_SPEC}::", "", Spec(last_failed.CTEST_SPEC, folder, Suite(folder)), place, body)


def _pytest_test(options: SelectionOptions) -> Test:
    """For `hitrun pytest`. Its place is the words that choose its cases, as those say which suite it is."""
    folder, place = os.getcwd(), f"{shlex.join(options.pytest_choice or options.pytest)}:1:1"
    gpus = ALL_GPUS if options.gpus_per_test is None else options.gpus_per_test
    run = Program(options.pytest, folder, place)
    body = grammar.make_body(run=run, framework="pytest", gpus=gpus, timeout=NO_TIMEOUT, inherit_env=("all",))
    return Test(PYTEST, "", Spec(PYTEST_SPEC, folder, Suite(folder)), place, body)


def _selecting(options: SelectionOptions) -> list[object]:
    own = [sorted(set(words)) for words in (options.patterns, options.only, options.tags, options.skip_tags)]
    return [*own, *options.ctest_filter, *options.pytest_choice]


def add_call_programs(tests: Sequence[Test]) -> None:
    """A `call` is compiled into a program, which tests with the same call share."""
    programs: dict[str, Target] = {}
    for test in tests:
        if test.body.call and not test.skip:
            program = runtime.call_target(test.body)
            test.program = programs.setdefault(program.id, program)
            test.needs = (test.program, *test.needs)


class LoadedSuite(Struct, frozen=True):
    """What a command works on."""

    options: Options  # With the simulator named, if the suite chose it.
    backend: Backend
    workload: Workload
    files: dict[str, SpecFile]  # By the spec's name.
    failed_on: Mapping[str, Sequence[str]] = {}  # That of `Earlier`.

    @property
    def needs_a_device(self) -> bool:
        return needs_a_device(self.workload.tests, self.workload.extra_targets)

    @property
    def tolerances(self) -> list[Tolerance]:
        """Each `within` of the tests that are to run."""
        expectations = (test.body.expect for test in self.workload.tests if not test.skip)
        return [rule.within for expect in expectations for rule in expect.metrics.values() if rule.within]

    def plan(self, machine: Machine, devices: Devices) -> Plan:
        chosen, inventory, simulated = self.workload, devices.inventory, devices.simulated
        holds_all = all(test.body.gpus == ALL_GPUS for test in chosen.tests)
        tools, slots = ToolNames(machine.tools), choose_slots(self.options.execution, inventory, holds_all=holds_all)
        planner = RepeatingPlanner(
            inventory, devices.space, chosen.selection, self.options.cases, tools, simulated=simulated, slots=slots
        )
        if not self.options.execution.pin_devices:
            names = [places.identity(device.uuid, device.pci) for device in inventory.devices]
            planner.failed_on = {
                case_id: [ordinal for ordinal, name in enumerate(names) if name in gpus]
                for case_id, gpus in self.failed_on.items()
            }
        chosen.note_devices(len(inventory.devices))
        extra_targets = buildable(
            chosen.extra_targets, partial(met_by_devices, inventory=inventory, simulated=simulated)
        )
        is_debugged = bool(self.options.execution.debugger)
        plan = Plan(planner, chosen, planner.expand(chosen.tests), extra_targets, chosen.ids_must_exist, is_debugged)
        plan.check(plan.cases)
        return plan

    def check_history_is_given(self) -> None:
        if not self.options.output.history and (tolerances := self.tolerances):
            raise SpecError(f"{each.place}: `within` needs --history FILE" for each in tolerances)

    @property
    def heading(self) -> str:
        shard = self.workload.shard
        which = f", shard {shard.index}/{shard.count}" if shard else ""
        kinds = Counter(test.kind for test in self.workload.tests) or {"test": 0}
        tests = f"hitrun: {' and '.join(counted(count, kind) for kind, count in kinds.items())}{which}"
        where = joined([self.backend.name, text.simulation_note(self.backend.simulated)])
        return tests if self.backend.is_bare_host else f"{tests} for {where}"


def load_suite(
    options: Options,
    earlier: Earlier,
    count_devices: Callable[[Backend], int] = lambda _: 1,
    *,
    by_case: bool = True,
) -> LoadedSuite:
    specs = Specs(options, earlier, loads_once=True)
    backend = specs.choose_backend()
    chosen = specs.select(specs.load(backend, lambda: count_devices(backend)), by_case=by_case)
    add_call_programs(chosen.tests)
    if not (options.output.part and options.build.no_build):  # The run that started the parts has seen to this.
        need_any_output(chosen.tests, options.build.folder(backend.label))
    if backend.simulator:
        options = structs.replace(options, machine=structs.replace(options.machine, sim=backend.simulator.name))
    return LoadedSuite(options, backend, chosen, {file.name: file for file in specs.files}, earlier.failed_on)
