"""A line for each thing that a run learns, written at once, so that its results outlive `kill -9`.

Results stay in the file. Memory holds only the status of each, and where its line is. Every report and the
history are made from a journal, so this is where secrets are hidden.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import msgspec
from msgspec import Struct, structs

from hitrun.model.results import CaseResult, Report, RunInfo, Stored
from hitrun.model.secrets import Secrets

JOURNAL = "journal.jsonl"
JOURNAL_START = rb'\A\{"(run":\{"platform|(pending|result)":\{"id)":'
_LINES_AT_ONCE = 1000


class Line(Struct, omit_defaults=True):
    run: RunInfo | None = None
    replan: bool = False  # Drops the plan so far: first the tests are planned, later their cases.
    pending: CaseResult | None = None  # One case of the plan, as it stands until its result comes.
    removed: str = ""  # The id of a pending case that has become others.
    result: CaseResult | None = None


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Line).decode


class _Index:
    """What the lines so far add up to."""

    def __init__(self) -> None:
        self.run: RunInfo | None = None
        self.entries: dict[str, Stored] = {}
        self.size = 0

    def apply(self, line: Line, size: int) -> None:
        self.run = line.run or self.run
        if line.replan:
            self.entries = {}
        # A repeat of another test may print as the removed case did, and have its result by now.
        if line.removed in self.entries and self.entries[line.removed].unfinished:
            del self.entries[line.removed]
        if case := line.result or line.pending:
            spec = sys.intern(case.spec)
            self.entries[case.id] = Stored(
                spec, case.status, case.duration, case.order, case.unfinished, self.size, size
            )
        self.size += size

    def read_from(self, file: BinaryIO) -> Iterator[CaseResult]:
        """The results that are new. A last line that is not whole is left for later, or for ever."""
        file.seek(self.size)
        while (data := file.readline()).endswith(b"\n"):
            line = _decode(data)
            self.apply(line, len(data))
            if line.result:
                yield line.result


class JournalFollower(_Index):
    """Reads a journal that another process is writing. It opens the file anew each time, as NFS needs."""

    def __init__(self, folder: str) -> None:
        super().__init__()
        self._path = os.path.join(folder, JOURNAL)

    @property
    def case_count(self) -> int:
        return len(self.entries)

    def read_on(self) -> Iterator[CaseResult]:
        with contextlib.suppress(FileNotFoundError), open(self._path, "rb") as file:
            yield from self.read_from(file)


class Journal(_Index):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self._file = file
        self._failure: OSError | None = None
        self._secrets = Secrets()

    @classmethod
    def create(cls, folder: str) -> Journal:
        return cls(open(os.path.join(folder, JOURNAL), "w+b", buffering=0))

    @classmethod
    def temporary(cls, folder: str) -> Journal:
        return cls(tempfile.TemporaryFile(dir=folder, buffering=0))

    @classmethod
    def existing(cls, folder: str) -> Journal | None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return cls(open(os.path.join(folder, JOURNAL), "rb"))
        return None

    def __enter__(self) -> Journal:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def _append(self, data: bytes) -> None:
        """After one failure every write fails, since the file ends in half a line."""
        try:
            while data and not self._failure:
                data = data[self._file.write(data) :]
        except OSError as error:
            self._failure = OSError(error.errno, error.strerror, self._file.name)
        if self._failure:
            raise self._failure

    def write(self, line: Line) -> None:
        if line.result:
            line = structs.replace(line, result=self._secrets.hide_in_result(line.result))
        data = _encode(line) + b"\n"
        self._append(data)
        self.apply(line, len(data))

    def add_pending(self, pending: Iterable[CaseResult]) -> None:
        lines = (Line(pending=case if case.never_started else self._secrets.hide_in_result(case)) for case in pending)
        while some := list(itertools.islice(lines, _LINES_AT_ONCE)):
            encoded = [_encode(line) + b"\n" for line in some]
            self._append(b"".join(encoded))
            for line, data in zip(some, encoded, strict=True):
                self.apply(line, len(data))

    def replay(self) -> Iterator[CaseResult]:
        return self.read_from(self._file)

    def report(self, run: RunInfo) -> Report:
        """It can be read until the journal is closed. A case that did not finish gives the run's ending."""

        def read(entry: Stored) -> CaseResult:
            case = self._result_at(entry)
            if case.unfinished and self.run:
                case.message = run.ending
            return case

        return Report(run, self.entries.values(), read, self._add_results)

    def _add_results(self, results: Iterable[CaseResult]) -> Iterable[Stored]:
        for result in results:
            self.write(Line(result=result))
        return self.entries.values()

    def _result_at(self, entry: Stored) -> CaseResult:
        line = _decode(os.pread(self._file.fileno(), entry.size, entry.offset))
        case = line.result or line.pending
        assert case
        return case
