"""Writing an inventory down: as a machine file to replay it, or as a spec that pins it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from hitrun.machine.machine_files import implied_properties
from hitrun.platforms import BY_NAME, catalogue
from hitrun.platforms.inventory import Device, Inventory, Link, dotted

_ADDRESS = ("PciDomainID", "PciBusId", "PciDeviceId", "pciDomainID", "pciBusID", "pciDeviceID")
# Drivers keep different amounts of memory for themselves, and retire pages.
_MEMORY_TOLERANCE = 0.02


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
        own = {
            "uuid": device.uuid,
            "pci": device.pci,
            "attributes": _beyond(device.attributes, attributes),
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
    lasting = [name for name, each in catalogue.attributes().items() if "local" not in each.traits]
    return {
        "properties": {"name": device.name.replace("{{", "{{ '{{' }}"), "arch": device.arch, "totalGlobalMem": about},
        "attributes": {
            name: device.attributes[name] for name in lasting if name in device.attributes and name != "TotalGlobalMem"
        },
    }


def _peer_tests(links: Sequence[Link]) -> list[dict[str, Any]]:
    expected: dict[str, Any] = _shared([link.attributes for link in links])
    count = 1 + max((link.src for link in links), default=0)
    for name in catalogue.p2p().keys() - expected.keys():
        table: list[list[int | str]] = [["unsupported"] * count for _ in range(count)]
        for link in links:
            table[link.src][link.dst] = link.attributes.get(name, "unsupported")
        if any(name in link.attributes for link in links):
            expected[name] = f"{{{{ {table}[src][dst] }}}}"
    ordered = {name: expected[name] for name in catalogue.p2p() if name in expected}
    return [{"name": "peer link", "each": "pair", "expect": {"p2p": ordered}}] if ordered else []


def snapshot(inventory: Inventory) -> str:
    """No UUID, address or runtime version is pinned: another healthy node, or the next driver, must pass."""
    pinned = [_pinned(device) for device in inventory.devices]
    tests: list[dict[str, Any]] = [{"name": "device count", "expect": {"device_count": len(pinned)}}]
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
