"""The script from which CTest learns hitrun's tests, and what a running CTest shows of itself."""

from __future__ import annotations

import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import psutil
from msgspec import structs

from hitrun.errors import EXIT_ALL_SKIPPED, UsageError
from hitrun.files import STATE_DIR, digest
from hitrun.integrations import command_lines
from hitrun.integrations.ctest_resources import needs_gpus, resource_groups
from hitrun.machine.probe import NO_GPUS_VARIABLE
from hitrun.model.options import Options
from hitrun.plan.workload import Workload
from hitrun.spec.discovery import SpecFile
from hitrun.spec.models import Test

# Differs each time that CTest starts, so that the report can tell this run's parts from an earlier one's.
RUN_VARIABLE = "HITRUN_CTEST_RUN"
# hitrun keeps the time itself. CTest's limit would also count the wait for a device, and ends a test with SIGKILL.
_NO_TIMEOUT = str(7 * 24 * 3600)


def _quoted(text: str) -> str:
    longest = max(map(len, re.findall(r"=+", text)), default=0)
    fence = "=" * (longest + 1)
    if text.startswith("\n"):
        text = f"\n{text}"  # CMake drops the first one.
    return f"[{fence}[{text}]{fence}]"


def _test(name: str, command: list[str], labels: Iterable[str] = (), **properties: str) -> str:
    properties |= {"WORKING_DIRECTORY": os.getcwd(), "TIMEOUT": _NO_TIMEOUT}
    # Each label is given by itself: in a list, a bracket or a backslash in one would join it to the next.
    pairs = [*properties.items(), *(("LABELS", label.replace(";", r"\;")) for label in labels)]
    settings = " ".join(f"{key} {_quoted(value)}" for key, value in pairs if value)
    words = " ".join(map(_quoted, [name, *command]))
    return f"add_test({words})\nset_tests_properties({_quoted(name)} PROPERTIES {settings})\n"


def parts_folder(out: str) -> str:
    return os.path.join(out, STATE_DIR, "ctest")


def part_name(place: int, test_id: str) -> str:
    """The folder of one test. The names sort as the tests do, and their ends tell whose they are."""
    return f"{place:07}-{digest(test_id)}"


def name_in_ctest(test: Test, *, bare_names: bool) -> str:
    return test.name if bare_names else test.id


def open_log(runner: psutil.Process) -> str:
    """The log that CTest writes while it runs tests; empty for any other process. Its name differs by version."""
    with contextlib.suppress(psutil.Error):
        for file in runner.open_files():
            if "/Testing/Temporary/LastTest" in file.path:
                return f"/proc/{runner.pid}/fd/{file.fd}"
    return ""


def tried_tests(runner: psutil.Process) -> set[str]:
    """The names of the tests that CTest is done with. Only its log has those that it could not start."""
    if not (path := open_log(runner)):
        return set()
    with open(path, encoding="utf-8", errors="replace", newline="\n") as log:
        return {found[1] for line in log if (found := re.match(r"\d+/\d+ Testing: (.*)", line))}


def holder_socket(out: str, run: str) -> str:
    """Where the tests of one CTest run ask for their fixtures, whose folders lie beside it."""
    return os.path.abspath(os.path.join(out, STATE_DIR, "fixtures", f"{run}.socket"))


def _fixture(options: Options) -> str:
    return f"hitrun-{digest(options.output.out)[:8]}"


def _for_parts(options: Options, slots: Sequence[int]) -> Options:
    execution = structs.replace(
        options.execution, slots_per_gpu=max([options.execution.slots_per_gpu, *(each for each in slots if each > 1)])
    )
    build_dir = options.build.build_dir or os.path.join(options.output.out, "build")
    return structs.replace(options, execution=execution, build=structs.replace(options.build, build_dir=build_dir))


def script(options: Options, workload: Workload, slots: Sequence[int], *, bare_names: bool) -> Iterator[str]:
    """`slots` are those of each GPU in the resource file."""
    names = [name_in_ctest(test, bare_names=bare_names) for test in workload.tests]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"BARE_NAMES: more than one test is named '{twice[0]}'")
    options, fixture = _for_parts(options, slots), _fixture(options)
    no_gpus = f"{NO_GPUS_VARIABLE}=1"
    run = os.urandom(8).hex()
    for_steps = f"{no_gpus};{RUN_VARIABLE}={run}"
    set_up = command_lines.for_step(options, "ctest", "--step", "set-up", *(["--bare-names"] if bare_names else []))
    yield _test(f"{fixture}.build", set_up, FIXTURES_SETUP=fixture, ENVIRONMENT=for_steps)
    merge = command_lines.for_step(options, "ctest", "--step", "merge")
    yield _test(f"{fixture}.report", merge, FIXTURES_CLEANUP=fixture, ENVIRONMENT=for_steps)
    for place, (name, test) in enumerate(zip(names, workload.tests, strict=True), start=1):
        command = command_lines.for_part(
            options,
            "run",
            paths=(SpecFile(test.spec.path, test.spec.suite.root).path_to_give,),
            only=tuple(workload.selection.ids_within(test) or [test.id]),
            last_failed=False,  # The ids above are those of the failures.
            failed_in=options.output.out if options.selection.last_failed else "",
            holder=holder_socket(options.output.out, run) if test.fixtures else "",
            out=os.path.join(parts_folder(options.output.out), part_name(place, test.id)),
        )
        yield _test(
            name,
            command,
            dict.fromkeys(test.body.tags),
            FIXTURES_REQUIRED=fixture,
            SKIP_RETURN_CODE=str(EXIT_ALL_SKIPPED),
            RESOURCE_GROUPS=resource_groups(test, slots),
            RESOURCE_LOCK=";".join(f"hitrun-{digest(lock)}" for lock in test.body.lock),
            ENVIRONMENT="" if needs_gpus(test) else no_gpus,
        )
