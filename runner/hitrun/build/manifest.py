"""What became of each target. This is all that `--no-build` trusts, so it names sources from the suite's root."""

import hashlib
import os
from collections.abc import Iterable
from functools import cache
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from hitrun.build.runtime import BUILT_IN
from hitrun.build.toolchain import CACHES
from hitrun.files import STATE_DIR, digest, read_bytes, read_state, remove, slug, write_atomically
from hitrun.platforms import processor, processors_for
from hitrun.spec.models import Target, with_needs
from hitrun.spec.shapes import InputPath
from hitrun.version import __version__

_NOT_BUILD_KEYS = frozenset(("description", "requires", "skip", "needs"))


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
    fingerprint_of_needs: str = ""
    knows_its_sources: bool = True
    library_dirs: tuple[str, ...] = ()  # Those of its MPI; absolute, or from the build folder.
    # These tell a run that does not build the target whether its outputs are fresh.
    outputs: tuple[str, ...] = ()  # Empty for a target that has no steps.
    steps: tuple[str, ...] = ()  # Their keys in the ledger.
    programs: tuple[str, ...] = ()  # Its compilers and launchers.
    toolchain: str = ""  # Their stamp.


def _fingerprint(target: Target, build_dir: str) -> str:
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
    keys["compiler_launcher"] = [word for word in keys["compiler_launcher"] if os.path.basename(word) not in CACHES]
    said = [(key, portable(value)) for key, value in keys.items() if value and key not in _NOT_BUILD_KEYS]
    return digest(said, __version__ if target.spec is BUILT_IN else [need.id for need in target.needs])


class Manifest:
    """One file for each target, so that a run of one test reads only what it needs."""

    def __init__(self, build_dir: str) -> None:
        self._build_dir = build_dir
        self._content_digest = cache(_content_digest)
        self._fingerprints: dict[Target, str] = {}

    def fingerprint(self, target: Target) -> str:
        if target not in self._fingerprints:
            self._fingerprints[target] = _fingerprint(target, self._build_dir)
        return self._fingerprints[target]

    def fingerprint_of_needs(self, target: Target) -> str:
        return digest(*map(self.fingerprint, with_needs(target.needs))) if target.needs else ""

    def _path(self, target_id: str) -> str:
        return os.path.join(self._build_dir, STATE_DIR, "targets", f"{slug(target_id)}.json")

    def get(self, target_id: str) -> BuildRecord | None:
        return read_state(self._path(target_id), BuildRecord)

    def put(self, target: Target, record: BuildRecord) -> None:
        write_atomically(self._path(target.id), msgspec.json.encode(record))

    def drop(self, target_id: str) -> None:
        self._content_digest.cache_clear()
        remove(self._path(target_id))

    def digests(self, target: Target, paths: Iterable[str]) -> dict[str, str]:
        return {_from_root(path, target.spec.suite.root): self._content_digest(path) for path in paths}

    def why_unfit(self, target: Target, record: BuildRecord | None, label: str, arches: Iterable[str]) -> str:
        """Why what is in the build folder cannot stand for this target on this machine, if it cannot."""
        if record is None:
            return "has not been built"
        if record.label != label:
            return f"was built for {record.label}, and this run is on {label}"
        built_for = {each for arch in record.arches for each in processors_for(arch)}
        if built_for and (lacking := [arch for arch in arches if processor(arch) not in built_for]):
            return f"was built for {', '.join(record.arches)}, and this machine has {', '.join(lacking)}"
        if record.fingerprint != self.fingerprint(target):
            return (
                "was built by another hitrun" if target.spec is BUILT_IN else "has changed in its spec since the build"
            )
        if record.fingerprint_of_needs not in ("", self.fingerprint_of_needs(target)):
            return "is older than a target that it needs"
        if not record.knows_its_sources:
            return "read a file that changed during the build, or that the compiler did not name clearly"
        for path, built_from in record.sources.items():
            # Sources need not travel with the build, but those that are here must be the ones that were built.
            now = self._content_digest(_under_root(path, target.spec.suite.root))
            if now and now != built_from:
                return f"is older than its source {path}"
        present = (os.path.exists(os.path.join(self._build_dir, path)) for path in target.outputs)
        return "is missing from the build folder" if record.outcome.status == "built" and not all(present) else ""


def _from_root(path: str, root: str) -> str:
    """A `..` that follows a link must not be folded away, so a double slash sets it and the rest apart."""
    plain, goes_up, rest = path.partition("/../")
    name = os.path.relpath(plain, root)
    return f"{name}//../{rest}" if goes_up else name


def _under_root(name: str, root: str) -> str:
    plain, _, rest = name.partition("//")
    path = os.path.normpath(os.path.join(root, plain))
    return os.path.join(path, rest) if rest else path


def _content_digest(path: str) -> str:
    try:
        return hashlib.sha256(read_bytes(path)).hexdigest()[:16]
    except OSError:
        return ""
