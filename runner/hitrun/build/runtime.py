"""The GPU runtime as builds see it, real or simulated, and the targets that hitrun adds: probe, calls, simulator."""

from __future__ import annotations

import os
from functools import cached_property
from typing import Any

from hitrun.build.toolchain import MissingToolError, Toolchain
from hitrun.build.workspace import Workspace
from hitrun.files import STATE_DIR, data_path, digest
from hitrun.spec.models import Body, Recipe, Spec, Suite, Target
from hitrun.spec.shapes import InputPath

BUILT_IN = Spec("hitrun", "", Suite(""))
SIM_ROOT = f"{STATE_DIR}/sim"
_INCLUDE = f"{STATE_DIR}/include"
_SIM_MAP = f"{SIM_ROOT}/symbols.map"
_SIM_LIBRARIES = {"amd": "libamdhip64.so", "nvidia": "libhitrun_cudart.so"}
_SIM_HEADERS = {
    "amd": ("hip/hip_runtime_api.h", "hip/hip_runtime.h"),
    "nvidia": ("cuda_runtime_api.h", "cuda_runtime.h"),
}
# hipcc's programs ask for the installed runtime by its soname, and would load the real one if it were not here.
_HIP_SONAMES = [f"libamdhip64.so.{major}" for major in range(4, 12)]


def _driver(*parts: str) -> InputPath:
    return InputPath(data_path("drivers", *parts), "")


def _built_in(name: str, output: str, needs: tuple[Target, ...] = (), **keys: Any) -> Target:
    recipe = Recipe(host_only=True, flags=("-std=c++17", "-w", "-fPIC"), **keys)
    return Target(f"hitrun::{name}", name, BUILT_IN, "", recipe, (output,), needs=needs)


def probe_target() -> Target:
    return _built_in("probe", f"{STATE_DIR}/drivers/probe", template=_driver("probe.cpp.j2"))


def call_target(body: Body) -> Target:
    """One program for each different call, so that a call that does not compile costs no other test."""
    name = f"call-{digest(body.setup, body.call)}"
    variables = {"setup": body.setup, "call": body.call}
    return _built_in(name, f"{STATE_DIR}/drivers/{name}", template=_driver("call.cpp.j2"), vars=variables)


def simulator_target(platform: str, *, with_installed_headers: bool) -> Target:
    def rendered(name: str, template: str, **keys: Any) -> Target:
        keys |= {"kind": "object", "template": _driver("sim", template), "include_dirs": (_driver("sim"),)}
        return _built_in(f"simulator-{name}", f"{SIM_ROOT}/{name}.o", **keys)

    parts = [rendered("errors", "errors.cpp.j2"), rendered("properties", "properties.cpp.j2")]
    if with_installed_headers:
        parts.append(rendered("installed", "properties.cpp.j2", defines=("HITRUN_INSTALLED_HEADERS",)))
    return _built_in(
        "simulator",
        f"{SIM_ROOT}/lib/{_SIM_LIBRARIES[platform]}",
        tuple(parts),
        kind="shared",
        sources=tuple(_driver("sim", f"{name}.cpp") for name in ("machine", "masks", "devices", "memory")),
        link_flags=("-Xlinker", "--version-script", "-Xlinker", _SIM_MAP, "-Wl,--undefined-version", "-pthread"),
    )


def title_of(target: Target) -> str:
    call = target.spec is BUILT_IN and target.recipe.vars.get("call")
    return f"the driver for `{' '.join(call.split())}`" if call else target.id


def is_simulator_part(target: Target) -> bool:
    return target.spec is BUILT_IN and target.name.startswith("simulator")


class Runtime:
    """The flags with which a target finds the runtime's headers and library."""

    def __init__(self, toolchain: Toolchain, workspace: Workspace) -> None:
        self.tools = toolchain
        self.workspace = workspace

    @cached_property
    def _simulator_includes(self) -> list[str]:
        api, whole = _SIM_HEADERS[self.tools.platform]
        self.workspace.render(_driver("sim", "runtime_api.h.j2").path, f"{SIM_ROOT}/include/{api}", {})
        self.workspace.write(f"{SIM_ROOT}/include/{whole}", f'#pragma once\n#include "{os.path.basename(api)}"\n')
        self.workspace.render(_driver("sim", "symbols.map.j2").path, _SIM_MAP, {})
        for soname in _HIP_SONAMES if self.tools.platform == "amd" else ():
            self.workspace.link(f"{SIM_ROOT}/lib/{soname}", _SIM_LIBRARIES["amd"])
        return [f"-I{SIM_ROOT}/include"]

    @cached_property
    def _bare_cuda(self) -> list[str]:
        self.workspace.render(_driver("runtime", "hip_on_cuda.h.j2").path, f"{_INCLUDE}/hip_on_cuda.h", {})
        return ["-DHITRUN_BARE_CUDA", f"-I{_INCLUDE}", f"-I{data_path('drivers', 'runtime', 'bare')}"]

    def _hip_root(self) -> str:
        if not self.tools.hip_root:
            raise MissingToolError("no compiler for AMD: HIP's headers were not found. Install HIP, or set HIP_PATH")
        return self.tools.hip_root

    def _uses_hip_on_nvidia(self, target: Target) -> bool:
        # hitrun's own drivers need no more than CUDA, so a HIP that does not suit this CUDA cannot break them.
        return bool(self.tools.hip_root) and target.spec is not BUILT_IN and not self.tools.simulated

    def compile_flags(self, target: Target, family: str) -> list[str]:
        tools = self.tools
        flags = [f"-I{data_path('drivers', 'include')}"]
        if family == "hipcc":
            return flags + tools.arch_flags
        if tools.simulated and "HITRUN_INSTALLED_HEADERS" not in target.recipe.defines:
            flags += self._simulator_includes
        elif tools.platform == "amd":
            flags.append(f"-I{self._hip_root()}/include")
        elif family == "host":
            flags += tools.nvcc_setting("INCLUDES")
        if tools.platform == "amd":
            return [*flags, "-D__HIP_PLATFORM_AMD__"]
        flags += [f"-I{tools.hip_root}/include"] if self._uses_hip_on_nvidia(target) else self._bare_cuda
        return [*flags, "-D__HIP_PLATFORM_NVIDIA__", *(tools.arch_flags if family == "nvcc" else [])]

    def link_flags(self, target: Target, family: str) -> list[str]:
        tools = self.tools
        if family == "hipcc":
            return tools.arch_flags
        if tools.simulated:
            library = _SIM_LIBRARIES[tools.platform]
            return [] if is_simulator_part(target) else [f"-L{SIM_ROOT}/lib", f"-l:{library}", "-pthread"]
        if tools.platform == "amd":
            root = self._hip_root()
            folders = [f"{root}/{name}" for name in ("lib", "lib64") if os.path.exists(f"{root}/{name}/libamdhip64.so")]
            # RUNPATH, not RPATH, so that LD_LIBRARY_PATH can still choose the runtime under test.
            paths = [flag for each in folders for flag in (f"-L{each}", f"-Wl,--enable-new-dtags,-rpath,{each}")]
            return [*paths, "-lamdhip64", "-pthread"]
        folders = tools.cuda_library_dirs
        has_driver = any(os.path.exists(f"{folder}/libcuda.so") for folder in (*folders, "/usr/lib/x86_64-linux-gnu"))
        driver = ["-lcuda"] if has_driver and self._uses_hip_on_nvidia(target) else []
        if family == "nvcc":
            return [*tools.arch_flags, *driver]
        # Static, as nvcc links it, so that the program runs on a machine that has only the driver.
        return [*(f"-L{folder}" for folder in folders), "-lcudart_static", *driver, "-ldl", "-lrt", "-pthread"]
