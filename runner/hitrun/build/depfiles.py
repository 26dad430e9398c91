"""Reading the compilers' and linkers' own lists of the files that they read."""

from __future__ import annotations

import os
import re

from hitrun.files import read_bytes

_WORD = re.compile(r"(?:\\[ \t]|[^ \t])+")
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
