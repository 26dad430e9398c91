"""Searching with users' regular expressions, which may take for ever, within a limit of processor time."""

from __future__ import annotations

import marshal
import os
import re
import resource
import signal
from collections.abc import Callable
from functools import cache
from typing import NoReturn, TypeVar

from hitrun.errors import UsageError

LIMIT = 2.0
_LIMIT_ONCE_SLOW = 0.05  # So that many cases with one slow pattern do not each hold up the run.
_MEMORY = 512 << 20
# `re` looks for signals only between its inner loops, which on longer text can run for minutes.
_INTERRUPTIBLE_TEXT = 16 << 10
_LEADING_ANYTHING = re.compile(r"\A(?:\.\*\??(?![*+?{]))+")

Found = TypeVar("Found")
_slow: set[str] = set()


class SlowPatternError(UsageError):
    def __init__(self, pattern: str) -> None:
        advice = "anchor it with ^, or take out repeats inside repeats"
        super().__init__(f"the search for /{pattern[:200]}/ is past the limit of {LIMIT:g} s; {advice}")


def _interrupt(*_: object) -> NoReturn:
    raise TimeoutError


@cache
def _handle_timer() -> None:
    signal.signal(signal.SIGVTALRM, _interrupt)


def _here(search: Callable[[], Found], seconds: float) -> Found:
    _handle_timer()
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        return search()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _as_child(search: Callable[[], object], seconds: float, writer: int) -> NoReturn:
    code = 1
    try:
        with open("/proc/self/statm") as sizes:
            size = int(sizes.read().split()[0]) * resource.getpagesize()
        soft, hard = resource.getrlimit(resource.RLIMIT_AS)
        if not 0 <= soft < size + _MEMORY:
            resource.setrlimit(resource.RLIMIT_AS, (size + _MEMORY, hard))
        signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        with open(writer, "wb") as pipe:
            marshal.dump(search(), pipe)  # type: ignore[arg-type]
        code = 0
    finally:
        os._exit(code)


def _in_child(search: Callable[[], Found], seconds: float) -> Found:
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        _as_child(search, seconds, writer)
    os.close(writer)
    with open(reader, "rb") as pipe:
        answer = pipe.read()
    if os.waitpid(pid, 0)[1]:
        raise TimeoutError
    found: Found = marshal.loads(answer)
    return found


def bounded(pattern: str, size: int, search: Callable[[], Found]) -> Found:
    """`search` looks for the pattern in a text of this size, changes nothing, and gives plain values."""
    seconds = (_LIMIT_ONCE_SLOW if pattern in _slow else LIMIT) * (1 + (size >> 25))
    try:
        return _here(search, seconds) if size <= _INTERRUPTIBLE_TEXT else _in_child(search, seconds)
    except (TimeoutError, MemoryError):
        _slow.add(pattern)
        raise SlowPatternError(pattern) from None


def without_leading_anything(pattern: str) -> str:
    """A leading `.*` changes only where a match starts, and costs a pass over the text for each byte of it."""
    return _LEADING_ANYTHING.sub("", pattern)


def first_match(pattern: str, text: str, start: int = 0, flags: int = 0) -> int | None:
    compiled = re.compile(without_leading_anything(pattern), flags)

    def search() -> int | None:
        match = compiled.search(text, start)
        return match.start() if match else None

    return bounded(pattern, len(text), search)


def is_found(pattern: str, text: str) -> bool:
    return first_match(pattern, text) is not None
