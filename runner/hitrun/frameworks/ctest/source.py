"""CTest as a source: listing a folder's tests, and starting each in the surroundings that CTest would give it."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from functools import cache, partial

from msgspec import structs

from hitrun.files import shown
from hitrun.frameworks.base import Ask, Launch, LaunchError, ListingError, NewFolder, Program, Source, without
from hitrun.frameworks.ctest import in_turn, listing, presets
from hitrun.frameworks.ctest.resource_file import read_resource_file
from hitrun.judge.seen import Seen
from hitrun.model.options import ExecutionOptions
from hitrun.plan.cases import InnerCase
from hitrun.plan.declared import Command, Resources
from hitrun.platforms.masks import VISIBILITY_VARIABLES
from hitrun.spec.models import Body


class CTest(Source):
    def __init__(self, options: ExecutionOptions) -> None:
        self._options = options

    def lister(self, body: Body) -> Sequence[str]:
        assert body.ctest
        return listing.lister(body.ctest.path)

    def listing_timeout(self, body: Body) -> float:
        return listing.LISTING_TIMEOUT

    async def list_cases(self, program: Program, ask: Ask, folder: str) -> list[InnerCase]:
        of_preset = presets.environment_of(self._options.ctest_preset)
        query = listing.Query(program.arguments[-1], self._options, f"{folder}/log", of_preset)
        # Under DISCOVERY_MODE PRE_TEST the folder keeps the first list of cases, so the listing sees the GPUs that
        # plain ctest would. It does not wait for them, as plain ctest would not.
        masks = {name: os.environ[name] for name in VISIBILITY_VARIABLES if name in os.environ}
        environment = without(program.environment, VISIBILITY_VARIABLES) | masks
        provisional = [] if environment == dict(os.environ) else [in_turn.PROVISIONAL]
        command, environment = [*program.arguments, *provisional, *query.arguments], environment | of_preset
        answer = whole = await ask(command, environment)
        try:
            if filters := self._options.ctest_filter:
                query.refuse_failure(whole)
                answer = await ask([*command, *filters], environment)
            return query.cases(answer, whole)
        except ListingError as error:
            error.output = answer.stderr  # Its stdout is the list.
            raise

    def around(self, launch: Launch, new_folder: NewFolder) -> Launch:
        case, command, readers = launch.case, launch.command, launch.readers
        assert case.command
        _refuse_missing_files(case.command)
        if _is_bare_script(command[0]):
            command = ["/bin/sh", *command]
        if case.resources.pool_file:
            readers += (partial(_with_pool, case.resources.pool_file),)
        usual = {"CTEST_INTERACTIVE_DEBUG_MODE": "1", "CMAKE_CONFIG_TYPE": self._options.ctest_config}
        usual = {name: value for name, value in usual.items() if value and name not in case.body.env}
        has_resources = case.resources.groups or case.resources.pool is not None
        granted = _resource_variables(case.resources, launch.device_ids) if has_resources else {}
        return structs.replace(
            launch,
            command=command,
            shown=command,
            environment=launch.environment | usual | granted,
            own_variables=launch.own_variables | granted,
            readers=readers,
            awaits_output=True,
        )


def _refuse_missing_files(command: Command) -> None:
    if not os.path.isdir(command.folder):
        raise LaunchError(f"its working folder does not exist: {shown(command.folder)}")
    for path in command.required_files:
        if not os.path.exists(os.path.join(command.folder, path)):
            raise LaunchError(f"its required file does not exist: {path}")


@cache
def _is_bare_script(path: str) -> bool:
    """Text with no `#!` line, which CTest gives to the shell."""
    try:
        with open(path, "rb") as file:
            start = file.read(128)
    except OSError:
        return False
    return not start.startswith(b"#!") and b"\0" not in start


def _resource_variables(asked: Resources, device_ids: Sequence[str]) -> dict[str, str]:
    said = {"CTEST_RESOURCE_GROUP_COUNT": str(len(asked.groups))}
    given: Counter[str] = Counter()
    for number, group in enumerate(asked.groups):
        by_kind: dict[str, list[str]] = {kind: [] for kind in sorted(each.kind for each in group)}
        for each in group:
            source, ids = (each.kind, asked.other_ids[each.kind]) if each.kind in asked.other_ids else ("", device_ids)
            by_kind[each.kind].append(f"id:{ids[given[source] % len(ids)]},slots:{each.slots}")
            given[source] += 1
        said[f"CTEST_RESOURCE_GROUP_{number}"] = ",".join(by_kind)
        said |= {f"CTEST_RESOURCE_GROUP_{number}_{kind.upper()}": ";".join(ids) for kind, ids in by_kind.items()}
    return said


def _with_pool(path: str, seen: Seen) -> Seen:
    try:
        return structs.replace(seen, pool=read_resource_file(path))
    except ValueError as error:
        return structs.replace(seen, doubt=seen.doubt or f"it wrote no valid resource file {shown(path)}: {error}")
