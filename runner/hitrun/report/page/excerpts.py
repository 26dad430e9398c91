"""Keeping the page small, however much the tests print."""

from __future__ import annotations

_LONGEST = 12 << 10
_OWN_SIZE = 200  # Of the markup around an output.


def excerpt(output: str, longest: int = _LONGEST) -> str:
    """A compiler's first error is at the start, and a crash is at the end."""
    if len(output) <= longest:
        return output
    half = longest // 2
    return f"{output[:half]}\n[hitrun: {len(output) - 2 * half} characters are left out here]\n{output[-half:]}"


class Room:
    """So many characters, which outputs take in turn."""

    def __init__(self, size: int) -> None:
        self._left = size

    def take(self, *outputs: str) -> bool:
        size = sum(min(len(output), _LONGEST) + _OWN_SIZE for output in outputs if output)
        if size > self._left:
            return False
        self._left -= size
        return True
