"""AMD: HIP over ROCr."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from hitrun.files import find_program
from hitrun.platforms.base import DEFAULT_ROCM, Platform, Toolkit, Version
from hitrun.platforms.variables import CUDA, HIP, ORDINAL, ROCR, entries, uuid_of

if TYPE_CHECKING:
    from hitrun.platforms.inventory import Device

# Every hipcc knows this one, so it serves where no kernel will run.
COMMON_ARCH = "gfx90a"


def _feature_names(arch: str) -> set[str]:
    return {feature.rstrip("+-") for feature in arch.split(":")[1:]}


class Amd(Platform):
    name = "amd"
    runtime_name = "HIP"
    driver_files = ("/dev/kfd",)
    arch_form = r"gfx[0-9a-z-]+(:[a-z]+[+-])*"
    uuid_form = r"GPU-([0-9a-f]{16}|XX)"
    settings = (
        "HIP* HSA* HCC_* ROC* AMD* RCCL_* MIOPEN_* MIGRAPHX_* TENSILE_* PAL_* DEBUG_HIP_* DEBUG_CLR_* DEBUG_GPU_*"
    )

    own_mask = HIP
    outermost_mask = ROCR

    compiler = "hipcc"
    hip_macro = "__HIP_PLATFORM_AMD__"
    hip_is_native = True
    hip_marker = "include/hip/hip_runtime_api.h"

    simulator_library = "libamdhip64.so"
    # hipcc's programs ask for the installed runtime by its soname, and would load the real one if it were not here.
    simulator_sonames = tuple(f"libamdhip64.so.{major}" for major in range(4, 12))
    simulator_headers = ("hip/hip_runtime_api.h", "hip/hip_runtime.h")
    simulator_arch = COMMON_ARCH

    def possible_arches(self) -> list[str]:
        majors = range(6, 20)
        names = [f"gfx{major}{minor}{step:x}" for major in majors for minor in range(10) for step in range(16)]
        names += [f"gfx{major}-generic" for major in majors]
        names += [f"gfx{major}-{minor}-generic" for major in majors for minor in range(10)]
        features = [f"{ecc}{xnack}" for ecc in ("", ":sramecc+", ":sramecc-") for xnack in ("", ":xnack+", ":xnack-")]
        features += [f":xnack{xnack}:sramecc{ecc}" for xnack in "+-" for ecc in "+-"]
        return [name + feature for name in names for feature in features]

    def processor(self, arch: str) -> str:
        return arch.partition(":")[0]

    def meets(self, arch: str, wanted: str) -> bool:
        processor, *features = arch.split(":")
        wanted_processor, *wanted_features = wanted.split(":")
        has_features = all(fnmatch.filter(features, each) for each in wanted_features)
        return has_features and fnmatch.fnmatchcase(processor, wanted_processor)

    def arch_properties(self, arch: str) -> dict[str, str]:
        return {"gcnArchName": arch}

    def decode_version(self, number: int) -> Version:
        return number // 10_000_000, number // 100_000 % 100, number % 100_000

    def encode_version(self, version: Version) -> int:
        major, minor, patch = (*version, 0, 0)[:3]
        return major * 10_000_000 + minor * 100_000 + patch

    def format_uuid(self, digits: str) -> str:
        return f"GPU-{digits[:16]}"

    def masks_in_force(self, environment: Mapping[str, str]) -> dict[str, str]:
        inner = HIP if HIP in environment else CUDA
        return {name: environment[name] for name in (ROCR, inner) if name in environment}

    def device_names(self, masks: Mapping[str, str], devices: Sequence[Device]) -> list[str]:
        inner = masks.get(HIP, masks.get(CUDA))
        positions = [str(index) for index in range(len(devices))]
        if inner is not None:
            positions = list(dict.fromkeys(inner.strip('"').split(",")))[: len(devices)]
        outer = entries(masks[ROCR]) if ROCR in masks else None
        # Each entry gave a device, so as many entries as devices line up with them, unless UUIDs hide a duplicate.
        plain = len(positions) == len(devices) and all(ORDINAL.fullmatch(position) for position in positions)
        if not plain or (outer is not None and any(int(position) >= len(outer) for position in positions)):
            return [uuid_of(device) for device in devices]
        return positions if outer is None else [outer[int(position)] for position in positions]

    def hip_roots(self) -> list[str]:
        roots = [DEFAULT_ROCM, "/usr"]
        if hipcc := find_program("hipcc"):
            roots.insert(0, os.path.dirname(os.path.dirname(os.path.realpath(hipcc))))
        return roots

    def arches_to_add(self, arches: Sequence[str], flags: Sequence[str], required: Sequence[str]) -> list[str]:
        lists = re.findall(r"--(?:offload-arch|amdgpu-target|cuda-gpu-arch)=(\S+)", " ".join(flags))
        own = ",".join(lists).split(",")

        def clashes(arch: str) -> bool:
            """hipcc takes a processor twice only if both name the same features."""
            alike = [each for each in own if self.processor(each) == self.processor(arch)]
            return any(_feature_names(each) != _feature_names(arch) for each in alike)

        return [arch for arch in arches if not clashes(arch)]

    def arch_flags(self, arches: Sequence[str]) -> list[str]:
        return [f"--offload-arch={arch}" for arch in arches]

    def host_compile_flags(self, toolkit: Toolkit) -> list[str]:
        return [f"-I{toolkit.require_hip_root()}/include"]

    def host_link_flags(self, toolkit: Toolkit) -> list[str]:
        root = toolkit.require_hip_root()
        flags = []
        for folder in (f"{root}/lib", f"{root}/lib64"):
            if os.path.exists(f"{folder}/libamdhip64.so"):
                # RUNPATH, not RPATH, so that LD_LIBRARY_PATH can still choose the runtime under test.
                flags += [f"-L{folder}", f"-Wl,--enable-new-dtags,-rpath,{folder}"]
        return [*flags, "-lamdhip64", "-pthread"]

    def build_variables(self, toolkit: Toolkit, *, uses_nvcc: bool) -> dict[str, str]:
        return {"HCC_AMDGPU_TARGET": ",".join(toolkit.arches)} if toolkit.arches else {}
