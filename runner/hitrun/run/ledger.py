"""The one owner of the cases' attempts. It has each case's result decided, and tells the reporters."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from msgspec import Struct, structs

from hitrun.judge import verdict
from hitrun.model.attempt import Attempt
from hitrun.model.events import CaseFinished, CaseReopened, CasesPlanned, Emit
from hitrun.model.results import CaseResult, Status
from hitrun.plan.cases import Case


class Entry(Struct, eq=False, gc=False):
    """A case and its attempts. It lives only as long as a job or a policy has it, so ended cases cost no memory."""

    case: Case
    attempts: tuple[Attempt, ...] = ()
    status: Status | None = None  # As the reporters know it. None while the case is open.
    is_released: bool = False  # What waited for the case has gone on.

    @property
    def last(self) -> Attempt:
        """The attempt that stands for its last try."""
        return self.attempts[0] if len(self.attempts) == 1 else verdict.tries_of(self.attempts)[-1].attempt

    @property
    def failures(self) -> Sequence[Attempt]:
        """One for each try that failed."""
        if not self.attempts:
            return ()
        return [each.attempt for each in verdict.tries_of(self.attempts) if each.attempt.fails]

    @property
    def logs_to_keep(self) -> int:
        """One for each try that failed, and one for each run alone on its devices."""
        return len(self.failures) + sum(each.purpose == "solo" for each in self.attempts)


class Ledger:
    """`on_failure` is given each result that makes the run red."""

    def __init__(self, facts: verdict.Facts, emit: Emit, on_failure: Callable[[CaseResult], None]) -> None:
        self.facts = facts
        self._emit = emit
        self._on_failure = on_failure
        self._closed: set[str] = set()

    def replace(self, case: Case, others: Sequence[Case]) -> None:
        """Each of the others is an error until it has a result."""
        self._emit(CasesPlanned([each.unfinished() for each in others], str(case.id)))

    def add(self, entry: Entry, *attempts: Attempt) -> None:
        entry.attempts += attempts

    def retire(self, device: int) -> None:
        """From here on, a failure on this device is not the case's own."""
        self.facts = structs.replace(self.facts, retired=self.facts.retired | {device})

    def decide(self, entry: Entry) -> CaseResult:
        return verdict.decide(entry.case, entry.attempts, self.facts)

    def own_tries(self, entry: Entry) -> list[Attempt]:
        return verdict.own_tries(entry.case, verdict.tries_of(entry.attempts), self.facts)

    def close(self, entry: Entry) -> None:
        """Gives the case its result, in place of any that it had."""
        self.reopen(entry)
        result = self.decide(entry)
        if result.id in self._closed:
            self.add(entry, Attempt("error", "two cases have this id; rename one of them"))
            result = self.decide(entry)
        entry.status = result.status
        if not result.unfinished:
            self._closed.add(result.id)
        self._announce(result)

    def reopen(self, entry: Entry) -> None:
        """Takes its result back, if it has one. It is an error again until it has another."""
        if entry.status:
            self._emit(CaseReopened(entry.case.unfinished(), entry.status))
            self._closed.discard(str(entry.case.id))
            entry.status = None

    def report(self, error: CaseResult, *, replaces: bool = False) -> None:
        """For an error that belongs to no case. With `replaces`, the run has an error of this id already."""
        if replaces:
            self._emit(CaseReopened(structs.replace(error, unfinished=True), error.status))
        self._announce(error)

    def _announce(self, result: CaseResult) -> None:
        self._emit(CaseFinished(result))
        if result.fails:
            self._on_failure(result)
