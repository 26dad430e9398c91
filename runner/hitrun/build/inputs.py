"""Which files a step read, whether they stayed the same while it ran, and which of them are the user's own."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable, Sequence
from functools import cache

from hitrun.build.arguments import Arguments
from hitrun.build.steps import Step
from hitrun.build.workspace import Workspace
from hitrun.files import data_path, read_bytes, tidy
from hitrun.spec.includes import with_included
from hitrun.spec.models import Target, with_needs

_SYSTEM_FOLDERS = (
    "/bin/",
    "/lib/",
    "/lib64/",
    "/usr/bin/",
    "/usr/include/",
    "/usr/lib/",
    "/usr/lib64/",
    "/usr/local/bin/",
)
_PARTS_OF_AN_INSTALL = ("bin", "include", "lib", "lib64", "libexec", "llvm", "targets")
_WORD = re.compile(r"(?:\\[ \t]|[^ \t])+")
# In a C string the quotes are escaped.
_INCBIN = re.compile(r'\.incbin\s+\\?"([^"\\\n\0]+)')
# gold and lld print `ARCHIVE(MEMBER)`. GNU ld before 2.32 prints `(ARCHIVE)MEMBER` and `-lNAME (FILE)`.
_TRACED_FORMS = [re.compile(form) for form in (r"(.+)", r"(.+)\([^/]*\)", r"\((.+)\)[^/]*", r"-l\S+ \((.+)\)")]


def _text(path: str) -> str:
    try:
        return os.fsdecode(read_bytes(path))
    except OSError:
        return ""


def read_depfile(path: str, folder: str) -> list[str | None]:
    """The prerequisites in a compiler's make rules, with None for each that cannot be found from the folder."""
    files = []
    for rule in _text(path).replace(" \\\n", " ").split("\n"):
        # A name may end in a colon too, so only the first colon before a space ends the rule's target.
        _, _, prerequisites = rule.partition(": ")
        files += [_file_meant(word, folder) for word in _WORD.findall(prerequisites)]
    return files


def _file_meant(word: str, folder: str) -> str | None:
    if os.path.exists(os.path.join(folder, word)):
        return word
    as_gcc_writes = re.sub(r"(\\*)\1\\([ \t])", r"\1\2", word).replace("\\#", "#").replace("$$", "$")
    as_gcc_10_writes = as_gcc_writes.replace("\\:", ":")
    as_nvcc_writes = word.replace("\\ ", " ")
    for name in dict.fromkeys((as_gcc_writes, as_gcc_10_writes, as_nvcc_writes)):
        if found := _with_backslashes(name, folder):
            return found
    return None


def _with_backslashes(name: str, folder: str) -> str | None:
    """Clang and nvcc write a backslash as a slash, so each slash may be either."""
    first, *rest = name.split("/")
    spellings = [first]
    for part in rest:
        folders = [each for each in spellings if os.path.isdir(os.path.join(folder, f"{each}/"))]
        spellings = [*(f"{each}/{part}" for each in folders), *(f"{each}\\{part}" for each in spellings)]
    return next((each for each in spellings if os.path.isfile(os.path.join(folder, each))), None)


def read_trace(path: str, folder: str) -> tuple[list[str], list[str]]:
    """The files in the output of a link with `--trace`, and its other lines."""
    files, others = [], []
    for line in dict.fromkeys(filter(None, _text(path).split("\n"))):
        names = (found[1] for form in _TRACED_FORMS if (found := form.fullmatch(line)))
        if name := next((each for each in names if os.path.isfile(os.path.join(folder, each))), None):
            files.append(name)
        else:
            others.append(line)
    return files, others


def _embedded(sources: Iterable[str], folders: Sequence[str]) -> list[str]:
    """The files that `.incbin` names. The assembler reads them, so the compiler does not report them."""
    own = (path for path in set(sources) if not path.startswith(_SYSTEM_FOLDERS))
    names = [name for path in own for name in _INCBIN.findall(_text(path))]
    return [path for name in names for folder in folders if os.path.isfile(path := os.path.join(folder, name))]


def files_read(step: Step, workspace: Workspace) -> tuple[list[str], bool]:
    """For a step that has ended: the files, and whether all that its compiler reported were found."""
    folder = workspace.build_dir
    arguments = Arguments(step.arguments, folder)
    named = arguments.named_files(only_after_flags=step.kind == "command")
    named += filter(os.path.isfile, step.named)
    read = [*step.inputs, *named, *arguments.libraries()]
    read += [path for earlier in step.after for path in earlier.outputs]
    reported = read_depfile(workspace.absolute(step.depfile), folder) if step.depfile else []
    read += filter(None, reported)
    if step.depfile:
        compiled = map(workspace.absolute, [*step.inputs, *filter(None, reported)])
        read += _embedded(compiled, [folder, *arguments.folders("-I")])
    if step.trace:
        read += read_trace(workspace.absolute(step.trace), folder)[0]
    # hipcc reports the headers of only one of its passes, and GCC resolves the links in a system header's path.
    system_dirs = arguments.folders("-isystem", "-idirafter")
    if step.kind in ("command", "hipcc") or (step.depfile and system_dirs):
        sources = [*map(workspace.absolute, step.inputs), *named]
        read += with_included(sources, [*arguments.folders("-iquote", "-I"), *system_dirs])
    return list(dict.fromkeys(map(workspace.untamed, read))), None not in reported


class ChangeTimes:
    """When each path last came to mean other content: through an edit, or a link on its way that was replaced."""

    def __init__(self) -> None:
        self.of = cache(self._of)
        self._of_links = cache(self._newest_link)

    def _of(self, path: str) -> int:
        try:
            return max(os.stat(path).st_ctime_ns, self._of_links(path))
        except OSError:
            return 0

    def _newest_link(self, path: str) -> int:
        folder = os.path.dirname(path)
        if folder == path:
            return 0
        status = os.lstat(path)
        return max(status.st_ctime_ns if stat.S_ISLNK(status.st_mode) else 0, self._of_links(folder))


class OwnFiles:
    """Tells the user's files from the system's and the toolchain's, which may differ where a build is run."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._real_build_dir = os.path.join(os.path.realpath(workspace.build_dir), "")
        self._outside = cache(self._outside_build_dir)

    def among(self, paths: Iterable[str], target: Target, installs: Sequence[str]) -> set[str]:
        """`installs` are the folders that the compilers and runtimes are installed in."""
        root = os.path.join(target.spec.suite.root, "")
        own = [root]
        for each in with_needs([target]):
            own += [os.path.join(os.path.dirname(source.path), "") for source in each.recipe.sources]
            own += [os.path.join(folder.path, "") for folder in each.recipe.include_dirs]
        foreign = [*_SYSTEM_FOLDERS, data_path("drivers", "")]
        for install in installs:
            if not root.startswith(os.path.join(install, "")):
                foreign += [os.path.join(install, part, "") for part in _PARTS_OF_AN_INSTALL]
        own_folders, foreign_folders = tuple(own), tuple(foreign)
        outside = filter(None, map(self._outside, paths))
        return {path for path in outside if path.startswith(own_folders) or not path.startswith(foreign_folders)}

    def _outside_build_dir(self, path: str) -> str | None:
        path = tidy(self._workspace.absolute(path))
        if not path.startswith(f"{self._workspace.build_dir}/"):
            return path
        real = os.path.realpath(path)
        return None if real.startswith(self._real_build_dir) else real
