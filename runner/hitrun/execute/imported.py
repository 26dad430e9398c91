"""Running a test of a CTest folder as CTest would."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Sequence
from functools import cache

from msgspec import structs

from hitrun.discover.ctest import read_resource_file
from hitrun.execute.launch import LaunchError
from hitrun.execute.runner import Launch
from hitrun.files import shown
from hitrun.judge.attempt import ProgramRun
from hitrun.plan.cases import Case
from hitrun.plan.imported import Imported, OutputPattern
from hitrun.process import patterns
from hitrun.process.supervisor import Sink, Streams

OUTPUT_LIMIT = 128 << 20
_NOT_OUTPUT = re.compile(rb"(?m)^.*<CTest(Label|Details)>.*</CTest\1>.*\n")


def _as_ctest_reads(output: bytes) -> bytes:
    """It reads lines, which a NUL ends too, and joins them again without their carriage returns."""
    text = output.replace(b"\0", b"\n")
    if b"\r\n" in text:
        *lines, last = text.split(b"\n")
        text = b"\n".join([*(line.rstrip(b"\r") for line in lines), last])
    if text and not text.endswith(b"\n"):
        text += b"\n"
    return _NOT_OUTPUT.sub(b"", text) if b"<CTest" in text else text


class WholeOutput:
    """A sink that keeps all of it, since one of CTest's patterns may span any length. It passes the output on."""

    def __init__(self, sought: Sequence[OutputPattern], sink: Sink) -> None:
        self._sought = sought
        self._sink = sink
        self._file = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115
        self._size = 0

    def __call__(self, stream: int, data: bytes) -> None:
        self._sink(stream, data)
        self._size += len(data)
        if self._size <= OUTPUT_LIMIT:
            self._file.write(data)

    def _is_found(self, pattern: OutputPattern) -> bool:
        if pattern.python is None:
            return False
        expression = re.compile(patterns.without_leading_anything(pattern.python).encode("latin-1"), re.DOTALL)

        def search() -> bool:
            self._file.seek(0)
            return expression.search(_as_ctest_reads(self._file.read())) is not None

        return patterns.bounded(pattern.text, self._size, search)

    def add_to(self, seen: ProgramRun) -> ProgramRun:
        with self._file:
            if self._size > OUTPUT_LIMIT:
                return structs.replace(seen, doubt="its output is past the limit of 128 MiB for CTest's patterns")
            try:
                self._file.flush()
                return structs.replace(seen, in_output=frozenset(filter(self._is_found, self._sought)))
            except patterns.SlowPatternError as error:
                return structs.replace(seen, doubt=str(error))


def missing_file(test: Imported) -> str:
    """What CTest would not run it without."""
    if not os.path.isdir(test.folder):
        return f"its working folder does not exist: {shown(test.folder)}"
    absent = [path for path in test.required_files if not os.path.exists(os.path.join(test.folder, path))]
    return f"its required file does not exist: {absent[0]}" if absent else ""


def _check_resource_file(path: str, seen: ProgramRun) -> ProgramRun:
    try:
        read_resource_file(path)
    except ValueError as error:
        return structs.replace(seen, doubt=seen.doubt or f"it wrote no valid resource file {shown(path)}: {error}")
    return seen


@cache
def _is_bare_script(path: str) -> bool:
    """Text with no `#!` line, which CTest gives to the shell."""
    try:
        with open(path, "rb") as file:
            start = file.read(128)
    except OSError:
        return False
    return not start.startswith(b"#!") and b"\0" not in start


def add_ctest_variables(case: Case, config: str, environment: dict[str, str]) -> None:
    for name, value in (("CTEST_INTERACTIVE_DEBUG_MODE", "1"), ("CMAKE_CONFIG_TYPE", config)):
        if value and name not in case.body.env:
            environment[name] = value


def prepare(case: Case, launch: Launch) -> None:
    test = case.imported
    assert test
    if missing := missing_file(test):
        raise LaunchError(missing)
    if _is_bare_script(launch.command[0]):
        launch.command = ["/bin/sh", *launch.command]
    add_ctest_variables(case, test.config, launch.environment)
    if test.patterns:
        launch.sink = whole = WholeOutput(test.patterns, launch.sink)
        launch.how["streams"] = Streams.MERGED
        launch.findings.append(whole.add_to)
    if test.generated_file:
        launch.findings.append(lambda seen: _check_resource_file(test.generated_file, seen))
