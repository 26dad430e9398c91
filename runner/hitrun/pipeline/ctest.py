"""hitrun's side of `hitrun_discover_tests`: the script that CTest reads, and the fixture around the tests."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections import Counter
from collections.abc import Iterator

import msgspec

from hitrun.errors import EXIT_FAILED, EXIT_PASSED, MachineError, UsageError
from hitrun.files import STATE_DIR, digest, read_text, remove_tree, write_atomically
from hitrun.pipeline import building, merge, survey, work
from hitrun.pipeline.bench import Bench, choose_machine
from hitrun.pipeline.options import Options
from hitrun.pipeline.output import OutputFolder
from hitrun.process.supervisor import Supervisor
from hitrun.report.journal import make_report
from hitrun.report.stored import RESULTS
from hitrun.report.terminal import Terminal
from hitrun.results.model import RunInfo
from hitrun.spec.discovery import SpecFile
from hitrun.spec.loader import Trees
from hitrun.spec.models import ALL_GPUS, Test, with_needs

# hitrun keeps the time itself. CTest's limit would also count the wait for a device, and ends a test with SIGKILL.
_NO_TIMEOUT = str(7 * 24 * 3600)


def _quoted(text: str) -> str:
    fence = "=" * (1 + max(map(len, re.findall(r"=+", text)), default=0))
    return f"[{fence}[\n{text}]{fence}]" if text.startswith("\n") else f"[{fence}[{text}]{fence}]"


def _test(name: str, command: list[str], **properties: str) -> str:
    settings = " ".join(f"{key} {_quoted(value)}" for key, value in properties.items() if value)
    words = " ".join(map(_quoted, [name, *command]))
    return f"add_test({words})\nset_tests_properties({_quoted(name)} PROPERTIES {settings})\n"


def _resource_file(from_cmake: str) -> str:
    """CTest does not tell its scripts which file it was given, so this looks at its command line."""
    import psutil

    with contextlib.suppress(psutil.Error):
        words = psutil.Process(os.getppid()).cmdline()
        for word, following in zip(words, [*words[1:], ""], strict=False):
            if word.startswith("--resource-spec-file"):
                path = word.partition("=")[2] or following
                candidates = (os.path.join(folder, path) for folder in (os.environ.get("PWD", ""), os.getcwd()))
                return next(filter(os.path.isfile, candidates), from_cmake)
    return from_cmake


def _slots_of_gpus(resource_file: str) -> list[int] | None:
    """None if there is no resource file to be had. CTest itself reports a faulty one."""
    try:
        return [
            int(gpu.get("slots", 1))
            for gpu in msgspec.json.decode(read_text(resource_file))["local"][0].get("gpus", ())
        ]
    except (OSError, msgspec.MsgspecError, LookupError, TypeError, ValueError, AttributeError):
        return None


def _resource_groups(test: Test, slots: list[int] | None) -> str:
    body = test.body
    wanted = 1 if body.gpus is None else body.gpus
    if test.skip or slots == [] or (body.run and wanted == 0):
        return ""
    required = [body.requires, *(target.recipe.requires for target in with_needs(test.needs))]
    is_choosy = any(each.arch or each.attributes or each.properties for each in required)
    if not body.run or body.each or body.mask is not None or wanted == ALL_GPUS or is_choosy or test.uses_device_count:
        count = len(slots or ())
    else:
        # With more than there are, CTest would fail the test, where hitrun skips it.
        count = min(max(wanted, *(each.devices for each in required)), len(slots) if slots else 1 << 30)
    # CTest may give two groups one GPU, unless each takes more than half of its slots.
    return f"{count},gpus:{min(slots) if slots and count > 1 else 1}" if count else ""


def _script(options: Options, bare_names: bool, resource_file: str) -> Iterator[str]:
    with contextlib.suppress(MachineError):
        choice = choose_machine(options, building.fallbacks(work.spec_files(options.paths), Trees(), options))
        options.platform, options.sim = choice.platform, choice.machine.name if choice.machine else ""
    tests, _ = survey.selected_tests(options)
    names = [test.name if bare_names else test.id for test in tests]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"BARE_NAMES: more than one test is named '{twice[0]}'")
    slots = _slots_of_gpus(_resource_file(resource_file))
    options.slots_per_gpu = max([options.slots_per_gpu, *(slots or ())])
    options.build_dir = options.build_dir or os.path.join(options.out, "build")
    fixture = f"hitrun-{digest(options.out)[:8]}"
    common = {"WORKING_DIRECTORY": os.getcwd(), "TIMEOUT": _NO_TIMEOUT}
    whole = ["--out", options.out, *(["--junit", options.junit] if options.junit else []), *options.paths]
    set_up = options.command_for_part("ctest", "--step", "set-up", *["--no-build"] * options.no_build, *whole)
    yield _test(f"{fixture}.build", set_up, FIXTURES_SETUP=fixture, **common)
    yield _test(
        f"{fixture}.report",
        options.command_for_part("ctest", "--step", "merge", *whole),
        FIXTURES_CLEANUP=fixture,
        **common,
    )
    for place, (name, test) in enumerate(zip(names, tests, strict=True), start=1):
        path = SpecFile(test.spec.path, test.spec.suite.root).path_to_give
        out = os.path.join(_parts_folder(options), f"{place:07}")
        yield _test(
            name,
            options.command_for_part("run", "--no-build", "--only", test.id, "--out", out, path),
            FIXTURES_REQUIRED=fixture,
            SKIP_RETURN_CODE="77",
            LABELS=";".join(tag.replace(";", r"\;") for tag in dict.fromkeys(test.body.tags)),
            RESOURCE_GROUPS=_resource_groups(test, slots),
            RESOURCE_LOCK=";".join(f"hitrun-{digest(lock)}" for lock in test.body.lock),
            **common,
        )


def _parts_folder(options: Options) -> str:
    return os.path.join(options.out, STATE_DIR, "ctest")


def discover(options: Options, script: str, *, bare_names: bool, resource_file: str) -> int:
    try:
        write_atomically(script, "".join(_script(options, bare_names, resource_file)))
    except Exception:
        OutputFolder(options.out, options.junit).remove_reports()
        raise
    return EXIT_PASSED


def set_up(options: Options, terminal: Terminal) -> int:
    """Build once for all tests. A build that fails costs only its own tests, which report it."""
    with OutputFolder(options.out, options.junit) as output, Supervisor() as supervisor:
        output.clear()
        remove_tree(_parts_folder(options))
        _, choice, chosen = building.prepare(options, output, terminal)
        with Bench(choice, options, supervisor, terminal) as bench:
            bench.take_inventory()
            building.build_everything(chosen, bench)
            needed = work.needed_by(chosen.tests)
            broken = building.failures_of([each for each in chosen.loose_targets if each not in needed], bench)
    report = make_report(RunInfo(choice.platform, choice.simulated, started=time.time()), broken)
    write_atomically(os.path.join(_parts_folder(options), "builds", RESULTS), msgspec.json.encode(report))
    return EXIT_PASSED


def merge_parts(options: Options, terminal: Terminal) -> int:
    """It fails only for what none of CTest's tests has failed for."""
    root = _parts_folder(options)
    folders = sorted({"builds", *(os.listdir(root) if os.path.isdir(root) else ())})
    report = merge.merge(
        [os.path.join(root, name) for name in folders], options.out, options.junit, terminal, in_given_order=True
    )
    unreported = any(case.fails and (case.spec == "hitrun" or case.name.startswith("build:")) for case in report.cases)
    return EXIT_FAILED if unreported else EXIT_PASSED
