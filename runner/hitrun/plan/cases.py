"""A case: one thing that gets a result."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import Struct

from hitrun.model.ids import CaseId
from hitrun.model.results import CaseResult, Status
from hitrun.spec.models import Body, Test

if TYPE_CHECKING:
    from hitrun.plan.imported import Imported

EVERYTHING = 1 << 30


class Demand(Struct, frozen=True, order=True, cache_hash=True):
    """The devices that a case holds: any `count` of those in `among`."""

    count: int = 0
    among: tuple[int, ...] = ()
    slots: int = 1  # Of each device. More than it has means all of them, and likewise for jobs.
    jobs: int = 1


class Address(Struct, frozen=True):
    """How its framework finds a case."""

    title: str = ""  # Its name in the program, which other cases may share.
    pattern: str = ""  # The filter that takes it.
    place: int = 0  # In the order of declaration.
    line: int = 0
    version: int = 0  # Catch2's.
    has_twin: bool = False  # The filter cannot help taking another case too.
    bare: bool = False  # Its name must be the program's sole argument.


class InnerCase(Struct, frozen=True):
    """A case as its program lists it."""

    name: str
    skip: str = ""
    tags: tuple[str, ...] = ()
    alone: bool = False  # It cannot be chosen together with others.
    address: Address = Address()
    imported: Imported | None = None  # For a test of a CTest folder.


def id_of(test: Test, node: str = "") -> CaseId:
    """The test that `--ctest` makes has no name."""
    return CaseId(test.id, node=node, is_bare=not test.name)


class Case(Struct, frozen=True, eq=False, gc=False):
    id: CaseId
    test: Test
    body: Body
    index: int = 0  # Orders the cases of one test.
    demand: Demand = Demand()
    mask: dict[str, str] | None = None  # The variables to set for its `mask`.
    inner: InnerCase | None = None
    skip: str = ""
    error: str = ""

    @classmethod
    def for_test(cls, test: Test, node: str = "") -> Case:
        """It stands for a test that has not become cases yet."""
        return cls(id_of(test, node), test, test.body)

    @property
    def runs(self) -> bool:
        return not (self.skip or self.error)

    @property
    def is_program(self) -> bool:
        """It stands for the cases of a program until they are listed."""
        return self.inner is None and self.body.lists_cases

    @property
    def imported(self) -> Imported | None:
        return self.inner.imported if self.inner else None

    @property
    def is_hook(self) -> bool:
        return bool(self.imported and self.imported.is_hook)

    @property
    def may_leave_processes(self) -> bool:
        """A set-up may start a server for the tests after it."""
        return self.test.step == "setup" or bool(self.imported and self.imported.has_followers)

    @property
    def is_clean_up(self) -> bool:
        return self.test.step == "teardown" or bool(self.imported and self.imported.cleans_up_after)

    def result(self, status: Status, message: str = "") -> CaseResult:
        test, suffix = self.test, self.id.suffix
        order, imported = (test.order, self.index), self.imported
        result = CaseResult(test.id + suffix, test.name + suffix, test.spec.name, status, 0.0, "", order, test.location)
        result.tags, result.message = self.body.tags, message
        if self.body.ctest:
            result.name = result.name or "(the list of tests)"
        # Every shard lists each program, and runs the set-up and clean-up tests that it needs.
        result.shared = self.is_program or bool(imported and imported.is_fixture)
        if suffix:
            lineage = self.id.lineage
            result.test = test.id
            result.source = imported.location if imported else ""
            result.program = lineage[1] if len(lineage) == 3 else ""
            result.base = lineage[-1] if self.id.repeat or self.id.node else ""
        return result

    def unfinished(self) -> CaseResult:
        """What stands for its result until it has one."""
        result = self.result("error")
        result.unfinished = True
        return result
