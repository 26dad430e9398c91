"""Tests, targets and suites, with defaults, platform keys and expressions resolved."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from msgspec import Struct

from hitrun.spec.expectations import ANY_EXIT as ANY_EXIT
from hitrun.spec.expectations import Expect as Expect
from hitrun.spec.expectations import MetricRule as MetricRule
from hitrun.spec.matchers import Matcher, VersionRule
from hitrun.spec.name_lists import NameList
from hitrun.spec.shapes import InputPath

DEFAULT_TIMEOUT = 300.0
NO_TIMEOUT = 1e7  # As CTest has it.
ALL_GPUS = -1


class Requires(Struct, frozen=True):
    platform: tuple[str, ...] = ()
    devices: int = 0
    arch: tuple[str, ...] = ()
    runtime: VersionRule | None = None
    attributes: dict[str, Matcher] = {}
    properties: dict[str, Matcher] = {}
    hardware: bool = False
    programs: tuple[str, ...] = ()


class SkipOn(Struct, frozen=True):
    exit_code: tuple[int, ...] = (77,)
    output: Matcher | None = None


class Program(Struct, frozen=True, gc=False):
    words: tuple[str, ...]
    folder: str  # Of the file that `run` stands in.
    place: str


class Reference(Struct, frozen=True):
    name: str
    place: str


class CaseRule(Struct, frozen=True):
    """It selects the cases that meet all of its selectors."""

    place: str
    settings: Mapping[str, Any]  # Keys of a test.
    match: str | None = None
    tags: tuple[str, ...] = ()
    listed_in: NameList | None = None
    arch: tuple[str, ...] = ()


class Body(Struct, frozen=True, gc=False):
    """What a test's keys say."""

    name: str = ""
    description: str = ""
    tags: tuple[str, ...] = ()
    run: Program | None = None
    call: str = ""
    setup: str = ""
    each: str = ""
    mask: dict[str, str] | None = None  # By variable, with "" for the platform's own.
    gpus: int | None = None
    lock: tuple[str, ...] = ()
    ranks: int = 0
    env: Mapping[str, str | None] = MappingProxyType({})  # An empty dict would be made anew for each test.
    inherit_env: tuple[str, ...] = ()
    cwd: InputPath | None = None
    stdin: InputPath | None = None
    needs: tuple[Reference, ...] = ()
    requires: Requires = Requires()
    skip: str = ""
    xfail: str = ""
    skip_on: SkipOn = SkipOn()
    timeout: float = DEFAULT_TIMEOUT
    retries: int = 0
    framework: str = ""
    report: str = ""
    expect: Expect = Expect()
    ctest: InputPath | None = None
    cases: tuple[CaseRule, ...] = ()
    exclusive: bool = False
    gpu_memory: int = 0
    wrap: Program | None = None
    batch: bool | None = None
    split_as: str = ""  # The framework that a rule names for a CTest test.
    fixtures: tuple[Reference, ...] = ()

    def has_any_tag(self, wanted: Collection[str]) -> bool:
        """Catch2's users write a tag in brackets, and in any letter case."""
        if any(tag in wanted for tag in self.tags):
            return True
        if self.framework != "catch2":
            return False
        own = {tag.lower() for tag in self.tags}
        return any(tag.lower().removeprefix("[").removesuffix("]") in own for tag in wanted)

    @property
    def lists_cases(self) -> bool:
        """Whether its cases are known only once a program has been asked."""
        return bool(self.framework or self.ctest)

    @property
    def holds_devices(self) -> bool:
        return bool(self.run or self.ctest)

    @property
    def probes(self) -> bool:
        """Whether its case asks the runtime about the devices."""
        return self.expect.checks_devices or bool(self.report) or not (self.run or self.call or self.ctest)


class Recipe(Struct, frozen=True):
    """What a target's keys say."""

    description: str = ""
    sources: tuple[InputPath, ...] = ()
    template: InputPath | None = None
    vars: dict[str, Any] = {}
    command: str = ""
    inputs: tuple[InputPath, ...] = ()
    outputs: tuple[str, ...] = ()
    compiler: str = "hipcc"
    compiler_launcher: tuple[str, ...] = ()
    host_only: bool = False
    kind: str = "executable"
    flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    include_dirs: tuple[InputPath, ...] = ()
    defines: tuple[str, ...] = ()
    mpi: bool = False
    output: str = ""
    needs: tuple[Reference, ...] = ()
    requires: Requires = Requires()
    skip: str = ""

    @property
    def named_files(self) -> list[InputPath]:
        return [*self.sources, *self.inputs, *filter(None, [self.template])]


class Quarantine(Struct, frozen=True):
    match: Reference
    reason: str
    platform: tuple[str, ...] = ()
    arch: tuple[str, ...] = ()


class Suite(Struct, frozen=True):
    root: str
    quarantine: tuple[Quarantine, ...] = ()


class Spec(Struct, frozen=True):
    name: str  # The path from the root, less its extension.
    path: str
    suite: Suite


class Target(Struct, eq=False):
    """Its recipe holds stand-ins for the toolchain's names; `bind` gives it with the real ones."""

    id: str
    name: str
    spec: Spec
    location: str
    recipe: Recipe
    outputs: tuple[str, ...]  # Under the build folder.
    skip: str = ""
    needs: tuple[Target, ...] = ()
    tools: frozenset[str] = frozenset()
    bind: Callable[[Mapping[str, Any]], Recipe] | None = None
    is_any_output: bool = False  # It builds nothing, and stands for whatever of its suite is in the build folder.

    @property
    def case_id(self) -> str:
        """The id of the case that reports its failed build when no test does."""
        return f"{self.spec.name}::build:{self.name}"


class Test(Struct, eq=False):
    """Its body holds stand-ins for names that depend on the machine; `bind` gives it with the real ones."""

    id: str
    name: str
    spec: Spec
    place: str  # As file:line:column.
    body: Body
    skip: str = ""  # The reason known without devices.
    program: Target | None = None
    needs: tuple[Target, ...] = ()  # The program's target too.
    bind: Callable[[Mapping[str, Any]], Body] | None = None
    uses_device_count: bool = False
    order: int = 0
    fixtures: tuple[Fixture, ...] = ()
    step: str = ""  # For a command of a fixture: setup, service or teardown.

    @property
    def is_fixture_step(self) -> bool:
        return bool(self.step)

    @property
    def kind(self) -> str:
        return "CTest folder" if self.body.ctest else "pytest suite" if self.body.framework == "pytest" else "test"

    @property
    def location(self) -> str:
        return self.place.rpartition(":")[0]


class Fixture(Struct, eq=False):
    id: str
    folder: str
    steps: dict[str, Test]  # Those of setup, service and teardown that it has.
    ready: str = ""
    gpus: int = 0


def with_needs(targets: Sequence[Target]) -> list[Target]:
    """These targets and all that they need, each after what it needs."""
    ordered: dict[Target, None] = {}
    pending = [(target, False) for target in reversed(targets)]
    while pending:
        target, ready = pending.pop()
        if ready:
            ordered[target] = None
        elif target not in ordered:
            pending += [(target, True), *((need, False) for need in reversed(target.needs))]
    return list(ordered)
