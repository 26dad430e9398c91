"""Finding spec files, and the root of the suite that each belongs to."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import cached_property

from msgspec import Struct

from hitrun.errors import UsageError, did_you_mean
from hitrun.files import is_build_folder, shown

SUITE_FILE = "hitrun.yaml"
EXTENSIONS = (".yaml", ".yml")


class SpecFile(Struct, frozen=True, dict=True):
    path: str
    root: str

    @cached_property
    def name(self) -> str:
        return os.path.splitext(self.path.removeprefix(os.path.join(self.root, "")))[0]

    @property
    def path_to_give(self) -> str:
        """The narrowest path that keeps its tests' ids: with no suite file, they count from the folder given."""
        return self.path if "/" not in self.name or os.path.exists(os.path.join(self.root, SUITE_FILE)) else self.root


def marked_root(folder: str) -> str | None:
    """The nearest folder at or above this one that has a `hitrun.yaml`."""
    while not os.path.isfile(os.path.join(folder, SUITE_FILE)):
        if folder == os.path.dirname(folder):
            return None
        folder = os.path.dirname(folder)
    return folder


def _search(folder: str, root: str, above: frozenset[str]) -> Iterator[SpecFile]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise UsageError(f"cannot search {shown(folder)}: {error.strerror}") from None
    names = {entry.name for entry in entries}
    real = os.path.realpath(folder)
    if real in above or (above and is_build_folder(folder)):
        return
    if SUITE_FILE in names:
        root = folder
    for entry in entries:
        if entry.name.startswith(".") or entry.name == SUITE_FILE:
            continue
        if entry.is_dir():
            yield from _search(entry.path, root, above | {real})
        elif entry.name.lower() in (SUITE_FILE, "hitrun.yml"):
            raise UsageError(f"{shown(entry.path)}: a suite's file must be named {SUITE_FILE}")
        elif entry.name.lower().endswith(EXTENSIONS):
            yield SpecFile(entry.path, root)


def find_specs(paths: Sequence[str]) -> list[SpecFile]:
    found: dict[str, SpecFile] = {}
    for given in paths:
        path = os.path.abspath(given)
        if os.path.basename(path) == SUITE_FILE and os.path.isfile(path):
            path = os.path.dirname(path)
        if os.path.isdir(path):
            files = list(_search(path, marked_root(path) or path, frozenset()))
        elif not os.path.exists(path):
            folder = os.path.dirname(path)
            neighbours = os.listdir(folder) if os.path.isdir(folder) else []
            hint = did_you_mean(os.path.basename(path), neighbours, or_list=False)
            raise UsageError(f"no such file or folder: {given}{hint}")
        elif not path.lower().endswith(EXTENSIONS):
            raise UsageError(f"{given} is not a spec: its name must end in .yaml or .yml")
        else:
            files = [SpecFile(path, marked_root(os.path.dirname(path)) or os.path.dirname(path))]
        for file in files:
            if not file.name.isprintable():
                raise UsageError(f"{shown(file.path)!a}: a spec's path must be printable UTF-8, as it is part of ids")
            found.setdefault(file.path, file)
    return list(found.values())


def spec_named(root: str, name: str) -> SpecFile | None:
    paths = (os.path.normpath(os.path.join(root, name + extension)) for extension in EXTENSIONS)
    return next((SpecFile(path, root) for path in paths if os.path.isfile(path)), None)
