"""Whether two forms of a matcher, such as a default's `max` and a test's `min`, cannot both hold."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hitrun.spec.matchers import Matcher

_REGEX_SYNTAX = re.compile(r"[\\.^$*+?{}\[\]|()]")


def of_values(one: Matcher, other: Matcher, holds: Callable[[Matcher, float | str], bool | None]) -> bool:
    """It tries each value that they name, and those next to it. Patterns and properties cannot be tried so."""
    leaves = [*one.leaves(), *other.leaves()]
    if any(leaf.kind not in ("equals", "min", "max") for leaf in leaves):
        return False
    values: list[float | str] = ["\0"]  # Text that neither names.
    for leaf in leaves:
        values.append(leaf.operand)
        if not isinstance(leaf.operand, str):
            values += [math.ceil(leaf.operand) - 1, math.floor(leaf.operand) + 1]
    if not any(isinstance(leaf.operand, str) for leaf in leaves):
        del values[0]
    return not any(holds(one, value) and holds(other, value) for value in values)


def _text(leaf: Matcher) -> str | None:
    is_text = leaf.kind == "contains" or (leaf.kind == "matches" and not _REGEX_SYNTAX.search(leaf.operand))
    return leaf.operand if is_text else None


def _implies(wanted: Matcher, banned: Matcher) -> bool:
    wanted_text, banned_text = _text(wanted), _text(banned)
    return wanted == banned or bool(wanted_text and banned_text and banned_text in wanted_text)


def _choices(matcher: Matcher) -> tuple[Matcher, ...]:
    return tuple(matcher.operand) if matcher.kind == "one_of" else (matcher,)


def of_output(one: Matcher, other: Matcher) -> bool:
    """One is a `not` of all that the other would accept."""
    ban, wish = (one, other) if one.kind == "not" else (other, one)
    if ban.kind != "not":
        return False
    return all(any(_implies(wanted, banned) for banned in _choices(ban.operand[0])) for wanted in _choices(wish))
