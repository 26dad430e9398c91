"""Building with the MPI that `mpicxx` stands for, so that the program loads that same MPI."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence

from hitrun.build.workspace import Workspace
from hitrun.files import STATE_DIR, digest
from hitrun.spec.includes import flag_values

_SYSTEM_FOLDER = re.compile(r"(/usr)?/lib(64)?(/[\w-]+-linux-\w+)?")
# Open MPI loads these itself, and two installs give them the same names.
_COMPANIONS = ("libopen-pal.so", "libopen-rte.so", "libpmix.so")


def compile_flags(wrapper_flags: Sequence[str]) -> list[str]:
    folders = [*flag_values(wrapper_flags, "-I"), *flag_values(wrapper_flags, "-isystem")]
    return [*(f"-I{folder}" for folder in folders), *(f"-D{each}" for each in flag_values(wrapper_flags, "-D"))]


def folder_flags(wrapper_flags: Sequence[str]) -> list[str]:
    """They go before all other flags, whose folders may hold another MPI."""
    return [f"-L{folder}" for folder in flag_values(wrapper_flags, "-L")]


def link_flags(wrapper_flags: Sequence[str]) -> list[str]:
    """With `-Xlinker` for `-Wl,`, as that is the form which every compiler takes."""
    flags, remaining = [], iter(wrapper_flags)
    for flag in remaining:
        if flag == "-Xlinker":
            flags += [flag, next(remaining, "")]
        elif flag.startswith("-Wl,"):
            for word in flag.split(",")[1:]:
                flags += ["-Xlinker", word]
        elif flag == "-pthread":
            flags.append("-lpthread")
        elif flag.startswith("-l") or flag.endswith((".a", ".so")):
            flags.append(flag)
    # Not every wrapper gives an rpath, and the program should also start by hand.
    for folder in flag_values(wrapper_flags, "-L"):
        if folder not in flags and not _SYSTEM_FOLDER.fullmatch(folder):
            flags += ["-Xlinker", "-rpath", "-Xlinker", folder]
    return flags


def library_dirs(wrapper_flags: Sequence[str], linked: Iterable[str], workspace: Workspace) -> list[str]:
    """What must lead LD_LIBRARY_PATH for a program to load the MPI among the files that its link read.

    An RPATH would do too, but it would also fix the GPU runtime, which LD_LIBRARY_PATH must still choose.
    """
    names = {f"lib{name}.so" for name in flag_values(wrapper_flags, "-l")}
    names.update(os.path.basename(flag) for flag in wrapper_flags if flag.endswith(".so"))
    files = [path for path in linked if os.path.basename(path) in names and os.path.isfile(workspace.absolute(path))]
    libraries = [os.path.realpath(workspace.absolute(path)) for path in files if "mpi" in os.path.basename(path)]
    folders = []
    for folder in dict.fromkeys(map(os.path.dirname, libraries)):
        is_system = _SYSTEM_FOLDER.fullmatch(folder)
        folders.append(_links_to(folder, libraries, workspace) if is_system else folder)
    return folders


def _links_to(folder: str, libraries: Sequence[str], workspace: Workspace) -> str:
    """A folder with only the MPI, since the system's own would hide the user's choice of every other library."""
    stems = sorted({os.path.basename(path).partition(".so")[0] + ".so" for path in libraries})
    links = f"{STATE_DIR}/mpi/{digest(folder, stems)}"
    for name in os.listdir(folder):
        if name.startswith((*stems, *_COMPANIONS)):
            workspace.link(f"{links}/{name}", os.path.join(folder, name))
    return links
