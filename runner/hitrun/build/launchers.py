"""The programs behind a command such as `ccache gcc` or `env X=1 nice mycc`."""

from __future__ import annotations

import os
from collections.abc import Sequence

# These give the compiler's own result, and may stand on PATH under a compiler's name.
CACHES = ("ccache", "sccache", "distcc", "icecc")


def programs_in(command: Sequence[str]) -> list[str]:
    """Any word may be the next program to start, so each is looked for on PATH."""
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
