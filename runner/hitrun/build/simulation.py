"""Which targets the simulator cannot serve, and how a process comes to load it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import cache

from hitrun.build.manifest import Manifest
from hitrun.build.runtime import SIM_ROOT
from hitrun.build.toolchain import MissingToolError, Toolchain
from hitrun.files import find_program
from hitrun.process.supervisor import Output, StoppedError, Supervisor
from hitrun.spec.models import Target, with_needs

_LACKING = re.compile(r"undefined symbol: ((?:__)?hip\w+)|version `(hip_[\d.]+)' not found")
_RUNTIME = re.compile(r"^\s*lib(?:amdhip64|cudart|cuda)\.so\S* => (.*?)(?: \(0x\w+\))?$", re.MULTILINE)


def has_device_code(target: Target) -> bool:
    recipe = target.recipe
    if recipe.command:
        return not target.tools.isdisjoint(("hipcc", "nvcc", "arch_flags"))
    return not recipe.host_only and recipe.compiler in ("hipcc", "nvcc")


def why_not_built(target: Target, toolchain: Toolchain) -> str:
    if not has_device_code(target):
        return ""
    if not toolchain.platform.simulator_arch or "nvcc" in target.tools:
        return "simulated NVIDIA runs only `host_only` programs"
    try:
        toolchain.hipcc_path  # noqa: B018
    except MissingToolError:
        return f"{target.name} needs hipcc or amdclang++, and neither is installed"
    return ""


def library_dirs(targets: Sequence[Target], build_dir: str, *, simulated: bool) -> list[str]:
    """Where a program that uses these targets finds its libraries. No path is linked in, so the build can move."""
    folders = [f"{SIM_ROOT}/lib"] if simulated else []
    mpi_folders: list[str] = []
    for target in with_needs(targets):
        if target.recipe.mpi and (record := Manifest(build_dir).get(target.id)):
            mpi_folders += record.library_dirs
        if target.recipe.kind == "shared" and not target.recipe.command:
            folders.append(os.path.dirname(target.outputs[0]))
    folders += mpi_folders
    return [_for_loader(build_dir, folder) for folder in dict.fromkeys(folders)]


@cache
def _for_loader(build_dir: str, folder: str) -> str:
    """LD_LIBRARY_PATH has no escapes, so a folder that it cannot spell is named by a descriptor of ours."""
    folder = os.path.normpath(os.path.join(build_dir, folder))
    if not re.search(r"[:;$]", folder) or not os.path.isdir(folder):
        return folder
    return f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_PATH)}"


async def why_not_run(target: Target, build_dir: str, supervisor: Supervisor) -> str:
    """Ask the loader whether the built program gets the simulator, and all that it needs from it."""
    if target.recipe.host_only or not (ldd := find_program("ldd")):
        return ""
    folders = library_dirs([target], build_dir, simulated=True)
    search_path = os.pathsep.join(filter(None, [*folders, os.environ.get("LD_LIBRARY_PATH")]))
    outputs = [os.path.join(build_dir, path) for path in target.outputs]
    environment, output = {**os.environ, "LD_LIBRARY_PATH": search_path, "LC_ALL": "C"}, Output()
    process = supervisor.start([ldd, "-r", *outputs], environment, output)
    await process
    if process.cut_short:
        raise StoppedError(supervisor.stop_signal)
    text = output.stdout + output.stderr
    for library in _RUNTIME.findall(text):
        if not library.startswith(folders[0]):
            return f"loads a real GPU runtime ({library}), not the simulator"
    lacking = sorted(
        {symbol or version for symbol, version in _LACKING.findall(text)}, key=lambda name: name.lstrip("_")
    )
    if any(name.startswith("__hip") for name in lacking):
        return "has kernels, which the simulator does not run"
    return f"needs {', '.join(lacking[:4])}, which the simulator lacks" if lacking else ""
