"""Catch2: listing a program's cases, and choosing some."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence, Set
from pathlib import Path

from hitrun.frameworks.base import (
    Ask,
    Choice,
    Console,
    Framework,
    ListingError,
    Named,
    NoCasesError,
    Program,
    numbered,
    without,
)
from hitrun.frameworks.catch2 import amd_suite
from hitrun.frameworks.catch2.arguments import Arguments, has_only_options, report_files, reporters, sort_arguments
from hitrun.frameworks.catch2.choosing import Catalogue, ListedAddress, filter_lines
from hitrun.frameworks.catch2.console import SKIP_CODE, Catch2Console, names_a_case
from hitrun.frameworks.catch2.following import ConsoleFollower, XmlFollower
from hitrun.frameworks.catch2.listing import Entry, Patterns, entries
from hitrun.plan.cases import Address, InnerCase

# Under Bazel, version 3 takes shards, another reporter and a filter from variables.
_BAZEL_OUTPUT = ("XML_OUTPUT_FILE", "TEST_TOTAL_SHARDS", "TEST_SHARD_INDEX", "TEST_SHARD_STATUS_FILE")
_BAZEL = (*_BAZEL_OUTPUT, "TESTBRIDGE_TEST_ONLY", "BAZEL_TEST")
# Catch2 repeats its whole filter in one tag.
_LONGEST_FILTER = 32 << 10


def _free_name(entry: Entry, taken: Set[str]) -> str:
    """Version 3 allows one name under different tags, or in different fixtures."""
    name = os.fsencode(entry.title).decode(errors="replace")
    if name in taken and entry.tags:
        name += " " + "".join(f"[{tag}]" for tag in entry.tags)
    return numbered(name, taken)


def _takes_bare_name(case: Address, own: Arguments) -> bool:
    return case.bare and not own.options and not re.search(r'^-|^exclude:|[\\,\[\]"~*]', case.title)


class Catch2(Framework):
    name = "catch2"
    file_marks = (b"--libidentify", b"libCatch2")
    skip_code = SKIP_CODE
    failure_codes = (1, 42)  # Older versions count the failed assertions, and stop at the first.
    totals = re.compile(r"assertions|test.cases?|tests.passed|PASSED")
    loses_output_in_crash = True
    has_exact_names = False
    chooses_by_prefix = True

    async def list_cases(self, program: Program, ask: Ask, folder: str) -> list[InnerCase]:
        if files := report_files(program):
            raise ListingError(
                f"its command asks Catch2 to write the report {files[0]}, which cannot be done when the cases run one "
                "by one. Remove that option and use hitrun's junit.xml, or remove `framework: catch2`"
            )
        arguments, plain = sort_arguments(program), without(program.environment, _BAZEL)
        answer = await ask([*arguments.for_listing(), "--libidentify", "*"], plain | amd_suite.LOGGING)
        identity = answer.stdout.decode(errors="replace")
        if not (found := re.search(r"^framework: +Catch.*\nversion: +(\d+)", identity, re.MULTILINE)):
            raise ListingError("it does not answer as a Catch2 program does")
        version = int(found[1])
        environment = without(program.environment, _BAZEL_OUTPUT)
        listed = await entries(version, ask, arguments.for_listing(), environment, f"{folder}/listed.xml")
        if not listed:
            filtered = arguments.has_filter or "TESTBRIDGE_TEST_ONLY" in environment
            raise NoCasesError(
                filtered=filtered, is_allowed=filtered and "--allow-running-no-tests" in arguments.options
            )
        # A name may also match a case that is hidden, or that the filter leaves out.
        every_case = await entries(version, ask, [*arguments.for_listing(), ",*"], plain, f"{folder}/all.xml")
        patterns, catalogue = Patterns(every_case), Catalogue(every_case)
        disabled = amd_suite.disabled_cases(identity, [entry.title for entry in listed])
        bare = version == 2 and amd_suite.hides_its_list(program.path, identity)
        cases: dict[str, InnerCase] = {}
        for place, entry in enumerate(listed):
            name = _free_name(entry, cases.keys())
            pattern, has_twin = patterns.of(entry)
            address = ListedAddress(
                entry.title, pattern, place, entry.line, version, has_twin, bare, catalogue=catalogue
            )
            cases[name] = InnerCase(name, disabled.get(entry.title, ""), entry.tags, has_twin or bare, address)
        return list(cases.values())

    def choose(
        self, program: Program, cases: Sequence[InnerCase], folder: str, *, stop_at_failure: bool = False
    ) -> Choice:
        order = sorted(cases, key=lambda case: case.address.place)
        first, own = order[0].address, sort_arguments(program)
        environment = without(program.environment, _BAZEL)
        if _takes_bare_name(first, own):
            follower = ConsoleFollower(order[0], "", has_durations=False)
            return Choice([*own.launcher, first.title], environment, order, follower)
        arguments = own.for_choosing()
        if len(order) == 1:
            arguments.append(first.pattern)
        else:
            lines = (line for line, _ in filter_lines([case.address for case in order]))
            Path(folder, "cases").write_bytes(os.fsencode("\n".join(lines)))
            arguments += ["--input-file", f"{folder}/cases"]
        if len(order) > 1 or first.has_twin:
            arguments += ["--order", "decl", "--reporter", "xml"]
            if stop_at_failure and len(order) > 1 and not {"-a", "--abort"} & set(arguments):
                arguments.append("--abort")
            return Choice(arguments, environment, order, XmlFollower(order))
        # The XML reporter keeps std::cout and std::cerr back until a case ends, and loses them if it never does.
        arguments += ["--reporter", "console", "--durations", "yes"]
        unwrapped = f"{folder}/compact.txt"
        if first.version == 2:
            arguments += ["--use-colour", "no"]
        else:
            arguments += ["--colour-mode", "none", f"--reporter=compact::out={unwrapped}"]
        return Choice(arguments, environment, order, ConsoleFollower(order[0], unwrapped))

    def arguments_for(self, program: Program, case: InnerCase) -> list[str]:
        address, own = case.address, sort_arguments(program)
        if _takes_bare_name(address, own):
            return [*own.launcher, address.title]
        return [*own.for_choosing(), address.pattern]

    def at_once(self, cases: Sequence[Address]) -> Set[Address]:
        taken: set[Address] = set()
        room = _LONGEST_FILTER
        for line, own in filter_lines(cases):
            room -= len(line) + line.count('"') * len("&quot;")
            if room < 0 and taken:
                break
            taken.update(own)
        return taken

    def is_for_one_case(self, command: Sequence[str], test_name: str) -> bool:
        return names_a_case(command) and has_only_options(command[2:])

    def console(self, command: Sequence[str]) -> Console:
        return Catch2Console(command)

    def named_by(self, command: Sequence[str], variables: Set[str]) -> Named | None:
        if not (names_a_case(command) and has_only_options(command[2:])):
            return None
        if any(each.path for each in reporters(command[2:])):  # A batch would not write that report.
            return None
        return Named((command[0], *command[2:]), re.sub(r"\\(.)", r"\1", command[1]))
