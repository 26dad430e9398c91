"""The script from which CTest learns hitrun's tests."""

from __future__ import annotations

import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import structs

from hitrun.errors import UsageError
from hitrun.files import STATE_DIR, digest, read_text
from hitrun.integrations import command_lines
from hitrun.model.options import Options
from hitrun.plan.workload import Workload
from hitrun.spec.discovery import SpecFile
from hitrun.spec.models import ALL_GPUS, Test, with_needs

# hitrun keeps the time itself. CTest's limit would also count the wait for a device, and ends a test with SIGKILL.
_NO_TIMEOUT = str(7 * 24 * 3600)


def _quoted(text: str) -> str:
    fence = "=" * (1 + max(map(len, re.findall(r"=+", text)), default=0))
    return f"[{fence}[\n{text}]{fence}]" if text.startswith("\n") else f"[{fence}[{text}]{fence}]"


def _test(name: str, command: list[str], labels: Iterable[str] = (), **properties: str) -> str:
    # Each label is given by itself: in a list, a bracket or a backslash in one would join it to the next.
    pairs = [*properties.items(), *(("LABELS", label.replace(";", r"\;")) for label in labels)]
    settings = " ".join(f"{key} {_quoted(value)}" for key, value in pairs if value)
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


def parts_folder(out: str) -> str:
    return os.path.join(out, STATE_DIR, "ctest")


def _for_parts(options: Options, slots: list[int] | None) -> Options:
    execution = structs.replace(options.execution, slots_per_gpu=max([options.execution.slots_per_gpu, *(slots or ())]))
    build_dir = options.build.build_dir or os.path.join(options.output.out, "build")
    return structs.replace(options, execution=execution, build=structs.replace(options.build, build_dir=build_dir))


def script(options: Options, workload: Workload, resource_file: str, *, bare_names: bool) -> Iterator[str]:
    names = [test.name if bare_names else test.id for test in workload.tests]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"BARE_NAMES: more than one test is named '{twice[0]}'")
    slots = _slots_of_gpus(_resource_file(resource_file))
    options, out = _for_parts(options, slots), options.output.out
    fixture = f"hitrun-{digest(out)[:8]}"
    common = {"WORKING_DIRECTORY": os.getcwd(), "TIMEOUT": _NO_TIMEOUT}
    whole = ["--out", out, *(["--junit", options.output.junit] if options.output.junit else [])]
    whole += [*(["--no-build"] if options.build.no_build else []), *options.selection.paths]
    set_up = command_lines.for_part(options, "ctest", "--step", "set-up", *whole)
    yield _test(f"{fixture}.build", set_up, FIXTURES_SETUP=fixture, **common)
    merge = command_lines.for_part(options, "ctest", "--step", "merge", *whole)
    yield _test(f"{fixture}.report", merge, FIXTURES_CLEANUP=fixture, **common)
    for place, (name, test) in enumerate(zip(names, workload.tests, strict=True), start=1):
        path = SpecFile(test.spec.path, test.spec.suite.root).path_to_give
        only = command_lines.each("--only", workload.selection.ids_within(test) or [test.id])
        own_out = os.path.join(parts_folder(out), f"{place:07}")
        yield _test(
            name,
            command_lines.for_part(options, "run", "--no-build", *only, "--out", own_out, path),
            dict.fromkeys(test.body.tags),
            FIXTURES_REQUIRED=fixture,
            SKIP_RETURN_CODE="77",
            RESOURCE_GROUPS=_resource_groups(test, slots),
            RESOURCE_LOCK=";".join(f"hitrun-{digest(lock)}" for lock in test.body.lock),
            **common,
        )
