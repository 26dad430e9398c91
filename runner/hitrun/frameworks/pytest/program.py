"""pytest: giving the plugin its task, and reading the list that it writes."""

from __future__ import annotations

import json
import os
import random
import re
import shutil
import tempfile
import uuid
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from hitrun.files import digest, remove_tree, shown
from hitrun.frameworks.base import (
    Ask,
    Choice,
    Framework,
    Launch,
    ListingError,
    NewFolder,
    Program,
    numbered,
)
from hitrun.frameworks.pytest import settings
from hitrun.frameworks.pytest.following import PytestFollower
from hitrun.kinds import Kind
from hitrun.model.options import ExecutionOptions
from hitrun.plan.cases import Address, InnerCase
from hitrun.plan.declared import Declared, Links
from hitrun.spec.models import Body

PLUGIN = "hitrun_pytest"
_COVERAGE = "(coverage)"
_LEAST_TIME_TO_COLLECT = 900.0
# By default each of these takes most of a card at its first use.
_WHEN_SHARING = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


class _Entry(Struct, gc=False):
    """A case, or else a file or class that pytest could not collect or has skipped."""

    id: str
    key: str = ""
    argument: str = ""
    place: str = ""
    marks: tuple[str, ...] = ()
    group: str = ""
    error: str = ""
    skip: str = ""


class _List(Struct):
    settings: dict[str, Any]
    cases: list[_Entry]
    gpu_error: str


def with_plugin(environment: dict[str, str], home: str, folder: str, role: str, **task: object) -> dict[str, str]:
    """`home` has a copy of the plugin, and `folder` is the process's own."""
    added = {
        "PYTHONPATH": os.pathsep.join(filter(None, [environment.get("PYTHONPATH"), home])),
        "PYTEST_PLUGINS": ",".join(filter(None, [environment.get("PYTEST_PLUGINS"), PLUGIN])),
    }
    usual = {"role": role, "folder": folder, "suite": "", "is_followed": False}
    return environment | added | {"HITRUN_PYTEST": json.dumps(usual | task, ensure_ascii=False)}


def copy_plugin(home: str) -> str:
    shutil.copy(Path(__file__).with_name("plugin") / f"{PLUGIN}.py", home)
    return home


def _without_processes(arguments: Sequence[str]) -> list[str]:
    """One case needs only one process, and without pytest-xdist these options are unknown."""
    words, rest = [], iter(arguments)
    for word in rest:
        if word in ("-n", "--numprocesses", "--dist"):
            next(rest, None)
        elif not re.fullmatch(r"-n(\d+|auto|logical)|--(numprocesses|dist)=.*", word):
            words.append(word)
    return words


def _without_paths(arguments: Sequence[str], paths: Sequence[str]) -> list[str]:
    """An option's value may be the same word as a path, as in `--cov src src`."""
    words = list(arguments)
    for path in paths:
        if places := [place for place, word in enumerate(words) if word == path]:
            del words[min(places, key=lambda place: place > 0 and words[place - 1].startswith("-"))]
    return words


class Pytest(Framework):
    name = "pytest"
    has_workers = True
    usage_code = 4

    def __init__(self, options: ExecutionOptions | None = None, new_folder: NewFolder = str) -> None:
        self._options = options or ExecutionOptions()
        self._new_folder = new_folder
        self._run = uuid.uuid4().hex
        self._mark = f"\x1ehitrun {self._run[:8]} "  # No case prints this by chance, not even one that runs hitrun.
        self._is_parallel = self._options.jobs != 1
        self._home = ""  # It has the plugin, and what the run's processes share.
        self._temporary = ""  # Where processes that run side by side have their `tmp_path`.
        # Parameters that come from a set have the same order, and so the same ids, only under the same seed.
        self._defaults = {"PYTHONHASHSEED": str(random.randrange(1, 1 << 32))}
        self._defaults |= _WHEN_SHARING if self._options.slots != 1 else {}

    def for_run(self, options: ExecutionOptions, new_folder: NewFolder) -> Framework:
        return Pytest(options, new_folder)

    def close(self) -> None:
        for folder in filter(None, (self._home, self._temporary)):
            remove_tree(folder)

    def listing_timeout(self, body: Body) -> float:
        return max(body.timeout, _LEAST_TIME_TO_COLLECT)

    def _environment(
        self, program: Program, folder: str, orders: Sequence[str], *, is_followed: bool
    ) -> dict[str, str]:
        if not self._home:
            self._home = copy_plugin(self._new_folder())
            self._temporary = tempfile.mkdtemp(prefix="hitrun-") if self._is_parallel else ""
        suite = digest(program.path, program.arguments, program.cwd)
        os.makedirs(os.path.join(self._home, suite), exist_ok=True)
        return with_plugin(
            self._defaults | program.environment,
            self._home,
            folder,
            "coverage" if "coverage" in orders else "cases",
            orders=orders,
            is_followed=is_followed,
            is_parallel=self._is_parallel,
            suite=suite,
            run=self._run,
            mark=self._mark,
            temporary=self._temporary,
            shard=f"-shard{self._options.shard[0]}" if self._options.shard else "",
        )

    async def list_cases(self, program: Program, ask: Ask, folder: str) -> list[InnerCase]:
        environment = self._environment(program, folder, ["list", "end"], is_followed=False)
        answer = await ask(list(program.arguments), environment)
        if not Path(folder, "list").exists():
            raise self.no_list("pytest ended before it had collected its cases", answer.code)
        return self._read_list(program, folder)

    def _read_list(self, program: Program, folder: str) -> list[InnerCase]:
        found = msgspec.json.decode(Path(folder, "list").read_bytes(), type=_List)
        options = self._options
        is_in_spec = tuple(program.arguments) != options.pytest[1:]
        is_shard = bool(options.shard or options.part)
        if why := settings.refusal(found.settings, is_shard=is_shard, is_in_spec=is_in_spec):
            raise self.no_list(why, self.usage_code)
        if found.settings.get("max_warnings") and (is_shard or is_in_spec or self._is_parallel or options.sanitize):
            why = "hitrun cannot honour pytest's --max-warnings: each process would count only its own"
            raise self.no_list(why, self.usage_code)
        if found.gpu_error:
            raise ListingError(f"pytest broke the GPU context while it collected its cases: {found.gpu_error}")
        if not found.cases:
            raise ListingError("nothing selected: pytest has no case for these arguments", Kind.NO_CASES)
        has_coverage = settings.measures_coverage(found.settings) and not options.debugger
        arguments = tuple(_without_paths(_without_processes(program.arguments), found.settings["file_or_dir"]))
        arguments += settings.for_one_case(found.settings)
        links, cases = Links(is_awaited=has_coverage), dict[str, InnerCase]()
        for place, entry in enumerate(found.cases):
            name = numbered(entry.id or "(the session)", cases.keys())
            last_line = entry.error.strip().rpartition("\n")[2].removeprefix("E ").strip()
            error = entry.error and f"pytest could not collect it: {last_line}\n{entry.error}"
            location = entry.place and shown(os.path.join(program.cwd, entry.place))
            declared = Declared(links=links, location=location, error=error, is_stand_in=bool(error))
            address = Address(entry.argument, entry.key, place, group=entry.group, arguments=arguments)
            cases[name] = InnerCase(name, entry.skip, entry.marks, address=address, declared=declared)
        if has_coverage:
            # Selecting the total selects every case, since a part of them would not reach the threshold.
            declared = Declared(links=Links(after=tuple(cases), cleanups=tuple(cases), is_fixture=True))
            address = Address(pattern="coverage", arguments=tuple(program.arguments))
            cases[_COVERAGE] = InnerCase(_COVERAGE, alone=True, address=address, declared=declared)
        return list(cases.values())

    def choose(
        self, program: Program, cases: Sequence[InnerCase], folder: str, *, stop_at_failure: bool = False
    ) -> Choice:
        orders = Path(folder, "orders")
        orders.touch()
        keys = [*(case.address.pattern for case in cases), "end"] if cases else []
        environment = self._environment(program, folder, keys, is_followed=not self._options.debugger)
        follower = PytestFollower(cases, self._mark, str(orders), partial(self._read_list, program, folder))
        return Choice(list(program.arguments), environment, list(cases), follower)

    def arguments_for(self, program: Program, case: InnerCase) -> list[str]:
        return [*case.address.arguments, *filter(None, [case.address.title])]

    def around(self, launch: Launch, new_folder: NewFolder) -> Launch:
        added = {name: value for name, value in self._defaults.items() if name not in launch.environment}
        launch = structs.replace(super().around(launch, new_folder), own_variables=launch.own_variables | added)
        if self._options.debugger:  # gdb cannot load a script, which `pytest` is.
            with open(launch.command[0], "rb") as file:
                first = file.readline(512)
            interpreter = os.fsdecode(first[2:]).split() if first.startswith(b"#!") else []
            launch = structs.replace(launch, shown=[*interpreter, *launch.shown])
        return launch
