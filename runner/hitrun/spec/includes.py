"""Following `#include` lines by their text, for headers that no compiler reports."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence

from hitrun.files import read_bytes, tidy

C_FAMILY = (".c", ".cc", ".cpp", ".cxx", ".c++", ".cu", ".hip", ".h", ".hh", ".hpp", ".cuh", ".inc", ".inl")
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n\0]+)[">]', re.MULTILINE)


def with_included(sources: Iterable[str], include_dirs: Sequence[str]) -> list[str]:
    """The sources and what they include from beside themselves or from these folders, whatever `#if` says."""
    found: dict[str, None] = {}
    followed = set()
    pending = list(sources)
    while pending:
        path = pending.pop()
        if path in found or not os.path.isfile(path):
            continue
        found[path] = None
        # Through a link, one file can have endless names.
        place = (os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        if place in followed or not path.lower().endswith(C_FAMILY):
            continue
        followed.add(place)
        for name in _INCLUDE.findall(read_bytes(path)):
            candidates = (os.path.join(folder, os.fsdecode(name)) for folder in (os.path.dirname(path), *include_dirs))
            if header := next(filter(os.path.isfile, candidates), None):
                pending.append(tidy(os.path.join(os.getcwd(), header)))
    return list(found)


def flag_values(words: Sequence[str], flag: str) -> list[str]:
    """The values of a flag such as -I, joined to it or in the next word."""
    following = [*words[1:], ""]
    return [word[len(flag) :] or after for word, after in zip(words, following, strict=False) if word.startswith(flag)]
