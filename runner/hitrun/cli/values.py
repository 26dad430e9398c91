"""Reading the values of options."""

from __future__ import annotations

import argparse
import re
import shlex
from collections.abc import Callable
from typing import TypeVar

from hitrun.spec import shapes
from hitrun.spec.values import parse_gpus

Value = TypeVar("Value")


def _explaining(parse: Callable[[str], Value]) -> Callable[[str], Value]:
    def read(text: str) -> Value:
        try:
            return parse(text)
        except ValueError as wanted:
            raise argparse.ArgumentTypeError(f"expected {wanted}, found '{text}'") from None

    return read


@_explaining
def shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text, re.ASCII)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise ValueError("I/N with I from 1 to N, such as 2/8")
    return int(found[1]), int(found[2])


@_explaining
def words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise ValueError("words with every quote closed") from None


def comma_list(text: str) -> list[str]:
    return text.lower().split(",")


def sbatch_option(name: str) -> Callable[[str], list[str]]:
    return lambda value: [f"--{name}={value}"]


pattern = _explaining(shapes.parse_regex)
gpus = _explaining(parse_gpus)
count = _explaining(shapes.whole_number(1, 1_000_000))
tries = _explaining(shapes.whole_number(0, 1000))
duration = _explaining(shapes.parse_duration)
filled = _explaining(shapes.parse_filled)
