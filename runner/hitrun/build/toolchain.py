"""Finding the compilers and the vendors' headers and libraries. Nothing is looked for until it is needed."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import msgspec
from msgspec import Struct

from hitrun.build.arguments import Arguments, split_response_file
from hitrun.build.ledger import state_of
from hitrun.errors import MachineError
from hitrun.files import STATE_DIR, data_path, digest, find_program, read_state, write_atomically
from hitrun.platforms.amd import AMDCLANG, COMMON_ARCH
from hitrun.platforms.base import DEFAULT_ROCM, Platform
from hitrun.process.supervisor import Supervisor
from hitrun.spec.expressions import TOOL_STAND_INS

_AFFECTS_BUILDS = re.compile(
    r"HIP_(CLANG|PATH|COMPILE)|HIPCC_|ROCM_PATH|NVCC_|CUDA_PATH|CPATH|LIBRARY_PATH|.*INCLUDE_PATH"
    r"|COMPILER_PATH|GCC_EXEC_PREFIX|CCC_OVERRIDE|CCACHE_(COMPILER|CC|PATH|PREFIX)$|LD_RUN_PATH"
    r"|(OMPI|MPICH)_(CC|CXX|\w+FLAGS|LIBS)$"
)
_COMPILER_NAMES = ("hipcc", "nvcc", "cc", "cxx")
# Compilers start these from PATH, and may stay the same when these are replaced.
_ASSEMBLER_AND_LINKERS = ("as", "ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold")
# These give the compiler's own result, and may stand on PATH under a compiler's name.
CACHES = ("ccache", "sccache", "distcc", "icecc")

Family = Literal["host", "hipcc", "nvcc"]


class MissingToolError(MachineError):
    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(f"{reason}:\n{output}" if output else reason)
        self.reason = reason
        self.output = output  # What a broken tool printed.


class _Answer(Struct):
    """What a tool printed, good for as long as the files behind it keep their stamps."""

    text: str
    files: list[str]
    stamps: str


class Compiler(Struct, frozen=True):
    family: Family
    command: tuple[str, ...]
    version: str
    identity: str
    programs: tuple[str, ...]  # Its launchers too.

    @property
    def flags(self) -> list[str]:
        """The words of its command that name no program."""
        return [word for word in self.command if word not in self.programs]


def _compilers_behind(output: str) -> list[str]:
    """hipcc and some installs of nvcc are scripts, which stay the same when the real compiler changes."""
    folders = re.findall(r"^(?:InstalledDir: |#\$ _HERE_=)(.+)$", output, re.MULTILINE)
    names = ["clang", "nvcc", *(f"clang-{major}" for major in re.findall(r"clang version (\d+)", output))]
    return [os.path.join(folder, name) for folder in folders for name in names]


def _programs_in(command: Sequence[str]) -> list[str]:
    """Those behind a command such as `ccache gcc` or `env X=1 nice mycc`. Any word may be the next to start."""
    search_path = os.environ.get("PATH", "")
    programs = []
    # `env -S` and `sh -c` take several words as one.
    for word in dict.fromkeys(part for each in command for part in (each, *each.split())):
        if word.startswith("PATH="):
            search_path = word.removeprefix("PATH=")
        elif os.path.isabs(word):
            if os.path.isfile(word):
                programs.append(word)
            if _is_cache(word):
                programs += _on_path(os.path.basename(word), search_path)
        elif not word.startswith("-"):
            programs += _on_path(word, search_path)
    return list(dict.fromkeys(programs))


def _is_cache(path: str) -> bool:
    return os.path.basename(os.path.realpath(path)) in CACHES


def _on_path(name: str, search_path: str) -> list[str]:
    """The first program of this name and, if that is a cache, the one that it starts."""
    found = []
    for folder in search_path.split(os.pathsep):
        path = os.path.join(folder, name)
        if os.access(path, os.X_OK) and os.path.isfile(path):
            found.append(os.path.abspath(path))
            if not _is_cache(path):
                break
    return found


def is_script(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(2) == b"#!"
    except OSError:
        return False


class Toolchain:
    def __init__(self, platform: Platform, simulated: bool, build_dir: str, supervisor: Supervisor) -> None:
        self.platform = platform
        self.simulated = simulated
        self.build_dir = build_dir
        self.arches: tuple[str, ...] = ()
        self.used: dict[str, None] = {}
        self._supervisor = supervisor
        self._compiler_folders: dict[str, None] = {}
        self._launchers: dict[tuple[str, ...], tuple[list[str], str]] = {}
        # So that a broken tool is not asked again for each target.
        self._failures: dict[tuple[str, ...], MissingToolError] = {}

    def _host_command(self, variable: str, names: Sequence[str], what: str) -> tuple[str, ...]:
        try:
            words = shlex.split(os.environ.get(variable, ""))
        except ValueError as error:
            raise MachineError(f"{variable} is not a command: {error}") from None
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
    def _vendor_program(names: Sequence[str], variables: Sequence[str], usual_root: str) -> str:
        """An install that a variable names comes first, whichever of the programs it has."""
        named = [os.path.join(os.environ[variable], "bin") for variable in variables if os.environ.get(variable)]
        for search_path in (*named, os.pathsep.join([os.environ.get("PATH", ""), f"{usual_root}/bin"])):
            for name in names:
                if found := find_program(name, search_path):
                    return found
        lacking = f"neither {' nor '.join(names)} is" if names[1:] else f"{names[0]} is not"
        raise MissingToolError(f"no compiler: {lacking} on PATH. Install it, or set {variables[0]}")

    @cached_property
    def hipcc_path(self) -> str:
        """Or that of amdclang++, which takes hipcc's place in newer ROCm."""
        names = ("hipcc", AMDCLANG) if self.platform.hip_is_native else ("hipcc",)
        return self._vendor_program(names, ("HIP_PATH", "ROCM_PATH"), DEFAULT_ROCM)

    @cached_property
    def hipcc_command(self) -> tuple[str, ...]:
        if os.path.basename(self.hipcc_path) != AMDCLANG:
            return (self.hipcc_path,)
        return (data_path("drivers", "as-hipcc"), self.hipcc_path, self.require_hip_root())

    @cached_property
    def hipcc_program(self) -> str:
        """The command as one word, which a spec may also put in a variable."""
        if not self.hipcc_command[1:]:
            return self.hipcc_path
        path = os.path.join(self.build_dir, STATE_DIR, "tools", f"hipcc-{digest(self.hipcc_command)}")
        if not os.access(path, os.X_OK):
            write_atomically(path, f'#!/bin/sh\nexec {shlex.join(self.hipcc_command)} "$@"\n')
            os.chmod(path, os.stat(path).st_mode | 0o111)
        return path

    @cached_property
    def nvcc_path(self) -> str:
        return self._vendor_program(("nvcc",), ("CUDA_PATH", "CUDA_HOME"), "/usr/local/cuda")

    @cached_property
    def _settings(self) -> list[tuple[str, str]]:
        return sorted(item for item in os.environ.items() if _AFFECTS_BUILDS.match(item[0]))

    def stamp_of(self, programs: Iterable[str]) -> str:
        """Changes with these compilers, and with the variables that choose or steer any. It starts none of them."""
        _, helpers = self.launcher(_ASSEMBLER_AND_LINKERS)
        return digest(self._settings, os.environ.get("CC"), os.environ.get("CXX"), helpers, *map(state_of, programs))

    def launcher(self, command: tuple[str, ...]) -> tuple[list[str], str]:
        """The programs that these words may start, and a digest that changes with them and the files they name."""
        if command not in self._launchers:
            programs = _programs_in(command)
            added_flags = [word for name, value in self._settings if "FLAGS" in name for word in value.split()]
            named = Arguments([*command[1:], *added_flags], self.build_dir).named_files(only_after_flags=True)
            # A link's name counts too, as one program may act by it.
            states = [(os.path.realpath(path), state_of(path)) for path in (*programs, *named)]
            self._launchers[command] = (programs, digest(states))
        return self._launchers[command]

    def _ask(self, command: Sequence[str]) -> _Answer:
        """Remembered in the build folder, so that a run with nothing to build starts no compiler."""
        _, identity = self.launcher(tuple(command))
        question = digest(command, self.platform.name, self._settings)
        path = os.path.join(self.build_dir, STATE_DIR, "tools", f"{question}.json")
        answer = read_state(path, _Answer)
        if not answer or answer.stamps != digest(question, identity, *map(state_of, answer.files)):
            text = self._output_of(command)
            files = _compilers_behind(text)
            answer = _Answer(text, files, digest(question, identity, *map(state_of, files)))
            write_atomically(path, msgspec.json.encode(answer))
        self._compiler_folders.update(dict.fromkeys(map(os.path.dirname, answer.files)))
        return answer

    def _output_of(self, command: Sequence[str]) -> str:
        if failure := self._failures.get(tuple(command)):
            raise failure
        environment = {**os.environ, "HIP_PLATFORM": self.platform.name}
        try:
            process, output = self._supervisor.run(command, environment, timeout=120)
        except OSError as error:
            raise MissingToolError(f"the compiler does not start: {command[0]}: {error.strerror}") from None
        text = output.stdout + output.stderr
        if process.returncode != 0:
            failure = MissingToolError(f"the compiler does not work: `{shlex.join(command)}` failed", text[-2000:])
            self._failures[tuple(command)] = failure
            raise failure
        return text

    def _compiler(self, family: Family, command: tuple[str, ...], version_line: str, *flags: str) -> Compiler:
        question = (*command, "--version", *flags)
        answer = self._ask(question)
        found = re.search(version_line, answer.text, re.MULTILINE)
        version = found[0].strip() if found else command[0]
        self.used[version] = None
        programs, _ = self.launcher(question)
        # A script may be the user's own, and lie among their headers.
        installed = [path for path in programs if not is_script(path)]
        self._compiler_folders.update(dict.fromkeys(map(os.path.dirname, installed)))
        _, helpers = self.launcher(_ASSEMBLER_AND_LINKERS)
        return Compiler(family, command, version, digest(answer.stamps, version, helpers), tuple(programs))

    @cached_property
    def cxx(self) -> Compiler:
        return self._compiler("host", self.cxx_command, r"^.+")

    @cached_property
    def cc(self) -> Compiler:
        return self._compiler("host", self.cc_command, r"^.+")

    @cached_property
    def hipcc(self) -> Compiler:
        # Without an architecture hipcc asks the GPUs for one, even to print its version.
        version_line = r"^HIP version.*" if self.hipcc_command == (self.hipcc_path,) else r"^.*clang version.*"
        return self._compiler("hipcc", self.hipcc_command, version_line, f"--offload-arch={COMMON_ARCH}")

    @cached_property
    def _nvcc_setup(self) -> _Answer:
        return self._ask([self.nvcc_path, "--dryrun", "-c", "-x", "cu", os.devnull])

    @cached_property
    def nvcc(self) -> Compiler:
        compiler = self._compiler("nvcc", (self.nvcc_path,), r"Cuda compilation tools.*")
        _, host_identity = self.launcher((os.environ.get("NVCC_CCBIN", "gcc"),))
        identity = digest(compiler.identity, self._nvcc_setup.stamps, host_identity)
        return msgspec.structs.replace(compiler, identity=identity)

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
        self._compiler_folders[os.path.dirname(os.path.realpath(wrapper))] = None
        return split_response_file(self._ask([wrapper, "-show"]).text)[1:]

    @property
    def installs(self) -> list[str]:
        """Where the tools that have been used are installed. /usr/local is shared with the user's own libraries."""
        roots = [*map(os.path.dirname, self._compiler_folders), *filter(None, [self.hip_root])]
        return [root for root in roots if root != "/usr/local"]

    @property
    def arch_flags(self) -> list[str]:
        if not self.arches:
            raise MachineError("there is no GPU to take the architecture from; give --arch, such as gfx90a or sm_90")
        return self.platform.arch_flags(self.arches)

    def arch_flags_beside(self, flags: Sequence[str], required: Sequence[str]) -> list[str]:
        """For a target that may name or require architectures of its own."""
        if not self.arches:
            return self.arch_flags
        words = Arguments(flags, self.build_dir).words
        return self.platform.arch_flags(self.platform.arches_to_add(self.arches, words, required))

    def build_environment(self) -> dict[str, str]:
        """hipcc picks NVIDIA by itself wherever nvcc is on PATH, unless told."""
        own = self.platform.build_variables(self, uses_nvcc="_nvcc_setup" in vars(self))
        return {**os.environ, "HIP_PLATFORM": self.platform.name, **own}

    def identity_of(self, tool_name: str) -> str:
        """What a `command` that uses this name must be run again for."""
        if tool_name == "hipcc" and self.platform.compiler == "nvcc":
            return digest(self.nvcc.identity, state_of(self.hipcc_path))
        return getattr(self, tool_name).identity if tool_name in _COMPILER_NAMES else ""

    def programs_of(self, tool_name: str) -> tuple[str, ...]:
        return getattr(self, tool_name).programs if tool_name in ("cc", "cxx") else ()


class ToolNames(Mapping[str, Any]):
    """The toolchain as expressions see it."""

    def __init__(self, toolchain: Toolchain) -> None:
        self._toolchain = toolchain

    def __getitem__(self, name: str) -> Any:
        tools = self._toolchain
        if name in ("cc", "cxx"):
            command = getattr(tools, f"{name}_command")
            return list(command) if command[1:] else command[0]
        if name == "hipcc":
            return tools.hipcc_program
        if name == "nvcc":
            return tools.nvcc_path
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
