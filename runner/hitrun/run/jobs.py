"""Jobs, the policies that ask for them, and the gates that hold them back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from hitrun.machine.leases import Lease
from hitrun.model.attempt import Attempt
from hitrun.plan.cases import Case, Demand, InnerCase
from hitrun.run.ledger import Entry


class Job:
    """Work that waits for what its case waits for, and then holds the case's devices and locks."""

    __slots__ = ("entry",)
    is_trial = False  # It comes before all else, and may use a device that is paused.
    is_solo = False  # It repeats a try alone, on the same devices.

    def __init__(self, entry: Entry) -> None:
        self.entry = entry

    @property
    def case(self) -> Case:
        return self.entry.case

    @property
    def label(self) -> str:
        """What its neighbours' results call it."""
        return str(self.case.id)

    @property
    def is_urgent(self) -> bool:
        return False

    @property
    def company(self) -> object:
        """Where tests run in turn, only jobs with the same company may overlap."""
        return self

    @property
    def seconds(self) -> float | None:
        """How long it is expected to take, if that is not its case's time."""
        return None

    async def run(self, lease: Lease) -> None:
        raise NotImplementedError

    def give_up(self, obstacle: Attempt | None) -> None:
        """It cannot run: because of the obstacle, or else because too few devices are left for it."""
        raise NotImplementedError

    def drop(self) -> None:
        """The run has ended before it could start."""


class Policy:
    """The scheduler calls these methods of every policy, in the order in which the policies are listed."""

    async def lists(self, program: Case, lease: Lease, on_listed: Callable[[Sequence[InnerCase]], None]) -> bool:
        """True if this policy has listed the program, in a process that went on to run cases. Raises ListingError."""
        return False

    def takes(self, entry: Entry) -> bool:
        """The case is ready for a try. True if this policy will run it in a job of its own."""
        return False

    def narrow(self, job: Job, demand: Demand) -> Demand:
        """Which of these devices the job may have."""
        return demand

    def wants_again(self, entry: Entry) -> bool:
        """A try or a listing has ended. True for another."""
        return False

    def defers(self, entry: Entry) -> bool:
        """Its last try has ended. True if the case must wait for its result until the policy calls `finish`."""
        return False

    def note(self, entry: Entry) -> None:
        """A try has ended. The case has its result by now, unless it is to run again."""

    def note_listed(self, entry: Entry) -> None:
        """A program has become its cases."""

    def note_released(self, entry: Entry) -> None:
        """The case has ended."""

    def keeps(self, entry: Entry) -> bool:
        """True if a case that has its result may still run again. The policy then releases it later."""
        return False

    def go_on(self) -> None:
        """Nothing runs or waits. This is the last moment to ask for jobs."""

    def close(self) -> None:
        """No further try will start."""


class Gate(Protocol):
    """What a job may have to wait for before it is queued."""

    def expect(self, entries: Iterable[Entry]) -> None:
        """These cases have yet to end."""

    def holds(self, job: Job) -> bool:
        """If true, the gate submits the job again later."""

    def obstacle(self, case: Case) -> Attempt | None:
        """Why the case cannot run, if what it waited for has failed."""

    def release(self, entry: Entry) -> None:
        """The case has ended."""
