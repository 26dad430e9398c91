"""A case: one thing that gets a result."""

from __future__ import annotations

from msgspec import Struct

from hitrun.model.ids import CaseId
from hitrun.model.results import BUILD_ORDER, CaseResult, Status
from hitrun.plan.declared import Command, Criteria, Declared, Links, Resources
from hitrun.spec.models import Body, Target, Test

EVERYTHING = 1 << 30


class Demand(Struct, frozen=True, order=True, cache_hash=True):
    """The devices that a case holds: any `count` of those in `among`."""

    count: int = 0
    among: tuple[int, ...] = ()
    slots: int = 1  # Of each device. More than it has means all of them, and likewise for jobs.
    jobs: int = 1
    memory: int = 0  # In slots' shares of each device's memory. It leaves the slots themselves to smaller cases.
    # Fixtures are named by their folders, since two suites may have the same ids.
    beside: tuple[str, ...] = ()  # It may share the devices that these fixtures hold.
    for_fixture: str = ""  # This fixture keeps the devices once the job has ended.


class Address(Struct, frozen=True):
    """How its framework finds a case."""

    title: str = ""  # Its name in the program, which other cases may share.
    pattern: str = ""  # The filter that takes it.
    place: int = 0  # In the order of declaration.
    line: int = 0
    version: int = 0  # Of the framework.
    has_twin: bool = False  # The filter cannot help taking another case too.
    bare: bool = False  # Its name must be the program's sole argument.
    group: str = ""  # The cases of a group may need each other, so they stay in one process and one shard.
    arguments: tuple[str, ...] = ()  # With its title they make a command that runs only this case.


class InnerCase(Struct, frozen=True):
    """A case as its program lists it."""

    name: str
    skip: str = ""
    tags: tuple[str, ...] = ()
    alone: bool = False  # It cannot be chosen together with others.
    address: Address = Address()
    declared: Declared | None = None

    def __hash__(self) -> int:
        return hash(self.name)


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
    declared: Declared = Declared()
    is_crowded: bool = False  # In an earlier run it passed only alone on its devices.
    turn: int | None = None  # Its place in the order in which its source runs cases one at a time.

    @classmethod
    def for_test(cls, test: Test, node: str = "") -> Case:
        """It stands for a test that has not become cases yet."""
        return cls(id_of(test, node), test, test.body)

    @classmethod
    def for_target(cls, target: Target, place: int) -> Case:
        """For a build that no test reports."""
        test = Test(target.case_id, f"build:{target.name}", target.spec, f"{target.location}:1", Body())
        test.order = BUILD_ORDER
        return cls(CaseId(test.id), test, test.body, place)

    @property
    def runs(self) -> bool:
        return not (self.skip or self.error)

    @property
    def is_program(self) -> bool:
        """It stands for the cases of a program until they are listed."""
        return self.inner is None and self.body.lists_cases

    @property
    def command(self) -> Command | None:
        return self.declared.command

    @property
    def criteria(self) -> Criteria:
        return self.declared.criteria

    @property
    def links(self) -> Links:
        return self.declared.links

    @property
    def resources(self) -> Resources:
        return self.declared.resources

    @property
    def may_leave_processes(self) -> bool:
        """A set-up may start a server for the tests after it."""
        return self.test.step == "setup" or self.links.has_followers

    @property
    def is_clean_up(self) -> bool:
        return self.test.step == "teardown" or bool(self.links.cleans_up_after)

    def result(self, status: Status, message: str = "") -> CaseResult:
        test, suffix = self.test, self.id.suffix
        name = test.name + suffix or "(the list of tests)"
        result = CaseResult(test.id + suffix, name, test.spec.name, status, 0.0)
        result.order, result.location = (test.order, self.index), test.location
        result.tags, result.message, result.crowded = self.body.tags, message, self.is_crowded
        # Every shard lists each program, and runs the set-up and clean-up tests that it needs.
        result.shared = self.is_program or self.links.is_fixture
        if suffix:
            lineage = self.id.lineage
            result.test, result.source = test.id, self.declared.location
            result.program = lineage[1] if self.id.devices and self.id.inner is not None else ""
            result.whole = "" if self.id.part is None else lineage[-2]
            result.base = lineage[-1] if self.id.repeat or self.id.node else ""
        return result

    def unfinished(self) -> CaseResult:
        """What stands for its result until it has one."""
        result = self.result("error")
        result.unfinished = True
        return result
