"""What `hitrun devices --health` adds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hitrun.machine.display import table
from hitrun.platforms.health import Health, LostCards
from hitrun.platforms.inventory import Device
from hitrun.spec.matchers import HEALTH_NAMES


def _note(health: Health, name: str) -> str:
    return health.details.get(name, "") if name in health.values else health.why_not(name)


def as_json(health: Health) -> dict[str, Any]:
    values: dict[str, int | None] = {name: health.values.get(name) for name in HEALTH_NAMES}
    if values["throttled"] is not None:
        values["throttled"] = bool(values["throttled"])
    return {"health": values, "health_notes": {name: note for name in values if (note := _note(health, name))}}


def _cell(name: str, value: int | None) -> str:
    if value is None:
        return "?"
    if name == "memory_used":
        return f"{value / 2**20:.0f} MiB"
    if name == "throttled":
        return "yes" if value else "no"
    return f"{value} C" if name == "temperature" else str(value)


def overview(devices: Sequence[Device], healths: Sequence[Health], lost: LostCards) -> str:
    rows = [["#", *map(str, range(len(devices)))], ["PCI", *(device.pci for device in devices)]]
    rows += [[name, *(_cell(name, health.values.get(name)) for health in healths)] for name in HEALTH_NAMES]
    notes: dict[str, list[str]] = {}
    for ordinal, health in enumerate(healths):
        said = [(name, _note(health, name)) for name in HEALTH_NAMES] if health.values else []
        for name, note in said or [("any reading", health.why_not(HEALTH_NAMES[0]))]:
            if note:
                subject = name if name in health.values else f"cannot read {name}"
                notes.setdefault(f"{subject}: {note}", []).append(str(ordinal))
    lines = [f"device {', '.join(ordinals)}: {note}" for note, ordinals in notes.items()]
    lines += [f"lost: the card at {pci}: {why}" for pci, why in lost.reasons.items()]
    if why := lost.fault or lost.unread:
        lines.append(f"cannot look for lost cards: {why}")
    return "\n".join(["Health", *table(rows), *(f"  {line}" for line in lines)]) + "\n"
