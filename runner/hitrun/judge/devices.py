"""From what the probe saw and what a spec expects of the devices, to findings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from hitrun.judge.findings import Findings
from hitrun.judge.health import judge_health, judge_lost
from hitrun.judge.programs import unmet_error
from hitrun.kinds import Kind
from hitrun.model.results import Unmet
from hitrun.plan.cases import Case
from hitrun.plan.requirements import observe_attribute, observe_property
from hitrun.platforms import BY_NAME, catalogue
from hitrun.platforms.inventory import Device, Inventory, Link, dotted
from hitrun.spec.matchers import Observed, VersionRule
from hitrun.spec.models import Body, Expect


def count_fault(body: Body, seen: Inventory) -> str:
    """Why the runtime could not count the devices, unless the case is about just that."""
    expected = body.expect.error
    if not seen.is_faulty or (expected and (not body.call or expected.holds(Observed(seen.error)))):
        return ""
    return f"the runtime could not count the devices: {catalogue.describe_error(seen.error, seen.platform)}"


def judge_devices(case: Case, seen: Inventory, run: Inventory, found: Findings) -> None:
    """`seen` is what the case's environment shows; `run` has the run's devices, whose numbers messages use."""
    expect = case.body.expect
    if fault := count_fault(case.body, seen):
        found.set_error(fault, Kind.RUNTIME_FAULT)
        return
    if expect.error and not case.body.call:
        found.unmet += unmet_error(expect.error, seen.error)
    ordinals = _ordinals(seen, run, expect.devices or case.id.devices)
    if expect.device_count and not expect.device_count.holds(Observed(len(ordinals))):
        found.unmet.append(_unmet_count(expect.device_count.describe(), seen, expect.usual_addresses))
    if expect.devices is not None and list(expect.devices) != ordinals:
        found.unmet.append(Unmet("devices", str(list(expect.devices)), f"[{', '.join(map(str, ordinals))}]"))
    elif expect.devices and (twin := next(filter(run.has_twin, seen.devices), None)):
        found.skip = f"cannot tell which device this is: {seen.runtime_name} calls several {twin.identity}"
    if expect.runtime and not expect.runtime.holds(seen.runtime):
        found.unmet.append(Unmet("runtime", expect.runtime.text, dotted(seen.runtime)))
    if expect.driver:
        _judge_driver(expect.driver, seen, found)
    if expect.asks_for_lost_cards(len(ordinals)):
        judge_lost(expect.lost_devices, seen, found)
    is_of_each = expect.attributes or expect.properties or expect.health
    if not (is_of_each or expect.p2p or case.body.report):
        return
    if hidden := [device for device in case.id.devices if device not in ordinals]:
        found.unmet.append(Unmet(f"device {hidden[0]}", "to be visible", "hidden"))
        return
    places = [ordinals.index(device) for device in case.id.devices] or range(len(ordinals))
    if not places and (is_of_each or not expect.p2p):
        found.unmet.append(Unmet("visible devices", "at least 1", "0"))
    for place in places:
        _judge_device(expect, seen.devices[place], f"device {ordinals[place]}", seen.platform, found)
    if expect.health:
        judge_health(expect.health, seen, [(ordinals[place], seen.devices[place]) for place in places], found)
    if expect.p2p:
        found.unmet += _unmet_links(expect, seen, ordinals, case.id.devices)


def _unmet_count(expected: str, seen: Inventory, usual_addresses: tuple[str, ...]) -> Unmet:
    """On a node with its devices in other slots, the usual addresses say nothing."""
    present, usual = {device.pci.lower() for device in seen.devices}, set(map(str.lower, usual_addresses))
    absent = sorted(usual - present) if present <= usual else []
    actual = f"{len(seen.devices)}, with none at {', '.join(absent)}" if absent else str(len(seen.devices))
    return Unmet("device_count", expected, actual, " ".join(absent))


def _judge_driver(rule: VersionRule, seen: Inventory, found: Findings) -> None:
    version = BY_NAME[seen.platform].decode_version(seen.driver_number)
    if not seen.driver_number:
        found.skip = "cannot read driver: the runtime does not tell its version"
    elif not rule.holds(version):
        found.unmet.append(Unmet("driver", rule.text, dotted(version)))


def _ordinals(seen: Inventory, run: Inventory, meant: Sequence[int]) -> list[int | str]:
    """Each visible device by its number in the run, or by its identity if the run does not have it."""
    if seen is run:
        return list(range(len(run.devices)))
    found = run.ordinals_of(seen.devices, meant)
    return [each.identity if ordinal is None else ordinal for ordinal, each in zip(found, seen.devices, strict=True)]


def _actual(source: Device | Link, name: str, value: object) -> str:
    if value is not None:
        return repr(value)
    return f"unsupported: {catalogue.describe_error(source.refused[name])}" if name in source.refused else "unsupported"


def _judge_device(expect: Expect, device: Device, which: str, platform: str, found: Findings) -> None:
    for wanted, observe in ((expect.attributes, observe_attribute), (expect.properties, observe_property)):
        for name, matcher in wanted.items():
            observed = observe(device, name)
            holds = matcher.holds(observed)
            if holds is None:
                fields = [leaf.operand for leaf in matcher.leaves() if leaf.kind == "property"]
                lacking = f"property {fields[0]}" if observed.in_headers else name
                found.skip = found.skip or f"this runtime's headers have no {lacking}"
            elif not holds:
                actual = _actual(device, name, observed.value)
                if not observed.in_headers and BY_NAME[platform].hip_is_native:
                    actual += ": the HIP headers or hip-python here lack it, so the runtime was not asked"
                found.unmet.append(Unmet(f"{name} of {which}", matcher.describe(device), actual, device.pci))


def _unmet_links(expect: Expect, seen: Inventory, ordinals: list[int | str], own: tuple[int, ...]) -> Iterator[Unmet]:
    pairs = [((ordinals[link.src], ordinals[link.dst]), link) for link in seen.links]
    if own:
        pairs = [(pair, link) for pair, link in pairs if pair == own or (len(own) == 1 and own[0] in pair)]
    if not pairs:
        yield Unmet("visible pairs of devices", "at least 1", "0")
    for (src, dst), link in pairs:
        for name, matcher in expect.p2p.items():
            value = link.attributes.get(name)
            if not matcher.holds(Observed(value)):
                yield Unmet(f"{name} from device {src} to {dst}", matcher.describe(), _actual(link, name, value))
