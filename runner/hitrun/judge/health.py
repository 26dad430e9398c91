"""From health readings and what a spec expects of them, to findings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import structs

from hitrun.judge.findings import Findings
from hitrun.kinds import Kind
from hitrun.model.results import CaseResult, Unmet, problem
from hitrun.platforms.health import Address, Examined, Health, LostCards
from hitrun.platforms.inventory import Device, Inventory
from hitrun.spec.matchers import Matcher, Observed
from hitrun.words import joined

_NOT_READ = "the devices' health was never read"


def shown_value(name: str, value: float) -> str:
    return str(bool(value)).lower() if name == "throttled" else str(value)


def _compared(matcher: Matcher) -> list[str]:
    return [leaf.operand for leaf in matcher.leaves() if leaf.kind == "reading"]


def _unmet(name: str, matcher: Matcher, health: Health, which: str, pci: str) -> Unmet:
    def show(operand: str | float) -> str:
        if isinstance(operand, str):
            return f"{operand} ({health.values.get(operand, 'unknown')})"
        return shown_value(name, operand)

    actual = shown_value(name, health.values[name]) + health.detail(name)
    return Unmet(f"{name} of {which}", matcher.describe(show=show), actual, pci, reading=name)


def judge_health(
    expected: Mapping[str, Matcher], seen: Inventory, devices: Sequence[tuple[int | str, Device]], found: Findings
) -> None:
    """`devices` are those to judge, each with its number in the run."""
    if not isinstance(seen, Examined):
        found.error = _NOT_READ
        return
    unread: dict[tuple[str, str], list[str]] = {}
    faults: dict[str, list[str]] = {}
    for ordinal, device in devices:
        health = seen.health[Address.of(device)]
        which = f"device {ordinal} at {device.pci}" if isinstance(ordinal, int) else f"device {ordinal}"
        if health.fault:
            faults.setdefault(health.fault, []).append(which)
            found.about.append(device.pci)
            if health.fault_kind is not Kind.OTHER:
                found.error_kind = health.fault_kind
            continue
        lacking: dict[str, list[str]] = {}
        for name, matcher in expected.items():
            value = health.values.get(name)
            holds = None if value is None else matcher.holds(Observed(value, readings=health.values))
            if holds is None:
                for each in (name, *_compared(matcher)):
                    if each not in health.values:
                        lacking.setdefault(health.why_not(each), []).append(each)
            elif not holds:
                found.unmet.append(_unmet(name, matcher, health, which, device.pci))
        for why, names in lacking.items():
            unread.setdefault((", ".join(dict.fromkeys(names)), why), []).append(which)
    found.error = joined([found.error, *(f"{', '.join(where)}: {fault}" for fault, where in faults.items())])
    skips = (f"cannot read {names} of {', '.join(where)}: {why}" for (names, why), where in unread.items())
    found.skip = joined([found.skip, *skips])


def judge_lost(expected: Matcher | None, seen: Inventory, found: Findings) -> None:
    """With nothing expected, it only explains a wrong count of devices."""
    lost = seen.lost if isinstance(seen, Examined) and seen.lost else LostCards(fault=_NOT_READ)
    cards = [
        Unmet(f"card {pci}", "", f"is missing from the runtime (lost: {why})", pci) for pci, why in lost.reasons.items()
    ]
    if not expected:
        found.unmet += cards
    elif lost.fault:
        found.set_error(lost.fault, lost.fault_kind)
    elif lost.unread:
        found.skip = joined([found.skip, f"cannot read lost_devices: {lost.unread}"])
    elif not expected.holds(Observed(len(lost.reasons))):
        found.unmet += [*cards, Unmet("lost_devices", expected.describe(), str(len(cards)))]


def of_lost_cards(lost: LostCards) -> list[CaseResult]:
    """The errors of a run that lacks these cards. Its tests cannot show that: they skip, or cover fewer devices."""
    advice = "To run on the other GPUs alone, name them in CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES"
    if lost.fault_kind is Kind.RUNTIME_FAULT:
        return [problem("lost card", f"a GPU is lost: {lost.fault}. {advice}", Kind.BAD_DEVICE)]
    errors = []
    for pci, why in lost.reasons.items():
        error = problem(f"lost card {pci.lower()}", f"the GPU at {pci} is lost: {why}. {advice}", Kind.BAD_DEVICE)
        errors.append(structs.replace(error, at_fault=(pci.lower(),)))
    return errors
