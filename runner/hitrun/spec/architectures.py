"""Telling an architecture from a slip, which would match no device and so skip a test for ever."""

from __future__ import annotations

import fnmatch
from functools import cache, lru_cache

from hitrun.platforms import BY_NAME


@cache
def _possible_names() -> frozenset[str]:
    return frozenset(name for platform in BY_NAME.values() for name in platform.possible_arches())


@lru_cache(maxsize=1024)
def can_be_architecture(pattern: str) -> bool:
    """Whether any device could have this architecture, or one that this glob matches."""
    if len(pattern) > 100:
        return False
    return pattern.lower() in _possible_names() or bool(fnmatch.filter(_possible_names(), pattern.lower()))
