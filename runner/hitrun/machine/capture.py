"""Writing an inventory down: as a machine file to replay it, or as a spec that pins it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from hitrun.machine.machine_files import implied_properties
from hitrun.platforms import BY_NAME, catalogue
from hitrun.platforms.inventory import Device, Inventory, Link, dotted
from hitrun.platforms.masks import DeviceSpace

_ADDRESS_ATTRIBUTES = ("PciDomainID", "PciBusId", "PciDeviceId")
_ADDRESS = (*_ADDRESS_ATTRIBUTES, "pciDomainID", "pciBusID", "pciDeviceID")
# Drivers keep different amounts of memory for themselves, and retire pages.
_MEMORY_TOLERANCE = 0.02
# With more devices, a row for each would pass the limits of an expression.
_MOST_ROWS = 16
_MOST_LINKS_NAMED = 8

MACHINE_FILE_START = rb"\A# .*, for `hitrun --sim FILE`"

_Table = list[list[int | str]]


def _dump(comment: str, document: dict[str, Any]) -> str:
    return f"# {comment}\n" + yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=120)


def _shared(mappings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    first = mappings[0] if mappings else {}
    return {name: value for name, value in first.items() if all(each.get(name) == value for each in mappings)}


def _beyond(mapping: Mapping[str, Any], known: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if known.get(name) != value and name not in _ADDRESS}


def machine_file(inventory: Inventory) -> str:
    attributes = _beyond(_shared([device.attributes for device in inventory.devices]), {})
    implied = implied_properties(attributes)
    properties = _beyond(_shared([device.properties for device in inventory.devices]), implied)
    p2p = _shared([link.attributes for link in inventory.links])
    devices = {}
    for ordinal, device in enumerate(inventory.devices):
        # The simulator would answer these from the address.
        lacking = {name: "unsupported" for name in _ADDRESS_ATTRIBUTES if name not in device.attributes}
        own = {
            "uuid": device.uuid,
            "pci": device.pci,
            "attributes": _beyond(device.attributes, attributes) | lacking,
            "properties": _beyond(device.properties, implied | properties),
        }
        devices[ordinal] = {key: value for key, value in own.items() if value}
    differing = ((link, _beyond(link.attributes, p2p)) for link in inventory.links)
    document = {
        "version": 1,
        "platform": inventory.platform,
        "count": len(inventory.devices),
        "runtime": dotted(inventory.runtime),
        "driver": dotted(BY_NAME[inventory.platform].decode_version(inventory.driver_number)),
        "device": {"properties": properties, "attributes": attributes},
        "devices": devices,
        "p2p": p2p,
        "links": [{"src": link.src, "dst": link.dst, "attributes": own} for link, own in differing if own],
    }
    return _dump(
        f"{inventory.summary()}, for `hitrun --sim FILE`.", {key: each for key, each in document.items() if each}
    )


def _pinned(device: Device) -> dict[str, Any]:
    memory = int(device.properties.get("totalGlobalMem", 0))
    about = {"min": int(memory * (1 - _MEMORY_TOLERANCE)), "max": int(memory * (1 + _MEMORY_TOLERANCE))}
    lasting = [
        name
        for name, each in catalogue.attributes().items()
        if "local" not in each.traits and not device.is_meaningless(name)
    ]
    return {
        "properties": {"name": device.name.replace("{{", "{{ '{{' }}"), "arch": device.arch, "totalGlobalMem": about},
        "attributes": {
            name: device.attributes[name] for name in lasting if name in device.attributes and name != "TotalGlobalMem"
        },
    }


def _are_alike(table: _Table, first: int, second: int) -> bool:
    """Whether two devices could change places, as the partitions of a card can."""
    others = (other for other in range(len(table)) if other not in (first, second))
    return table[first][second] == table[second][first] and all(
        table[first][other] == table[second][other] and table[other][first] == table[other][second] for other in others
    )


def _lookup(table: _Table) -> str:
    """An expression for the table's value from `src` to `dst`."""
    devices = range(len(table))
    if len(table) <= _MOST_ROWS:
        return f"{{{{ {table}[src][dst] }}}}"
    first_alike = [next(other for other in devices if _are_alike(table, other, device)) for device in devices]
    leaders = sorted(set(first_alike))
    group_of = [leaders.index(leader) for leader in first_alike]
    # From a group's first device to another's last, which within a group is a link too.
    last = {group: device for device, group in enumerate(group_of)}
    by_group = [[table[leader][last[group]] for group in range(len(leaders))] for leader in leaders]
    return f"{{{{ {by_group}[{group_of}[src]][{group_of}[dst]] }}}}"


def _peer_tests(links: Sequence[Link]) -> list[dict[str, Any]]:
    expected: dict[str, Any] = _shared([link.attributes for link in links])
    count = 1 + max((link.src for link in links), default=0)
    for name in catalogue.p2p().keys() - expected.keys():
        table: _Table = [["unsupported"] * count for _ in range(count)]
        for link in links:
            table[link.src][link.dst] = link.attributes.get(name, "unsupported")
        if any(name in link.attributes for link in links):
            expected[name] = _lookup(table)
    ordered = {name: expected[name] for name in catalogue.p2p() if name in expected}
    return [{"name": "peer link", "each": "pair", "expect": {"p2p": ordered}}] if ordered else []


def snapshot(inventory: Inventory) -> str:
    """No UUID, address or runtime version is pinned: another healthy node, or the next driver, must pass."""
    pinned = [_pinned(device) for device in inventory.devices]
    # The addresses are never checked. They only name a card that is lost.
    count = {"device_count": len(pinned), "usual_addresses": [device.pci for device in inventory.devices]}
    tests: list[dict[str, Any]] = [{"name": "device count", "expect": count}]
    kinds = [each for index, each in enumerate(pinned) if each not in pinned[:index]]
    for number, kind in enumerate(kinds, start=1):
        if len(kinds) == 1:
            tests.append({"name": "device", "each": "device", "expect": kind})
        else:
            ordinals = [ordinal for ordinal, each in enumerate(pinned) if each == kind]
            which = {"matrix": {"ordinal": ordinals}, "mask": "{{ ordinal }}"}
            tests.append({"name": f"device of kind {number}", **which, "expect": kind})
    document = {"version": 1, "description": inventory.summary(), "tests": tests + _peer_tests(inventory.links)}
    return _dump("Written by `hitrun snapshot`. Run it on another node, or after a driver change.", document)


def snapshot_warnings(inventory: Inventory, space: DeviceSpace, inherited: Mapping[str, str]) -> list[str]:
    """What a snapshot would hold every other node to, though it may be a fault of this one."""
    warnings = []
    if not space.whole_machine:
        # hitrun moves an inner mask into the outermost variable, which the user may never have set.
        variables = inherited if inherited.keys() - space.showing().keys() else space.showing()
        mask = " ".join(f"{name}={value}" for name, value in variables.items())
        warnings.append(
            f"this snapshot is taken under a mask, as {mask}. It pins only what that shows: {inventory.summary()}"
        )
    if dead := [f"{link.src} to {link.dst}" for link in inventory.links if not link.attributes.get("AccessSupported")]:
        more = f" and {len(dead) - _MOST_LINKS_NAMED} more" if len(dead) > _MOST_LINKS_NAMED else ""
        warnings.append(
            f"this snapshot pins dead links, with no peer access from device {', '.join(dead[:_MOST_LINKS_NAMED])}"
            f"{more}. A node on which they work will fail it"
        )
    return [" ".join(warning.split()) for warning in warnings]  # Each becomes a comment, so it must be one line.
