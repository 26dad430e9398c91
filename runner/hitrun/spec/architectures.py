"""Telling an architecture from a slip, which would match no device and so skip a test for ever."""

from __future__ import annotations

import fnmatch
import itertools
from functools import cache, lru_cache


@cache
def _possible_names() -> frozenset[str]:
    """Every name of the vendors' forms, with room for devices yet to come."""
    majors = range(6, 20)
    features = [f"{ecc}{xnack}" for ecc in ("", ":sramecc+", ":sramecc-") for xnack in ("", ":xnack+", ":xnack-")]
    features += [f":xnack{xnack}:sramecc{ecc}" for xnack in "+-" for ecc in "+-"]
    amd = [f"gfx{major}{minor}{step:x}" for major in majors for minor in range(10) for step in range(16)]
    amd += [f"gfx{major}-generic" for major in majors]
    amd += [f"gfx{major}-{minor}-generic" for major in majors for minor in range(10)]
    nvidia = [f"sm_{number}{variant}" for number in range(10, 300) for variant in ("", "a", "f")]
    return frozenset((*map("".join, itertools.product(amd, features)), *nvidia))


@lru_cache(maxsize=1024)
def can_be_architecture(pattern: str) -> bool:
    """Whether any device could have this architecture, or one that this glob matches."""
    if len(pattern) > 100:
        return False
    return bool(fnmatch.filter(_possible_names(), pattern.lower()))
