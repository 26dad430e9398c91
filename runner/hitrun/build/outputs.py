"""Which target wrote each output in a build folder, and which outputs are not known to be fresh.

This looks at every output that any run has left, also those of specs that this run has not loaded.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec import Struct

from hitrun.build.folder import BuildFolder
from hitrun.build.ledger import Ledger, state_of
from hitrun.build.manifest import Manifest
from hitrun.build.toolchain import Toolchain
from hitrun.files import STATE_DIR, digest, read_state, remove, remove_tree, slug, write_atomically
from hitrun.spec.discovery import SUITE_FILE, SpecFile, spec_named
from hitrun.spec.loader import Loader
from hitrun.spec.models import Target, with_needs
from hitrun.version import __version__


class _Writer(Struct, frozen=True):
    target: str  # Its id.
    spec: str
    root: bytes  # A path need not be UTF-8.


class _Fingerprints(Struct, frozen=True):
    """What a spec says to build, good for as long as its files keep their stamp."""

    stamp: str
    by_target: dict[str, str]


class Outputs:
    """Good for one turn under the build folder's lock."""

    def __init__(self, folder: BuildFolder, tools: Toolchain, manifest: Manifest) -> None:
        self._folder = folder
        self._tools = tools
        self._manifest = manifest
        self._path = self._absolute(STATE_DIR, "outputs.json")
        self._writers = read_state(self._path, dict[str, _Writer]) or {}
        self._targets: dict[tuple[str, str], dict[str, Target]] = {}
        self._fingerprints: dict[tuple[str, str], dict[str, str]] = {}

    def _absolute(self, *parts: str) -> str:
        return os.path.join(self._folder.path, *parts)

    def _aside(self, output: str) -> str:
        return self._absolute(STATE_DIR, "aside", slug(output))

    def _save(self, writers: dict[str, _Writer]) -> None:
        if writers != self._writers:
            self._writers = writers
            write_atomically(self._path, msgspec.json.encode(writers))

    def claim(self, targets: Iterable[Target]) -> None:
        """Before they are built. A target of another suite that wrote one of the same outputs loses its record."""
        writers = dict(self._writers)
        for target in targets:
            for output in target.outputs:
                if output in writers and writers[output].target != target.id:
                    self._manifest.drop(writers[output].target)
                writers[output] = _Writer(target.id, target.spec.name, os.fsencode(target.spec.suite.root))
        self._save(writers)

    def put_back(self, outputs: Iterable[str]) -> None:
        """Return the folders that were set aside, to the commands that are about to bring them up to date."""
        for output in outputs:
            if os.path.isdir(aside := self._aside(output)) and not os.path.lexists(self._absolute(output)):
                os.renames(aside, self._absolute(output))

    def undeclared_use(self, target: Target, paths: Iterable[str]) -> str:
        """The fault of a target that read one of these paths without needing the target of its suite that writes it."""
        needed = {each.id for each in with_needs([target])}
        inside = self._absolute("")
        for path in paths:
            output = os.path.normpath(self._absolute(path)).removeprefix(inside)
            while output and not os.path.isabs(output) and output not in self._writers:  # An output may be a folder.
                output = os.path.dirname(output)
            writer = self._writers.get(output)
            if writer and writer.target not in needed and _root_among([target.spec.suite.root], writer):
                return f"{target.id} uses {output}, which {writer.target} writes; add that target to its `needs`"
        return ""

    def remove_old(self, roots: Sequence[str] = ()) -> dict[str, str]:
        """Remove each output that is not known to be fresh. Gives those that stay because another run is using them.

        What another checkout of the suites at `roots` has built is not fresh for them.
        """
        ledger = Ledger(self._folder.path)
        while True:  # What was made from a removed output is found in the next round.
            old = [output for output in self._writers if not self._is_fresh(output, ledger, roots)]
            in_use = self._folder.in_use(old)
            removed = set(old) - in_use.keys()
            if not removed:
                return in_use
            kept = {output: writer for output, writer in self._writers.items() if output not in removed}
            for output in removed:
                self._remove(output, kept)
            self._save(kept)
            ledger.files_changed()

    def _remove(self, output: str, kept: Iterable[str]) -> None:
        """A folder may hold hours of another build system's work, so it is only set aside."""
        path = self._absolute(output)
        if os.path.islink(path) or os.path.isfile(path):
            remove(path)
        elif os.path.isdir(path) and not any(other.startswith(f"{output}/") for other in kept):
            remove_tree(self._aside(output))
            os.makedirs(os.path.dirname(self._aside(output)), exist_ok=True)
            os.rename(path, self._aside(output))

    def _is_fresh(self, output: str, ledger: Ledger, roots: Sequence[str]) -> bool:
        writer = self._writers[output]
        record, root = self._manifest.get(writer.target), os.fsdecode(writer.root)
        return (
            record is not None
            and record.outcome.status != "failed"
            and record.label == self._folder.label
            and record.toolchain == self._tools.stamp_of(record.programs)
            and output in record.outputs
            and all(map(ledger.is_unchanged, record.steps))
            and _root_among(roots, writer) in (root, None)
            and record.fingerprint == self._fingerprints_in(root, writer.spec).get(writer.target)
        )

    def _load(self, file: SpecFile) -> tuple[dict[str, Target], bool]:
        """By id, the spec's targets that are not skipped; and whether that depends on no other spec's state."""
        loader = Loader(self._tools.platform.name, self._folder.path)
        targets = loader.targets_of(file)
        is_settled = not loader.faults and not any(need.skip for target in targets for need in target.needs)
        return {target.id: target for target in targets if not target.skip}, is_settled

    def _fingerprints_in(self, root: str, spec: str) -> dict[str, str]:
        if (root, spec) not in self._fingerprints:
            file = spec_named(root, spec)
            self._fingerprints[root, spec] = self._read_fingerprints(file) if file else {}
        return self._fingerprints[root, spec]

    def _read_fingerprints(self, file: SpecFile) -> dict[str, str]:
        """Remembered in the build folder, so that a run of one test does not load every spec."""
        path = self._absolute(STATE_DIR, "specs", f"{digest(file.path, file.root)}.json")
        states = map(state_of, (file.path, os.path.join(file.root, SUITE_FILE)))
        stamp = digest(__version__, self._folder.path, self._folder.label, *states)
        known = read_state(path, _Fingerprints)
        if known and known.stamp == stamp:
            return known.by_target
        targets, is_settled = self._load(file)
        by_target = {target_id: self._manifest.fingerprint(target) for target_id, target in targets.items()}
        if is_settled:
            write_atomically(path, msgspec.json.encode(_Fingerprints(stamp, by_target)))
        return by_target

    def unfit(self, roots: Sequence[str]) -> Iterator[tuple[str, str]]:
        """For `--no-build`, which removes nothing: each target of these suites that has left an old output, and why."""
        for output, writer in self._writers.items():
            if not (root := _root_among(roots, writer)) or not os.path.exists(self._absolute(output)):
                continue
            if (root, writer.spec) not in self._targets:
                file = spec_named(root, writer.spec)
                self._targets[root, writer.spec] = self._load(file)[0] if file else {}
            target = self._targets[root, writer.spec].get(writer.target)
            if not target or output not in target.outputs:
                yield writer.target, f"has left {output}, which its spec no longer builds"
            elif reason := self._manifest.why_unfit(target, self._manifest.get(target.id), self._folder.label, ()):
                yield writer.target, reason


def _root_among(roots: Sequence[str], writer: _Writer) -> str | None:
    """The suite that the writer belongs to, although it may have been built in another checkout."""
    if (own := os.fsdecode(writer.root)) in roots:
        return own
    return next((root for root in roots if spec_named(root, writer.spec)), None)
