"""Tests and an inventory give cases: what each holds, what it sees, and whether it can run here at all."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct, structs

from hitrun.errors import MachineError, SpecError, UsageError
from hitrun.plan import requirements
from hitrun.plan.selection import Selection
from hitrun.platforms import masks
from hitrun.platforms.inventory import Inventory
from hitrun.platforms.masks import DeviceSpace
from hitrun.results.model import CaseResult, Status
from hitrun.spec.expressions import EACH_NAMES
from hitrun.spec.matrix import MAX_CASES
from hitrun.spec.models import ALL_GPUS, Body, Requires, Test, with_needs


class Demand(Struct, frozen=True):
    """The devices that a case holds: any `count` of those in `among`."""

    count: int = 0
    among: tuple[int, ...] = ()


class Case(Struct, eq=False):
    test: Test
    body: Body
    suffix: str = ""
    index: int = 0
    focus: tuple[int, ...] = ()  # The device or pair under `each`.
    demand: Demand = Demand()
    mask: dict[str, str] | None = None  # The variables to set for its `mask`.
    arguments: tuple[str, ...] = ()  # Those that choose one case of a framework's program.
    round: int = 0
    skip: str = ""
    error: str = ""
    detail: str = ""  # More about the error, such as a compiler's output.
    log: str = ""

    @property
    def id(self) -> str:
        return self.test.id + self.suffix

    @property
    def runs(self) -> bool:
        return not (self.skip or self.error)

    def result(self, status: Status, message: str = "") -> CaseResult:
        test = self.test
        return CaseResult(
            self.id,
            test.name + self.suffix,
            test.spec.name,
            status,
            0.0,
            test.id if self.suffix else "",
            (test.order, self.index),
            test.location,
            self.body.tags,
            message,
        )

    def unfinished(self) -> CaseResult:
        """What stands for its result until it has one."""
        result = self.result("error")
        result.unfinished = True
        return result

    def decided(self) -> CaseResult:
        """The result of a case that does not run."""
        result = self.result("error", self.error) if self.error else self.result("skipped", self.skip)
        result.stderr, result.log = self.detail, self.log
        return result


class Planner(Struct):
    inventory: Inventory
    space: DeviceSpace
    simulated: bool
    selection: Selection
    tools: Mapping[str, Any]

    def expand(self, tests: Iterable[Test]) -> list[Case]:
        cases: list[Case] = []
        for test in tests:
            cases += [case for case in self._cases_of(test) if self._is_chosen(case)]
            refuse_too_many(len(cases))
        return cases

    def of_framework(self, program: Case, listed: list[Case]) -> list[Case]:
        """Those of a program's own cases that are selected. A program that could not list them stands for them."""
        cases = [case for case in listed if case is program or self.selection.takes_case(case.id, case.test.id)]
        for case in cases:
            case.skip = case.skip or ("" if case.error else self.quarantined(case))
        return cases

    def _is_chosen(self, case: Case) -> bool:
        selection = self.selection
        if selection.is_unfiltered or selection.takes_case(case.id, case.test.id):
            return True
        # Chosen cases that this machine does not have are still answered for.
        unexpanded = case.body.framework or (case.body.each and not case.focus)
        if unexpanded and selection.leads_to(case.id):
            return True
        return bool(case.body.framework) and case.runs and selection.ids is None

    def _cases_of(self, test: Test) -> list[Case]:
        if test.skip:
            return [Case(test, test.body, skip=test.skip)]
        if test.fault:
            return [Case(test, test.body, error=test.fault)]
        each, count = test.body.each, len(self.inventory.devices)
        if not each:
            return [self._case(test, (), "")]
        focuses = focuses_of(each, count)
        if not focuses:
            return [Case(test, test.body, skip=requirements.too_few(2, count))]
        labels = (",".join(f"{n}={d}" for n, d in zip(EACH_NAMES[each], focus, strict=True)) for focus in focuses)
        return [self._case(test, focus, f"[{label}]") for focus, label in zip(focuses, labels, strict=True)]

    def _case(self, test: Test, focus: tuple[int, ...], suffix: str) -> Case:
        case = Case(test, test.body, suffix, focus=focus)
        if test.bind:
            named: dict[str, Any] = dict(zip(EACH_NAMES.get(test.body.each, ()), focus, strict=True))
            named["device_count"] = len(self.inventory.devices)
            try:
                case.body = test.bind(ChainMap(named, self.tools))  # type: ignore[arg-type]
            except (SpecError, MachineError) as error:
                case.error = str(error)
        case.skip = self.quarantined(case) or ("" if case.error else case.body.skip) or self._place(case)
        if case.skip:
            case.error = ""
        return case

    def quarantined(self, case: Case) -> str:
        suite = case.test.spec.suite
        if not suite.quarantine:
            return ""
        devices = [self.inventory.devices[ordinal] for ordinal in case.focus] or self.inventory.devices
        arches = [device.arch for device in devices]
        return requirements.quarantine_reason(suite, (case.id, case.test.id), self.inventory.platform, arches)

    def _place(self, case: Case) -> str:
        """Decide what the case holds and sees, or give the reason why this machine cannot run it."""
        body, devices = case.body, self.inventory.devices
        unfit: dict[int, str] = {}
        targets = with_needs(case.test.needs) if case.test.needs else []
        for requires in (body.requires, *(target.recipe.requires for target in targets)):
            if requires == _NOTHING:
                continue
            if reason := requirements.lacks_on_machine(requires, self.inventory, simulated=self.simulated):
                return reason
            for ordinal, device in enumerate(devices):
                if reason := requirements.lacks_on_device(requires, device):
                    unfit.setdefault(ordinal, reason)
        wanted = 1 if body.gpus is None else body.gpus
        if wanted > len(devices) and not case.focus:
            return requirements.too_few(wanted, len(devices))
        if body.run and body.mask is None and not case.focus and wanted != ALL_GPUS:
            fit = tuple(ordinal for ordinal in range(len(devices)) if ordinal not in unfit)
            case.demand = Demand(wanted, fit if wanted else ())
            return next(iter(unfit.values())) if len(fit) < max(wanted, 1) else ""
        used = set(case.focus or range(len(devices)))
        if body.mask is not None:
            mask = {variable or masks.OWN[self.space.platform]: value for variable, value in body.mask.items()}
            try:
                case.mask = space_for(self.space, body).under(mask)
            except masks.UnsafeMaskError as error:
                return str(error)
            if case.focus or body.gpus not in (None, ALL_GPUS):
                used = {*case.focus, *self.space.reach(mask)}
        if body.run:
            case.demand = Demand(len(used), tuple(sorted(used)))
        return next((reason for ordinal, reason in unfit.items() if ordinal in used), "")


_NOTHING = Requires()


def focuses_of(each: str, device_count: int) -> list[tuple[int, ...]]:
    if each == "adjacent_pair":
        return list(itertools.pairwise(range(device_count)))
    return list(itertools.permutations(range(device_count), len(EACH_NAMES[each])))


def space_for(space: DeviceSpace, body: Body) -> DeviceSpace:
    return space.by_uuid() if space.platform == "nvidia" and "CUDA_DEVICE_ORDER" in body.env else space


def refuse_too_many(count: int) -> None:
    if count > MAX_CASES:
        raise UsageError("the run is past the limit of 1 million cases")


def repeated(cases: list[Case], times: int) -> list[Case]:
    """Each case that runs, this many times; and every case numbered within its test."""
    refuse_too_many(sum(times if case.runs else 1 for case in cases))
    if times > 1:
        cases = [
            structs.replace(case, suffix=f"{case.suffix}[repeat={round_}]", round=round_) if case.runs else case
            for case in cases
            for round_ in range(1, times + 1 if case.runs else 2)
        ]
    for _, of_one_test in itertools.groupby(cases, key=lambda case: case.test):
        for index, case in enumerate(of_one_test):
            case.index = index
    return cases
