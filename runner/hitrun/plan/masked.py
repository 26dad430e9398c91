"""A test's own mask: finding one in its command, and whether it leaves the test the `gpus` that it asks for."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec import Struct, structs

from hitrun.plan.requirements import too_few
from hitrun.plan.selection import MOST_DEVICES
from hitrun.platforms import BY_NAME
from hitrun.platforms.masks import VARIABLES, DeviceSpace, in_force
from hitrun.platforms.variables import is_uuid
from hitrun.spec.expectations import Expect
from hitrun.spec.models import ALL_GPUS, Body

_LEADING_NUMBER = re.compile(r"\s*[-+]?\d{1,12}", re.ASCII)
_HIDES_ALL = re.compile(r"|-[1-9]\d*|none|NoDevFiles", re.IGNORECASE)
_MASKS = tuple(VARIABLES.values())
_TAKE_A_VALUE = ("-u", "--unset", "-C", "--chdir", "--modify")
_CLEAR_ALL = ("-", "-i", "--ignore-environment")


class _EnvCommand(Struct, frozen=True):
    """A command that starts with `env` or `cmake -E env`."""

    opening: list[str]  # With the options and settings, less those that set a mask.
    rest: Sequence[str]  # The program that it starts, and that program's arguments.
    mask: dict[str, str]
    changes_masks: bool  # It sets or removes one.


def _read_env_command(words: Sequence[str]) -> _EnvCommand | None:
    if words and os.path.basename(words[0]) == "env":
        place = 1
    elif tuple(words[1:3]) == ("-E", "env"):
        place = 3
    else:
        return None
    is_cmake = place == 3
    opening, mask, removes = list(words[:place]), {}, False
    while place < len(words) and (words[place].startswith("-") or "=" in words[place]):
        word = words[place]
        if word.startswith(("-S", "--split-string")):
            return None
        if word == "--" and is_cmake:
            break
        option = words[place : place + (2 if word in _TAKE_A_VALUE else 1)]
        place += len(option)
        name, _, value = option[-1].partition("=")
        if name in _MASKS and (len(option) == 1 or value.startswith("set:")):
            mask[name] = value.removeprefix("set:")
        else:
            removes |= word in _CLEAR_ALL or any(each in option[-1] for each in _MASKS)
            opening += option
    return _EnvCommand(opening, words[place:], mask, bool(mask) or removes)


def with_mask_of_command(body: Body) -> Body:
    """`env CUDA_VISIBLE_DEVICES=1 program` counts as `program` with that mask."""
    command = _read_env_command(body.run.words) if body.run else None
    if not (command and command.mask):
        return body
    return structs.replace(body, mask=(body.mask or {}) | command.mask)


def with_masks_of(environment: Mapping[str, str], words: Sequence[str]) -> Sequence[str]:
    """The command, changed so that its `env` gives the program the masks that hitrun has chosen."""
    command = _read_env_command(words)
    if not (command and command.changes_masks):
        return words
    return [*command.opening, *(f"{name}={environment[name]}" for name in _MASKS if name in environment), *command.rest]


def may_reach_any_device(body: Body, space: DeviceSpace) -> bool:
    """Whether it names devices where hitrun cannot rewrite the mask, as in `sh -c 'CUDA_VISIBLE_DEVICES=1 a'`."""
    words = body.run.words if body.run else ()
    command = _read_env_command(words)
    text = " ".join([*(body.wrap.words if body.wrap else ()), *(command.rest if command else words)])
    return bool(re.search(rf"{BY_NAME[space.platform].outermost_mask}=[\"']?(\d|GPU-|MIG-)", text))


def hides_all(body: Body, space: DeviceSpace) -> bool:
    """Whether its mask is meant to show no device on any machine, as an empty one and -1 are."""
    values = in_force(space.platform, space.by_variable(body.mask or {})).values()
    return any(_HIDES_ALL.fullmatch(value.partition(",")[0]) for value in values)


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
    if body.gpus is None and (body.run or body.ctest) and body.expect == Expect():
        # A number that no machine has, such as 99, is there to hide devices.
        entries = (entry.strip() for value in in_force(space.platform, mask).values() for entry in value.split(","))
        named = [int(each) for each in entries if re.fullmatch("[0-9]{1,2}", each) and int(each) < MOST_DEVICES]
        needed = max(named, default=-1) + 1
        sees_none = needed > len(space.names) and not most_shown(space, mask)
        return f"its mask {too_few(needed, len(space.names))}" if sees_none else ""
    count = body.expect.device_count
    if not body.gpus or body.gpus == ALL_GPUS or body.expect.devices is not None or (count and count.kind == "equals"):
        return ""
    shown = most_shown(space, mask)
    return f"has `gpus: {body.gpus}`, and its mask shows {shown} here" if shown < body.gpus else ""
