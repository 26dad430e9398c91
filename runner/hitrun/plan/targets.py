"""Which targets are worth building for a machine."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterable, Sequence

from hitrun.lazy_regex import lazy_regex
from hitrun.plan import requirements
from hitrun.plan.cases import Case
from hitrun.plan.inner import with_settings
from hitrun.platforms import processors_for
from hitrun.platforms.inventory import Inventory
from hitrun.spec.models import Body, Requires, Target, Test, with_needs, writers

_SYSTEM_FOLDERS = ("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/")


def met_by_devices(requires: Requires, inventory: Inventory, *, simulated: bool) -> bool:
    if inventory.devices and all(requirements.lacks_on_device(requires, device) for device in inventory.devices):
        return False
    return not requirements.lacks_on_machine(requires, inventory, simulated=simulated)


def may_be_met(requires: Requires, arches: Sequence[str], *, simulated: bool) -> bool:
    """With no devices to ask, only the architectures that are built for say anything of the machine."""
    if simulated:
        return not requires.hardware
    if not (requires.arch and arches):
        return True
    # Features after a colon are settings of a device, which only the run can read.
    wanted = [each.partition(":")[0] for each in requires.arch]
    served = [processor for arch in arches for processor in processors_for(arch)]
    return any(requirements.arch_is_among(arch, wanted) for arch in (*arches, *served))


@functools.lru_cache(256)
def _path_from(folder: str, word: str) -> str:
    return os.path.normpath(os.path.join(folder, word))


def _texts_of(body: Body) -> list[str | None]:
    texts = [
        *body.env.values(),
        *(each.path for each in (body.cwd, body.stdin, body.ctest) if each),
        body.setup,
        body.call,
    ]
    for command in filter(None, (body.run, body.wrap)):
        texts += [*command.words, _path_from(command.folder, command.words[0])]
    return texts


def _all_texts(test: Test, body: Body) -> list[str]:
    """With those of its fixtures and its rules."""
    steps = (step.body for fixture in test.fixtures for step in fixture.steps.values())
    bodies = [body, *steps, *(with_settings(body, rule) for rule in body.cases)]
    return [text for each in bodies for text in _texts_of(each) if text]


@functools.lru_cache(256)
def _spellings(text: str) -> list[str]:
    """Also as a shell reads its paths: without quotes, `..` and doubled slashes."""
    unquoted = re.sub("['\"]", "", text)
    return [text, *map(os.path.normpath, [unquoted, *re.findall(r"/[^\s:;,|&<>()]*", unquoted)])]


def _naming(build_dir: str, texts: Iterable[str]) -> list[str]:
    return [each for text in texts if "/" in text for each in _spellings(text) if build_dir in each]


def add_named_needs(tests: Iterable[Test], targets: Sequence[Target], build_dir: str) -> None:
    """A test that gives the path of a target's output needs that target, whether it says so or not."""
    by_output = writers(targets)
    inside = lazy_regex(re.escape(build_dir) + r"/([^\s:;,'\"|&<>()]+)")
    for test in tests if by_output else ():
        if not (texts := _naming(build_dir, _all_texts(test, test.body))):
            continue
        paths = [os.path.normpath(path).split("/") for text in texts for path in inside.findall(text)]
        named = [by_output.get("/".join(parts[: end + 1])) for parts in paths for end in range(len(parts))]
        if any(named):
            test.needs = tuple(dict.fromkeys([*test.needs, *filter(None, named)]))
            test.skip = test.skip or next((need.skip for need in test.needs if need.skip), "")
            test.fault = test.fault or next((need.fault for need in with_needs(test.needs) if need.fault), "")


def may_use_any_target(case: Case, build_dir: str) -> bool:
    """It names the build folder, or runs a file of its own and names no target. It has to wait for them all."""
    run = case.body.run
    if run and "/" in run.words[0] and not case.test.needs and not run.words[0].startswith(_SYSTEM_FOLDERS):
        return True
    return bool(_naming(build_dir, [*_all_texts(case.test, case.body), os.environ.get("PATH", "")]))


def buildable(targets: Iterable[Target], is_met: Callable[[Requires], bool]) -> list[Target]:
    return [
        target
        for target in targets
        if not target.skip and all(is_met(each.recipe.requires) for each in with_needs([target]))
    ]
