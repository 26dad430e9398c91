"""An AMD device's health, from the files of the amdgpu driver."""

from __future__ import annotations

import contextlib
import os
import re
from functools import cached_property
from glob import escape as plain
from glob import glob

from hitrun.platforms import sysfs
from hitrun.platforms.health import Address, Reader, Reading, UnreadableError

_VENDOR = 0x1002
_CARDS = "/sys/bus/pci/drivers/amdgpu"
_KFD = "/sys/class/kfd/kfd"
_LINK_WIDTHS = (1, 2, 4, 8, 12, 16, 32)


def error_counts(text: str) -> dict[str, int]:
    """During a reset the file holds a sentence instead."""
    counts = {kind: int(count) for kind, count in re.findall(r"^(ue|ce|de): (\d{1,20})$", text, re.M | re.A)}
    if "ue" not in counts or "ce" not in counts:
        raise UnreadableError(f"the driver's count of errors is {text.strip()[:60]!r}")
    return counts


def pending_pages(text: str) -> int:
    """A bad page is R once it is out of use, P until then, and F if it cannot be taken out of use."""
    lines = [line for line in text.replace("\0", "").splitlines() if line.strip()]
    if odd := [line for line in lines if not re.fullmatch(r"0x[0-9a-f]+ : 0x[0-9a-f]+ : [RPF]", line)]:
        raise UnreadableError(f"gpu_vram_bad_pages holds {odd[0][:60]!r}")
    return sum(not line.endswith("R") for line in lines)


def _counter_files(folder: str) -> dict[str, str]:
    """By the block whose errors each counts, such as umc (memory), gfx or xgmi_wafl. A newer driver has aca_ files."""
    names = sysfs.names(f"{folder}/ras")
    files = {name.removesuffix("_err_count"): name for name in names if name.endswith("_err_count")}
    files |= {name.removeprefix("aca_"): name for name in names if name.startswith("aca_")}
    if not files:
        raise UnreadableError("the driver counts no errors for this card")
    return {block: f"{folder}/ras/{name}" for block, name in files.items()}


def _errors(folder: str, *kinds: str) -> int | tuple[int, str]:
    """Of all blocks. A block that cannot be read hides no other block's errors, and never counts as 0."""
    found: dict[tuple[str, str], int] = {}
    unread = None
    for block, path in _counter_files(folder).items():
        try:
            counts = error_counts(sysfs.text(path))
        except UnreadableError as error:
            unread = error
            continue
        found |= {(block, kind): counts[kind] for kind in kinds if counts.get(kind)}
    if unread and not found:
        raise unread
    total = sum(found.values())
    if all(block == "umc" and kind != "de" for block, kind in found):
        return total
    return total, ", ".join(
        f"{count}{' deferred' * (kind == 'de')} in {block}" for (block, kind), count in found.items()
    )


def _upstream_port(folder: str) -> str:
    """The end of the card's link that faces the slot.

    Most cards have two bridges of their own in front of the GPU, and the link behind those always has its full width.
    Only the inner bridge shows that: an Instinct card's outer bridge has the same vendor as an EPYC's root port.
    """
    gpu = os.path.realpath(folder)
    inner = os.path.dirname(gpu)
    return os.path.dirname(inner) if sysfs.number_or_none(f"{inner}/vendor", 16) == _VENDOR else gpu


def _lanes(path: str) -> int:
    lanes = sysfs.number(path)
    if lanes not in _LINK_WIDTHS:
        raise UnreadableError(f"{os.path.basename(path)} holds {lanes}, which is no link's width")
    return lanes


def _width(folder: str) -> int:
    return _lanes(f"{_upstream_port(folder)}/current_link_width")


def _max_width(folder: str) -> int:
    """Of the card in its slot, as NVML has it. A virtual machine's slot may claim less than the link has."""
    port = _upstream_port(folder)
    own = _lanes(f"{port}/max_link_width")
    with contextlib.suppress(UnreadableError):
        slot = _lanes(f"{os.path.dirname(port)}/max_link_width")
        if slot >= _width(folder):
            return min(own, slot)
    return own


def _temperature(folder: str) -> int:
    """The second sensor is the junction, the hottest spot. Older cards have only the first, at the edge."""
    sensors = sorted(glob(f"{plain(folder)}/hwmon/hwmon*/temp[12]_input"))
    if not sensors:
        raise UnreadableError("the driver offers no temperature sensor")
    return sysfs.number(sensors[-1]) // 1000


def _throttled() -> int:
    raise UnreadableError("amdgpu has no text file for it")


def _gpu_ids_by_address() -> dict[str, set[int]]:
    ids: dict[str, set[int]] = {}
    nodes = sysfs.rooted(f"{_KFD}/topology/nodes")
    for node in sysfs.names(nodes):
        with contextlib.suppress(UnreadableError, KeyError):  # A cgroup denies the nodes that it hides.
            known = dict(re.findall(r"^(\w+) (\d+)$", sysfs.text(f"{nodes}/{node}/properties"), re.M))
            domain, place = int(known.get("domain", 0)), int(known["location_id"])
            address = f"{domain:04x}:{place >> 8 & 0xFF:02x}:{place >> 3 & 0x1F:02x}.{place & 7}"
            if gpu_id := sysfs.number(f"{nodes}/{node}/gpu_id"):
                ids.setdefault(address, set()).add(gpu_id)
    return ids


def _held_by(process: str, gpu_ids: set[int]) -> int | None:
    """A process has files for every GPU that it may use, so only memory or a queue shows that it does."""
    if memory := sum(sysfs.number_or_none(f"{process}/vram_{gpu_id}") or 0 for gpu_id in gpu_ids):
        return memory
    has_queue = any(sysfs.number_or_none(path) in gpu_ids for path in glob(f"{plain(process)}/queues/*/gpuid"))
    return 0 if has_queue else None


class Amdgpu(Reader):
    pci_vendor = _VENDOR
    pci_driver = "amdgpu"
    compute_file = "/dev/kfd"

    @cached_property
    def _gpu_ids(self) -> dict[str, set[int]]:
        return _gpu_ids_by_address()

    def card_of(self, pci: str) -> str:
        """A partition has its number in place of the PCI function."""
        name = sysfs.pci_name(pci)
        return name if os.path.isdir(sysfs.rooted(f"{_CARDS}/{name}")) else f"{name[:-1]}0"

    def _folder(self, pci: str) -> str:
        folder = sysfs.rooted(f"{_CARDS}/{self.card_of(pci)}")
        if not os.path.isdir(folder):
            raise UnreadableError(f"there is no {folder}")
        return folder

    def readings(self, device: Address) -> dict[str, Reading]:
        folder = self._folder(device.pci)
        return {
            # A deferred error is one that was not corrected, in data that nothing has used yet.
            "ecc_uncorrected": lambda: _errors(folder, "ue", "de"),
            "ecc_corrected": lambda: _errors(folder, "ce"),
            "bad_pages_pending": lambda: pending_pages(sysfs.text(f"{folder}/ras/gpu_vram_bad_pages")),
            "pcie_width": lambda: _width(folder),
            "pcie_max_width": lambda: _max_width(folder),
            "pcie_replays": lambda: sysfs.number(f"{folder}/pcie_replay_count"),
            "temperature": lambda: _temperature(folder),
            "throttled": _throttled,
            "memory_used": lambda: self.memory_used(device),
        }

    def memory_used(self, device: Address) -> int:
        return sysfs.number(f"{self._folder(device.pci)}/mem_info_vram_used")

    def memory_by_process(self, device: Address) -> dict[int, int | None]:
        gpu_ids = self._gpu_ids.get(sysfs.pci_name(device.pci))
        if not gpu_ids:
            raise UnreadableError("the driver's topology has no GPU at this address")
        folder = sysfs.rooted(f"{_KFD}/proc")
        return {int(pid): _held_by(f"{folder}/{pid}", gpu_ids) for pid in sysfs.names(folder) if pid.isdigit()}

    def device_file(self, card: str) -> str:
        for name in sysfs.names(f"{self._folder(card)}/drm"):
            if name.startswith("renderD"):
                return sysfs.rooted(f"/dev/dri/{name}")
        raise UnreadableError("the card has no render node")
