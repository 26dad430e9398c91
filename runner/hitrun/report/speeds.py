"""Which devices a result is about, and metrics that stand out beside a device's siblings or a node's fleet."""

from __future__ import annotations

import itertools
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterator

from hitrun.model.ids import CaseId
from hitrun.model.results import CaseResult, Report
from hitrun.platforms.inventory import Inventory

TOLERANCE = 0.10
TIMED_TAG = "timed"  # On the simulator such a test times the host, and its load.


class Subjects:
    """The device, or pair of devices, of each result under `each`."""

    def __init__(self, report: Report, node: str = "") -> None:
        """Without a node, the report is of one host."""
        known = (host.inventory for host in report.run.hosts if host.inventory and node in ("", host.name))
        self.inventory = next(known, Inventory(report.run.platform))
        ordinals = range(len(self.inventory.devices))
        choices = [*itertools.permutations(ordinals, 1), *itertools.permutations(ordinals, 2)]
        self._by_suffix = {CaseId("", devices).suffix: devices for devices in choices}

    def ordinals(self, case: CaseResult) -> tuple[int, ...]:
        return self._by_suffix.get((case.program or case.base_id).removeprefix(case.test_id), ())

    def addresses(self, case: CaseResult) -> tuple[str, ...]:
        return tuple(self.inventory.devices[ordinal].pci.lower() for ordinal in self.ordinals(case))


def _measured(report: Report) -> Iterator[CaseResult]:
    """A skip has metrics if its program ran well, and only a reading was lacking."""
    for case in report.cases("passed", "flaky", "skipped"):
        if case.metrics and not (report.run.simulated and TIMED_TAG in case.tags):
            yield case


def _kind(inventory: Inventory, ordinals: tuple[int, ...]) -> Hashable:
    """Siblings are devices of one model and size, or like links between such."""
    devices = [inventory.devices[ordinal] for ordinal in ordinals]
    link = next((link.attributes for link in inventory.links if (link.src, link.dst) == ordinals), {})
    return *((each.name, each.properties.get("multiProcessorCount")) for each in devices), *sorted(link.items())


def behind_siblings(report: Report, subjects: Subjects) -> Iterator[tuple[CaseResult, str, str]]:
    """A case, one of its metrics, and what is wrong with that. A speed is a metric whose unit ends in `/s`."""
    groups: dict[tuple[str, str, Hashable], dict[tuple[int, ...], list[CaseResult]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for case in _measured(report):
        ordinals = subjects.ordinals(case)
        # A MIG instance shares its card's power and link with others, which the run may not even see.
        if ordinals and not any(subjects.inventory.devices[each].is_mig for each in ordinals):
            for name, metric in case.metrics.items():
                if metric.unit.endswith("/s"):
                    key = (case.test_id, name, _kind(subjects.inventory, ordinals))
                    groups[key][ordinals].append(case)
    for (_, name, _), repeats in groups.items():
        best = {ordinals: max(cases, key=lambda case: case.metrics[name].value) for ordinals, cases in repeats.items()}
        for ordinals, case in best.items() if len(best) > 1 else ():
            own, others = case.metrics[name], [each.metrics[name].value for each in best.values() if each is not case]
            # Sound links differ with their route, as across sockets, and the runtime does not tell the route.
            whose, due = (
                ("best sibling's", max(others)) if len(ordinals) == 1 else ("siblings'", statistics.median_low(others))
            )
            if due > 0 and own.value < due * (1 - TOLERANCE):
                yield (
                    case,
                    name,
                    f"{name} is {own.value:g} {own.unit}, {1 - own.value / due:.0%} behind its {whose} {due:g}",
                )


def fleet_outliers(report: Report) -> list[str]:
    """A line for each node, test and metric that is far from the median of the nodes with such devices."""
    if not report.run.by_node:
        return []
    kinds = {host.name: host.inventory.devices[0].name for host in report.run.hosts if host.inventory}
    groups: dict[tuple[str, str, str], list[CaseResult]] = defaultdict(list)
    for case in _measured(report):
        for name in case.metrics:
            groups[case.base_id, name, kinds.get(case.host, "")].append(case)
    worst: dict[tuple[str, str, str], tuple[float, str]] = {}
    for (case_id, name, _), cases in groups.items():
        repeats: dict[str, list[float]] = defaultdict(list)
        for case in cases:
            repeats[case.host].append(case.metrics[name].value)
        by_node = {node: statistics.median_high(values) for node, values in repeats.items()}
        usual = statistics.median_high(by_node.values())
        for node, value in by_node.items():
            gap, key = abs(value - usual), (node, cases[0].test_id, name)
            if gap > abs(usual) * TOLERANCE and gap > worst.get(key, (0.0, ""))[0]:
                figure = f"{value:g} {cases[0].metrics[name].unit}".rstrip()
                worst[key] = gap, f"{node} stands out: {name} of {case_id} is {figure}, and the fleet's is {usual:g}"
    return [worst[key][1] for key in sorted(worst)]
