"""Tests that may use the output of a target which they do not name in `needs`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator

from hitrun.plan.cases import Case
from hitrun.spec.models import Body, Recipe, Target, Test

_SYSTEM_FOLDERS = ("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/")


def _texts_of(body: Body) -> Iterator[str | None]:
    yield from (*body.env.values(), body.setup, body.call)
    yield from (each.path for each in (body.cwd, body.stdin, body.ctest) if each)
    commands = [body.run, body.wrap]
    for rule in body.cases:
        yield from rule.settings.get("env", {}).values()
        commands.append(rule.settings.get("wrap"))
    for command in filter(None, commands):
        yield from (*command.words, os.path.join(command.folder, command.words[0]))


def _names_folder(text: str, folder: str) -> bool:
    paths = (text, *re.findall(r"/\S*", text)) if ".." in text else ()
    return folder in text or any(folder in os.path.normpath(path) for path in paths)


def _uses_build_dir(test: Test, body: Body, build_dir: str) -> bool:
    bodies = [body, *(step.body for fixture in test.fixtures for step in fixture.steps.values())]
    texts = [os.environ.get("PATH"), *(text for each in bodies for text in _texts_of(each))]
    return any(_names_folder(text, build_dir) for text in texts if text)


def _may_use_any_target(test: Test, body: Body, build_dir: str) -> bool:
    program = body.run.words[0] if body.run else ""
    runs_own_file = "/" in program and not test.program and not program.startswith(_SYSTEM_FOLDERS)
    return (runs_own_file and not body.needs) or _uses_build_dir(test, body, build_dir)


def may_use_any_target(case: Case, build_dir: str) -> bool:
    """It names the build folder, or runs a file of its own and has no `needs`. It has to wait for all targets."""
    return _may_use_any_target(case.test, case.body, build_dir)


def need_any_output(tests: Iterable[Test], build_dir: str) -> None:
    """Make each such test that has no `needs` need every output that is there, so that none may be an old one."""
    by_root: dict[str, Target] = {}
    for test in tests:
        if not (test.skip or test.body.needs) and _may_use_any_target(test, test.body, build_dir):
            root = test.spec.suite.root
            if root not in by_root:
                by_root[root] = Target("hitrun::*", "*", test.spec, "", Recipe(compiler="cc"), (), is_any_output=True)
            test.needs += (by_root[root],)
