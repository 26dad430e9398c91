"""Regexes that are compiled when they are first used. A short run uses few of those that its modules define."""

from __future__ import annotations

import re
from typing import Any, AnyStr, cast


class _Pending:
    def __init__(self, pattern: Any, flags: int) -> None:
        self._arguments = pattern, flags

    def __getattr__(self, name: str) -> object:
        value = getattr(re.compile(*self._arguments), name)
        setattr(self, name, value)
        return value


def lazy_regex(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Use it through its methods: the functions of `re` do not take it."""
    return cast("re.Pattern[AnyStr]", _Pending(pattern, flags))
