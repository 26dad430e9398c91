"""What the results of `hitrun diagnose` say of a node, or of a fleet: what is bad, and what was not checked."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

PASSED_UNDER_XFAIL, SKIP_AS_FAILURE = "it passed, but xfail", "skipped, under --fail-on-skip"
from hitrun.model.results import CaseResult, Report
from hitrun.report import text
from hitrun.report.hostlists import hostlist
from hitrun.report.subjects import Subjects
from hitrun.words import counted, joined

SICK_TAG = "sick"  # Of an error that `diagnose` itself has found to be the node's fault.
_ADDRESS = re.compile(r"\b[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]\b", re.IGNORECASE)
_WHICH_DEVICE = re.compile(r" of device \d+( at \S+)?(?=: )|^device \d+ at \S+: ")
_IGNORED_MASK = "the runtime does not keep to"
# An error says that a check could not be made, unless it is one of these.
_SICK_RUNTIME = (
    "did not answer a device query",
    "did not answer a health query",
    _IGNORED_MASK,
    "could not count the devices",
    "survived SIGKILL",
    ": NVML: ",  # What NVML merely cannot read is a skip.
)
_LONGEST_REASON = 160


class Diagnosis(Struct):
    """Of one node."""

    faults: dict[str, str] = {}  # The first reason for each device, link, or check of the whole node.
    obstacles: list[str] = []  # Why checks could not be made.
    unchecked: list[str] = []  # The tests with a case that was skipped, or could not be made.
    passed: int = 0

    @property
    def reason(self) -> str:
        if self.faults:
            return joined(f"{where}: {why}" for where, why in self.faults.items())
        return self.obstacles[0] if self.obstacles else "every check was skipped"

    @property
    def is_good(self) -> bool:
        return bool(self.passed) and not (self.faults or self.obstacles)


def blames_the_runtime(message: str) -> bool:
    return any(words in message for words in _SICK_RUNTIME)


def one_line(message: str) -> str:
    line = " ".join(text.readable(message).split())
    return line if len(line) <= _LONGEST_REASON else f"{line[: _LONGEST_REASON - 3]}..."


def _is_fault(case: CaseResult) -> bool:
    if case.unfinished or case.message.startswith(SKIP_AS_FAILURE):
        return False
    if case.status == "error":
        return SICK_TAG in case.tags or case.spec == "device" or blames_the_runtime(case.message)
    return case.status == "failed"


def reason_of(case: CaseResult) -> str:
    said = re.findall(r"^FAULT: (.+)", case.stdout, re.MULTILINE)
    return _reason((said or case.reasons or [case.status])[0])


def _reason(message: str) -> str:
    """Without the device, as it will follow the device's address."""
    return one_line(_WHICH_DEVICE.sub("", message))


def _faults(cases: Iterable[CaseResult], subjects: Subjects) -> dict[str, str]:
    of_devices: dict[str, str] = {}
    of_links: dict[tuple[str, ...], str] = {}
    of_node: dict[str, str] = {}
    for case in cases:
        own = tuple(_ADDRESS.findall(case.base_id.lower())) if case.is_problem else subjects.addresses(case)
        if _IGNORED_MASK in case.message:  # Whichever devices it was asked for.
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
    links = {f"the link between {one} and {other}": why for (one, other), why in of_links.items()}
    return dict(sorted(of_devices.items())) | links | of_node


def _without_shifted(cases: Sequence[CaseResult], subjects: Subjects) -> list[CaseResult]:
    """Behind a lost card the ordinals move up, so what a snapshot says of one of them is held against another."""
    counts = [case for case in cases if any(each.what == "device_count" and each.pci for each in case.unmet)]
    shifted = {case.spec for case in counts}
    return [
        case
        for case in cases
        if case in counts or case.command or len(subjects.ordinals(case)) == 1 or case.spec not in shifted
    ]


def of_node(cases: Iterable[CaseResult], subjects: Subjects) -> Diagnosis:
    found, faulty = Diagnosis(), []
    for case in cases:
        if _is_fault(case):
            faulty.append(case)
        elif case.status in ("passed", "flaky"):
            found.passed += 1
        else:
            found.obstacles += [reason_of(case)] if case.fails else []
            found.unchecked += [] if case.is_problem else [case.test_id]
    found.faults = _faults(_without_shifted(faulty, subjects), subjects)
    return found


def verdict(finding: str, unchecked: Iterable[str], simulated: str) -> str:
    left_out = ", ".join(dict.fromkeys(unchecked))
    sentences = [finding, left_out and f"Not checked: {left_out}", text.simulation_note(simulated)]
    return "hitrun: " + ". ".join(filter(None, sentences))


def is_good(last_line: str) -> bool:
    return last_line.startswith(("hitrun: HEALTHY", "hitrun: NO FAULT FOUND"))


def _without_a_fault(what: str, unchecked: Sequence[str]) -> str:
    return f"NO FAULT FOUND in {what}" if unchecked else f"HEALTHY: {what} passed every check"


def node_lines(report: Report, left_out: Sequence[str]) -> list[str]:
    """`left_out` is what the options and the masks kept out of the run."""
    subjects = Subjects(report)
    found = of_node(report.cases(), subjects)
    unchecked = [*left_out, *found.unchecked]
    if found.is_good:
        finding = _without_a_fault(counted(len(subjects.inventory.devices), "device"), unchecked)
    else:
        finding = f"{'BAD' if found.faults else 'UNDECIDED'}: {found.reason}"
    return [verdict(finding, unchecked, report.run.simulated)]


def fleet_lines(report: Report, dead_nodes: Mapping[str, str], left_out: Sequence[str]) -> list[str]:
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
        named = {name: " ".join(dict.fromkeys(_ADDRESS.findall(" ".join(nodes[name].faults)))) for name in sorted(bad)}
        culprits = ", ".join(f"{name} ({addresses})" if addresses else name for name, addresses in named.items())
        finding = joined([f"BAD: {culprits}", of_good, f"undecided: {hostlist(undecided)}" if undecided else ""])
    elif undecided or report.summary["error"]:
        finding = joined([f"UNDECIDED: {hostlist(undecided) or one_line(report.run.ending)}", of_good])
    else:
        count = sum(len(host.inventory.devices) for host in report.run.hosts if host.inventory)
        finding = _without_a_fault(f"{counted(count, 'device')} on {hostlist(good)}", unchecked)
    return [*lines, verdict(finding, unchecked, report.run.simulated)]
