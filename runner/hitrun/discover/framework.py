"""What hitrun asks of a test framework: list a program's cases, choose some, and follow them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from msgspec import Struct

from hitrun.discover.following import Follower
from hitrun.plan.cases import InnerCase


class Program(Struct, frozen=True):
    """As its test would start it."""

    path: str
    arguments: Sequence[str]
    environment: dict[str, str]
    cwd: str


class Choice(Struct, frozen=True):
    """How to run some cases in one process. The arguments and the environment replace the program's own."""

    arguments: list[str]
    environment: dict[str, str]
    order: list[InnerCase]
    follower: Follower


# Runs the program with these arguments and this environment, and gives its exit code and standard output.
Ask = Callable[[list[str], dict[str, str]], Awaitable[tuple[int, bytes]]]


class Framework(Protocol):
    """`folder` is an empty one for the framework's files. It must last until the follower has finished."""

    async def list_cases(self, program: Program, ask: Ask, folder: str) -> list[InnerCase]: ...

    def choose(
        self, program: Program, cases: Sequence[InnerCase], folder: str, *, stop_at_failure: bool = False
    ) -> Choice: ...


def named(name: str) -> Framework:
    if name == "gtest":
        from hitrun.discover import gtest

        return gtest
    from hitrun.discover import catch2

    return catch2


def without(environment: dict[str, str], names: Sequence[str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name not in names}
