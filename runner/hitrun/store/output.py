"""The output folder: one run at a time, its logs, and what it remembers of earlier runs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from functools import cached_property

import msgspec
from msgspec import Struct

from hitrun.errors import MachineError, UsageError
from hitrun.files import STATE_DIR, NoLocksError, read_state, remove, shown, slug, stamp, try_lock, write_atomically
from hitrun.model.results import CaseResult, Report, RunInfo
from hitrun.store import places, timings
from hitrun.store.journal import JOURNAL
from hitrun.store.parts import KILLED, read_part
from hitrun.store.results_file import RESULTS, is_of_device

LAST_RUNS = f"{STATE_DIR}/history.json"


class DeviceFailure(Struct, frozen=True):
    """Of a case under `each`. Only a pass on the same physical devices makes up for it, whatever their ordinals."""

    id: str
    check: str  # The id without its devices.
    devices: tuple[str, ...]


class LastRuns(Struct):
    """How long each case took, and which cases have not passed since they failed."""

    timings: dict[str, float] = {}
    failed: list[str] = []
    disturbed: list[str] = []  # These go first in a shared process.
    spec_files: dict[str, str] = {}  # Of the failed cases.
    platforms: dict[str, str] = {}  # On which they failed, with the run's variant.
    on_devices: list[DeviceFailure] = []  # Their ids are among the failed.
    retired: list[str] = []  # Devices on which no test has passed since.
    has_failures_of_shard: bool = False
    started: float = 0.0  # When the newest of the runs did.
    results_stamp: tuple[int, int, int] | None = None  # Of the `results.json` that was last taken in.

    def take_in(self, run: RunInfo, cases: Iterable[CaseResult], built: Iterable[str] = ()) -> None:
        """`built` are the ids of builds that succeeded. A pass in an older run makes up for nothing."""
        remembered = set(self.failed)
        failed: dict[str, None] = {}
        settled = set(built)
        on_devices: list[DeviceFailure] = []
        mended: set[DeviceFailure] = set()
        open_checks: dict[tuple[str, tuple[str, ...]], list[DeviceFailure]] = {}
        for failure in self.on_devices:
            open_checks.setdefault((failure.check, failure.devices), []).append(failure)
        retired: list[str] = []
        working: set[str] = set()
        for case in cases:
            case_id = case.base_id
            timings.note(self.timings, case_id, case)
            if case.used_by:
                failed[case.used_by] = None
            if is_of_device(case):
                retired += places.identities(case, case.held, run)
            if case.is_problem:
                continue
            # A test that expects a failure passes on a dead device too.
            if self.retired and case.status in ("passed", "flaky") and not case.exit_code:
                working.update(places.identities(case, case.held, run))
            devices = places.identities(case, places.named_ordinals(case), run) if case.fails or open_checks else ()
            if case.disturbed and case_id not in self.disturbed:
                self.disturbed.append(case_id)
            if case.fails:
                failed[case_id] = None
                self.spec_files[case_id], self.platforms[case_id] = _spec_file(case), _platform(run)
                if devices:
                    on_devices.append(DeviceFailure(case_id, places.without_devices(case_id, case), devices))
            if remembered and case.status != "skipped":
                ids = [case_id, *_wholes_of(case, run)]
                settled.update(each for each in remembered.intersection(ids) if self._is_same(each, case, run))
                for each in set(ids) - {"", case.test_id} if devices else ():
                    earlier = open_checks.get((places.without_devices(each, case), devices), ())
                    mended.update(failure for failure in earlier if self._is_same(failure.id, case, run))
        if run.started >= self.started:
            self.started = run.started
            self.on_devices = [failure for failure in self.on_devices if failure not in mended]
            settled.update(failure.id for failure in mended)
            self.forget(settled.difference(failed, (failure.id for failure in self.on_devices)))
            self.retired = [device for device in self.retired if device not in working]
        self.on_devices = list(dict.fromkeys([*self.on_devices, *on_devices]))
        self.retired = list(dict.fromkeys([*self.retired, *retired]))
        self.failed = list(dict.fromkeys([*self.failed, *failed]))
        self.has_failures_of_shard = bool((failed and run.shard) or (self.failed and self.has_failures_of_shard))

    def _is_same(self, failed_id: str, case: CaseResult, run: RunInfo) -> bool:
        """A pass on another platform, or in another suite that has this id, makes up for nothing."""
        path = self.spec_files.get(failed_id, "")
        is_other_spec = os.path.isfile(path) and os.path.realpath(path) != os.path.realpath(_spec_file(case))
        return not is_other_spec and self.platforms.get(failed_id, _platform(run)) == _platform(run)

    def forget(self, ids: Iterable[str]) -> None:
        gone = set(ids)
        self.failed = [case_id for case_id in self.failed if case_id not in gone]
        self.on_devices = [failure for failure in self.on_devices if failure.id not in gone]
        self.spec_files = {case_id: path for case_id, path in self.spec_files.items() if case_id not in gone}
        self.platforms = {case_id: label for case_id, label in self.platforms.items() if case_id not in gone}


def _platform(run: RunInfo) -> str:
    return f"{run.platform_label} {run.variant}"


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
        last_runs = read_state(os.path.join(self.path, LAST_RUNS), LastRuns) or LastRuns()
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
                if name.endswith(".log") and name.partition(".")[0] in stems:
                    remove(os.path.join(self.logs, name))
        remove(os.path.join(self.path, JOURNAL))

    def remember(self, report: Report, built: Iterable[str] = ()) -> None:
        """To be called once its `results.json` is written."""
        self.last_runs.take_in(report.run, report.cases(), built)
        self.last_runs.results_stamp = stamp(self.results)
        self.save_last_runs()


class UnwritableError(MachineError):
    pass
