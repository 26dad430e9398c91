"""Setting the visibility variables without reaching outside the run's devices."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from hitrun.platforms import BY_NAME
from hitrun.platforms.base import Look
from hitrun.platforms.inventory import Device, Inventory
from hitrun.platforms.variables import CUDA, HIP, ORDINAL, ROCR, UnsafeMaskError, is_uuid

VARIABLES = {"hip": HIP, "rocr": ROCR, "cuda": CUDA}
# OpenCL's is listed too: HIP ignores it, but users set it in the belief that it works.
VISIBILITY_VARIABLES = (ROCR, HIP, CUDA, "GPU_DEVICE_ORDINAL")

_NAMES_NO_DEVICE = re.compile(r"-[1-9][0-9]{0,8}|[A-Za-z ]*")
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,8}")
_PAST_EVERY_MACHINE = 1000


def in_force(platform: str, environment: Mapping[str, str]) -> dict[str, str]:
    return BY_NAME[platform].masks_in_force(environment)


def to_inherit(platform: str, environment: Mapping[str, str]) -> dict[str, str]:
    """The variables under which a probe sees what any other program of this environment would."""
    return BY_NAME[platform].masks_to_inherit(environment)


def obeyed(seen: Inventory, environment: Mapping[str, str]) -> dict[str, str]:
    return BY_NAME[seen.platform].masks_obeyed(environment, seen)


class DeviceSpace(Struct, frozen=True):
    """The run's devices, each with the name that the outermost variable knows it by."""

    platform: str
    names: tuple[str, ...]
    uuids: tuple[str, ...]
    whole_machine: bool

    @classmethod
    def inherited(
        cls, platform: str, environment: Mapping[str, str], devices: Sequence[Device], look: Look
    ) -> DeviceSpace:
        """`devices` are those that the runtime shows under this environment."""
        masks = to_inherit(platform, environment)
        names = BY_NAME[platform].device_names(masks, devices, look) if masks else map(str, range(len(devices)))
        return cls(platform, tuple(names), tuple(device.uuid for device in devices), not masks)

    def narrowed(self, ordinals: Sequence[int]) -> DeviceSpace:
        whole = self.whole_machine and list(ordinals) == list(range(len(self.names)))
        names = tuple(self.names[ordinal] for ordinal in ordinals)
        return DeviceSpace(self.platform, names, tuple(self.uuids[ordinal] for ordinal in ordinals), whole)

    def for_environment(self, variables: Mapping[str, object]) -> DeviceSpace:
        """A test that changes the order of the devices is given them by UUID."""
        if BY_NAME[self.platform].order_variable not in variables:
            return self
        names = tuple(name if is_uuid(name) else uuid for name, uuid in zip(self.names, self.uuids, strict=True))
        return DeviceSpace(self.platform, names, self.uuids, self.whole_machine)

    def showing(self, ordinals: Sequence[int] | None = None) -> dict[str, str]:
        """The variables under which a process sees these of the run's devices, or all of them."""
        everything = range(len(self.names))
        if ordinals is None:
            ordinals = everything
        if self.whole_machine and list(ordinals) == list(everything):
            return {}
        # Not an empty mask: before October 2022 HIP read that as "all".
        return {BY_NAME[self.platform].outermost_mask: ",".join(map(self.names.__getitem__, ordinals)) or "-1"}

    def by_variable(self, mask: Mapping[str, str]) -> dict[str, str]:
        """In a spec's mask, the empty name stands for the platform's own variable."""
        return {variable or BY_NAME[self.platform].own_mask: value for variable, value in mask.items()}

    def meant_by(self, mask: Mapping[str, str]) -> list[int] | None:
        """The devices that every runtime shows under this mask, in order; None where runtimes differ."""
        seen = list(range(len(self.names)))
        for value in in_force(self.platform, mask).values():
            chosen: list[int] = []
            for entry in value.split(",") if value else ():
                if not _WHOLE_NUMBER.fullmatch(entry) or int(entry) in chosen:
                    return None
                if not 0 <= int(entry) < len(seen):
                    break
                chosen.append(int(entry))
            seen = [seen[place] for place in chosen]
        return seen

    def under(self, mask: Mapping[str, str]) -> dict[str, str]:
        """The variables for a spec's mask, whose ordinals count the run's devices."""
        outermost = BY_NAME[self.platform].outermost_mask
        variables = self.showing() | dict(mask)
        if outermost in mask and not self.whole_machine:
            variables[outermost] = ",".join(map(self._rewrite, mask[outermost].split(",")))
        return variables

    def _rewrite(self, entry: str) -> str:
        if ORDINAL.fullmatch(entry):
            ordinal = int(entry)
            return self.names[ordinal] if ordinal < len(self.names) else str(max(ordinal, _PAST_EVERY_MACHINE))
        if _NAMES_NO_DEVICE.fullmatch(entry) or (is_uuid(entry) and entry in self.names):
            return entry
        if entry in self.uuids:
            return self.names[self.uuids.index(entry)]
        raise UnsafeMaskError(f"the run has only part of the machine, and the mask entry '{entry}' may reach outside")

    def reach(self, mask: Mapping[str, str]) -> set[int]:
        """The devices that a process might see under this mask; all of them where that takes a runtime to tell."""
        seen = list(range(len(self.names)))
        for value in in_force(self.platform, mask).values():
            entries = value.split(",")
            if not all(ORDINAL.fullmatch(entry) for entry in entries):
                break
            seen = [seen[int(entry)] for entry in dict.fromkeys(entries) if int(entry) < len(seen)]
        return set(seen)
