"""Tests and devices give cases: what each holds, what it sees, and whether it can run here at all."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from itertools import filterfalse
from typing import Any

from msgspec import structs

from hitrun.errors import MachineError, SpecError, UsageError
from hitrun.model.ids import CaseId
from hitrun.model.options import CaseOptions
from hitrun.plan import masked, requirements, resources
from hitrun.plan.cases import EVERYTHING, Case, Demand, InnerCase, id_of
from hitrun.plan.declared import Pool, Resources
from hitrun.plan.listed import Listed
from hitrun.plan.rules import Rules
from hitrun.plan.selection import Selection, ids_under_each
from hitrun.plan.slots import Slots
from hitrun.platforms.inventory import Inventory
from hitrun.platforms.masks import DeviceSpace
from hitrun.platforms.variables import UnsafeMaskError
from hitrun.spec.expressions import EACH_NAMES
from hitrun.spec.matrix import MAX_CASES
from hitrun.spec.models import ALL_GPUS, Body, Requires, Test, with_needs

_NO_REQUIREMENTS = Requires()
BURN_TAG = "burn"


class _CannotRunError(Exception):
    """This machine cannot run the case, which is skipped for this reason."""


def refuse_too_many(count: int) -> None:
    if count > MAX_CASES:
        raise UsageError("the run is past the limit of 1 million cases")


def _off_its_device(body: Body, where: str) -> str:
    return f"{where} sets a mask, which would take it off the device that `each: {body.each}` gives it"


class Planner:
    def __init__(
        self,
        inventory: Inventory,
        space: DeviceSpace,
        selection: Selection,
        options: CaseOptions,
        tools: Mapping[str, Any],
        *,
        simulated: bool,
        slots: Slots | None = None,
    ) -> None:
        self._inventory = inventory
        self._space = space
        self._selection = selection
        self._tools = tools
        self._simulated = simulated
        self._repeat = options.repeat
        self._burn = options.burn
        self.slots = slots or Slots(devices=inventory.devices)
        self.rules = Rules([device.arch for device in inventory.devices])
        given = {"timeout": options.timeout, "retries": options.retries}
        self._overrides = {name: value for name, value in given.items() if value is not None}
        self._demands: dict[Demand, Demand] = {}  # Most cases share one.

    def expand(self, tests: Iterable[Test]) -> list[Case]:
        """The selected cases, with each program of many cases still as one."""
        cases: list[Case] = []
        for test in tests:
            cases += filter(self._selection.takes_case, self.cases_of(test))
            refuse_too_many(len(cases))
        refuse_too_many(self.count(cases))
        return cases

    def count(self, cases: Iterable[Case]) -> int:
        return sum(self._repeat if case.runs else 1 for case in cases)

    def listed(self, program: Case, inners: Sequence[InnerCase]) -> Listed:
        cases = [self._inner_case(program, inner, place) for place, inner in enumerate(inners)]
        chosen = [case for case in cases if not case.links.is_hook and self._selection.takes_case(case)]
        # The case that is asked for may be in a program that is not built, or in a file that pytest cannot collect.
        if self._selection.lacks_a_failure(program, cases) or (program.body.framework and not self._selection.only):
            chosen += [case for case in cases if case.declared.is_stand_in and case not in chosen]
        return Listed(program, cases, chosen)

    def _inner_case(self, program: Case, inner: InnerCase, place: int) -> Case:
        test, body = program.test, self._overridden(self.rules.body_of(program.body, inner))
        body = masked.with_mask_of_command(body)
        case_id, index = structs.replace(program.id, inner=inner.name), program.index * MAX_CASES + place
        case = Case(case_id, test, body, index, inner=inner, declared=inner.declared or program.declared)
        quarantined = self._quarantine(test, case.id)
        if skip := inner.skip or quarantined or body.skip:
            return structs.replace(case, skip=skip)
        if error := case.declared.error or self._devices_fault(program, body):
            return structs.replace(case, error=error)
        return self.placed(case)

    def parts(self, whole: Case, framework: str, inners: Sequence[InnerCase]) -> list[Case]:
        """The cases of the program that a CTest test runs. Each has the test's properties."""
        assert whole.command
        # The test has had its turn, and its required files were there.
        links = structs.replace(whole.links, shares_folder=False)
        declared = structs.replace(
            whole.declared, command=structs.replace(whole.command, required_files=()), links=links
        )
        like = structs.replace(
            whole, body=structs.replace(whole.body, framework=framework), declared=declared, is_crowded=False
        )
        ids = (structs.replace(whole.id, part=inner.name) for inner in inners)
        parts = (
            structs.replace(like, id=own, inner=each, skip=each.skip) for own, each in zip(ids, inners, strict=True)
        )
        return [self.placed(part) if part.runs else part for part in parts]

    def _devices_fault(self, program: Case, body: Body) -> str:
        """`body` is that of one of the program's cases, after the rules."""
        held = len(program.id.devices)
        if held and body.mask != program.body.mask and not masked.hides_all(body, self._space):
            return _off_its_device(body, "its ENVIRONMENT or command")
        is_set_by_rule = any(rule.settings.get("gpus") == body.gpus for rule in body.cases if "gpus" in rule.settings)
        if held and body.mask is None and is_set_by_rule and body.gpus not in (program.body.gpus, held):
            return f"under `each: {body.each}` a program holds {held}, so a rule cannot set `gpus`"
        return ""

    def _command_fault(self, body: Body, own_devices: tuple[int, ...]) -> str:
        """For a test whose only mask is in its command. Under `each` that mask must show the case's own devices."""
        if not own_devices or body.mask is None or masked.hides_all(body, self._space):
            return ""
        is_own = self._space.reach(body.mask) == set(own_devices)
        return "" if is_own else _off_its_device(body, "its command")

    def placed(self, case: Case, pool: Pool | None = None) -> Case:
        """With what it holds. `pool` is the resource file that another case of its source has written."""
        asked = case.resources
        pool = asked.pool if pool is None else pool
        try:
            if asked.groups:
                asked = structs.replace(asked, other_ids=resources.other_ids(asked, pool, case.body.gpus))
                case = structs.replace(case, declared=structs.replace(case.declared, resources=asked))
            demand, mask = self._place(case.test, case.body, case.id.devices, asked, pool)
        except (_CannotRunError, UnsafeMaskError) as reason:
            return structs.replace(case, skip=str(reason))
        except resources.InsufficientError as error:
            return structs.replace(case, error=str(error))
        body = case.body
        if body.exclusive or body.expect.metrics or body.expect.health:  # A neighbour would spoil their readings.
            demand = structs.replace(demand, slots=EVERYTHING)
        elif body.gpu_memory and demand.count:
            demand = self.slots.among_those_with(demand, body.gpu_memory)
            if len(demand.among) < demand.count:
                return structs.replace(case, skip="its `gpu_memory` is more than the run's GPUs have")
            shares = self.slots.for_memory(demand, body.gpu_memory)
            demand = structs.replace(demand, slots=max(demand.slots, shares), memory=shares)
        if asked.is_serial or asked.processors != 1:
            demand = structs.replace(demand, jobs=EVERYTHING if asked.is_serial else asked.processors)
        if beside := tuple(fixture.folder for fixture in case.test.fixtures if fixture.gpus):
            demand = structs.replace(demand, beside=beside)
        return structs.replace(case, demand=self._demands.setdefault(demand, demand), mask=mask)

    def _slots_for_groups(self, asked: Resources, pool: Pool | None) -> int:
        """Only the user or a resource file may say that two groups of one test fit on one GPU."""
        return 1 if self.slots.is_auto and pool is None and not asked.awaits_pool else self.slots.count

    def repeats(self, case: Case) -> list[Case]:
        if self._repeat == 1 or not case.runs or case.links.is_fixture:
            return [case]
        ids = (structs.replace(case.id, repeat=number) for number in range(1, self._repeat + 1))
        return [structs.replace(case, id=case_id) for case_id in ids]

    def cases_of(self, test: Test) -> list[Case]:
        if test.skip:
            return [Case(id_of(test), test, test.body, skip=test.skip)]
        if not test.body.each:
            return [self._case(test, id_of(test), 0)]
        count = len(self._inventory.devices)
        cases = [self._case(test, case_id, index) for index, case_id in enumerate(ids_under_each(test, count))]
        return cases or [Case(id_of(test), test, test.body, skip=requirements.too_few(2, count))]

    def _case(self, test: Test, case_id: CaseId, index: int) -> Case:
        body, fault, lacking = test.body, "", ""
        if test.bind:
            named: dict[str, Any] = dict(zip(EACH_NAMES.get(body.each, ()), case_id.devices, strict=True))
            named["device_count"] = len(self._inventory.devices)
            try:
                body = test.bind(ChainMap(named, self._tools))  # type: ignore[arg-type]
            except SpecError as error:
                fault = str(error)
            except MachineError as error:
                lacking = str(error)  # A compiler that it names. That matters only if it can run here.
        has_mask_key = body.mask is not None
        body = masked.with_mask_of_command(self._overridden(body))
        if not (fault or has_mask_key):
            fault = self._command_fault(body, case_id.devices)
        quarantined = self._quarantine(test, case_id)
        if quarantined:
            return Case(case_id, test, body, index, skip=quarantined)
        if fault:
            return Case(case_id, test, body, index, error=fault)
        if body.skip and not lacking:
            return Case(case_id, test, body, index, skip=body.skip)
        case = self.placed(Case(case_id, test, body, index))
        return structs.replace(case, error=lacking) if lacking and not case.skip else case

    def _overridden(self, body: Body) -> Body:
        if self._overrides:
            body = structs.replace(body, **self._overrides)
        if self._burn and BURN_TAG in body.tags:
            env = {**body.env, "HITRUN_BURN_SECONDS": f"{self._burn:.12g}"}
            body = structs.replace(body, env=env, timeout=body.timeout + self._burn)
        return body

    def _quarantine(self, test: Test, case_id: CaseId) -> str:
        suite, devices = test.spec.suite, self._inventory.devices
        if not suite.quarantine:
            return ""
        arches = [devices[ordinal].arch for ordinal in case_id.devices or range(len(devices))]
        ids = self._selection.with_nodes(str(case_id), test.id)
        return requirements.quarantine(suite, ids, self._inventory.platform, arches)

    def _unfit_devices(self, test: Test, body: Body) -> dict[int, str]:
        """By ordinal, the reason why a device does not meet what the test and its targets require."""
        unfit: dict[int, str] = {}
        targets = with_needs(test.needs) if test.needs else []
        for requires in (body.requires, *(target.recipe.requires for target in targets)):
            if requires == _NO_REQUIREMENTS:
                continue
            if reason := requirements.lacks_on_machine(requires, self._inventory, simulated=self._simulated):
                raise _CannotRunError(reason)
            for ordinal, device in enumerate(self._inventory.devices):
                if reason := requirements.lacks_on_device(requires, device):
                    unfit.setdefault(ordinal, reason)
        return unfit

    def _place(
        self, test: Test, body: Body, own_devices: tuple[int, ...], asked: Resources, pool: Pool | None
    ) -> tuple[Demand, dict[str, str] | None]:
        """What the case holds, and the variables for its `mask`."""
        count, variables = len(self._inventory.devices), None
        for fixture in test.fixtures:
            if fixture.gpus > count:
                raise _CannotRunError(f"its fixture {fixture.id} {requirements.too_few(fixture.gpus, count)}")
        if body.mask is not None:
            variables = self._space.for_environment(body.env).under(self._space.by_variable(body.mask))
            if masked.hides_all(body, self._space):
                # It takes its turn as it would without the mask, but no lack of devices keeps it from running.
                gpus = ALL_GPUS if body.gpus is None else min(body.gpus, count)
                body, asked = structs.replace(body, mask=None, gpus=gpus), Resources()
        demand = self._demand(test, body, own_devices, asked, pool)
        if body.holds_devices and masked.may_reach_any_device(body, self._space):
            demand = structs.replace(demand, count=count, among=tuple(range(count)))
        return demand, variables

    def _demand(
        self, test: Test, body: Body, own_devices: tuple[int, ...], asked: Resources, pool: Pool | None
    ) -> Demand:
        unfit, count = self._unfit_devices(test, body), len(self._inventory.devices)
        if body.mask is None and resources.wants_gpus(asked):
            usable = {n: self._inventory.devices[n] for n in own_devices or range(count) if n not in unfit}
            if unfit and not usable:
                raise _CannotRunError(next(iter(unfit.values())))
            return resources.demand(asked, usable, self._slots_for_groups(asked, pool), pool)
        wanted = 1 if body.gpus is None else body.gpus
        if wanted > count and not own_devices:
            raise _CannotRunError(requirements.too_few(wanted, count))
        if body.holds_devices and body.mask is None and not own_devices and wanted != ALL_GPUS:
            fit = tuple(filterfalse(unfit.__contains__, range(count)))
            if unfit and len(fit) < max(wanted, 1):
                raise _CannotRunError(next(iter(unfit.values())))
            return Demand(wanted, fit if wanted else ())
        used = set(own_devices or range(count))
        if body.mask is not None:
            mask = self._space.by_variable(body.mask)
            if asked.groups:
                reached = {ordinal: self._inventory.devices[ordinal] for ordinal in self._space.reach(mask)}
                # They must be enough for its groups.
                resources.demand(asked, reached, self._slots_for_groups(asked, pool), pool)
            if reason := masked.shortfall(body, self._space, mask):
                raise _CannotRunError(reason)
            if own_devices or body.gpus not in (None, ALL_GPUS):
                used = {*own_devices, *self._space.reach(mask)}
        for ordinal, reason in unfit.items():
            if ordinal in used:
                raise _CannotRunError(reason)
        return Demand(len(used), tuple(sorted(used))) if body.holds_devices else Demand()
