"""What `hitrun devices` prints."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from hitrun.platforms import masks
from hitrun.platforms.health import Health, LostCards
from hitrun.platforms.inventory import Device, Inventory
from hitrun.spec.matchers import HEALTH_NAMES
from hitrun.words import spelt_out


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    rows = [list(map(spelt_out, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def device_rows(inventory: Inventory) -> list[list[str]]:
    rows = [["#", "name", "arch", "memory", "units", "PCI", "UUID"]]
    for ordinal, device in enumerate(inventory.devices):
        memory = f"{int(device.properties.get('totalGlobalMem', 0)) / 2**30:.1f} GiB"
        units = str(device.properties.get("multiProcessorCount", ""))
        rows.append([str(ordinal), device.name, device.arch, memory, units, device.pci, device.uuid])
    return rows


PEER_LEGEND = "Peer access from row to column; in brackets the performance rank, and A for native atomics"


def peer_rows(inventory: Inventory) -> list[list[str]]:
    ordinals = range(len(inventory.devices))
    cells = {}
    for link in inventory.links:
        answers = link.attributes
        detail = f"{answers.get('PerformanceRank', '?')}{' A' if answers.get('NativeAtomicSupported') else ''}"
        cells[link.src, link.dst] = {None: "ERROR", 0: "NO"}.get(answers.get("AccessSupported"), f"yes ({detail})")
    return [
        ["", *map(str, ordinals)],
        *([str(src), *(cells.get((src, dst), "-") for dst in ordinals)] for src in ordinals),
    ]


def stacked_masks_warning(platform: str, environment: Mapping[str, str]) -> str:
    """HIP's mask counts within ROCr's, so an ordinal past ROCr's list was most likely meant as a physical one."""
    active = masks.in_force(platform, environment)
    if len(active) < 2:
        return ""
    (outer_name, outer), (inner_name, inner) = active.items()
    left = len(outer.split(","))
    if not any(int(ordinal) >= left for ordinal in re.findall(r"(?:^|,)(\d{1,9})(?=,|$)", inner)):
        return ""
    return (
        f"{outer_name}={outer} and {inner_name}={inner} both seem to hold physical ordinals. {inner_name} counts "
        f"within the {left} that ROCr leaves, from 0: unset it, or set it to {','.join(map(str, range(left)))}."
    )


def mask_report(visible: Inventory, whole: Inventory, environment: Mapping[str, str]) -> dict[str, Any]:
    active = masks.obeyed(visible, environment)
    shown = {device.identity for device in visible.devices}
    return {
        "in_force": active,
        "ignored": {
            name: environment[name] for name in masks.VISIBILITY_VARIABLES if name in environment.keys() - active
        },
        "hidden": [
            {"physical": ordinal, "name": device.name, "pci": device.pci, "uuid": device.uuid}
            for ordinal, device in enumerate(whole.devices)
            if device.identity not in shown
        ],
        "warning": stacked_masks_warning(visible.platform, active),
    }


def overview(inventory: Inventory, mask_facts: Mapping[str, Any]) -> str:
    lines = [f"{inventory.platform}, {inventory.runtime_name}: {inventory.summary()}"]
    if inventory.devices:
        lines += ["", *table(device_rows(inventory))]
    if inventory.links:
        lines += ["", PEER_LEGEND, *table(peer_rows(inventory))]
    lines += ["", "Masks", *(f"  {line}" for line in _mask_lines(mask_facts) or ["none is set"])]
    return "\n".join(lines) + "\n"


def _mask_lines(facts: Mapping[str, Any]) -> list[str]:
    return [
        *(f"{name}={value} is in force" for name, value in facts["in_force"].items()),
        *(f"{name}={value} is set, and this runtime ignores it" for name, value in facts["ignored"].items()),
        *("hidden: physical device {physical}, {name} at {pci}".format(**device) for device in facts["hidden"]),
        *([f"warning: {facts['warning']}"] if facts["warning"] else []),
    ]


def _health_note(health: Health, name: str) -> str:
    return health.details.get(name, "") if name in health.values else health.why_not(name)


def health_as_json(health: Health) -> dict[str, Any]:
    values: dict[str, int | None] = {name: health.values.get(name) for name in HEALTH_NAMES}
    if values["throttled"] is not None:
        values["throttled"] = bool(values["throttled"])
    return {"health": values, "health_notes": {name: note for name in values if (note := _health_note(health, name))}}


def _health_cell(name: str, value: int | None) -> str:
    if value is None:
        return "?"
    if name == "memory_used":
        return f"{value / 2**20:.0f} MiB"
    if name == "throttled":
        return "yes" if value else "no"
    return f"{value} C" if name == "temperature" else str(value)


def health_overview(devices: Sequence[Device], healths: Sequence[Health], lost: LostCards) -> str:
    rows = [["#", *map(str, range(len(devices)))], ["PCI", *(device.pci for device in devices)]]
    rows += [[name, *(_health_cell(name, health.values.get(name)) for health in healths)] for name in HEALTH_NAMES]
    notes: dict[str, list[str]] = {}
    for ordinal, health in enumerate(healths):
        said = [(name, _health_note(health, name)) for name in HEALTH_NAMES] if health.values else []
        for name, note in said or [("any reading", health.why_not(HEALTH_NAMES[0]))]:
            if note:
                subject = name if name in health.values else f"cannot read {name}"
                notes.setdefault(f"{subject}: {note}", []).append(str(ordinal))
    lines = [f"device {', '.join(ordinals)}: {note}" for note, ordinals in notes.items()]
    lines += [f"lost: the card at {pci}: {why}" for pci, why in lost.reasons.items()]
    if why := lost.fault or lost.unread:
        lines.append(f"cannot look for lost cards: {why}")
    return "\n".join(["Health", *table(rows), *(f"  {line}" for line in lines)]) + "\n"
