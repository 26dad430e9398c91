"""A program's output: searched whole as it streams past, and kept only in part."""

from __future__ import annotations

import codecs
import itertools
import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from hitrun.judge.attempt import Readings
from hitrun.process import patterns
from hitrun.process.supervisor import STDERR, STDOUT
from hitrun.spec.matchers import Matcher
from hitrun.spec.models import MetricRule

KEPT = 32 << 10
LOG_LIMIT = 64 << 20
_WINDOW = 1 << 20
_LONGEST_MATCH = 64 << 10
_LOOK_BEHIND = 1 << 10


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


class _Ends:
    """The first and last bytes of a stream."""

    __slots__ = ("kept", "left_out")

    def __init__(self) -> None:
        self.kept = bytearray()
        self.left_out = 0

    def feed(self, data: bytes) -> None:
        self.kept += data
        if (excess := len(self.kept) - 2 * KEPT) > 0:
            del self.kept[KEPT : KEPT + excess]
            self.left_out += excess

    def text(self) -> str:
        gap = f"\n[hitrun: {self.left_out} bytes left out]\n".encode() if self.left_out else b""
        return (self.kept[:KEPT] + gap + self.kept[KEPT:]).decode(errors="replace")


class Capture:
    """A sink for one process. Its log reaches the disk only if the reports cannot hold it all, or if asked for."""

    def __init__(self, sought: list[Matcher], metrics: Mapping[str, MetricRule], log_path: Callable[[], str]) -> None:
        self.readings = {name: Readings() for name in metrics}
        self.log = ""
        self.log_fault = ""
        self._log_path = log_path
        self._ends = (_Ends(), _Ends())
        self._searches = [_Search(sought, metrics, self.readings) for _ in (STDOUT, STDERR) if sought or metrics]
        self._unlogged = bytearray()
        self._room = LOG_LIMIT - 2 * KEPT

    def __call__(self, stream: int, data: bytes) -> None:
        self._ends[stream].feed(data)
        if self._searches:
            self._searches[stream].feed(data)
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
            self._room, self.log_fault = 0, f"its log could not be written: {error.strerror}"

    def save_log(self) -> None:
        self._write_log()
        if self._unlogged:
            self._append(b"\n[hitrun: the log is cut here; the end of the output follows]\n" + self._unlogged)
            self._unlogged.clear()

    def finish(self) -> None:
        for search in self._searches:
            search.search(final=True)
        if self.log:
            self.save_log()

    @property
    def search_fault(self) -> str:
        """Why what was found is not to be trusted."""
        for search in self._searches:
            if search.fault:
                return search.fault
        return ""

    def text(self, stream: int) -> str:
        return self._ends[stream].text() if self._ends[stream].kept else ""

    def found(self, stream: int) -> frozenset[Matcher]:
        return frozenset(self._searches[stream].found if self._searches else ())
