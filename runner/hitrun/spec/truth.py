"""Matrix values are text as typed. In a condition they must still mean what they say."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_OFF = re.compile(r"|false|no|n|off|none|null|~|0+(\.0*)?", re.IGNORECASE)


def is_off(text: str) -> bool:
    """Whether this text, given for `skip` or `xfail`, says that there is no reason."""
    return _OFF.fullmatch(text.strip()) is not None


class Text(str):
    """It equals the number or boolean that it spells, and `false` is false."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __bool__(self) -> bool:
        return len(self) > 0 and self.lower() != "false"

    def __eq__(self, other: object) -> bool:
        if isinstance(other, bool) and self.lower() in BOOLEANS:
            return BOOLEANS[self.lower()] == other
        if isinstance(other, int | float):
            with suppress(ValueError):
                return int(self, 0) == other
            with suppress(ValueError):
                return float(self) == other
        return str.__eq__(self, other) is True

    def __ne__(self, other: object) -> bool:
        return not self.__eq__(other)


class SwitchText(Text):
    """For the expressions in `skip` and `xfail`, where `no`, `0` and their like are false too."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return not is_off(self)


def with_text_as(kind: type[Text], value: Any) -> Any:
    if isinstance(value, str):
        return kind(value)
    if isinstance(value, list):
        return [with_text_as(kind, item) for item in value]
    if isinstance(value, dict):
        return {key: with_text_as(kind, item) for key, item in value.items()}
    return value
