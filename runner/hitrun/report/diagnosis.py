"""What the results of `hitrun diagnose` say of a node, or of a fleet: what is bad, and what was not checked."""

from __future__ import annotations

import enum
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from hitrun.kinds import Kind
from hitrun.model.results import CaseResult, Report
from hitrun.report import text
from hitrun.report.nodes import hostlist
from hitrun.report.speeds import Subjects
from hitrun.store.results_file import is_of_device
from hitrun.words import counted, joined

# An error says that a check could not be made, unless it is of one of these kinds.
FAULTS = (Kind.RUNTIME_HUNG, Kind.RUNTIME_FAULT, Kind.MASK_IGNORED, Kind.SURVIVOR, Kind.BAD_DEVICE)
# Only to keep the verdict short, where the device's address already stands before a reason.
_WHICH_DEVICE = re.compile(r" of device \d+( at \S+)?(?=: )|^device \d+ at \S+: ")
_LONGEST_REASON = 160
_PRINTED_FAULT = re.compile(r"^FAULT: (.+)", re.MULTILINE)  # How a check says that a device gave a wrong answer.
# The most that each of these readings is on a device that nothing uses. diagnose/health.yaml has the same limits.
WHEN_UNUSED = {"other_processes": 0, "memory_used": 1 << 30}
_RAISED_BY_LOAD = {*WHEN_UNUSED, "temperature", "throttled"}


class Condition(enum.Enum):
    GOOD = enum.auto()
    BAD = enum.auto()
    UNDECIDED = enum.auto()


class Verdict(Struct, frozen=True):
    condition: Condition
    text: str  # What `diagnose` prints last.


class Fault(Struct, frozen=True):
    where: str
    why: str
    addresses: tuple[str, ...] = ()


class Diagnosis(Struct):
    """Of one node."""

    faults: list[Fault] = []  # The first reason for each device, link, or check of the whole node.
    obstacles: list[str] = []  # Why checks could not be made.
    unchecked: list[str] = []  # The tests with a case that was skipped, or could not be made.
    passed: int = 0

    @property
    def reason(self) -> str:
        if self.faults:
            return joined(f"{fault.where}: {fault.why}" for fault in self.faults)
        return self.obstacles[0] if self.obstacles else "every check was skipped"

    @property
    def addresses(self) -> list[str]:
        return list(dict.fromkeys(address for fault in self.faults for address in fault.addresses))

    @property
    def is_good(self) -> bool:
        return bool(self.passed) and not (self.faults or self.obstacles)


def one_line(message: str) -> str:
    line = " ".join(text.readable(message).split())
    return line if len(line) <= _LONGEST_REASON else f"{line[: _LONGEST_REASON - 3]}..."


def _is_fault(case: CaseResult, subjects: Subjects) -> bool:
    if case.unfinished or case.kind is Kind.SKIP_AS_FAILURE:
        return False
    if case.kind is Kind.MASK_IGNORED and any(device.is_mig for device in subjects.inventory.devices):
        return False  # NVIDIA promises to find an instance only by its UUID, and hitrun's masks have ordinals.
    if case.status == "error":
        return case.kind in FAULTS
    return case.status == "failed"


def reason_of(case: CaseResult) -> str:
    said = _PRINTED_FAULT.findall(case.stdout)
    return _reason((said or case.reasons or [case.status])[0])


def _reason(message: str) -> str:
    """Without the device, as it will follow the device's address."""
    return one_line(_WHICH_DEVICE.sub("", message))


def _addresses(case: CaseResult, subjects: Subjects) -> tuple[str, ...]:
    """Of the device or link that a fault is about; none for a fault of the whole node."""
    if is_of_device(case):
        return tuple(device.pci.lower() for device in case.devices)
    return case.at_fault if case.is_problem else subjects.addresses(case)


def _if_busy(case: CaseResult, subjects: Subjects) -> list[set[str]]:
    """Another job could have caused this fault, if a device of each of these sets is busy. Empty if no job could."""
    readings = {each.reading for each in case.unmet}
    if readings and readings <= _RAISED_BY_LOAD:
        return [{each.pci.lower()} for each in case.unmet]
    if case.status == "error":  # Such as a slow device, or a pass on a retry.
        return [set(_addresses(case, subjects))] if case.kind is Kind.BAD_DEVICE else []
    has_run = case.exit_code is not None or case.kind is Kind.TIMEOUT
    if not has_run or readings - {"", *_RAISED_BY_LOAD}:
        return []
    used = set(subjects.addresses(case) or (device.pci.lower() for device in case.devices))
    if _PRINTED_FAULT.search(case.stdout):  # No job changes a check's data, but one may keep a check off the device.
        used &= {device.pci.lower() for device in subjects.inventory.devices if device.is_exclusive}
    return [used]


def cleared_if_busy(cases: Iterable[CaseResult], subjects: Subjects) -> set[str]:
    """The addresses of the devices with a fault that another job could have caused."""
    faults = (case for case in cases if _is_fault(case, subjects))
    return {address for case in faults for devices in _if_busy(case, subjects) for address in devices}


def _faults(cases: Iterable[CaseResult], subjects: Subjects) -> list[Fault]:
    of_devices: dict[str, str] = {}
    of_links: dict[tuple[str, ...], str] = {}
    of_node: dict[str, str] = {}
    for case in cases:
        own = _addresses(case, subjects)
        if case.kind is Kind.MASK_IGNORED:  # Whichever devices it was asked for.
            of_node.setdefault("the node", "the runtime does not keep to masks")
        elif len(own) == 2:
            of_links.setdefault(tuple(sorted(own)), reason_of(case))
        elif own:
            of_devices.setdefault(own[0], reason_of(case))
        elif named := {pci: _reason(str(each)) for each in reversed(case.unmet) for pci in each.pci.lower().split()}:
            of_devices = named | of_devices
        else:
            of_node.setdefault("the node" if case.is_problem else case.test_id, reason_of(case))
    # A bad device fails with each of its peers, which are none the worse for that.
    of_links = {pair: why for pair, why in of_links.items() if of_devices.keys().isdisjoint(pair)}
    failing, peers = Counter(end for pair in of_links for end in pair), len(subjects.inventory.devices) - 1
    cut_off = [address for address, count in failing.items() if count == peers]
    if len(cut_off) == 1:
        of_devices[cut_off[0]] = "with every peer, " + next(why for pair, why in of_links.items() if cut_off[0] in pair)
        of_links = {pair: why for pair, why in of_links.items() if cut_off[0] not in pair}
    return [
        *(Fault(address, why, (address,)) for address, why in sorted(of_devices.items())),
        *(Fault(f"the link between {pair[0]} and {pair[1]}", why, pair) for pair, why in of_links.items()),
        *(Fault(where, why) for where, why in of_node.items()),
    ]


def _without_shifted(cases: Sequence[CaseResult], subjects: Subjects) -> list[CaseResult]:
    """Behind a lost card the ordinals move up, so what a snapshot says of one of them is held against another."""
    counts = [case for case in cases if any(each.what == "device_count" and each.pci for each in case.unmet)]
    shifted = {case.spec for case in counts}
    return [
        case
        for case in cases
        if case in counts or case.command or len(subjects.ordinals(case)) == 1 or case.spec not in shifted
    ]


def of_node(cases: Sequence[CaseResult], subjects: Subjects) -> Diagnosis:
    found = Diagnosis()
    busy = {case.at_fault[0]: reason_of(case) for case in cases if case.kind is Kind.BUSY_DEVICE}
    found.obstacles += [joined(busy.values())] if busy else []

    def follows_from_load(case: CaseResult) -> bool:
        needed = _if_busy(case, subjects)
        return bool(needed) and all(devices & busy.keys() for devices in needed)

    faulty = []
    for case in cases:
        if _is_fault(case, subjects) and not follows_from_load(case):
            faulty.append(case)
        elif case.status in ("passed", "flaky"):
            found.passed += 1
        else:
            found.obstacles += [reason_of(case)] if case.fails else []
            found.unchecked += [] if case.is_problem else [case.test_id]
    found.faults = _faults(_without_shifted(faulty, subjects), subjects)
    return found


def _last_line(finding: str, unchecked: Iterable[str], simulated: str) -> str:
    left_out = ", ".join(dict.fromkeys(unchecked))
    sentences = [finding, left_out and f"Not checked: {left_out}", text.simulation_note(simulated)]
    return "hitrun: " + ". ".join(filter(None, sentences))


def undecided_verdict(reason: str, simulated: str) -> Verdict:
    return Verdict(Condition.UNDECIDED, _last_line(f"UNDECIDED: {reason}", [], simulated))


def _without_a_fault(what: str, unchecked: Sequence[str]) -> str:
    return f"NO FAULT FOUND in {what}" if unchecked else f"HEALTHY: {what} passed every check"


def node_verdict(report: Report, left_out: Sequence[str]) -> Verdict:
    """`left_out` is what the options and the masks kept out of the run."""
    subjects = Subjects(report)
    found = of_node(list(report.cases()), subjects)
    unchecked = [*left_out, *found.unchecked]
    if found.is_good:
        condition = Condition.GOOD
        finding = _without_a_fault(counted(len(subjects.inventory.devices), "device"), unchecked)
    elif found.faults:
        condition, finding = Condition.BAD, f"BAD: {found.reason}"
    else:
        condition, finding = Condition.UNDECIDED, f"UNDECIDED: {found.reason}"
    return Verdict(condition, _last_line(finding, unchecked, report.run.simulated))


def fleet_verdict(report: Report, dead_nodes: Mapping[str, str], left_out: Sequence[str]) -> Verdict:
    by_host: dict[str, list[CaseResult]] = defaultdict(list)
    for case in report.cases():
        by_host[case.host].append(case)
    nodes = {host.name: of_node(by_host[host.name], Subjects(report, host.name)) for host in report.run.hosts}
    bad = {name: each.reason for name, each in nodes.items() if each.faults}
    bad |= {name: one_line(why) for name, why in dead_nodes.items() if name not in bad}
    good = [name for name, each in nodes.items() if each.is_good and name not in bad]
    undecided = {name: each.reason for name, each in nodes.items() if name not in bad and not each.is_good}
    lines = [f"good nodes: {hostlist(good)}".rstrip(), f"bad nodes: {hostlist(bad)}".rstrip()]
    lines += [f"  {name}: {bad[name]}" for name in sorted(bad)]
    if undecided:
        lines += [f"undecided nodes: {hostlist(undecided)}", *(f"  {name}: {why}" for name, why in undecided.items())]
    unchecked = [*left_out, *(test for name in good for test in nodes[name].unchecked)]
    of_good = f"no fault found in {hostlist(good)}" if good else ""
    if bad:
        condition = Condition.BAD
        named = {name: " ".join(nodes[name].addresses) for name in sorted(bad)}
        culprits = ", ".join(f"{name} ({addresses})" if addresses else name for name, addresses in named.items())
        finding = joined([f"BAD: {culprits}", of_good, f"undecided: {hostlist(undecided)}" if undecided else ""])
    elif undecided or report.summary["error"]:
        condition = Condition.UNDECIDED
        finding = joined([f"UNDECIDED: {hostlist(undecided) or one_line(report.run.ending)}", of_good])
    else:
        condition = Condition.GOOD
        count = sum(len(host.inventory.devices) for host in report.run.hosts if host.inventory)
        finding = _without_a_fault(f"{counted(count, 'device')} on {hostlist(good)}", unchecked)
    return Verdict(condition, "\n".join([*lines, _last_line(finding, unchecked, report.run.simulated)]))
