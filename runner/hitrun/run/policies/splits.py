"""Splitting a CTest test that runs a whole program into the program's cases.

The test stays open until its cases have ended, so whatever waits for it waits for them all. No case's failure stands
until the whole program has failed too. One case may break a later one, which shows only in one process. So the cases
are spread over several only once they have all passed, and only if that saves time.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import structs

from hitrun.errors import UsageError
from hitrun.frameworks.base import Framework, ListingError
from hitrun.frameworks.registry import FRAMEWORKS, framework_in
from hitrun.judge import attempts
from hitrun.kinds import Kind
from hitrun.launch.launcher import Launcher
from hitrun.machine.leases import Lease
from hitrun.model.attempt import Attempt
from hitrun.model.events import Notice
from hitrun.model.ids import CaseId
from hitrun.model.options import ExecutionOptions
from hitrun.model.remembered import Remembered
from hitrun.model.results import CaseResult
from hitrun.plan.cases import EVERYTHING, Case, InnerCase
from hitrun.plan.plan import Plan
from hitrun.process.supervisor import StoppedError
from hitrun.run.jobs import Job, Policy
from hitrun.run.ledger import Entry
from hitrun.run.policies.batch_pools import as_member, why_own_process
from hitrun.run.policies.placement import within
from hitrun.run.scheduler import Scheduler, Try

# hitrun replaces these when it chooses cases, so the cases would not do what the test does. Frameworks name them alike.
_OWN_CHOICE = re.compile(
    r"(--?(gtest_|dt-)?(list|help|version|shard|total_shards|shuffle|order|first|last|count|no-run)([-_=].*)?)"
    r"|-[lth?]|(G?TEST_TOTAL_SHARDS|GTEST_SHUFFLE|GTEST_LIST_TESTS)(=.*)?"
)
_ASSIGNMENT = re.compile(r"\w+=")
_NAME_IT = "If its command passes arguments on to one program, name that program's `framework` in a rule"
_WORTH_SPREADING = 2.0  # Seconds.
_NOT_SPLIT, _NOT_BATCHED = "is not split into cases", "gets a process of its own"
_KEPT_TOGETHER = "keeps its cases in one process", "they are spread once they have all passed together"
_SPREAD = "has its cases spread over processes", "only a run without --fast and --batch shows if one breaks another"


def _program_of(words: Sequence[str]) -> str:
    """Only `env` and `cmake -E env` are known to start one program, and to pass arguments on."""
    start = [os.path.basename(words[0]), *words[1:3]]
    rest = words[1:] if start[0] == "env" else words[3:] if start == ["cmake", "-E", "env"] else words[:1]
    return next((word for word in rest if not _ASSIGNMENT.match(word)), "")


def _frameworks_in(words: Iterable[str], folder: str) -> Framework | None:
    found = (framework_in(os.path.join(folder, word)) for word in words if "/" in word)
    return next(filter(None, found), None)


def _whole_id(case: Case) -> CaseId:
    return structs.replace(case.id, part=None)


class _Split:
    """A test whose cases have yet to end. With `is_named`, the user asked for single cases, and those stand alone."""

    def __init__(self, whole: Entry, parts: list[Entry], *, is_named: bool, must_run_whole: bool) -> None:
        self.whole, self.parts = whole, parts
        self.is_named = is_named
        self.must_run_whole = must_run_whole  # Whatever becomes of its cases.
        self.waiting: dict[Entry, None] = {}  # For the whole program's verdict.
        self.errors: list[CaseResult] = []  # Of its batches. They wait likewise.
        self.why_rejoin = ""
        self.is_proven = self.may_spread = False
        self.is_running_whole = self.has_run_whole = False
        self._open: list[Entry] = []

    def _is_open(self, part: Entry) -> bool:
        return not (part.is_released or part in self.waiting)

    @property
    def has_open_parts(self) -> bool:
        """All are looked at again in the end, since a batch may take a result back."""
        while self._open and not self._is_open(self._open[-1]):
            self._open.pop()
        self._open = self._open or list(filter(self._is_open, self.parts))
        return bool(self._open)

    @property
    def may_fail_whole(self) -> bool:
        """Although no case fails: earlier cases disturb one, or all together take longer than the test may."""
        is_disturbed = any(each.purpose == "replay" for part in self.parts for each in part.attempts)
        seconds = sum(part.last.duration for part in self.parts if part.attempts)
        return self.must_run_whole or is_disturbed or seconds > self.whole.case.body.timeout


class Splits(Policy):
    def __init__(
        self, scheduler: Scheduler, launcher: Launcher, plan: Plan, options: ExecutionOptions, remembered: Remembered
    ) -> None:
        self.scheduler, self.launcher = scheduler, launcher
        self._planner, self._selection = plan.planner, plan.workload.selection
        self._options = options
        self._failed, self._timings = set(remembered.failed), remembered.timings
        self._splits: dict[CaseId, _Split] = {}
        self._left_whole: set[CaseId] = set()
        self._reasons: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)  # The ids, by what and why.
        self._unknown: dict[str, None] = {}  # The ids of the tests that show no framework.
        self._knows_a_program = False

    def takes(self, entry: Entry) -> bool:
        case = entry.case
        if not (case.command and case.command.words and case.runs) or case.id.part is not None or case.links.is_hook:
            return False
        wants_batches = self._options.wants_batches or self._selection.takes_only_parts(case)
        if entry.attempts or case.id in self._left_whole or not (wants_batches or case.body.batch):
            return False
        if case.body.batch is False or not (framework := self._framework_of(case)):
            return False
        if why := self._why_whole(case, framework):
            self._explain(case, _NOT_SPLIT, why)
            return False
        self.scheduler.enqueue(_Listing(entry, framework, self))
        return True

    def _framework_of(self, case: Case) -> Framework | None:
        """None also if the test is for one case already."""
        assert case.command
        words, folder = case.command.words, case.command.folder
        own = FRAMEWORKS.get(case.body.split_as) or _frameworks_in([_program_of(words)], folder)
        behind = own or _frameworks_in((word.rpartition("=")[2] for word in words[1:]), folder)
        if not behind and any(word.startswith("--gtest_") for word in words):
            behind = FRAMEWORKS["gtest"]
        if not behind:
            self._unknown[case.id.base] = None
            return None
        self._knows_a_program = True
        if behind.is_for_one_case(words, case.id.base):
            if not as_member(case):
                self._explain(case, _NOT_BATCHED, self._why_alone(case, behind))
            return None
        if not own:
            self._explain(case, _NOT_SPLIT, f"a script or launcher starts its program. {_NAME_IT}")
        return own

    def _why_whole(self, case: Case, framework: Framework) -> str:
        assert case.command
        command = case.command
        variables = [name for name, value in {**os.environ, **case.body.env}.items() if value not in (None, "", "0")]
        settings = [*command.words[1:], *variables, *(name for name, _, _ in command.changes)]
        if setting := next(filter(_OWN_CHOICE.fullmatch, settings), ""):
            return f"it has {setting}"
        if why := why_own_process(case, framework):
            return why
        if case.criteria.failing:
            return "its FAIL_REGULAR_EXPRESSION may match what only the whole program prints"
        if self._selection.named_parts(case):
            return ""
        if case.id.repeat:  # A pass of the whole program would excuse the failures that the repeats are looking for.
            return "it is repeated"
        if self._options.fail_on_skip:
            return "--fail-on-skip would fail the cases that it skips"
        return self._why_alone(case, framework) if self.launcher.needs_own_process(case) else ""

    def _why_alone(self, case: Case, framework: Framework) -> str:
        if self._options.debugger:
            return "--debugger runs it whole. To debug one case, give its id to --only"
        if self.launcher.needs_own_process(case):
            return "--sanitize, `ranks` and `expect.gpu_used` need a process for each case"
        otherwise = "its name, launcher, required files or arguments do not allow a shared process"
        return why_own_process(case, framework) or otherwise

    def explain_own_process(self, case: Case) -> None:
        if framework := FRAMEWORKS.get(case.body.framework):
            self._explain(case, _NOT_BATCHED, self._why_alone(case, framework))

    def _explain(self, case: Case, what: str, why: str) -> None:
        self._reasons[what, why][case.id.base] = None

    def leave_whole(self, entry: Entry, why: str = "") -> None:
        if why:
            self._explain(entry.case, _NOT_SPLIT, why)
        self._left_whole.add(entry.case.id)
        self.scheduler.enqueue(Try(entry, self.scheduler))

    def split(self, entry: Entry, framework: Framework, inners: Sequence[InnerCase]) -> None:
        whole, scheduler = entry.case, self.scheduler
        chosen = self._selection.chosen_parts(whole, self._planner.parts(whole, framework.name, inners))
        named, ids = self._selection.named_parts(whole), {part.id.base for part in chosen}
        if absent := [each for each in named if each not in ids and each.rpartition("[repeat=")[0] not in ids]:
            scheduler.refuse(UsageError(f"--only: {whole.id.base} has no case with the id '{absent[0]}'"))
        elif not (named or any(part.runs for part in chosen)):
            self.leave_whole(entry)
        elif not named and all(inner.alone for inner in inners):
            self.leave_whole(entry, "its cases cannot share a process")
        else:
            scheduler.ledger.replace(whole, chosen)
            parts = scheduler.expect(chosen)
            has_failed = whole.id.base in self._failed  # Only a pass of the whole program clears that.
            split = self._splits[whole.id] = _Split(entry, parts, is_named=bool(named), must_run_whole=has_failed)
            seconds = [self._timings.get(part.id.base) for part in chosen if part.runs]
            split.is_proven = None not in seconds and self._failed.isdisjoint(part.id.base for part in chosen)
            split.may_spread = split.is_proven and sum(filter(None, seconds)) > _WORTH_SPREADING
            for part in parts:
                scheduler.start(part)

    def keeps_together(self, case: Case) -> bool:
        split = self._examined(case)
        return bool(split and not split.may_spread)

    def lanes(self, case: Case, free: int) -> int:
        """How many of the free lanes the case's program may use."""
        if free > 1 and (split := self._examined(case)):
            if not split.is_proven:
                self._explain(split.whole.case, *_KEPT_TOGETHER)
            elif split.may_spread:
                self._explain(split.whole.case, *_SPREAD)
        return 1 if self.keeps_together(case) else free

    def _examined(self, case: Case) -> _Split | None:
        """The split of a case whose failure must wait for the whole program."""
        split = None if case.id.part is None else self._splits.get(_whole_id(case))
        return split if split and not (split.is_named or self.scheduler.loop.is_ending) else None

    def defers(self, entry: Entry) -> bool:
        split = self._examined(entry.case)
        if not split or not entry.last.fails or entry.last.kind in (Kind.SURVIVOR, Kind.FIXTURE):
            return False
        split.waiting[entry] = None
        self._go_on_with(split)
        return True

    def report(self, case: Case, error: CaseResult) -> None:
        """For an error of a batch that had this case."""
        if split := self._examined(case):
            split.errors.append(error)
        else:
            self.scheduler.ledger.report(error)

    def may_rejoin(self, case: Case) -> bool:
        split = self._examined(case)
        return bool(split and not split.whole.is_released)

    def takes_back(self, entry: Entry, why: str) -> bool:
        """The case's program turns out not to run the cases that it is asked for. True if it will run whole instead."""
        if not self.may_rejoin(entry.case):
            return False
        split = self._splits[_whole_id(entry.case)]
        split.why_rejoin = why
        split.waiting[entry] = None
        self._go_on_with(split)
        return True

    def note_released(self, entry: Entry) -> None:
        if entry.case.id.part is not None and (split := self._splits.get(_whole_id(entry.case))):
            self._go_on_with(split)

    def _go_on_with(self, split: _Split) -> None:
        if split.is_running_whole or split.has_open_parts or self.scheduler.loop.is_ending:
            return
        if split.why_rejoin:
            self._rejoin(split)
        elif split.waiting or split.errors or (not (split.is_named or split.has_run_whole) and split.may_fail_whole):
            split.is_running_whole = True
            self.scheduler.enqueue(_Whole(split, self))
        else:
            split.parts = []  # Their output need not stay in memory.
            self.scheduler.release(split.whole)

    def _rejoin(self, split: _Split) -> None:
        del self._splits[split.whole.case.id]
        for part in split.parts:
            self.scheduler.ledger.reopen(part)
            self.scheduler.ledger.replace(part.case, [split.whole.case] if part is split.parts[0] else [])
            self.scheduler.release(part)
        self.leave_whole(split.whole, split.why_rejoin)

    def weigh(self, split: _Split, tries: Sequence[Attempt], held: tuple[int, ...]) -> None:
        """A pass of the whole program excuses only the failures on `held`, since another device may be the cause."""
        scheduler, is_excused = self.scheduler, bool(tries) and not tries[-1].fails
        for entry in [each for each in split.waiting if each.last.held == held or not is_excused]:
            del split.waiting[entry]
            if is_excused:
                scheduler.ledger.add(entry, structs.replace(tries[-1], purpose="whole"))
            scheduler.finish(entry)
        for error in () if is_excused else split.errors:
            scheduler.ledger.report(error)
        is_explained = (split.errors and not is_excused) or any(each.status and each.last.fails for each in split.parts)
        if tries and not is_explained and not split.whole.status and (split.must_run_whole or not is_excused):
            scheduler.ledger.add(split.whole, *tries)
            scheduler.ledger.close(split.whole)
        split.errors.clear()
        split.is_running_whole, split.has_run_whole = False, True
        self._go_on_with(split)

    def close(self) -> None:
        for split in self._splits.values():
            for entry in split.waiting:
                if entry.attempts:
                    self.scheduler.close(entry)
            for error in split.errors:
                self.scheduler.ledger.report(error)
        if self._unknown and not self._knows_a_program:
            self._reasons[_NOT_SPLIT, f"hitrun sees no test framework in it. {_NAME_IT}"] = self._unknown
        for (what, why), (first, *others) in self._reasons.items():
            alike = f" (and {len(others)} more)" if others else ""
            self.scheduler.emit(Notice(f"{first}{alike} {what}: {why}", lasting=True, at_once=False))


class _Listing(Job):
    """It takes the test's turn, since an earlier test may make what the program needs."""

    def __init__(self, entry: Entry, framework: Framework, splits: Splits) -> None:
        super().__init__(entry)
        self._framework, self._splits = framework, splits

    async def run(self, lease: Lease) -> None:
        splits = self._splits
        try:
            inners = await splits.launcher.lister.list_cases(self.case, lease, self._framework)
        except StoppedError:
            pass
        except ListingError as error:
            if error.kind is Kind.SURVIVOR:
                survivor = Attempt("error", str(error), error.kind)
                splits.scheduler.abandon(lease, self.case, survivor)
                splits.scheduler.close(self.entry, survivor)
            else:
                splits.leave_whole(self.entry, str(error))
        else:
            splits.split(self.entry, self._framework, inners)

    def give_up(self, obstacle: Attempt | None) -> None:
        self._splits.leave_whole(self.entry)


class _Whole(Job):
    """Runs the test as CTest would, with no neighbour, on the devices on which the first waiting case failed."""

    is_trial = True  # Those devices may be paused until that case has its result.

    def __init__(self, split: _Split, splits: Splits) -> None:
        self._split, self._splits = split, splits
        self._held = next((entry.last.held for entry in split.waiting), ())
        case = split.whole.case
        demand = within(case.demand, set(self._held).intersection(splits.scheduler.queue.devices))
        super().__init__(Entry(structs.replace(case, demand=structs.replace(demand, slots=EVERYTHING))))

    @property
    def is_urgent(self) -> bool:
        return True

    async def run(self, lease: Lease) -> None:
        tries: list[Attempt] = []
        while not tries or (tries[-1].outcome == "failed" and len(tries) <= self.case.body.retries):
            tries.append(await self._splits.scheduler.attempt(self.case, lease, len(tries)))
        warned = attempts.with_warning(tries[-1], "the program was also run whole, as CTest runs it")
        self._splits.weigh(self._split, [*tries[:-1], warned], self._held)

    def give_up(self, obstacle: Attempt | None) -> None:
        self._splits.weigh(self._split, [obstacle] if obstacle else [], self._held)
