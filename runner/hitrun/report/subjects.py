"""Which device, or pair of devices, a result under `each` is about."""

from __future__ import annotations

import itertools

from hitrun.model.ids import CaseId
from hitrun.model.results import CaseResult, Report
from hitrun.platforms.inventory import Inventory


class Subjects:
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
