"""What hitrun asks of a source of cases and of a test framework, and the launch that they shape."""

from __future__ import annotations

import mmap
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence, Set
from functools import cache
from typing import ClassVar, NamedTuple
from xml.etree import ElementTree

from msgspec import Struct, structs

from hitrun.frameworks.following import Follower
from hitrun.judge.seen import Seen, Summary
from hitrun.kinds import Kind
from hitrun.model.options import ExecutionOptions
from hitrun.plan.cases import Address, Case, InnerCase
from hitrun.spec.matchers import Matcher
from hitrun.spec.models import Body

NewFolder = Callable[[], str]  # Gives an empty folder, which lasts until the process has been judged.


class LaunchError(Exception):
    """The case cannot start."""


class ListingError(Exception):
    """A source did not give its cases."""

    def __init__(self, message: str, kind: Kind = Kind.OTHER) -> None:
        super().__init__(message)
        self.kind = kind
        self.output: str | None = None
        self.is_slip = kind is Kind.NO_CASES  # The fault is in the command's arguments.


class NoCasesError(ListingError):
    """It gave a list, and the list is empty."""

    def __init__(self, *, filtered: bool, is_allowed: bool = False) -> None:
        super().__init__("its own filter selects no case" if filtered else "it lists no case", Kind.NO_CASES)
        self.is_allowed = is_allowed  # The test's command says that it may run no case.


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


class Launch(Struct, frozen=True):
    """A process to start, for one case or for several. Each layer makes a new one from the last."""

    cases: Sequence[Case]
    own_command: Sequence[str]  # As the test has it, before any layer.
    command: Sequence[str]
    shown: Sequence[str]  # The command as a user would type it, without hitrun's own go-betweens.
    environment: dict[str, str]
    own_variables: dict[str, str]  # The part of the environment that reports show.
    cwd: str
    device_ids: Sequence[str] = ()  # What the program calls the GPUs of its resource groups.
    follower: Follower | None = None
    ranks: dict[str, Follower] = {}  # Under `ranks`, each one's follower by its folder. The command is rank 0's.
    marks: Sequence[Matcher] = ()  # What `readers` need found in the output.
    readers: tuple[Callable[[Seen], Seen], ...] = ()  # Each adds what its layer saw, once the process has ended.
    report_folder: str = ""  # The command was made to write its framework's report there, and no other does.
    awaits_output: bool = False  # The case lasts for as long as any of its processes may print.

    @property
    def case(self) -> Case:
        """The cases of one process differ only in which of the program's cases they are."""
        return self.cases[0]

    @property
    def program(self) -> Program:
        return Program(self.command[0], self.command[1:], self.environment, self.cwd)


class Layer(ABC):
    """Something between hitrun and a test's program, such as a wrapper or an MPI launcher."""

    @abstractmethod
    def around(self, launch: Launch, new_folder: NewFolder) -> Launch:
        """Gives the launch unchanged if the layer does not apply. Raises LaunchError if the cases cannot start."""

    def needs_own_process(self, case: Case) -> bool:
        """True if what the layer sees is of the whole process, and could not be put down to one case of a batch."""
        return False


class Answer(NamedTuple):
    code: int
    stdout: bytes
    stderr: str


Ask = Callable[[list[str], dict[str, str]], Awaitable[Answer]]  # Runs the program with these arguments and variables.


class Source(Layer):
    """It lists the cases of a test. As a layer it prepares the launch of some of them."""

    @abstractmethod
    async def list_cases(self, program: Program, ask: Ask, folder: str) -> list[InnerCase]:
        """`folder` is an empty one. Raises ListingError."""

    def lister(self, body: Body) -> Sequence[str]:
        """The command to ask for the cases, if that is not the test's own program. No wrapper applies to it."""
        return ()

    def listing_timeout(self, body: Body) -> float:
        return max(body.timeout, 10.0)


class Console(ABC):
    """Reads a framework's words in a command that hitrun runs unchanged, and that may not use the framework."""

    marks: Sequence[Matcher]  # What to search the output for.
    report_path = ""  # The report file that the command names, once `around` has run. A folder ends in a slash.

    def around(self, launch: Launch, new_folder: NewFolder) -> Launch:
        return launch

    @abstractmethod
    def read(self, seen: Seen, report: str | None) -> Summary:
        """`report` is what this process wrote to `report_path`, which may be nothing. None if that is not known."""


class Named(Struct, frozen=True):
    """The one case that a command chooses."""

    program: tuple[str, ...]  # The command without the word that chooses the case.
    name: str


class Framework(Source):
    """Its programs list their own cases, and run those that hitrun chooses."""

    name: ClassVar[str]
    file_marks: ClassVar[tuple[bytes, ...]] = ()  # The file of each of its programs holds one of these.
    skip_code: ClassVar[int | None] = None  # What a process exits with if every case skips.
    usage_code: ClassVar[int | None] = None  # Likewise, if it does not accept its arguments.
    failure_codes: ClassVar[tuple[int, ...]] = (1,)  # Likewise, if it stops at its first failure.
    totals: ClassVar[re.Pattern[str] | None] = None  # It is found in a user's pattern about a process's totals.
    has_workers: ClassVar[bool] = False  # Chosen with no case, it gives a `WorkerFollower`.
    loses_output_in_crash: ClassVar[bool] = False  # In a process of several cases.
    has_exact_names: ClassVar[bool] = True  # If not, only a listing tells which cases a name takes.
    chooses_by_prefix: ClassVar[bool] = False  # In a large program it is quick only for names that start alike.

    def for_run(self, options: ExecutionOptions, new_folder: NewFolder) -> Framework:
        """The instance that starts a run's processes. Its folders last as long as the run."""
        return self

    def close(self) -> None:
        """The run is over."""

    @abstractmethod
    def choose(
        self, program: Program, cases: Sequence[InnerCase], folder: str, *, stop_at_failure: bool = False
    ) -> Choice:
        """`folder` is an empty one, which must last until the follower has finished."""

    @abstractmethod
    def arguments_for(self, program: Program, case: InnerCase) -> list[str]:
        """What a user would type after the program to run just this case. They ask for none of hitrun's reports."""

    def no_list(self, message: str, exit_code: int | None, kind: Kind = Kind.OTHER) -> ListingError:
        """For a process that ended before it had listed its cases."""
        error = ListingError(message, kind)
        error.is_slip = exit_code is not None and exit_code == self.usage_code
        return error

    def console(self, command: Sequence[str]) -> Console | None:
        return None

    def named_by(self, command: Sequence[str], variables: Set[str]) -> Named | None:
        """The case, if the command is one that this framework's CMake module writes, and a batch could do the same."""
        return None

    def is_for_one_case(self, command: Sequence[str], test_name: str) -> bool:
        """Whether a test's command and name show that there is nothing to split."""
        return self.named_by(command, set()) is not None

    def at_once(self, cases: Sequence[Address]) -> Set[Address]:
        """As many of these cases as one process can be asked for."""
        return set(cases)

    def own_seconds(self, stdout: str) -> float | None:
        """How long a case that passed took by the framework's clock, which leaves out the program's start."""
        return None

    def around(self, launch: Launch, new_folder: NewFolder) -> Launch:
        cases = [case.inner for case in launch.cases if case.inner]
        count = launch.case.body.ranks
        folders = folders_for_ranks(new_folder(), count) if count else [new_folder()]
        choices = {each: self.choose(launch.program, cases, each, stop_at_failure=len(cases) > 1) for each in folders}
        choice = choices[folders[0]]
        ranks = {folder: each.follower for folder, each in choices.items()} if count else {}
        command = [launch.command[0], *choice.arguments]
        shown = [launch.command[0], *self.arguments_for(launch.program, cases[0])] if len(cases) == 1 else command
        return structs.replace(
            launch,
            command=command,
            shown=shown,
            environment=choice.environment,
            follower=choice.follower,
            ranks=ranks,
        )


def without(environment: dict[str, str], names: Sequence[str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name not in names}


def mark(pattern: str) -> Matcher:
    """Colour may stand wherever the pattern has `~`. One that starts with plain text is many times quicker."""
    return Matcher("mark", pattern.replace("~", r"(?:\x1b\[[\d;]*m)*"))


def line_mark(start: str, rest: str = "") -> Matcher:
    """`start` is plain text, which begins a line or follows a colour."""
    text = re.escape(start)
    return mark(rf"{text}(?:(?<![^\n]{text})|(?<=[\d\[]m{text})){rest}")


def is_in(text: str, sought: Matcher) -> bool:
    return sought.operand in text if sought.kind == "contains" else bool(re.search(sought.operand, text, re.MULTILINE))


def numbered(name: str, taken: Set[str]) -> str:
    """The name, with ` #2` or the next free number if another case has it."""
    free, number = name, 1
    while free in taken:
        number += 1
        free = f"{name} #{number}"
    return free


@cache
def program_has(path: str, marks: tuple[bytes, ...]) -> bool:
    """Whether a program's file holds one of the marks. If asked instead, it could take the question for an order."""
    if not (os.path.isfile(path) and os.access(path, os.X_OK)):
        return False
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as contents:
            return contents[:4] == b"\x7fELF" and any(contents.find(mark) >= 0 for mark in marks)
    except (OSError, ValueError):
        return False


def folders_for_ranks(folder: str, ranks: int) -> list[str]:
    """Each rank gets its own in place of the first, in its command and its environment."""
    folders = [f"{folder}/rank{number}" for number in range(ranks)]
    for each in folders:
        os.mkdir(each)
    return folders


def read_xml(path: str) -> ElementTree.Element | None:
    """None unless it was written to its end."""
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return ElementTree.fromstring(file.read())
    except (OSError, ElementTree.ParseError):
        return None


def read_listing(path: str, exit_code: int) -> ElementTree.Element:
    listing = read_xml(path)
    if listing is None:
        raise ListingError(f"asked for its cases, it gave no list (exit code {exit_code})")
    return listing
