"""What became of each target. This is all that `--no-build` trusts, so it names nothing by an absolute path."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from functools import cache
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from hitrun import __version__
from hitrun.build.runtime import BUILT_IN
from hitrun.files import STATE_DIR, digest, read_bytes, read_state, remove, slug, write_atomically
from hitrun.platforms import processor
from hitrun.spec.models import Target
from hitrun.spec.shapes import InputPath

_NOT_BUILD_KEYS = frozenset(("description", "requires", "skip", "needs", "compiler_launcher"))


class Outcome(Struct, frozen=True):
    status: Literal["built", "failed", "skipped"]
    message: str = ""
    detail: str = ""
    log: str = ""  # From the build folder.


class BuildRecord(Struct, frozen=True):
    outcome: Outcome
    label: str = field(name="flavour")  # The platform's.
    arches: tuple[str, ...]  # Empty for a target with no device code.
    fingerprint: str
    revision: str  # Of the steps that made it.
    sources: dict[str, str]  # By path from the suite's root, a digest of the content.
    compiler: str


def fingerprint(target: Target, build_dir: str) -> str:
    """A digest of what the spec says to build, which stays the same when the suite and the build folder move."""
    root = target.spec.suite.root

    def portable(value: Any) -> Any:
        if isinstance(value, InputPath):
            if target.spec is BUILT_IN:
                return os.path.basename(value.path)
            inside = value.path.startswith(f"{build_dir}/")
            return portable(value.path) if inside else os.path.relpath(value.path, root)
        if isinstance(value, str) and root:
            # Longest first, as either folder may be inside the other.
            for folder in sorted((root, build_dir), key=len, reverse=True):
                value = value.replace(folder, "<root>" if folder == root else "<build>")
            return value.replace("'", "")  # A command quotes a folder or not, depending on its name.
        if isinstance(value, dict):
            return {key: portable(item) for key, item in value.items()}
        return [portable(item) for item in value] if isinstance(value, tuple | list) else value

    keys = msgspec.structs.asdict(target.recipe)
    said = [(key, portable(value)) for key, value in keys.items() if value and key not in _NOT_BUILD_KEYS]
    return digest(said, __version__ if target.spec is BUILT_IN else [need.id for need in target.needs])


class Manifest:
    """One file for each target, so that a run of one test reads only what it needs."""

    def __init__(self, build_dir: str) -> None:
        self._build_dir = build_dir
        self._content_digest = cache(_content_digest)

    def _path(self, target: Target) -> str:
        return os.path.join(self._build_dir, STATE_DIR, "targets", f"{slug(target.id)}.json")

    def get(self, target: Target) -> BuildRecord | None:
        return read_state(self._path(target), BuildRecord)

    def put(self, target: Target, record: BuildRecord) -> None:
        write_atomically(self._path(target), msgspec.json.encode(record))

    def forget(self, target: Target) -> None:
        remove(self._path(target))

    def digests(self, target: Target, paths: Iterable[str]) -> dict[str, str]:
        return {os.path.relpath(path, target.spec.suite.root): self._content_digest(path) for path in paths}

    def why_unfit(self, target: Target, record: BuildRecord | None, label: str, arches: Iterable[str]) -> str:
        """Why what is in the build folder cannot stand for this target on this machine, if it cannot."""
        if record is None:
            return "has not been built"
        if record.label != label:
            return f"was built for {record.label}, and this run is on {label}"
        built_for = {processor(arch) for arch in record.arches}
        if built_for and (lacking := [arch for arch in arches if processor(arch) not in built_for]):
            return f"was built for {', '.join(record.arches)}, and this machine has {', '.join(lacking)}"
        if record.fingerprint != fingerprint(target, self._build_dir):
            return (
                "was built by another hitrun" if target.spec is BUILT_IN else "has changed in its spec since the build"
            )
        for path, built_from in record.sources.items():
            # Sources need not travel with the build, but those that are here must be the ones that were built.
            now = self._content_digest(os.path.normpath(os.path.join(target.spec.suite.root, path)))
            if now and now != built_from:
                return f"is older than its source {path}"
        present = (os.path.exists(os.path.join(self._build_dir, path)) for path in target.outputs)
        return "is missing from the build folder" if record.outcome.status == "built" and not all(present) else ""


def _content_digest(path: str) -> str:
    try:
        return hashlib.sha256(read_bytes(path)).hexdigest()[:16]
    except OSError:
        return ""
