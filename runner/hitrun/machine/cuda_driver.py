"""The probe for `hitrun pytest` on NVIDIA, where a machine often has the driver and no compiler.

It runs as a child process and prints the C++ probe's JSON, with only what leases, masks and sharing need.
"""

from __future__ import annotations

import ctypes
import json
import sys
import uuid
from typing import Any

_PROPERTIES = {"multiProcessorCount": 16, "major": 75, "minor": 76}  # Their numbers in cuda.h.
_COMPUTE_MODE = 20


def _device(cuda: ctypes.CDLL, ordinal: int) -> dict[str, Any]:
    def ask(call: str, answer: Any, *arguments: object) -> Any:
        if error := getattr(cuda, call)(ctypes.byref(answer), *arguments):
            sys.exit(f"{call} returned the error {error}")
        return answer

    def text(call: str) -> str:
        return str(ask(call, ctypes.create_string_buffer(256), 256, device).value.decode(errors="replace"))

    def attribute(number: int) -> int:
        return int(ask("cuDeviceGetAttribute", ctypes.c_int(), number, device).value)

    device = ask("cuDeviceGet", ctypes.c_int(), ordinal)
    identity = ask("cuDeviceGetUuid_v2", ctypes.create_string_buffer(16), device).raw
    memory = ask("cuDeviceTotalMem_v2", ctypes.c_size_t(), device).value
    properties = {name: attribute(number) for name, number in _PROPERTIES.items()}
    return {
        "uuid": f"GPU-{uuid.UUID(bytes=identity)}",
        "pci": text("cuDeviceGetPCIBusId"),
        "properties": {"name": text("cuDeviceGetName"), "totalGlobalMem": memory, **properties},
        "attributes": {"ComputeMode": attribute(_COMPUTE_MODE)},
    }


def main(mark: str) -> None:
    """It imports nothing of hitrun's, since every run waits for it."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as fault:
        sys.exit(f"NVIDIA's driver cannot be loaded: {fault}")
    count, version = ctypes.c_int(), ctypes.c_int()
    cuda.cuDriverGetVersion(ctypes.byref(version))
    error = cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))
    versions = dict.fromkeys(("runtime_number", "driver_number"), version.value)
    devices = [_device(cuda, ordinal) for ordinal in range(count.value)]
    print(mark + json.dumps({"platform": "nvidia", "error": error, **versions, "devices": devices}))


if __name__ == "__main__":
    main(sys.argv[1])
