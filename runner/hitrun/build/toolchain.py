"""Finding the compilers and the vendors' headers and libraries. Nothing is looked for until it is needed."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Struct

from hitrun.errors import MachineError
from hitrun.files import STATE_DIR, digest, find_program, read_state, stamp, write_atomically
from hitrun.platforms.amd import COMMON_ARCH
from hitrun.platforms.base import DEFAULT_ROCM, Platform
from hitrun.process.supervisor import Supervisor
from hitrun.spec.expressions import TOOL_STAND_INS

_AFFECTS_BUILDS = re.compile(
    r"HIP_(CLANG|PATH|COMPILE)|HIPCC_|ROCM_PATH|NVCC_|CUDA_PATH|CPATH|LIBRARY_PATH|.*INCLUDE_PATH"
)


class MissingToolError(MachineError):
    pass


class _Answer(Struct):
    """What a tool printed, good for as long as the files behind it keep their stamps."""

    text: str
    files: list[str]
    stamps: str


class Compiler(Struct, frozen=True):
    family: str  # host, hipcc or nvcc
    command: tuple[str, ...]
    version: str
    identity: str


class Toolchain:
    def __init__(self, platform: Platform, simulated: bool, build_dir: str, supervisor: Supervisor) -> None:
        self.platform = platform
        self.simulated = simulated
        self.build_dir = build_dir
        self.arches: tuple[str, ...] = ()
        self.used: dict[str, None] = {}
        self._supervisor = supervisor

    def _host_command(self, variable: str, names: Sequence[str], what: str) -> tuple[str, ...]:
        words = shlex.split(os.environ.get(variable, ""))
        found = next(filter(None, map(find_program, words[:1] or names)), None)
        if not found:
            tried = f"{variable} names '{words[0]}', which is" if words else f"{', '.join(names)} are"
            raise MissingToolError(f"no {what} compiler: {tried} not on PATH. Install one, or set {variable}")
        return (found, *words[1:])

    @cached_property
    def cxx_command(self) -> tuple[str, ...]:
        return self._host_command("CXX", ("c++", "g++", "clang++"), "C++")

    @cached_property
    def cc_command(self) -> tuple[str, ...]:
        return self._host_command("CC", ("cc", "gcc", "clang"), "C")

    @staticmethod
    def _vendor_program(name: str, variables: Sequence[str], usual_root: str) -> str:
        named = [os.path.join(os.environ[variable], "bin") for variable in variables if os.environ.get(variable)]
        found = find_program(name, os.pathsep.join([*named, os.environ.get("PATH", ""), f"{usual_root}/bin"]))
        if not found:
            raise MissingToolError(f"no compiler: {name} is not on PATH. Install it, or set {variables[0]}")
        return found

    @cached_property
    def hipcc_path(self) -> str:
        return self._vendor_program("hipcc", ("HIP_PATH", "ROCM_PATH"), DEFAULT_ROCM)

    @cached_property
    def nvcc_path(self) -> str:
        return self._vendor_program("nvcc", ("CUDA_PATH", "CUDA_HOME"), "/usr/local/cuda")

    def _ask(self, command: Sequence[str]) -> _Answer:
        """Remembered in the build folder, so that a run with nothing to build starts no compiler."""
        settings = sorted(item for item in os.environ.items() if _AFFECTS_BUILDS.match(item[0]))
        path = os.path.join(self.build_dir, STATE_DIR, "tools", f"{digest(command, self.platform.name, settings)}.json")
        answer = read_state(path, _Answer)
        if answer and answer.stamps == digest(settings, *map(stamp, answer.files)):
            return answer
        process, output = self._supervisor.run(command, {**os.environ, "HIP_PLATFORM": self.platform.name}, timeout=120)
        text = output.stdout + output.stderr
        if process.returncode != 0:
            raise MissingToolError(f"the compiler does not work: `{shlex.join(command)}` failed:\n{text[-2000:]}")
        # hipcc and some installs of nvcc are scripts, which stay the same when the real compiler changes.
        folders = re.findall(r"^(?:InstalledDir: |#\$ _HERE_=)(.+)$", text, re.MULTILINE)
        files = [command[0], *(os.path.join(folder, name) for folder in folders for name in ("clang", "nvcc"))]
        files += [f"{folder}/clang-{major}" for folder in folders for major in re.findall(r"clang version (\d+)", text)]
        answer = _Answer(text, files, digest(settings, *map(stamp, files)))
        write_atomically(path, msgspec.json.encode(answer))
        return answer

    def _compiler(self, family: str, command: tuple[str, ...], version_line: str, *flags: str) -> Compiler:
        answer = self._ask([*command, "--version", *flags])
        found = re.search(version_line, answer.text, re.MULTILINE)
        version = found[0].strip() if found else command[0]
        self.used[version] = None
        return Compiler(family, command, version, digest(answer.stamps, version))

    @cached_property
    def cxx(self) -> Compiler:
        return self._compiler("host", self.cxx_command, r"^.+")

    @cached_property
    def cc(self) -> Compiler:
        return self._compiler("host", self.cc_command, r"^.+")

    @cached_property
    def hipcc(self) -> Compiler:
        # Without an architecture hipcc asks the GPUs for one, even to print its version.
        return self._compiler("hipcc", (self.hipcc_path,), r"^HIP version.*", f"--offload-arch={COMMON_ARCH}")

    @cached_property
    def _nvcc_setup(self) -> _Answer:
        return self._ask([self.nvcc_path, "--dryrun", "-c", "-x", "cu", os.devnull])

    @cached_property
    def nvcc(self) -> Compiler:
        compiler = self._compiler("nvcc", (self.nvcc_path,), r"Cuda compilation tools.*")
        return msgspec.structs.replace(compiler, identity=digest(compiler.identity, self._nvcc_setup.stamps))

    def nvcc_setting(self, name: str) -> list[str]:
        found = re.findall(rf"^#\$ {name}=(.*)$", self._nvcc_setup.text, re.MULTILINE)
        return shlex.split(found[-1]) if found else []

    @cached_property
    def hip_root(self) -> str | None:
        """Where HIP's headers for this platform are."""
        named = filter(None, map(os.environ.get, ("HIP_PATH", "ROCM_PATH")))
        for root in (*named, *self.platform.hip_roots()):
            if os.path.exists(os.path.join(root, self.platform.hip_marker)):
                return os.path.abspath(root)
        return None

    def require_hip_root(self) -> str:
        if not self.hip_root:
            raise MissingToolError("no compiler for AMD: HIP's headers were not found. Install HIP, or set HIP_PATH")
        return self.hip_root

    @cached_property
    def mpi_flags(self) -> list[str]:
        wrapper = find_program("mpicxx") or find_program("mpicc")
        if not wrapper:
            raise MissingToolError("no MPI compiler: `mpi: true` needs mpicxx on PATH")
        return shlex.split(self._ask([wrapper, "-show"]).text)[1:]

    @property
    def arch_flags(self) -> list[str]:
        if not self.arches:
            raise MachineError("there is no GPU to take the architecture from; give --arch, such as gfx90a or sm_90")
        return self.platform.arch_flags(self.arches)

    def build_environment(self) -> dict[str, str]:
        """hipcc picks NVIDIA by itself wherever nvcc is on PATH, unless told."""
        own = self.platform.build_variables(self, uses_nvcc="_nvcc_setup" in vars(self))
        return {**os.environ, "HIP_PLATFORM": self.platform.name, **own}

    def identity_of(self, tool_name: str) -> str:
        """What a `command` that uses this name must be run again for."""
        if tool_name == "hipcc" and self.platform.compiler == "nvcc":
            return digest(self.nvcc.identity, stamp(self.hipcc_path))
        return getattr(self, tool_name).identity if tool_name in ("hipcc", "nvcc", "cc", "cxx") else ""


class ToolNames(Mapping[str, Any]):
    """The toolchain as expressions see it."""

    def __init__(self, toolchain: Toolchain) -> None:
        self._toolchain = toolchain

    def __getitem__(self, name: str) -> Any:
        tools = self._toolchain
        if name in ("cc", "cxx"):
            command = getattr(tools, f"{name}_command")
            return list(command) if command[1:] else command[0]
        if name in ("hipcc", "nvcc"):
            return getattr(tools, f"{name}_path")
        if name == "arch_flags":
            return tools.arch_flags
        if name not in TOOL_STAND_INS:
            raise KeyError(name)
        return (name == "rocm_path" and os.environ.get("ROCM_PATH")) or tools.hip_root or DEFAULT_ROCM

    def __contains__(self, name: object) -> bool:
        return name in TOOL_STAND_INS

    def __iter__(self) -> Iterator[str]:
        return iter(TOOL_STAND_INS)

    def __len__(self) -> int:
        return len(TOOL_STAND_INS)
