"""The frameworks and sources that hitrun knows, and the two layers through which they reach every launch."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from msgspec import structs

from hitrun.frameworks.base import Console, Framework, Launch, Layer, Named, NewFolder, Source
from hitrun.frameworks.catch2.program import Catch2
from hitrun.frameworks.ctest.source import CTest
from hitrun.frameworks.gtest.program import GoogleTest
from hitrun.judge.seen import Seen
from hitrun.model.options import ExecutionOptions
from hitrun.plan.cases import Case

FRAMEWORKS: dict[str, Framework] = {each.name: each for each in (GoogleTest(), Catch2())}


def named_by(case: Case) -> tuple[Framework, Named] | None:
    """The framework and its case, if the case's own command proves to run just that one."""
    for framework in FRAMEWORKS.values():
        if case.command and (named := framework.named_by(case.command.words, case.body.env.keys())):
            return framework, named
    return None


class Sources(Layer):
    """The innermost layer. It lets a case's source, and then its framework, prepare the launch."""

    def __init__(self, options: ExecutionOptions) -> None:
        self._ctest = CTest(options.ctest_config)

    def of(self, case: Case) -> Source | None:
        return self._ctest if case.test.body.ctest else FRAMEWORKS.get(case.test.body.framework)

    def around(self, launch: Launch, new_folder: NewFolder) -> Launch:
        for layer in dict.fromkeys([self.of(launch.case), FRAMEWORKS.get(launch.case.body.framework)]):
            if layer:
                launch = layer.around(launch, new_folder)
        return launch


class Consoles(Layer):
    """Where no framework follows the cases, each reads the output, since any command may start one of its programs."""

    def around(self, launch: Launch, new_folder: NewFolder) -> Launch:
        run = launch.case.body.run
        if launch.follower or not run or launch.case.test.is_fixture_step:
            return launch
        consoles = [framework.console(launch.own_command) for framework in FRAMEWORKS.values()]
        for console in consoles:
            launch = console.around(launch, new_folder)
        marks = [mark for console in consoles for mark in console.marks]
        return structs.replace(launch, marks=marks, readers=(*launch.readers, partial(_read, consoles)))


def _read(consoles: Sequence[Console], seen: Seen) -> Seen:
    found = seen.in_stdout | seen.in_stderr
    summaries = [console.read(found, seen.stdout) for console in consoles]
    return structs.replace(seen, summary=max(summaries, key=lambda each: (each.sign, bool(each.skip_reason))))
