"""`hitrun diagnose`: a run of the shipped checks, which ends with a verdict on the devices."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence

from msgspec import structs

from hitrun import platforms
from hitrun.commands.loading import Earlier, Specs
from hitrun.commands.recorder import Recorder
from hitrun.commands.run import run
from hitrun.commands.session import Review
from hitrun.errors import EXIT_FAILED, EXIT_MACHINE, MachineError, UsageError
from hitrun.files import STATE_DIR, data_path, read_bytes, write_atomically
from hitrun.kinds import Kind
from hitrun.machine.backend import Backend
from hitrun.machine.health import Inquiry
from hitrun.machine.machine import Machine
from hitrun.machine.probe import ProbeCutShortError
from hitrun.model.events import CaseFinished, RunEnding
from hitrun.model.options import Options
from hitrun.model.results import CaseResult, Report, problem
from hitrun.plan.selection import Selection
from hitrun.platforms import masks
from hitrun.platforms.health import Address
from hitrun.process.supervisor import StoppedError
from hitrun.report import diagnosis, nodes, speeds
from hitrun.report.speeds import Subjects
from hitrun.report.terminal import Terminal
from hitrun.spec.discovery import SUITE_FILE, SpecFile, find_specs

_NODE_WAIT = 600.0
_RENAMED = "shipped-"
_HEALTH_SPECS = ("health", f"{_RENAMED}health")


def diagnose(options: Options, terminal: Terminal) -> int:
    if options.selection.last_failed:
        raise UsageError("diagnose judges the node as it is now, so it takes no --last-failed; --only chooses checks")
    examiner = Examiner(options)
    try:
        code = run(_with_defaults(options), terminal, examiner)
    except MachineError as error:
        terminal.end_progress()
        if len(whole := str(error)) != len(short := diagnosis.one_line(whole)):
            terminal.say(f"hitrun: {whole}")
        terminal.say(diagnosis.undecided_verdict(short, options.machine.sim).text)
        return EXIT_MACHINE
    terminal.say(examiner.verdict.text)
    # A node whose checks were all skipped leaves a fleet undecided, though no case has failed.
    return code if code or examiner.verdict.condition is diagnosis.Condition.GOOD else EXIT_FAILED


def _shipped_specs(options: Options) -> list[str]:
    """Each one runs. Ids start with a spec's name, so where a user's spec has the same name, a renamed copy runs."""
    shipped = find_specs([data_path("diagnose")])
    taken = {file.name for file in find_specs(options.selection.paths) if file not in shipped}
    folder = os.path.abspath(os.path.join(options.output.out, STATE_DIR, "diagnose"))
    return [_renamed_copy(file, folder) if file.name in taken else file.path for file in shipped]


def _renamed_copy(spec: SpecFile, folder: str) -> str:
    path = os.path.join(folder, f"{_RENAMED}{spec.name}.yaml")
    programs = os.listdir(os.path.join(spec.root, "programs"))
    beside = [SUITE_FILE, *(os.path.join("programs", name) for name in programs)]
    copies = {os.path.join(folder, name): os.path.join(spec.root, name) for name in beside} | {path: spec.path}
    for copy, original in copies.items():
        content = read_bytes(original)
        if not os.path.exists(copy) or read_bytes(copy) != content:  # Writing a source would rebuild its program.
            write_atomically(copy, content)
    return path


def _with_defaults(options: Options) -> Options:
    if options.output.part:  # The run that started this job has added them.
        return options
    slurm = options.slurm
    if slurm.slurm_nodes:
        # Another job's processes would look like strays, and its load like a slow device.
        slurm = structs.replace(slurm, sbatch=("--exclusive", *slurm.sbatch), node_wait=slurm.node_wait or _NODE_WAIT)
    paths = (*_shipped_specs(options), *options.selection.paths)
    return structs.replace(options, selection=structs.replace(options.selection, paths=paths), slurm=slurm)


def _not_quick(options: Options, report: Report) -> list[str]:
    """The user's own tests that `--quick` has left out."""
    chosen = options.selection
    if not (chosen.quick and (chosen.paths or chosen.ctest)):
        return []
    if report.run.platform not in platforms.BY_NAME:
        return []
    options = structs.replace(options, selection=structs.replace(chosen, quick=False))
    tests = Specs(options, Earlier()).load(Backend(report.run.platform)).tests
    present, selection = {case.test_id for case in report.cases()}, Selection(options.selection)
    return [test.id for test in tests if test.id not in present and selection.takes_test(test)]


def _sickness(name: str, message: str, addresses: Sequence[str] = ()) -> CaseResult:
    return structs.replace(problem(name, message, Kind.BAD_DEVICE), at_fault=tuple(addresses))


class Examiner(Review):
    command = "diagnose"

    def __init__(self, options: Options) -> None:
        self._options = options
        self._machine: Machine | None = None
        self.verdict = diagnosis.undecided_verdict("nothing was run", options.machine.sim)

    @contextlib.contextmanager
    def watching(self, recorder: Recorder) -> Iterator[None]:
        """To another run that is a machine that cannot serve. Here it is what is looked for."""
        recorder.run.is_diagnosis = True
        try:
            yield
        except MachineError as error:
            if not self._is_sickness(error.kind, recorder):
                raise
            first_sentence = str(error).partition(". ")[0]  # The advice that follows is for an ordinary run.
            recorder(CaseFinished(_sickness("devices", first_sentence)))
            recorder(RunEnding("the devices could not be used"))

    def _is_sickness(self, kind: Kind, recorder: Recorder) -> bool:
        if kind is not Kind.NO_DEVICE:
            return kind is Kind.TOO_FEW_DEVICES or kind in diagnosis.FAULTS
        if self._options.machine.min_devices:
            return True
        platform = platforms.BY_NAME.get(recorder.run.platform)
        if not platform or masks.in_force(platform.name, os.environ):
            return False
        return bool(recorder.run.simulated) or platform.has_driver()

    def _left_out(self, report: Report) -> list[str]:
        chosen, run = self._options.selection, report.run
        left_out = ["memory, copies, arithmetic and PCIe width (--quick)"] if chosen.quick else []
        if chosen.only or chosen.patterns or chosen.tags or chosen.skip_tags or chosen.shard:
            left_out.append("what the options leave out")
        if run.platform in platforms.BY_NAME and not self._options.slurm.is_used:
            left_out += [f"any device that {name} hides" for name in masks.in_force(run.platform, os.environ)]
        return [*left_out, *_not_quick(self._options, report)]

    def _note_left_out(self, report: Report) -> list[str]:
        """The verdict names it too, but is only in the terminal."""
        left_out = self._left_out(report)
        note = f"diagnose did not check: {'; '.join(left_out)}"
        if left_out and note not in report.run.notes:
            report.run.notes.append(note)
        return left_out

    def runs_on(self, machine: Machine) -> None:
        self._machine = machine

    def of_node(self, report: Report) -> None:
        report.extend([*_doubts(report), *_unread_devices(report)])
        if self._machine:
            report.extend(list(_busy_devices(report, self._machine)))
        self.verdict = diagnosis.node_verdict(report, self._note_left_out(report))

    def of_cluster(self, report: Report, dead_nodes: Mapping[str, str]) -> None:
        report.run.is_diagnosis = True
        report.extend(_lost_beside_the_fleet(report))
        self.verdict = diagnosis.fleet_verdict(report, dead_nodes, self._note_left_out(report))


def _doubts(report: Report) -> Iterator[CaseResult]:
    """Of cases that passed."""
    subjects = Subjects(report)
    for case in report.cases("flaky"):  # A retry does not mend a device.
        first = (*case.tries, case)[0]
        held = [device.pci.lower() for device in first.devices]
        addresses = subjects.addresses(case) or (held if len(held) == 1 else ())
        where = " to ".join(addresses) or "the node"
        reason = f"{case.test_id} passed only on a retry: {diagnosis.reason_of(first)}"
        yield _sickness(f"first try of {case.test_id} on {where}", reason, addresses)
    for case, metric, message in speeds.behind_siblings(report, subjects):
        addresses = subjects.addresses(case)
        yield _sickness(f"{metric} of {case.test_id} on {' to '.join(addresses)}", message, addresses)


def _busy_devices(report: Report, machine: Machine) -> Iterator[CaseResult]:
    """Those on which that matters to the verdict. A job may have come since the checks, or they may be left out."""
    subjects = Subjects(report)
    doubtful = diagnosis.cleared_if_busy(report.cases("failed", "error"), subjects)
    unmet = [each for case in report.cases("failed") for each in case.unmet if each.reading in diagnosis.WHEN_UNUSED]
    signs = {each.pci.lower(): f"{each.reading} is {each.actual}" for each in reversed(unmet)}
    unknown = [Address.of(each) for each in subjects.inventory.devices if each.pci.lower() in doubtful - signs.keys()]
    signs |= _signs_of_use(machine, unknown)
    for address in sorted(signs):
        error = problem(f"use of {address}", f"GPU {address} is busy: {signs[address]}", Kind.BUSY_DEVICE)
        yield structs.replace(error, at_fault=(address,))


def _signs_of_use(machine: Machine, devices: Sequence[Address]) -> dict[str, str]:
    """By address, from a new reading."""
    if not devices or machine.supervisor.stop_signal:
        return {}
    inquiry = Inquiry(machine.backend, machine.supervisor, "read", devices, None)
    try:
        if inquiry.process:
            machine.supervisor.wait_for(inquiry.process)
        healths = list(map(inquiry.health, devices))
    except (StoppedError, ProbeCutShortError):  # The reports are still to be written.
        return {}
    signs: dict[str, str] = {}
    for device, health in zip(devices, healths, strict=True):
        for name, most in diagnosis.WHEN_UNUSED.items():
            if health.values.get(name, 0) > most:
                signs.setdefault(device.pci.lower(), f"{name} is {health.values[name]}{health.detail(name)}")
    return signs


def _unread_devices(report: Report) -> Iterator[CaseResult]:
    """A driver may lack some readings. Of a device with none, nothing is known."""
    subjects = Subjects(report)
    checks: dict[str, list[CaseResult]] = {}
    for case in report.cases():
        if case.spec in _HEALTH_SPECS and not case.command:
            for address in subjects.addresses(case):
                checks.setdefault(address, []).append(case)
    for address, cases in checks.items():
        if all(case.status == "skipped" for case in cases):
            yield problem(f"health of {address}", f"GPU {address} gave no health reading: {cases[0].message}")


def _lost_beside_the_fleet(report: Report) -> Iterator[CaseResult]:
    for node, short in nodes.shortfalls(report.run).items():
        for address in short.lost:
            yield _sickness(f"device at {address}", "lost, though the other nodes have it", [address]).on_node(node)
        if not short.lost:
            yield _sickness(
                "device count", f"its devices are {short.count}, and most nodes' {short.usual_count}"
            ).on_node(node)
