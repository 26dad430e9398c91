"""NVIDIA: CUDA, with HIP as a layer of headers over it."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from hitrun.platforms.base import DEFAULT_ROCM, Look, Platform, Toolkit
from hitrun.platforms.inventory import Device
from hitrun.platforms.variables import CUDA, entries, is_uuid, uuid_of

_OWN_FAMILY = "sm_101"  # Despite its number. CUDA 13 calls it sm_110.


def _library_folders(toolkit: Toolkit) -> list[str]:
    named = [os.path.normpath(word[2:]) for word in toolkit.nvcc_setting("LIBRARIES") if word.startswith("-L")]
    return list(filter(os.path.isdir, named))


class Nvidia(Platform):
    name = "nvidia"
    # The last is where WSL keeps the driver, which has no device file of its own there.
    driver_files = ("/dev/nvidiactl", "/proc/driver/nvidia/version", "/usr/lib/wsl/lib/libcuda.so.1")
    arch_form = r"sm_\d+[af]?"
    uuid_form = r"(GPU|MIG)-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    settings = (
        "CUDA* CUBLAS* CUDNN* CUFFT* CUFILE* CUPTI* CURAND* CUSOLVER* CUSPARSE* CUTENSOR* CCCL_* RMM_* NCCL_* NVIDIA_* "
        "NV_* __NV_* NVBLAS_* NVCOMPILER_* NVJPEG* NVRTC_* NVSHMEM_* NVTX_* COMPUTE_SANITIZER_*"
    )

    own_mask = CUDA
    outermost_mask = CUDA
    order_variable = "CUDA_DEVICE_ORDER"

    compiler = "nvcc"
    hip_macro = "__HIP_PLATFORM_NVIDIA__"
    hip_marker = "include/hip/nvidia_detail"

    sanitizer = "compute-sanitizer"

    simulator_library = "libhitrun_cudart.so"
    simulator_headers = ("cuda_runtime_api.h", "cuda_runtime.h")

    def possible_arches(self) -> list[str]:
        return [f"sm_{number}{variant}" for number in range(10, 300) for variant in ("", "a", "f")]

    def processor(self, arch: str) -> str:
        return arch.rstrip("af")

    def processors_for(self, arch: str) -> list[str]:
        processor = self.processor(arch)
        if not arch.endswith("f") or processor == _OWN_FAMILY:
            return [processor]
        # Code for a family runs on the later minor versions too.
        family = [f"{processor[:-1]}{minor}" for minor in range(int(processor[-1]), 10)]
        return [each for each in family if each != _OWN_FAMILY]

    def meets(self, arch: str, wanted: str) -> bool:
        # No device reports a suffix: every sm_90 has the features of sm_90a.
        return self.is_arch(wanted) and self.processor(arch) in self.processors_for(wanted)

    def arch_properties(self, arch: str) -> dict[str, str]:
        digits = re.sub(r"\D", "", arch)
        return {"major": digits[:-1], "minor": digits[-1]}

    def format_uuid(self, digits: str) -> str:
        return f"GPU-{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:32]}"

    def masks_in_force(self, environment: Mapping[str, str]) -> dict[str, str]:
        return {CUDA: environment[CUDA]} if CUDA in environment else {}

    def device_names(self, masks: Mapping[str, str], devices: Sequence[Device], look: Look) -> list[str]:
        names = entries(masks[CUDA])[: len(devices)]
        if len(names) == len(devices) and len({is_uuid(name) for name in names}) == 1:
            return names
        return [uuid_of(device) for device in devices]

    def hip_roots(self) -> list[str]:
        # A distribution's copy, under /usr, is not trusted with today's CUDA.
        return [DEFAULT_ROCM]

    def arches_to_add(self, arches: Sequence[str], flags: Sequence[str], required: Sequence[str]) -> list[str]:
        # Code that uses the features of sm_90a does not compile for plain sm_90.
        own = re.findall(r"(?:arch|code|architecture)[= ]\S*?(sm_\d+[af])\b", " ".join(flags))
        fitted = []
        for arch in arches:
            if arch != self.processor(arch):
                fitted.append(arch)
            elif not any(self.meets(arch, each) for each in own):
                fitted.append(next((each for each in required if self.meets(arch, each)), arch))
        return list(dict.fromkeys(fitted))

    def arch_flags(self, arches: Sequence[str]) -> list[str]:
        return [f"-gencode=arch={arch.replace('sm_', 'compute_')},code={arch}" for arch in arches]

    def host_compile_flags(self, toolkit: Toolkit) -> list[str]:
        return toolkit.nvcc_setting("INCLUDES")

    def host_link_flags(self, toolkit: Toolkit) -> list[str]:
        # Static, as nvcc links it, so that the program runs on a machine that has only the GPU driver.
        folders = [f"-L{folder}" for folder in _library_folders(toolkit)]
        return [*folders, "-lcudart_static", "-ldl", "-lrt", "-pthread"]

    def hip_link_flags(self, toolkit: Toolkit) -> list[str]:
        folders = (*_library_folders(toolkit), "/usr/lib/x86_64-linux-gnu")
        return ["-lcuda"] if any(os.path.exists(f"{folder}/libcuda.so") for folder in folders) else []

    def build_variables(self, toolkit: Toolkit, *, uses_nvcc: bool) -> dict[str, str]:
        if not uses_nvcc or "CUDA_PATH" in os.environ:
            return {}
        return {"CUDA_PATH": os.path.normpath("".join(toolkit.nvcc_setting("TOP")) or "/usr")}
