"""Regexes that are compiled when they are first used. A short run uses few of those that its modules define."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any, AnyStr, cast

_compile = re.compile  # The real one, also within `lazy_regexes`.


class _Pending:
    def __init__(self, pattern: Any, flags: int) -> None:
        self._arguments = pattern, flags

    def __getattr__(self, name: str) -> object:
        value = getattr(_compile(*self._arguments), name)
        setattr(self, name, value)
        return value


def lazy_regex(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Use it through its methods: the functions of `re` do not take it."""
    return cast("re.Pattern[AnyStr]", _Pending(pattern, flags))


@contextlib.contextmanager
def lazy_regexes() -> Iterator[None]:
    """For the import of a library that uses its regexes through their methods alone."""
    re.compile = lazy_regex  # type: ignore[assignment]
    try:
        yield
    finally:
        re.compile = _compile
