"""The GPU runtime as builds see it, real or simulated, and the targets that hitrun adds: probe, calls, simulator."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from hitrun.build.toolchain import Toolchain
from hitrun.build.workspace import Workspace
from hitrun.files import STATE_DIR, data_path, digest
from hitrun.platforms.base import Platform
from hitrun.spec.models import Body, Recipe, Spec, Suite, Target
from hitrun.spec.shapes import InputPath

BUILT_IN = Spec("hitrun", "", Suite(""))
SIM_ROOT = f"{STATE_DIR}/sim"
_INCLUDE = f"{STATE_DIR}/include"
_SIM_MAP = f"{SIM_ROOT}/symbols.map"


def _own_source(*parts: str) -> InputPath:
    return InputPath(data_path("drivers", *parts), "")


def _built_in(name: str, output: str, needs: tuple[Target, ...] = (), **keys: Any) -> Target:
    recipe = Recipe(host_only=True, flags=("-std=c++17", "-w", "-fPIC"), **keys)
    return Target(f"hitrun::{name}", name, BUILT_IN, "", recipe, (output,), needs=needs)


def probe_target() -> Target:
    return _built_in("probe", f"{STATE_DIR}/drivers/probe", template=_own_source("probe.cpp.j2"))


def call_target(body: Body) -> Target:
    """One program for each different call, so that a call that does not compile costs no other test."""
    name = f"call-{digest(body.setup, body.call)}"
    variables = {"setup": body.setup, "call": body.call}
    return _built_in(name, f"{STATE_DIR}/drivers/{name}", template=_own_source("call.cpp.j2"), vars=variables)


def simulator_target(platform: Platform, *, with_installed_headers: bool) -> Target:
    def rendered(name: str, template: str, **keys: Any) -> Target:
        keys |= {"kind": "object", "template": _own_source("sim", template), "include_dirs": (_own_source("sim"),)}
        return _built_in(f"simulator-{name}", f"{SIM_ROOT}/{name}.o", **keys)

    parts = [rendered("errors", "errors.cpp.j2"), rendered("properties", "properties.cpp.j2")]
    if with_installed_headers:
        parts.append(rendered("installed", "properties.cpp.j2", defines=("HITRUN_INSTALLED_HEADERS",)))
    return _built_in(
        "simulator",
        f"{SIM_ROOT}/lib/{platform.simulator_library}",
        tuple(parts),
        kind="shared",
        sources=tuple(_own_source("sim", f"{name}.cpp") for name in ("machine", "masks", "devices", "memory")),
        link_flags=("-Xlinker", "--version-script", "-Xlinker", _SIM_MAP, "-pthread"),
    )


def title_of(target: Target) -> str:
    if target.spec is BUILT_IN and (call := target.recipe.vars.get("call")):
        return f"the program for `{' '.join(call.split())}`"
    return target.id


def is_simulator_part(target: Target) -> bool:
    return target.spec is BUILT_IN and target.name.startswith("simulator")


def serves_every_test(target: Target) -> bool:
    return is_simulator_part(target) or (target.spec is BUILT_IN and target.name == "probe")


class Runtime:
    """The flags with which a target finds the runtime's headers and library."""

    def __init__(self, toolchain: Toolchain, workspace: Workspace) -> None:
        self.tools = toolchain
        self.workspace = workspace

    @cached_property
    def _simulator_includes(self) -> list[str]:
        platform = self.tools.platform
        api, whole = platform.simulator_headers
        self.workspace.render(_own_source("sim", "runtime_api.h.j2").path, f"{SIM_ROOT}/include/{api}", {})
        self.workspace.write(f"{SIM_ROOT}/include/{whole}", f'#pragma once\n#include "{os.path.basename(api)}"\n')
        self.workspace.render(_own_source("sim", "symbols.map.j2").path, _SIM_MAP, {})
        for soname in platform.simulator_sonames:
            self.workspace.link(f"{SIM_ROOT}/lib/{soname}", platform.simulator_library)
        return [f"-I{SIM_ROOT}/include"]

    @cached_property
    def _bare_cuda(self) -> list[str]:
        self.workspace.render(_own_source("runtime", "hip_on_cuda.h.j2").path, f"{_INCLUDE}/hip_on_cuda.h", {})
        return ["-DHITRUN_BARE_CUDA", f"-I{_INCLUDE}", f"-I{data_path('drivers', 'runtime', 'bare')}"]

    def _uses_hip_layer(self, target: Target) -> bool:
        """Whether it is built with HIP's own headers over another vendor's runtime."""
        tools = self.tools
        # hitrun's own programs need no more than CUDA, so a HIP that does not suit this CUDA cannot break them.
        if tools.platform.hip_is_native or tools.simulated or target.spec is BUILT_IN:
            return False
        return bool(tools.hip_root)

    def _arch_flags(self, target: Target, own_flags: Sequence[str]) -> list[str]:
        return self.tools.arch_flags_beside(own_flags, target.recipe.requires.arch)

    def compile_flags(self, target: Target, family: str, own_flags: Sequence[str]) -> list[str]:
        tools, platform = self.tools, self.tools.platform
        flags = [f"-I{data_path('drivers', 'include')}"]
        if family == "hipcc":
            return flags + self._arch_flags(target, own_flags)
        if tools.simulated and "HITRUN_INSTALLED_HEADERS" not in target.recipe.defines:
            flags += self._simulator_includes
        elif family == "host":
            flags += platform.host_compile_flags(tools)
        if self._uses_hip_layer(target):
            flags.append(f"-I{tools.hip_root}/include")
        elif not platform.hip_is_native:
            flags += self._bare_cuda
        flags.append(f"-D{platform.hip_macro}")
        return flags + self._arch_flags(target, own_flags) if family == "nvcc" else flags

    def link_flags(self, target: Target, family: str, own_flags: Sequence[str]) -> list[str]:
        tools, platform = self.tools, self.tools.platform
        if family == "hipcc":
            return self._arch_flags(target, own_flags)
        if is_simulator_part(target):
            return []
        if tools.simulated:
            return [f"-L{SIM_ROOT}/lib", f"-l:{platform.simulator_library}", "-pthread"]
        flags = self._arch_flags(target, own_flags) if family == "nvcc" else platform.host_link_flags(tools)
        return flags + platform.hip_link_flags(tools) if self._uses_hip_layer(target) else flags
