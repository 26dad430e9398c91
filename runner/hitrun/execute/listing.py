"""Turning a Catch2 or GoogleTest program's case into one case for each of its own."""

from __future__ import annotations

import contextlib
import os

import msgspec

from hitrun.devices.probe import describe_exit
from hitrun.execute import frameworks
from hitrun.execute.frameworks import ListingError
from hitrun.execute.judge import load_failure
from hitrun.execute.launch import LaunchError
from hitrun.execute.performer import Performer
from hitrun.files import STATE_DIR, digest, read_state, stamp, write_atomically
from hitrun.plan.cases import Case
from hitrun.process.supervisor import Output
from hitrun.spec.models import with_needs


def cases_of_program(case: Case, performer: Performer, build_dir: str) -> list[Case]:
    framework = case.body.framework
    try:
        names = _names(case, performer, build_dir)
    except (ListingError, LaunchError) as error:
        case.error, _, case.detail = str(error).partition("\n")
        return [case]
    return [
        msgspec.structs.replace(
            case,
            suffix=f"{case.suffix}[case={name}]",
            arguments=frameworks.choosing(framework, name),
            skip="disabled in its source" if frameworks.is_disabled(framework, name) else "",
        )
        for name in names
    ]


def _names(case: Case, performer: Performer, build_dir: str) -> list[str]:
    body = case.body
    environment, own = performer.environments.make(body, case.test.needs, performer.visibility(case, None))
    command = performer.commands.program(case, environment)
    # A script or an interpreter may be the program, with the binary among its arguments.
    files = [*command, *(f"{build_dir}/{path}" for need in with_needs(case.test.needs) for path in need.outputs)]
    devices = [device.identity for device in performer.inventory.devices]
    chosen = sorted(item for item in environment.items() if item[0] in own or item[0].startswith("GTEST_"))
    state = digest(body.framework, *(stamp(path) for path in files if os.path.isfile(path)), devices, chosen)
    cache = f"{build_dir}/{STATE_DIR}/listings/{digest(command, own)}.json"
    if (cached := read_state(cache, tuple[str, list[str]])) and cached[0] == state:
        return cached[1]
    folder, said = performer.scratch.take(), [""]

    def ask(arguments: list[str]) -> tuple[int, str]:
        output, cwd = Output(), body.cwd.path if body.cwd else folder
        process = performer.supervisor.start(
            [*command, *arguments], environment, output, cwd=cwd, timeout=max(body.timeout, 10)
        )
        performer.supervisor.wait_for(process)
        said[0] = (output.stdout + output.stderr)[-4000:]
        if process.timed_out or process.returncode is None or process.returncode < 0:
            ending = "timed out" if process.timed_out else f"ended with {describe_exit(process.returncode)}"
            raise ListingError(f"asked for its cases, it {ending}")
        if unloaded := load_failure(process.returncode, output.stderr):
            raise ListingError(unloaded)
        return process.returncode, output.stdout

    try:
        if not (names := frameworks.list_cases(body.framework, ask, f"{folder}/listing")):
            raise ListingError("it lists no case")
    except (ListingError, OSError) as error:
        raise ListingError(f"{error}\n{said[0]}") from None
    finally:
        performer.scratch.give_back(folder)
    with contextlib.suppress(OSError):  # A build folder that was moved here may be read-only.
        write_atomically(cache, msgspec.json.encode((state, names)))
    return names
