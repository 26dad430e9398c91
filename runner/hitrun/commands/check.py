"""`hitrun check`: every fault of the specs, on both platforms."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from hitrun.build.steps import missing_inputs
from hitrun.build.templates import syntax_fault
from hitrun.commands.loading import Earlier, Specs
from hitrun.errors import EXIT_PASSED, SpecError
from hitrun.machine.backend import Backend
from hitrun.model.options import Options
from hitrun.plan import clashes
from hitrun.plan.selection import MOST_DEVICES, ids_under_each
from hitrun.platforms.catalogue import PLATFORMS
from hitrun.process import patterns
from hitrun.report.terminal import Terminal
from hitrun.spec.discovery import find_specs
from hitrun.spec.loader import Loaded
from hitrun.spec.models import Suite, Test
from hitrun.words import counted


def _ids_of(test: Test) -> list[str]:
    """Its own, and those that its cases have on the largest machine."""
    return [test.id, *map(str, ids_under_each(test, MOST_DEVICES) if test.body.each else ())]


def _file_faults(loaded: Loaded, build_dir: str) -> Iterator[str]:
    for target in loaded.targets:
        if target.skip:
            continue
        missing, template = missing_inputs(target, target.recipe, build_dir), target.recipe.template
        yield from missing
        if template and not missing and (fault := syntax_fault(template.path)):
            yield fault


def _clashes(loaded: Loaded) -> Iterator[str]:
    at_risk = clashes.tests_at_risk(loaded.tests, loaded.targets)
    places = [(case_id, test.location) for test in at_risk for case_id in _ids_of(test)]
    return clashes.faults([*((target.case_id, target.location) for target in loaded.targets), *places])


def _place(fault: str) -> list[Any]:
    found = re.match(r"(.*?):(\d+):(\d+): ", fault)
    return [found[1], int(found[2]), int(found[3])] if found else [fault, 0, 0]


def _idle_quarantines(suite: Suite, tests: Sequence[Test]) -> Iterator[str]:
    has_programs = any(test.body.lists_cases for test in tests)
    doubt = "; it may match a program's case, which only a run can tell" if has_programs else ""
    for entry in suite.quarantine:
        if "node=" in entry.match.name:  # Only a run on Slurm knows the nodes.
            continue
        if not any(patterns.is_found(entry.match.name, case_id) for test in tests for case_id in _ids_of(test)):
            yield f"{entry.match.place}: warning: the quarantine '{entry.match.name}' matches no test{doubt}"


def _warnings(specs: Specs) -> Iterator[str]:
    """A quarantine is held against its whole suite, whichever part of it is checked."""
    for root in specs.roots:
        loaders = [specs.loader(Backend(name)) for name in PLATFORMS]
        suite, _ = loaders[-1].suite(root)
        if suite.quarantine:
            files = [file for file in find_specs([root]) if file.root == root]
            yield from _idle_quarantines(suite, [test for each in loaders for test in each.load_leniently(files).tests])


def check(options: Options, terminal: Terminal) -> int:
    specs = Specs(options, Earlier())
    faults: list[str] = []
    ids: set[str] = set()
    for platform in PLATFORMS:
        loader = specs.loader(Backend(platform))
        loaded = loader.load_leniently(specs.files)
        faults += [*loader.faults, *_file_faults(loaded, loader.build_dir), *_clashes(loaded)]
        ids.update(test.id for test in loaded.tests)
    if faults:
        raise SpecError(sorted(faults, key=_place))
    summary = f"hitrun: {counted(len(specs.files), 'spec')} with {counted(len(ids), 'test')}, and no fault"
    terminal.say("\n".join([*_warnings(specs), summary]))
    return EXIT_PASSED
