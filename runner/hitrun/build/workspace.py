"""Files that hitrun itself puts in the build folder for the compilers."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from hitrun.build import templates
from hitrun.build.ledger import Ledger
from hitrun.files import STATE_DIR, digest, read_bytes, remove, slug, stamp, write_atomically
from hitrun.version import __version__

# nvcc hands its arguments to a shell, and splits some at commas.
_SURVIVES_A_SHELL = re.compile(r"[\w@%+=./-]*", re.ASCII)
_LINKS = f"{STATE_DIR}/links/"


class PlanError(Exception):
    """A target cannot be built, and no compiler is needed to see it."""


def is_tame(text: str) -> bool:
    return _SURVIVES_A_SHELL.fullmatch(text) is not None


class Workspace:
    """Paths that it takes and gives are absolute or from the build folder."""

    def __init__(self, build_dir: str, platform: str, ledger: Ledger, raise_if_stopped: Callable[[], None]) -> None:
        self.build_dir = build_dir
        self.platform = platform
        self.ledger = ledger
        self._raise_if_stopped = raise_if_stopped

    def absolute(self, path: str) -> str:
        return os.path.join(self.build_dir, path)

    def local(self, path: str) -> str:
        if path == self.build_dir:
            return "."
        return path.removeprefix(self.build_dir + "/")

    def write(self, path: str, text: str) -> str:
        """Left alone if it would not change, so that nothing is rebuilt for it."""
        content, absolute = text.encode(errors="surrogateescape"), self.absolute(path)
        if not os.path.isfile(absolute) or read_bytes(absolute) != content:
            write_atomically(absolute, content)
            self.ledger.files_changed()
        return path

    def render(self, template: str, path: str, variables: Mapping[str, Any]) -> str:
        key, signature = slug(path), digest(template, self.platform, variables, __version__)
        if not self.ledger.is_current(key, signature):
            began = time.time_ns()
            try:
                text, sources = templates.render(template, self.platform, variables, self._raise_if_stopped)
            except templates.RenderError as error:
                raise PlanError(str(error)) from None
            was_edited = any(began < each[1] <= time.time_ns() for each in map(stamp, sources) if each)
            self.ledger.record(key, "" if was_edited else signature, [*sources, self.write(path, text)])
        return path

    def rendered_from(self, path: str) -> list[str]:
        entry = self.ledger.entry(slug(path))
        return entry.paths if entry else []

    def link(self, path: str, to: str) -> str:
        absolute = self.absolute(path)
        if not os.path.islink(absolute) or os.readlink(absolute) != to:
            os.makedirs(os.path.dirname(absolute), exist_ok=True)
            remove(absolute)
            os.symlink(to, absolute)
        return path

    def tame(self, path: str) -> str:
        """The same file or folder by a name that hipcc and nvcc can take."""
        if is_tame(path):
            return path
        absolute = self.absolute(path)
        folder, name = os.path.split(absolute)
        if is_tame(name) and not os.path.isdir(absolute):
            return os.path.join(self.tame(folder), name)
        extension = os.path.splitext(name)[1]
        return self.link(f"{_LINKS}{slug(absolute)}{extension if is_tame(extension) else ''}", absolute)

    def untamed(self, path: str) -> str:
        """The name that `tame` was given, for a path that a compiler reports."""
        path = self.local(path).removeprefix("./")
        if not path.startswith(_LINKS):
            return path
        name, slash, rest = path.removeprefix(_LINKS).partition("/")
        link = self.absolute(_LINKS + name)
        return self.local(os.readlink(link) + slash + rest) if os.path.islink(link) else path
