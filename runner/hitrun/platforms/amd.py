"""AMD: HIP over ROCr."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from hitrun.files import find_program
from hitrun.kinds import Kind
from hitrun.platforms.base import DEFAULT_ROCM, Card, Look, Platform, Toolkit
from hitrun.platforms.inventory import Device, Inventory
from hitrun.platforms.variables import CUDA, HIP, ORDINAL, ROCR, UnsafeMaskError, entries

# Every hipcc knows this one, so it serves where no kernel will run.
COMMON_ARCH = "gfx90a"
AMDCLANG = "amdclang++"
_KFD = "/dev/kfd"
_MOST_UNITS_OF_A_PARTITION = 152  # Half of an MI300X.
# HIP drops the quotes around a value, and reads what is then empty as unset.
_EMPTY_QUOTES = '""'


def _feature_names(arch: str) -> set[str]:
    return {feature.rstrip("+-") for feature in arch.split(":")[1:]}


def _may_open(path: str) -> bool:
    return os.access(path, os.R_OK | os.W_OK)


def _without_empty(environment: Mapping[str, str]) -> dict[str, str]:
    """As HIP reads them before 5.5."""
    return {name: value for name, value in environment.items() if value or name == ROCR}


def _plain_positions(inner: str | None, count: int) -> list[int] | None:
    """Where in ROCr's list the devices are that HIP's mask shows; None if that takes the runtime to tell."""
    if inner is None:
        return list(range(count))
    listed = list(dict.fromkeys(inner.strip('"').split(",")))[:count]
    is_plain = len(listed) == count and all(map(ORDINAL.fullmatch, listed))
    return list(map(int, listed)) if is_plain else None


class Amd(Platform):
    name = "amd"
    driver_files = (_KFD,)
    arch_form = r"gfx[0-9a-z-]+(:[a-z]+[+-])*"
    uuid_form = r"GPU-([0-9a-f]{16}|XX)"
    settings = (
        "HIP* HSA* HCC_* ROC* AMD* RCCL_* MIOPEN_* MIGRAPHX_* TENSILE_* PAL_* DEBUG_HIP_* DEBUG_CLR_* DEBUG_GPU_*"
    )

    own_mask = HIP
    outermost_mask = ROCR

    compiler = "hipcc"
    hip_macro = "__HIP_PLATFORM_AMD__"
    hip_marker = "include/hip/hip_runtime_api.h"

    simulator_library = "libamdhip64.so"
    # hipcc's programs ask for the installed runtime by its soname, and would load the real one if it were not here.
    simulator_sonames = tuple(f"libamdhip64.so.{major}" for major in range(4, 12))
    simulator_headers = ("hip/hip_runtime_api.h", "hip/hip_runtime.h")
    simulator_arch = COMMON_ARCH

    def why_no_access(self) -> str:
        if not self.has_driver():
            return ""
        render_nodes = glob.glob("/dev/dri/renderD*")
        if _may_open(_KFD) and any(map(_may_open, render_nodes)):
            return ""
        what = "any /dev/dri/renderD*" if _may_open(_KFD) else _KFD
        return (
            f"This user has no permission to open {what}: join the group that owns it, usually render or video. "
            "A container needs both --device /dev/kfd and --device /dev/dri"
        )

    def card_of(self, device: Device, inventory: Inventory) -> Card | None:
        # Partitions share their card's UUID, and before 6.2 HIP leaves their number out of the address.
        units = int(device.properties.get("multiProcessorCount", 0))
        may_be_partition = device.processor.startswith("gfx94") and units <= _MOST_UNITS_OF_A_PARTITION
        may_have_twin = inventory.has_twin(device) or (may_be_partition and inventory.runtime < (6, 2))
        card, _, partition = device.identity.rpartition(".")
        return Card(card, may_have_twin) if may_be_partition or may_have_twin or partition != "0" else None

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

    def format_uuid(self, digits: str) -> str:
        return f"GPU-{digits[:16]}"

    def masks_in_force(self, environment: Mapping[str, str]) -> dict[str, str]:
        inner = [name for name in (HIP, CUDA) if environment.get(name, _EMPTY_QUOTES) != _EMPTY_QUOTES]
        return {name: environment[name] for name in (ROCR, *inner[:1]) if name in environment}

    def masks_to_inherit(self, environment: Mapping[str, str]) -> dict[str, str]:
        inner = (HIP, CUDA) if environment.get(HIP, "") in ("", _EMPTY_QUOTES) else (HIP,)
        return {name: environment[name] for name in (ROCR, *inner) if name in environment}

    def masks_obeyed(self, environment: Mapping[str, str], seen: Inventory) -> dict[str, str]:
        ignores_empty = seen.devices or (seen.runtime_number and seen.runtime < (5, 5))
        return self.masks_in_force(_without_empty(environment) if ignores_empty else environment)

    def device_names(self, masks: Mapping[str, str], devices: Sequence[Device], look: Look) -> list[str]:
        masks = self.masks_in_force(_without_empty(masks))  # An empty one that was obeyed would show no device.
        positions = _plain_positions(masks.get(HIP, masks.get(CUDA)), len(devices))
        if positions is None:
            left_by_rocr = look({ROCR: masks[ROCR]} if ROCR in masks else {})
            # ROCr refuses a UUID that partitions share, even if its own mask hides the others.
            uuids = [device.uuid for device in left_by_rocr.devices]
            if ROCR not in masks and all(each.has_uuid and uuids.count(each.uuid) == 1 for each in devices):
                return [device.uuid for device in devices]
            if twin := next(filter(left_by_rocr.has_twin, devices), None):
                raise UnsafeMaskError(
                    f"{left_by_rocr.runtime_name} calls several devices {twin.identity}, so nothing tells which of "
                    "them the mask shows. Write it as plain ordinals, such as 1,3"
                )
            found = left_by_rocr.ordinals_of(devices)
            if None in found:
                raise UnsafeMaskError("it shows a device that the runtime does not show without HIP's mask")
            positions = [position for position in found if position is not None]
        if ROCR not in masks:
            return list(map(str, positions))
        # ROCr stops at its first bad entry, so its devices line up with its entries.
        outer = entries(masks[ROCR])
        if any(position >= len(outer) for position in positions):
            raise UnsafeMaskError(f"the runtime does not keep to {ROCR}={masks[ROCR]}", Kind.MASK_IGNORED)
        return [outer[position] for position in positions]

    def hip_roots(self) -> list[str]:
        roots = [DEFAULT_ROCM, "/usr"]
        if hipcc := find_program("hipcc"):
            roots.insert(0, os.path.dirname(os.path.dirname(os.path.realpath(hipcc))))
        elif amdclang := find_program(AMDCLANG):  # The real program is in ROOT/bin, ROOT/llvm/bin or ROOT/lib/llvm/bin.
            roots[:0] = map(str, Path(amdclang).resolve().parents[1:4])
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
