"""Loading specs for one platform: files and suites, targets and what they need, then tests."""

from __future__ import annotations

import graphlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import Struct

from hitrun.errors import SpecError, did_you_mean
from hitrun.spec import discovery, grammar, layers, shapes
from hitrun.spec.discovery import SpecFile
from hitrun.spec.expressions import Scope
from hitrun.spec.fixtures import read_fixture
from hitrun.spec.items import Reading, TestDraft, read_target
from hitrun.spec.matrix import MAX_CASES
from hitrun.spec.models import Fixture, Reference, Spec, Suite, Target, Test, with_needs
from hitrun.spec.shapes import Record
from hitrun.spec.tree import Node, OverBudgetError, read_tree

Entries = dict[str, Node]
_QUICK_TO_LOAD = 20_000


class Loaded(Struct):
    tests: list[Test]
    targets: list[Target]  # Of the specs asked for. Those of other specs are reached through `needs`.


class Trees:
    """Each file is parsed once, however many platforms it is loaded for. For just one, its tests need not be kept."""

    def __init__(self, *, keeps_tests: bool = True) -> None:
        self._keeps_tests = keeps_tests
        self._known: dict[str, tuple[Node | None, list[str]]] = {}

    def top_level(self, path: str, platform: str, record: Record, faults: list[str]) -> Entries:
        if path not in self._known:
            found: list[str] = []
            try:
                self._known[path] = (read_tree(path, found), found)
            except SpecError as error:
                self._known[path] = (None, error.faults)
        root, found = self._known[path]
        faults += found
        if root is None:
            if record is grammar.SPEC and not found:  # A failed save leaves such a file, and its tests would be lost.
                faults += Node(None, path, 1, 1).fault("this spec is empty; delete it, or write `tests: []`").faults
            return {}
        if not isinstance(root.value, dict):
            faults += shapes.mismatch(root, f"a mapping with keys such as {', '.join(list(record.keys)[-2:])}").faults
            return {}
        entries = {}
        for key, child in root.value.items():
            if key not in record.keys and not key.startswith("x-"):
                faults += child.key_fault(f"unknown key '{key}'{did_you_mean(key, record.keys)}").faults
            elif key in record.keys and not child.is_null:
                chosen = layers.for_platform(child, platform, faults, record.keys[key])
                if chosen:
                    entries[key] = chosen
        if "tests" in entries and not self._keeps_tests:
            del root.value["tests"]
        return entries

    def each_of(self, tests: list[Node]) -> Iterator[Node]:
        """Unless they are kept, each is freed once it has been read."""
        if self._keeps_tests:
            yield from tests
            return
        rest = tests[::-1]
        tests.clear()
        while rest:
            yield rest.pop()

    def fallback_sim(self, root: str) -> str:
        """The suite's own choice of simulated machine. Faults in its file are left for the load to report."""
        path = os.path.join(root, discovery.SUITE_FILE)
        node = self.top_level(path, "amd", grammar.SUITE, []).get("fallback_sim")
        if node is None or not isinstance(node.value, str):
            return ""
        return shapes.beside(node, node.value) if os.path.isfile(shapes.beside(node, node.value)) else node.value


class _File(Struct):
    spec: Spec
    names: dict[str, Any]
    entries: Entries
    defaults: Node | None
    targets: dict[str, Target | None]  # None for one with faults.
    left_out: tuple[str, ...] = ()
    fixtures: dict[str, Fixture | None] = {}  # None for one with faults.


def _add_writers_of_inputs(targets: Sequence[Target], build_dir: str) -> None:
    """Of one spec, since a selection decides which others are loaded, and what a target needs must not vary with it."""
    built_last = sorted(targets, key=lambda target: not target.skip)  # A skipped one may have the same output.
    by_path = {os.path.join(build_dir, output): target for target in built_last for output in target.outputs}
    for target in targets:
        for writer in filter(None, (by_path.get(each.path) for each in target.recipe.named_files)):
            if writer not in with_needs(target.needs) and target not in with_needs([writer]):
                target.needs += (writer,)


class Loader:
    def __init__(self, platform: str, build_dir: str, trees: Trees | None = None, fixture_root: str = "") -> None:
        self.platform = platform
        self.build_dir = build_dir
        self.trees = trees or Trees()
        self.faults: list[str] = []
        # How many cases a test with this `each` gives. It may ask the devices, so only large suites call it.
        self.cases_per_test: Callable[[str], int] = lambda _each: 1
        self._suites: dict[str, tuple[Suite, Entries]] = {}
        self._files: dict[str, _File] = {}
        self._reading = Reading(self.faults, fixture_root=fixture_root)

    def load(self, files: Sequence[SpecFile]) -> Loaded:
        loaded = self.load_leniently(files)
        if self.faults:
            raise SpecError(self.faults)
        return loaded

    def load_leniently(self, files: Sequence[SpecFile]) -> Loaded:
        """Whatever is sound. The rest is in `faults`."""
        try:
            return self._load(files)
        except OverBudgetError as error:
            self.faults.append(str(error))
            return Loaded([], [])

    def targets_of(self, file: SpecFile) -> list[Target]:
        """The sound targets of one spec, without reading its tests."""
        try:
            targets = self._open(file).targets
            self._link_targets()
        except OverBudgetError:
            return []
        return [target for target in targets.values() if target]

    def _load(self, files: Sequence[SpecFile]) -> Loaded:
        items = [item for file in map(self._open, files) for item in self._items(file)]
        tests: dict[str, Test] = {}
        for item in self._within_limits(items):
            for test in item.tests() if isinstance(item, TestDraft) else [item]:
                if (first := tests.setdefault(test.id, test)) is not test:
                    self.faults.append(f"{test.place}: duplicate id '{test.id}'; the first is at {first.location}")
                self._link_test(test, self._files[test.spec.path])
                self._link_fixtures(test, self._files[test.spec.path])
        self._link_targets()
        for order, test in enumerate(tests.values()):
            test.order = order
            if test.needs and not test.skip:
                test.skip = next((need.skip for need in test.needs if need.skip), "")
        return Loaded(
            list(tests.values()), [each for file in map(self._open, files) for each in file.targets.values() if each]
        )

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except SpecError as error:
            self.faults += error.faults

    def _names(self, folder: str) -> dict[str, Any]:
        return {"platform": self.platform, "spec_dir": folder, "build_dir": self.build_dir}

    def _read_top_level(self, path: str, record: Record) -> tuple[Entries, dict[str, Any]]:
        entries = self.trees.top_level(path, self.platform, record, self.faults)
        values = {}
        scope = Scope(self._names(os.path.dirname(path)), {}, self._reading.budget)
        for key, node in list(entries.items()):
            with self._noting_faults():
                if key in ("defaults", "build_defaults"):
                    del entries[key]
                    entries[key] = self._known_keys_only(node, grammar.TEST if key == "defaults" else grammar.TARGET)
                elif key not in ("build", "fixtures", "tests"):
                    values[key] = record.keys[key].shape.read(node, scope)
        return entries, values

    @staticmethod
    def _known_keys_only(defaults: Node, record: Record) -> Node:
        """Defaults are read with each item that they reach, but a misspelt key is a fault even if they reach none."""
        unknown = {key: child for key, child in shapes.entries_of(defaults).items() if key not in record.keys}
        if unknown:
            record.convert(defaults.holding(unknown), shapes.NO_NAMES)
        return defaults

    def suite(self, root: str) -> tuple[Suite, Entries]:
        if root not in self._suites:
            path = os.path.join(root, discovery.SUITE_FILE)
            entries, values = self._read_top_level(path, grammar.SUITE) if os.path.isfile(path) else ({}, {})
            self._suites[root] = (Suite(root, values.get("quarantine", ())), entries)
        return self._suites[root]

    def _file_defaults(self, key: str, of_suite: Entries, of_file: Entries) -> Node | None:
        if key in of_file:
            with self._noting_faults():
                return layers.merge(of_suite.get(key), of_file[key], grammar.SPEC.keys[key].shape)
        return of_suite.get(key)

    def _open(self, found: SpecFile) -> _File:
        if found.path in self._files:
            return self._files[found.path]
        suite, suite_entries = self.suite(found.root)
        entries, _ = self._read_top_level(found.path, grammar.SPEC)
        defaults = self._file_defaults("defaults", suite_entries, entries)
        build_defaults = self._file_defaults("build_defaults", suite_entries, entries)
        spec = Spec(found.name, found.path, suite)
        file = self._files[found.path] = _File(spec, self._names(os.path.dirname(found.path)), entries, defaults, {})
        if "build" in entries:
            file.left_out = entries["build"].left_out
            with self._noting_faults():
                for name, node in shapes.entries_of(entries["build"], "a mapping of names to targets").items():
                    file.targets[name] = None
                    with self._noting_faults():
                        merged = layers.merge(build_defaults, node, grammar.TARGET)
                        file.targets[name] = read_target(name, merged, spec, file.names, self._reading)
        if "fixtures" in entries:
            self._read_fixtures(entries["fixtures"], file)
        return file

    def _read_fixtures(self, fixtures: Node, file: _File) -> None:
        reading = self._reading
        with self._noting_faults():
            for name, node in shapes.entries_of(fixtures, "a mapping of names to fixtures").items():
                file.fixtures[name] = None
                with self._noting_faults():
                    fixture = read_fixture(name, node, file.spec, file.names, reading.fixture_root, reading.budget)
                    for step in fixture.steps.values():
                        self._link_test(step, file)
                    file.fixtures[name] = fixture

    def _items(self, file: _File) -> Iterator[Test | TestDraft]:
        """A matrix has to wait until the run's cases are counted. Any other test lets go of its YAML at once."""
        tests = file.entries.pop("tests", None)
        if tests and not isinstance(tests.value, list):
            self.faults += shapes.mismatch(tests, "a list of tests, each starting with '- name:'").faults
        elif tests:
            for node in self.trees.each_of(tests.value):
                try:
                    merged = layers.merge(file.defaults, node, grammar.TEST)
                    draft = TestDraft(merged, file.spec, file.names, self._reading)
                except SpecError as error:
                    self.faults += error.faults
                else:
                    yield from [draft] if len(draft.matrix) > 1 else draft.tests()

    def _within_limits(self, items: list[Test | TestDraft]) -> list[Test | TestDraft]:
        """The items, or none if expanding them would be past a limit."""
        rows = [len(item.matrix) if isinstance(item, TestDraft) else 1 for item in items]
        is_large = _QUICK_TO_LOAD < sum(rows) <= MAX_CASES
        total = 0
        for item, count in zip(items, rows, strict=True):
            each = item.each if isinstance(item, TestDraft) else item.body.each
            total += count * (self.cases_per_test(each) if is_large else 1)
            if total > MAX_CASES:
                self.faults.append(f"{item.place}: with this matrix the run is past the limit of 1 million cases")
                return []
        for item, count in zip(items, rows, strict=True):
            if isinstance(item, TestDraft):  # Its first row was paid for when it was read.
                self._reading.budget.spend(item.size * (count - 1), item.node)
        return items

    def _other_spec(self, reference: Reference, file: _File) -> tuple[_File, str]:
        """For `SPEC::NAME`."""
        spec_name, _, name = reference.name.rpartition("::")
        found = discovery.spec_named(file.spec.suite.root, spec_name)
        if found is None:
            raise SpecError([f"{reference.place}: no spec '{spec_name}' in the suite"])
        return self._open(found), name

    def _link_fixtures(self, test: Test, own_file: _File) -> None:
        """The test needs the targets of its fixtures too, so that it reports their failed builds."""
        for reference in test.body.fixtures:
            with self._noting_faults():
                file, name = (
                    self._other_spec(reference, own_file) if "::" in reference.name else (own_file, reference.name)
                )
                if name not in file.fixtures:
                    raise SpecError([f"{reference.place}: unknown fixture '{name}'{did_you_mean(name, file.fixtures)}"])
                if (fixture := file.fixtures[name]) and fixture not in test.fixtures:
                    test.fixtures += (fixture,)
                    test.needs += tuple(need for step in fixture.steps.values() for need in step.needs)

    def _find_target(self, reference: Reference, file: _File, *, required: bool) -> Target | None:
        name = reference.name
        if name not in file.targets and "::" in name:
            file, name = self._other_spec(reference, file)
            required = True
        if name in file.left_out:
            skip = f"nothing to build on {self.platform}"
            return Target(f"{file.spec.name}::{name}", name, file.spec, "", grammar.TARGET.make(), (), skip)
        if required and name not in file.targets:
            raise SpecError([f"{reference.place}: unknown target '{name}'{did_you_mean(name, file.targets)}"])
        return file.targets.get(name)

    def _find_needs(self, references: Sequence[Reference], file: _File) -> tuple[Target, ...]:
        needs = []
        for reference in references:
            with self._noting_faults():
                needs.append(self._find_target(reference, file, required=True))
        return tuple(need for need in needs if need)

    def _link_test(self, test: Test, file: _File) -> None:
        run = test.body.run
        if run and (file.targets or file.left_out or "::" in run.words[0]):
            with self._noting_faults():
                test.program = self._find_target(Reference(run.words[0], run.place), file, required=False)
                if test.program and test.program.recipe.kind != "executable":
                    raise SpecError([f"{run.place}: target '{run.words[0]}' is not an executable"])
        if test.program or test.body.needs:
            test.needs = (*filter(None, [test.program]), *self._find_needs(test.body.needs, file))

    def _link_targets(self) -> None:
        linked: dict[Target, None] = {}
        # Following `needs` may open more files.
        while pending := [
            (file, target)
            for file in self._files.values()
            for target in file.targets.values()
            if target and target not in linked
        ]:
            for file, target in pending:
                target.needs = self._find_needs(target.recipe.needs, file)
                linked[target] = None
        self._refuse_cycles(list(linked))
        for file in self._files.values():
            _add_writers_of_inputs([target for target in file.targets.values() if target], self.build_dir)
        for target in with_needs(list(linked)):
            target.skip = target.skip or next((need.skip for need in target.needs if need.skip), "")
        self._refuse_clashes(list(linked))

    def _refuse_cycles(self, targets: list[Target]) -> None:
        try:
            graphlib.TopologicalSorter({target: target.needs for target in targets}).prepare()
        except graphlib.CycleError as error:
            cycle: list[Target] = error.args[1]
            names = " -> ".join(target.id for target in reversed(cycle))
            self.faults.append(f"{cycle[0].recipe.needs[0].place}: targets need each other: {names}")
            for target in targets:
                target.needs = ()

    def _refuse_clashes(self, targets: list[Target]) -> None:
        owners: dict[tuple[str, str], Target] = {}
        for target in targets:
            outputs = [] if target.skip else [("output", output) for output in target.outputs]
            for what, name in (("target id", target.id), *outputs):
                if (first := owners.setdefault((what, name), target)) is not target:
                    self.faults.append(f"{target.location}:1: duplicate {what} '{name}'; see also {first.location}")
                    break
