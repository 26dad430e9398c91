"""A run's results as arrays, in which a case's number is its place.

A row for each result would make a year of runs slow to read and to check. Zlib's checksum shows damage.
"""

from __future__ import annotations

import math
import zlib
from array import array
from collections.abc import Iterable, Mapping


def pack_letters(by_number: Mapping[int, str]) -> bytes:
    letters = bytearray(max(by_number, default=0) + 1)
    for number, letter in by_number.items():
        letters[number] = ord(letter)
    return zlib.compress(letters)


def pack_numbers(by_number: Mapping[int, float]) -> bytes:
    numbers = array("d", [math.nan]) * (max(by_number, default=0) + 1)
    for number, value in by_number.items():
        numbers[number] = value
    return zlib.compress(numbers, 1)


def _unpacked(packed: bytes, most_bytes: int) -> bytes:
    data = zlib.decompress(packed)
    if len(data) > most_bytes:
        raise zlib.error("a run has results of cases that the file lacks")
    return data


def unpack_letters(packed: Iterable[bytes], width: int) -> str:
    """The arrays of many runs end to end, so that `[number::width]` is a case's record."""
    return "".join(_unpacked(each, width).ljust(width, b"\0").decode("ascii") for each in packed)


def unpack_numbers(packed: Iterable[bytes], width: int) -> array[float]:
    """Likewise, with NaN for a gap."""
    numbers, gap = array("d"), array("d", [math.nan])
    for each in packed:
        row = array("d", _unpacked(each, width * gap.itemsize))
        numbers += row + gap * (width - len(row))
    return numbers
