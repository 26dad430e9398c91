"""A program's output: searched whole as it streams past, and kept only in part."""

from __future__ import annotations

import codecs
import itertools
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from msgspec import structs

from hitrun.files import shown
from hitrun.judge.programs import sought_in_output
from hitrun.judge.seen import ASSERTION, Readings, Seen
from hitrun.model.attempt import Attempt
from hitrun.plan.cases import Case
from hitrun.plan.declared import Pattern
from hitrun.process import patterns
from hitrun.process.supervisor import STDERR, STDOUT, Process
from hitrun.spec.matchers import Matcher
from hitrun.spec.models import MetricRule

KEPT = 32 << 10
LOG_LIMIT = 64 << 20
_WHOLE_OUTPUT_LIMIT = 128 << 20
_WINDOW = 1 << 20
_LONGEST_MATCH = 64 << 10
_LOOK_BEHIND = 1 << 10
_ASSERTION = re.compile(ASSERTION.encode(), re.MULTILINE)
_ASSERTION_KEPT, _LONGEST_OPENING = 4 << 10, 32
_LINE_END = re.compile(r"\r\n|\r(?!\Z)|\n")
_LONGEST_LINE = 64 << 10


def _numbers(pattern: str, text: str, start: int, end: int) -> list[tuple[str, int]]:
    """For each match that starts before `end`, its group and where it ends."""
    matches = re.compile(pattern, re.MULTILINE).finditer(text, start)
    wanted = itertools.takewhile(lambda match: match.start() < end, matches)
    return [(match[match.re.groups] or "", match.end()) for match in wanted]


class _Search:
    """Searches one stream in overlapping windows. A match belongs to the window that it starts in."""

    def __init__(self, sought: Iterable[Matcher], metrics: Mapping[str, MetricRule], readings: dict[str, Readings]):
        self.found: set[Matcher] = set()
        self.fault = ""
        self._sought = set(sought)
        self._metrics = metrics
        self._readings = readings
        self._resume_at = dict.fromkeys(metrics, 0)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._pending = bytearray()
        self._text = ""
        self._start = 0

    def feed(self, data: bytes) -> None:
        if self._sought or self._metrics:
            self._pending += data
            if len(self._pending) >= _WINDOW:
                self.search(final=False)

    def search(self, *, final: bool) -> None:
        try:
            self._search_window(final)
        except patterns.SlowPatternError as error:
            self.fault, self._sought, self._metrics = str(error), set(), {}

    def _search_window(self, final: bool) -> None:
        text = self._text + self._decoder.decode(self._pending, final)
        self._pending.clear()
        end = len(text) + 1 if final else max(len(text) - _LONGEST_MATCH, self._start)
        for leaf in list(self._sought):
            if leaf.kind == "contains":
                found = leaf.operand in text
            elif leaf.kind == "mark":  # One of hitrun's own patterns, which are quick.
                found = bool(text) and re.search(leaf.operand, text, re.MULTILINE) is not None
            else:
                place = patterns.first_match(leaf.operand, text, self._start, re.MULTILINE)
                found = place is not None and place < end
            if found:
                self.found.add(leaf)
                self._sought.remove(leaf)
        dropped = max(0, end - _LOOK_BEHIND)
        for name, rule in self._metrics.items():
            resume_at = end
            search = partial(_numbers, rule.pattern, text, self._resume_at[name], end)
            for number, match_end in patterns.bounded(rule.pattern, len(text), search):
                self._readings[name].add(number)
                resume_at = max(end, match_end)
            self._resume_at[name] = resume_at - dropped
        self._text, self._start = text[dropped:], end - dropped


class _WholeOutput:
    """Keeps all of the output, for patterns that may span any length."""

    def __init__(self, sought: Sequence[Pattern]) -> None:
        self._sought = sought
        self._file = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115
        self._size = 0

    def feed(self, data: bytes) -> None:
        self._size += len(data)
        if self._size <= _WHOLE_OUTPUT_LIMIT:
            self._file.write(data)

    def _search(self, pattern: Pattern) -> bool:
        self._file.seek(0)
        return pattern.is_found(self._file.read())

    def add_to(self, seen: Seen) -> Seen:
        with self._file:
            if self._size > _WHOLE_OUTPUT_LIMIT:
                return structs.replace(seen, doubt="its output is past the limit of 128 MiB for its patterns")
            self._file.flush()
            try:
                found = [
                    each
                    for each in self._sought
                    if patterns.bounded(each.text, self._size, partial(self._search, each))
                ]
            except patterns.SlowPatternError as error:
                return structs.replace(seen, doubt=str(error))
            return structs.replace(seen, in_output=frozenset(found))


class _Ends:
    """The first and last bytes of a stream, and the first failed assertion between them."""

    __slots__ = ("assertion", "kept", "left_out")

    def __init__(self) -> None:
        self.kept = bytearray()
        self.left_out = 0
        self.assertion = b""

    def feed(self, data: bytes) -> None:
        self.kept += data
        if (excess := len(self.kept) - 2 * KEPT) > 0:
            self.assertion = self.assertion or self._assertion_before(KEPT + excess)
            del self.kept[KEPT : KEPT + excess]
            self.left_out += excess

    def _assertion_before(self, end: int) -> bytes:
        """In whole lines. The search looks ahead, since the start of the assertion's line may be about to go."""
        ahead = _LOOK_BEHIND if self.left_out else 0
        start = KEPT + ahead - _LONGEST_OPENING
        if not (found := _ASSERTION.search(self.kept, start, end + _LOOK_BEHIND)):
            return b""
        start = max(self.kept.rfind(b"\n", 0, found.start()) + 1, found.start() - _LOOK_BEHIND // 2)
        return bytes(self.kept[start : self.kept.rfind(b"\n", 0, start + _ASSERTION_KEPT) + 1])

    def text(self) -> str:
        if not self.kept:
            return ""
        gap = f"\n[hitrun: {self.left_out} bytes left out]\n".encode() if self.left_out else b""
        if self.assertion:
            gap += b"[hitrun: these lines were among them]\n" + self.assertion + b"[hitrun: the end follows]\n"
        return (self.kept[:KEPT] + gap + self.kept[KEPT:]).decode(errors="replace")


class Echo:
    """For `--stream`. It passes on whole lines, since a secret may come in two writes."""

    def __init__(self, hide: Callable[[str], str], show: Callable[[list[str]], None]) -> None:
        self._hide, self._show = hide, show
        self._decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in (STDOUT, STDERR)]
        self._pending = ["", ""]

    def feed(self, stream: int, data: bytes) -> None:
        text = self._pending[stream] = self._pending[stream] + self._decoders[stream].decode(data)
        if b"\n" in data or b"\r" in data or len(text) > 2 * _LONGEST_LINE:
            *lines, rest = _LINE_END.split(self._hide(text))
            if len(rest) > _LONGEST_LINE:  # Its end stays, as a secret may have begun there.
                lines.append(rest[:-_LONGEST_LINE])
            self._pending[stream] = rest[-_LONGEST_LINE:]
            self._show(lines)

    def flush(self) -> None:
        for stream in (STDOUT, STDERR):
            if self._pending[stream]:
                self.feed(stream, b"\n")


class Capture:
    """A sink for one case's output. Its log reaches the disk only if the reports cannot hold it all, or if asked for.

    `marks` are hitrun's own patterns, to be searched for besides those of the case.
    """

    def __init__(
        self, case: Case, marks: Sequence[Matcher], log_path: Callable[[], str], echo: Echo | None = None
    ) -> None:
        self._echo = echo
        self.log = ""
        self._log_fault = ""
        self._log_path = log_path
        self._sought, self._marks, self._metrics = sought_in_output(case), marks, case.body.expect.metrics
        self._readings = {name: Readings() for name in self._metrics}
        self._ends = (_Ends(), _Ends())
        self._searches: dict[int, _Search] = {}  # By stream.
        self._whole = _WholeOutput(case.criteria.patterns) if case.criteria.patterns else None
        self._unlogged = bytearray()
        self._room = LOG_LIMIT - 2 * KEPT

    def __call__(self, stream: int, data: bytes) -> None:
        if self._echo:
            self._echo.feed(stream, data)
        self._ends[stream].feed(data)
        if stream not in self._searches:
            self._searches[stream] = _Search([*self._sought, *self._marks], self._metrics, self._readings)
        self._searches[stream].feed(data)
        if self._whole:
            self._whole.feed(data)
        self._unlogged += data
        if len(self._unlogged) > 2 * KEPT:
            self._write_log()

    def _write_log(self) -> None:
        """What is past the limit is dropped, but for an end that `save_log` adds."""
        data = self._unlogged[: self._room]
        self._room -= len(data)
        del self._unlogged[: max(len(data), len(self._unlogged) - KEPT)]
        if data or not self.log:
            self._append(data)

    def _append(self, data: bytes | bytearray) -> None:
        try:
            mode = "ab" if self.log else "wb"
            self.log = self.log or self._log_path()
            os.makedirs(os.path.dirname(self.log), exist_ok=True)
            with open(self.log, mode) as file:
                file.write(data)
        except OSError as error:
            self._room, self._log_fault = 0, f"its log could not be written: {error.strerror}"

    def save_log(self) -> None:
        self._write_log()
        if self._unlogged:
            self._append(b"\n[hitrun: the log is cut here; the end of the output follows]\n" + self._unlogged)
            self._unlogged.clear()

    def _found(self, stream: int) -> frozenset[Matcher]:
        search = self._searches.get(stream)
        if not search and any(leaf.kind not in ("contains", "mark") or not leaf.operand for leaf in self._sought):
            search = self._searches[stream] = _Search(self._sought, {}, {})  # A user's pattern may match silence.
        if not search:
            return frozenset()
        search.search(final=True)
        return frozenset(search.found)

    def finish(self, returncode: int | None, process: Process | None = None) -> Seen:
        """`process` is given if the output has ended because the process has."""
        if self._echo:
            self._echo.flush()
        found = self._found(STDOUT), self._found(STDERR)
        if self.log:
            self.save_log()
        seen = Seen(returncode, self._ends[STDOUT].text(), self._ends[STDERR].text(), *found, self._readings)
        if process and (process.timed_out or process.outlived_by or process.unkillable):
            leftovers = {"outlived_by": tuple(process.outlived_by), "unkillable": tuple(process.unkillable)}
            seen = structs.replace(seen, timed_out=process.timed_out, **leftovers)
        return self._whole.add_to(seen) if self._whole else seen

    @property
    def search_fault(self) -> str:
        """Why what was found is not to be trusted."""
        return next((search.fault for search in self._searches.values() if search.fault), "")

    def with_log(self, attempt: Attempt, *, is_wanted: bool) -> Attempt:
        if is_wanted:
            self.save_log()
        if not (self.log or self._log_fault):
            return attempt
        warnings = (*attempt.warnings, *filter(None, [self._log_fault]))
        return structs.replace(attempt, log=self.log and shown(self.log), warnings=warnings)
