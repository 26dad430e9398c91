"""The pieces of work that wait for devices, locks and a free job."""

from __future__ import annotations

from msgspec import Struct

from hitrun.model.results import CaseResult
from hitrun.plan.cases import Case


class Node(Struct, frozen=True, eq=False, gc=False):
    case: Case  # The node holds what this case does.


class Listing(Node, frozen=True, eq=False):
    """Asks a program for its cases."""

    failed: tuple[CaseResult, ...] = ()  # On another device.


class Try(Node, frozen=True, eq=False):
    failed: tuple[CaseResult, ...] = ()  # The case's earlier tries.


class Trial(Node, frozen=True, eq=False):
    """One run of a case for a cross-check. It gives the case no result."""


class Batch(Node, frozen=True, eq=False):
    """Takes some of the waiting cases that may share a process with its own, once it has devices for them."""

    seconds: float = 0.0  # How long that is expected to take.
