"""An NVIDIA device's health, from NVML."""

from __future__ import annotations

import contextlib
import ctypes
import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pynvml as nvml

from hitrun.platforms import sysfs
from hitrun.platforms.health import Address, LostError, Reader, Reading, UnreadableError

Handle = Any

# An idle card, a power cap and clocks that someone has set lower the clocks too, and say nothing of health.
_SLOWDOWNS = {
    nvml.nvmlClocksEventReasonHwSlowdown: "hardware slowdown",
    nvml.nvmlClocksEventReasonSwThermalSlowdown: "software thermal slowdown",
    nvml.nvmlClocksEventReasonHwThermalSlowdown: "hardware thermal slowdown",
    nvml.nvmlClocksEventReasonHwPowerBrakeSlowdown: "power brake",
}
_LOSSES = (nvml.NVML_ERROR_GPU_IS_LOST, nvml.NVML_ERROR_RESET_REQUIRED)


def _ask(function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except nvml.NVMLError as error:
        kind = LostError if error.value in _LOSSES else UnreadableError
        raise kind(f"NVML: {error}") from None


def _ask_either(new_name: str, old_name: str, *arguments: object) -> Any:
    """An old driver or nvidia-ml-py lacks the new function, and NVIDIA removes the old one in CUDA 14."""
    *preferred, last = [getattr(nvml, name) for name in (new_name, old_name) if hasattr(nvml, name)]
    for function in preferred:
        with contextlib.suppress(UnreadableError):
            return _ask(function, *arguments)
    return _ask(last, *arguments)


def _by_address(pci: str) -> Handle:
    return _ask(nvml.nvmlDeviceGetHandleByPciBusId, pci)


def _instances(card: Handle) -> Iterator[Handle]:
    for index in range(_ask(nvml.nvmlDeviceGetMaxMigDeviceCount, card)):
        with contextlib.suppress(UnreadableError):
            yield _ask(nvml.nvmlDeviceGetMigDeviceHandleByIndex, card, index)


def _find(device: Address) -> tuple[Handle, Handle]:
    """The device and its card, which differ for a MIG instance. CUDA does not say which kind a UUID is."""
    digits = device.uuid[4:]
    with contextlib.suppress(nvml.NVMLError):
        card = nvml.nvmlDeviceGetHandleByUUID(f"GPU-{digits}")
        return card, card
    with contextlib.suppress(nvml.NVMLError):
        instance = nvml.nvmlDeviceGetHandleByUUID(f"MIG-{digits}")
        return instance, nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(instance)
    # A search by UUID fails if any card is lost, which must not be held against this one.
    card = _by_address(device.pci)
    if _ask(nvml.nvmlDeviceGetUUID, card)[4:] == digits:
        return card, card
    for instance in _instances(card):
        if _ask(nvml.nvmlDeviceGetUUID, instance)[4:] == digits:
            return instance, card
    raise UnreadableError("NVML has no device with this UUID")


def _pending(card: Handle) -> int | tuple[int, str]:
    """From Ampere on a card remaps rows, and before that it retires pages. Neither says how many wait."""
    try:
        _, _, is_pending, has_failed = _ask(nvml.nvmlDeviceGetRemappedRows, card)
    except UnreadableError:
        return int(_ask(nvml.nvmlDeviceGetRetiredPagesPendingStatus, card))
    if has_failed:
        return 1, "a row could not be remapped"
    return (1, "a row waits for a reset to be remapped") if is_pending else 0


def _throttled(card: Handle) -> int | tuple[int, str]:
    reasons = _ask_either("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons", card)
    named = [name for bit, name in _SLOWDOWNS.items() if reasons & bit]
    return (1, ", ".join(named)) if named else 0


def _temperature(card: Handle) -> int:
    return int(_ask_either("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature", card, nvml.NVML_TEMPERATURE_GPU))


def _key(handle: Handle) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


def _xids(events: Handle, cards: dict[int | None, str]) -> Iterator[tuple[str, int]]:
    while True:
        try:
            event = nvml.nvmlEventSetWait(events, 1000)
        except nvml.NVMLError as error:
            if error.value != nvml.NVML_ERROR_TIMEOUT:
                time.sleep(0.1)  # With a lost card each wait may fail at once.
        else:
            if event.eventType == nvml.nvmlEventTypeXidCriticalError and _key(event.device) in cards:
                yield cards[_key(event.device)], event.eventData


class Nvml(Reader):
    pci_vendor = 0x10DE
    pci_driver = "nvidia"
    compute_file = "/dev/nvidia-uvm"

    def __init__(self) -> None:
        _ask(nvml.nvmlInit)
        self._handles: dict[Address, Handle] = {}

    def readings(self, device: Address) -> dict[str, Reading]:
        _, card = _find(device)

        def errors(kind: int) -> Reading:
            return lambda: _ask(nvml.nvmlDeviceGetTotalEccErrors, card, kind, nvml.NVML_VOLATILE_ECC)

        return {
            "ecc_uncorrected": errors(nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
            "ecc_corrected": errors(nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED),
            "bad_pages_pending": lambda: _pending(card),
            "pcie_width": lambda: _ask(nvml.nvmlDeviceGetCurrPcieLinkWidth, card),
            "pcie_max_width": lambda: _ask(nvml.nvmlDeviceGetMaxPcieLinkWidth, card),
            "pcie_replays": lambda: _ask(nvml.nvmlDeviceGetPcieReplayCounter, card),
            "temperature": lambda: _temperature(card),
            "throttled": lambda: _throttled(card),
            "memory_used": lambda: self.memory_used(device),
        }

    def _handle(self, device: Address) -> Handle:
        if device not in self._handles:
            self._handles[device], _ = _find(device)
        return self._handles[device]

    def memory_used(self, device: Address) -> int:
        """The first version of the call counts what the driver reserves too, which nvidia-smi does not."""
        return int(_ask(nvml.nvmlDeviceGetMemoryInfo, self._handle(device), nvml.nvmlMemory_v2).used)

    def memory_by_process(self, device: Address) -> dict[int, int | None]:
        listed = _ask(nvml.nvmlDeviceGetComputeRunningProcesses_v3, self._handle(device))
        return {process.pid: process.usedGpuMemory or 0 for process in listed}

    def card_of(self, pci: str) -> str:
        return sysfs.pci_name(pci)

    def device_file(self, card: str) -> str:
        information = sysfs.text(sysfs.rooted(f"/proc/driver/nvidia/gpus/{card}/information"))
        minor = re.search(r"^Device Minor:\s*(\d+)", information, re.M)
        if not minor or re.search(r"^(GPU Excluded|Blacklisted):\s*Yes", information, re.M):
            raise UnreadableError("the driver does not offer the card")
        return sysfs.rooted(f"/dev/nvidia{minor[1]}")

    def why_lost(self, card: str) -> str:
        try:
            with contextlib.suppress(UnreadableError):
                _ask(nvml.nvmlDeviceGetUUID, _by_address(card))
        except LostError as error:
            return str(error)
        return ""

    def hides_cards(self, cards: Sequence[str]) -> bool:
        """CUDA leaves out a MIG card that has no instance, and before R570 all but one instance of the machine."""
        for card in cards:
            with contextlib.suppress(UnreadableError, LostError):
                if _ask(nvml.nvmlDeviceGetMigMode, _by_address(card))[0] == nvml.NVML_DEVICE_MIG_ENABLE:
                    return True
        return False

    def listen(self) -> Iterator[tuple[str, int]]:
        events, cards = _ask(nvml.nvmlEventSetCreate), {}
        for index in range(_ask(nvml.nvmlDeviceGetCount)):
            with contextlib.suppress(UnreadableError, LostError):
                card = _ask(nvml.nvmlDeviceGetHandleByIndex, index)
                # Now, since a card that has fallen off the bus no longer tells its address.
                cards[_key(card)] = sysfs.pci_name(_ask(nvml.nvmlDeviceGetPciInfo, card).busId)
                _ask(nvml.nvmlDeviceRegisterEvents, card, nvml.nvmlEventTypeXidCriticalError, events)
        return _xids(events, cards)
