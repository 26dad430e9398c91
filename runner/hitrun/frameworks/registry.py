"""The frameworks and sources that hitrun knows, and the two layers through which they reach every launch."""

from __future__ import annotations

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec import structs

from hitrun.files import stamp
from hitrun.frameworks.base import Console, Framework, Launch, Layer, Named, NewFolder, Source, program_has
from hitrun.frameworks.catch2.program import Catch2
from hitrun.frameworks.ctest.source import CTest
from hitrun.frameworks.doctest.program import Doctest
from hitrun.frameworks.gtest.program import GoogleTest
from hitrun.frameworks.gtest.reports import Reports
from hitrun.frameworks.pytest.program import Pytest
from hitrun.judge.seen import Seen
from hitrun.model.options import ExecutionOptions
from hitrun.plan.cases import Case

FRAMEWORKS: dict[str, Framework] = {each.name: each for each in (GoogleTest(), Catch2(), Doctest(), Pytest())}
_COARSEST_CLOCK = 2  # Seconds, of a file system.


def named_by(case: Case) -> tuple[Framework, Named] | None:
    """The framework and its case, if the case's own command proves to run just that one."""
    for framework in FRAMEWORKS.values():
        if case.command and (named := framework.named_by(case.command.words, case.body.env.keys())):
            return framework, named
    return None


def framework_in(path: str) -> Framework | None:
    found = [each for each in FRAMEWORKS.values() if program_has(path, each.file_marks)]
    # Any other framework's program may link GoogleTest for its mocks.
    return max(found, key=lambda each: each.name != GoogleTest.name, default=None)


class Sources(Layer):
    """The innermost layer. It lets a case's source, and then its framework, prepare the launch."""

    def __init__(self, options: ExecutionOptions, new_folder: NewFolder) -> None:
        self._ctest = CTest(options)
        self._frameworks = {name: each.for_run(options, new_folder) for name, each in FRAMEWORKS.items()}
        self._reports = Reports()

    def close(self) -> None:
        for framework in self._frameworks.values():
            framework.close()

    def of(self, case: Case) -> Source | None:
        return self._ctest if case.test.body.ctest else self._frameworks.get(case.test.body.framework)

    def around(self, launch: Launch, new_folder: NewFolder) -> Launch:
        for layer in dict.fromkeys([self.of(launch.case), self._frameworks.get(launch.case.body.framework)]):
            if layer:
                launch = layer.around(launch, new_folder)
        return self._reports.around(launch, new_folder)


class _ReportFile:
    """Made just before a process starts, to tell what that process writes from what others did."""

    def __init__(self, path: str, writers: set[_ReportFile]) -> None:
        """`writers` stand for the running processes that name the same file."""
        self._path, self._writers = path, writers
        with contextlib.suppress(OSError):
            old = os.stat(path)
            if not writers and time.time() - old.st_mtime < _COARSEST_CLOCK:  # The new file could get the same time.
                os.utime(path, (old.st_atime, old.st_mtime - _COARSEST_CLOCK))
        self._before = stamp(path)
        self._is_shared = False
        writers.add(self)
        for each in writers:
            each._is_shared = len(writers) > 1

    def text(self) -> str | None:
        """None if another test may have written it, or if it is no plain file."""
        self._writers.discard(self)
        path = Path(self._path)
        if self._path.endswith("/"):
            path = next(path.glob("*"), path)
        if self._is_shared or self._path.startswith("/dev/") or (path.exists() and not path.is_file()):
            return None
        try:
            return "" if stamp(str(path)) == self._before else path.read_text(errors="replace")
        except OSError:
            return None


class Consoles(Layer):
    """Where no framework follows the cases, each reads the output, since any command may start one of its programs."""

    def __init__(self) -> None:
        self._writers: dict[str, set[_ReportFile]] = defaultdict(set)  # By path.

    def around(self, launch: Launch, new_folder: NewFolder) -> Launch:
        run = launch.case.body.run
        if launch.follower or not run or launch.case.test.is_fixture_step:
            return launch
        consoles = list(filter(None, (framework.console(launch.own_command) for framework in FRAMEWORKS.values())))
        files: dict[str, _ReportFile] = {}  # Two frameworks may read one option alike.
        for console in consoles:
            launch = console.around(launch, new_folder)
            path = console.report_path
            if path and path not in files and not launch.case.body.ranks:  # Ranks overwrite each other's report.
                files[path] = _ReportFile(path, self._writers[os.path.realpath(path)])
        marks = [mark for console in consoles for mark in console.marks]
        # Ahead of the reader that moves a report out of `report_folder`.
        return structs.replace(launch, marks=marks, readers=(partial(_read, consoles, files), *launch.readers))


def _read(consoles: Sequence[Console], files: dict[str, _ReportFile], seen: Seen) -> Seen:
    reports = {path: file.text() for path, file in files.items()}
    summaries = [console.read(seen, reports.get(console.report_path)) for console in consoles]
    return structs.replace(seen, summary=max(summaries, key=lambda each: (each.sign, bool(each.skip_reason))))
