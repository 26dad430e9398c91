"""A line for each thing that a run learns, written at once, so that its results outlive `kill -9`."""

from __future__ import annotations

import os
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from hitrun import __version__
from hitrun.results.model import FORMAT_VERSION, CaseResult, Report, RunInfo, count_statuses

JOURNAL = "journal.jsonl"


class Line(Struct, omit_defaults=True):
    run: RunInfo | None = None
    planned: list[CaseResult] | None = None  # Replaces the plan before it: first the tests, later their cases.
    result: CaseResult | None = None


class Progress:
    """What is known of a run so far."""

    def __init__(self) -> None:
        self.run: RunInfo | None = None
        self.cases: dict[str, CaseResult] = {}

    def apply(self, line: Line) -> None:
        self.run = line.run or self.run
        if line.planned is not None:
            self.cases = {case.id: case for case in line.planned}
        if line.result:
            self.cases[line.result.id] = line.result

    def report(self, run: RunInfo) -> Report:
        """Every case that did not finish is an error that gives the run's ending."""
        for case in self.cases.values():
            if case.unfinished:
                case.message = run.ending
        return make_report(run, self.cases.values())


def make_report(run: RunInfo, cases: Iterable[CaseResult]) -> Report:
    ordered = sorted(cases, key=lambda case: case.order)
    return Report(FORMAT_VERSION, __version__, run, count_statuses(ordered), ordered)


class Journal(Progress):
    def __init__(self, folder: str) -> None:
        super().__init__()
        self._path = os.path.join(folder, JOURNAL)
        self._encode = msgspec.json.Encoder().encode
        self._file = open(self._path, "wb", buffering=0)  # noqa: SIM115
        self.failure: OSError | None = None

    def write(self, line: Line) -> None:
        self.apply(line)
        rest = memoryview(self._encode(line) + b"\n")
        try:
            while rest and not self.failure:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            self.failure = OSError(error.errno, error.strerror, self._path)

    def close(self) -> None:
        self._file.close()


class JournalReader(Progress):
    """It can follow a journal that is still being written."""

    def __init__(self, folder: str) -> None:
        super().__init__()
        self._path = os.path.join(folder, JOURNAL)
        self._position = 0

    def read_on(self) -> list[CaseResult]:
        """The results that are new. A last line that is not whole is left for later, or for ever."""
        results: list[CaseResult] = []
        if os.path.exists(self._path):
            with open(self._path, "rb") as file:
                file.seek(self._position)
                while (raw := file.readline()).endswith(b"\n"):
                    self._position += len(raw)
                    self.apply(line := msgspec.json.decode(raw, type=Line))
                    results += filter(None, [line.result])
        return results
