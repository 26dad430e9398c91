"""The output folder: one run at a time, its logs, and what it remembers of earlier runs."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import msgspec
from msgspec import Struct, structs

from hitrun.errors import MachineError, UsageError
from hitrun.files import STATE_DIR, NoLocksError, read_state, remove, shown, slug, stamp, try_lock, write_atomically
from hitrun.kinds import Kind
from hitrun.model.results import CaseResult, Report, RunInfo
from hitrun.store import places, timings
from hitrun.store.journal import JOURNAL
from hitrun.store.parts import KILLED, read_part
from hitrun.store.results_file import RESULTS, is_of_device

LAST_RUNS = f"{STATE_DIR}/history.json"


class Failure(Struct, frozen=True, omit_defaults=True):
    """Only a pass of the same spec, on the same platform and GPUs and with the same variant, clears it."""

    id: str
    spec_file: str = ""
    platform: str | None = None  # None if it is not known.
    variant: str | None = None  # Its CTest configuration and sanitizer. None also for a build, which has neither.
    devices: tuple[str, ...] = ()  # Physical ones, since ordinals change with the mask.
    check: str = ""  # Under `each`, the id without its devices.
    whole: str = ""  # The CTest test that was split into this case and others. A run of that test repeats the case.
    never_started: bool = False  # Its run ended first. It has not failed, so a skip clears it too.

    def is_like(self, run: RunInfo) -> bool:
        return self.platform in (None, run.platform_label) and self.variant in (None, run.variant)

    def is_of_other_spec(self, path: str) -> bool:
        """Another suite may have the same id. A file that is gone may have been moved, with its whole checkout."""
        return os.path.isfile(self.spec_file) and os.path.realpath(self.spec_file) != os.path.realpath(path)

    @property
    def key(self) -> Failure:
        """A case that may take any GPU is remembered once, with the GPUs of its latest failure."""
        return self if self.check else structs.replace(self, devices=())


def _failure_of(case: CaseResult, run: RunInfo) -> Failure:
    variant = None if case.is_build else run.variant
    failure = Failure(
        case.base_id, _spec_file(case), run.platform_label, variant, whole=case.whole, never_started=case.never_started
    )
    if case.kind is Kind.NOT_BUILT:  # Its own id goes with the next build, and the cases behind it have yet to run.
        return structs.replace(failure, id=case.program or case.test_id)
    if named := places.identities(case, places.named_ordinals(case), run):
        return structs.replace(failure, devices=named, check=places.without_devices(case.base_id, case))
    if case.shared or case.unfinished:  # A listing, a set-up test, or a case that was cut short.
        return failure
    return structs.replace(failure, devices=places.identities(case, case.held, run))


class _Open:
    """Remembered failures, to be looked up by a result."""

    def __init__(self, failures: Iterable[Failure], run: RunInfo) -> None:
        self._run = run
        self._by_name: dict[tuple[str, tuple[str, ...]], list[Failure]] = {}
        for failure in failures:
            if failure.is_like(run):
                name = (failure.check, failure.devices) if failure.check else (failure.id, ())
                self._by_name.setdefault(name, []).append(failure)
                if failure.whole:
                    self._by_name.setdefault((failure.whole, ()), []).append(failure)

    def repeated_by(self, case: CaseResult) -> list[Failure]:
        if not self._by_name:
            return []
        ids = {case.base_id, *_wholes_of(case, self._run)} - {""}
        held = set(places.identities(case, case.held, self._run))
        found = [each for name in ids for each in self._by_name.get((name, ()), ()) if held.issuperset(each.devices)]
        if named := places.identities(case, places.named_ordinals(case), self._run):
            for name in ids - {case.test_id}:
                found += self._by_name.get((places.without_devices(name, case), named), ())
        found = [failure for failure in found if failure.never_started or case.status != "skipped"]
        return [failure for failure in found if not failure.is_of_other_spec(_spec_file(case))]


class LastRuns(Struct):
    """How long each case took, and which cases have not passed since they failed."""

    timings: dict[str, float] = {}
    room: dict[str, int] = {}  # As in `Remembered`.
    failures: list[Failure] = []  # The latest come last.
    failed: list[str] = []  # Their ids.
    disturbed: list[str] = []  # These go first in a shared process.
    retired: list[str] = []  # Devices on which no test has passed since.
    has_failures_of_shard: bool = False
    lacks_tests: bool = False  # A merge lacked a part, so `failures` does not name all that has yet to pass.
    started: float = 0.0  # When the newest of the runs did.
    last_failure: float = 0.0  # Likewise, the newest that had a failure.
    results_stamp: tuple[int, int, int] | None = None  # Of the `results.json` that was last taken in.

    def take_in(self, run: RunInfo, cases: Iterable[CaseResult], built: Iterable[str] = ()) -> None:
        """`built` are the ids of builds that succeeded. A pass in an older run makes up for nothing."""
        earlier = _Open(self.failures, run)
        repeated: list[Failure] = []
        new: list[Failure] = []
        retired: list[str] = []
        working: set[str] = set()
        named = set(run.narrowed_to or ())
        for case in cases:
            # A case's time also says that it has run with its program's other cases.
            if not (case.whole and case.base_id in named):
                timings.note(self.timings, case.base_id, case)
            timings.note_room(self.room, case)
            if case.used_by:
                new.append(Failure(case.used_by, "", run.platform_label, run.variant))
            if is_of_device(case):
                retired += places.identities(case, case.held, run)
            if case.is_problem:
                continue
            # A test that expects a failure passes on a dead device too.
            if self.retired and case.status in ("passed", "flaky") and not case.exit_code:
                working.update(places.identities(case, case.held, run))
            if case.disturbed and case.base_id not in self.disturbed:
                self.disturbed.append(case.base_id)
            if case.fails:
                new.append(_failure_of(case, run))
            repeated += earlier.repeated_by(case)
        if run.started >= self.started:
            self.started = run.started
            self.forget(repeated)
            self.forget_builds(built, run.platform_label)
            self.retired = [device for device in self.retired if device not in working]
        if new:
            self.last_failure = max(self.last_failure, run.started)
        self.add(new)
        self.retired = list(dict.fromkeys([*self.retired, *retired]))
        self.has_failures_of_shard = bool((new and run.shard) or (self.failed and self.has_failures_of_shard))

    def add(self, failures: Iterable[Failure]) -> None:
        by_key = {failure.key: failure for failure in self.failures}
        for failure in failures:
            known = by_key.pop(failure.key, failure)
            by_key[failure.key] = failure if failure.devices else known
        self._keep(by_key.values())

    def forget(self, failures: Iterable[Failure]) -> None:
        gone = set(failures)
        self._keep(failure for failure in self.failures if failure not in gone)

    def forget_builds(self, ids: Iterable[str], platform: str) -> None:
        built = set(ids)
        self.forget(each for each in self.failures if each.id in built and each.platform in (None, platform))

    def _keep(self, failures: Iterable[Failure]) -> None:
        self.failures = list(failures)
        self.failed = list(dict.fromkeys(failure.id for failure in self.failures))


class _ReleasedFailures(Struct):
    """How earlier releases stored failures, in the same file."""

    failed: list[str] = []
    spec_files: dict[str, str] = {}
    platforms: dict[str, str] = {}  # The platform, a space, and the variant.
    on_devices: list[Failure] = []

    def upgraded(self) -> Iterator[Failure]:
        placed = {failure.id for failure in self.on_devices}
        for bare in (*self.on_devices, *(Failure(each) for each in self.failed if each not in placed)):
            failure = structs.replace(bare, spec_file=self.spec_files.get(bare.id, ""))
            platform, _, variant = self.platforms.get(bare.id, "").partition(" ")
            yield structs.replace(failure, platform=platform, variant=variant) if platform else failure


def _read_last_runs(path: str) -> LastRuns:
    last_runs = read_state(path, LastRuns) or LastRuns()
    if last_runs.failed and not last_runs.failures and (released := read_state(path, _ReleasedFailures)):
        last_runs.add(released.upgraded())
    return last_runs


def _spec_file(case: CaseResult) -> str:
    return os.path.abspath(case.location.rpartition(":")[0])


def _wholes_of(case: CaseResult, run: RunInfo) -> list[str]:
    """A test or program that failed before it had cases is remembered by its own id, until they all have results."""
    wholes = [case.test_id, case.program]
    if run.narrowed_to is None or case.test_id in run.narrowed_to:
        return wholes
    return [case.program] if case.program in run.narrowed_to else []


class OutputFolder:
    """Entering it takes it for one run. It can be read without."""

    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)
        self.state = os.path.join(self.path, STATE_DIR)
        self.logs = os.path.join(self.path, "logs")
        self.results = os.path.join(self.path, RESULTS)
        self.unreadable: UsageError | None = None  # Why the results in it could not be taken in.
        self._news: Callable[[], Iterable[CaseResult]] | None = None  # Results that are taken in, but not yet saved.

    def __enter__(self) -> OutputFolder:
        try:
            os.makedirs(self.state, exist_ok=True)
            self._lock = os.open(os.path.join(self.state, "run"), os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise UnwritableError(f"the output folder {shown(self.path)} is not writable: {error.strerror}") from None
        try:
            is_ours = try_lock(self._lock, way_out="give --out a folder on a local disk")
        except NoLocksError as error:
            os.close(self._lock)
            raise UnwritableError(str(error)) from None
        if not is_ours:
            os.close(self._lock)
            raise MachineError(f"the output folder {shown(self.path)} is in use by another run; choose one with --out")
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._lock)

    @cached_property
    def last_runs(self) -> LastRuns:
        """With what a killed run, or results that were copied here, have to add."""
        last_runs = _read_last_runs(os.path.join(self.path, LAST_RUNS))
        results_stamp = stamp(self.results)
        if results_stamp is not None and results_stamp == last_runs.results_stamp:
            return last_runs
        try:
            if part := read_part(self.path):
                # A run that was refused says nothing of the cases that it never started.
                was_refused = results_stamp is None and part.run.ending != KILLED
                self._news = lambda: (case for case in part.cases() if not (was_refused and case.unfinished))
                last_runs.take_in(part.run, self._news())
                last_runs.results_stamp = results_stamp
        except UsageError as error:
            self.unreadable = error
        return last_runs

    def save_last_runs(self, folder: str = "") -> None:
        write_atomically(os.path.join(folder or self.path, LAST_RUNS), msgspec.json.encode(self.last_runs))

    def keep_failures(self) -> None:
        """To be called before the reports or the journal go. If it raises, they are the only record of a failure."""
        if not (self.last_runs.started and self._news):
            return
        try:
            self.save_last_runs()
        except OSError as error:
            if any(case.fails for case in self._news()):
                raise UnwritableError(f"cannot record the failures in {shown(self.path)}: {error.strerror}") from None
        self._news = None

    def clear(self) -> None:
        """Removes the last run's journal, and the logs of the cases in it. A user may keep other files in `logs/`."""
        names = os.listdir(self.logs) if os.path.isdir(self.logs) else []
        if names and (part := read_part(self.path)):
            attempts = (attempt for case in part.cases() for attempt in (*case.tries, case))
            stems = {os.path.basename(each.log).partition(".")[0] or slug(each.id) for each in attempts}
            for name in names:
                # A service that did not fail has a log, and is in no journal.
                is_of_service = re.search(r"-service-[0-9a-f]{10}\.log$", name)
                if is_of_service or (name.endswith(".log") and name.partition(".")[0] in stems):
                    remove(os.path.join(self.logs, name))
        remove(os.path.join(self.path, JOURNAL))

    def remember(self, report: Report, built: Iterable[str] = ()) -> None:
        """To be called once its `results.json` is written."""
        self.last_runs.take_in(report.run, report.cases(), built)
        self.last_runs.results_stamp = stamp(self.results)
        self.save_last_runs()


class UnwritableError(MachineError):
    pass
