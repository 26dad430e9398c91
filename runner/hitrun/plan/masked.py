"""Whether a test's `mask` leaves it the `gpus` that it asks for."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from functools import partial

from hitrun.platforms.masks import DeviceSpace, in_force
from hitrun.platforms.variables import is_uuid
from hitrun.spec.models import ALL_GPUS, Body

_LEADING_NUMBER = re.compile(r"\s*[-+]?\d{1,12}", re.ASCII)


def _may_name_device(space: DeviceSpace, count: int, entry: str) -> bool:
    name = entry.strip().strip('"')  # HIP drops quotes.
    if number := _LEADING_NUMBER.match(name):
        return 0 <= int(number[0]) < count
    known = (*space.uuids, *space.names)
    return is_uuid(name.upper()) and any(each.lower().startswith(name.lower()) for each in known)


def most_shown(space: DeviceSpace, mask: Mapping[str, str]) -> int:
    """Where runtimes differ on the mask, by the most lenient."""
    count = len(space.names)
    for value in in_force(space.platform, mask).values():
        entries = itertools.takewhile(partial(_may_name_device, space, count), value.split(","))
        count = min(count, len(set(entries)))
    return count


def shortfall(body: Body, space: DeviceSpace, mask: Mapping[str, str]) -> str:
    """The reason to skip it. A test that says what it expects to see is judged by that instead."""
    count = body.expect.device_count
    if not body.gpus or body.gpus == ALL_GPUS or body.expect.devices is not None or (count and count.kind == "equals"):
        return ""
    shown = most_shown(space, mask)
    return f"has `gpus: {body.gpus}`, and its mask shows {shown} here" if shown < body.gpus else ""
