"""The probe for AMD machines that have no compiler. It runs as a child process and prints the C++ probe's JSON."""

from __future__ import annotations

import ctypes
import ctypes.util
import glob
import json
import os
import re
import sys
from typing import Any

from hitrun.machine.probe import MARK
from hitrun.platforms import catalogue
from hitrun.platforms.base import DEFAULT_ROCM

_LIBRARY = "libamdhip64.so"


def _major(library: str) -> int:
    return int(re.findall(r"\.so\.(\d+)", library)[-1])


def _runtime_library(hip_pythons_choice: str) -> str:
    """The one that a test's program loads: from LD_LIBRARY_PATH, then the ROCm it was linked with, then the system.

    hip-python prefers ROCm to LD_LIBRARY_PATH, and tries only the bare name, which a package of the runtime may lack.
    """
    roots = [*filter(None, map(os.environ.get, ("HIP_PATH", "ROCM_PATH", "ROCM_HOME"))), DEFAULT_ROCM]
    folders = [*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")), *(f"{root}/lib" for root in roots)]
    for folder in folders:
        bare = os.path.abspath(os.path.join(folder, _LIBRARY))
        newest_first = sorted(glob.glob(f"{glob.escape(bare)}.[0-9]*"), key=_major, reverse=True)
        if found := next(filter(os.path.exists, [bare, *newest_first]), None):
            return found
    if os.path.isabs(hip_pythons_choice):  # From ROCm's own Python packages.
        return hip_pythons_choice
    return ctypes.util.find_library("amdhip64") or _LIBRARY


def _checked(answer: tuple[Any, Any], call: str) -> Any:
    if int(answer[0]):
        sys.exit(f"{call} returned {catalogue.describe_error(int(answer[0]))}")
    return answer[1]


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else bytes(value).decode(errors="replace")).partition("\0")[0]


def _sorted_answers(answers: dict[str, tuple[Any, Any]]) -> dict[str, dict[str, int]]:
    return {
        "attributes": {name: int(value) for name, (error, value) in answers.items() if not int(error)},
        "refused": {name: int(error) for name, (error, _) in answers.items() if int(error)},
    }


def _properties(record: Any) -> dict[str, int | str]:
    found: dict[str, int | str] = {}
    for name in catalogue.properties():
        field, _, index = name.rstrip("]").partition("[")
        if field in record.PROPERTIES() and not field.startswith("hdp"):
            value = getattr(record, field)
            found[name] = (
                _text(value) if field in catalogue.TEXT_PROPERTIES else int(value[int(index)] if index else value)
            )
    return found


def _device(hip: Any, ordinal: int) -> dict[str, Any]:
    record = _checked(hip.hipGetDeviceProperties(ordinal), "hipGetDeviceProperties")
    answers = {}
    for attribute in catalogue.attributes().values():
        known = [name for name in attribute.hip_names if hasattr(hip.hipDeviceAttribute_t, name)]
        # hip-python has room for 32 bits, and the pointer attributes write 64.
        if known and not attribute.is_pointer:
            answers[attribute.name] = hip.hipDeviceGetAttribute(getattr(hip.hipDeviceAttribute_t, known[0]), ordinal)
    uuid = _text(ctypes.string_at(int(record.uuid), 16))
    address = _checked(hip.hipDeviceGetPCIBusId(64, ordinal), "hipDeviceGetPCIBusId")
    return {
        "uuid": uuid and f"GPU-{uuid}",
        "pci": _text(address),
        "properties": _properties(record),
        **_sorted_answers(answers),
    }


def _inventory(hip: Any) -> dict[str, Any]:
    error, count = hip.hipGetDeviceCount()
    ordinals = range(0 if int(error) else count)
    links = []
    for src, dst in ((src, dst) for src in ordinals for dst in ordinals if src != dst):
        asked = {name: getattr(hip.hipDeviceP2PAttr, entry.hip) for name, entry in catalogue.p2p().items()}
        answers = {name: hip.hipDeviceGetP2PAttribute(attribute, src, dst) for name, attribute in asked.items()}
        links.append({"src": src, "dst": dst, **_sorted_answers(answers)})
    versions = {"runtime_number": hip.hipRuntimeGetVersion(), "driver_number": hip.hipDriverGetVersion()}
    return {
        "platform": "amd",
        "error": int(error),
        **{name: 0 if int(failed) else number for name, (failed, number) in versions.items()},
        "devices": [_device(hip, ordinal) for ordinal in ordinals],
        "links": links,
    }


def main() -> None:
    try:
        from hip import hip  # noqa: PLC0415 (it loads the runtime)
        from rocm.bindings.util import paths  # noqa: PLC0415

        # hip-python asks this function at its first call, and has no setting for the library.
        library = _runtime_library(os.fsdecode(paths.get_library_path("amdhip64")))
        paths.get_library_path = lambda _name: os.fsencode(library)
        print(MARK + json.dumps(_inventory(hip)))
    except (ImportError, RuntimeError) as error:
        reason = re.sub(r"\s+", " ", str(error))
        sys.exit(f"there is no compiler to build the probe, and hip-python needs HIP 6 or later in its place: {reason}")
