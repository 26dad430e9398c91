"""Code or card, from a run's results: an error for each card that the counts show at fault, and the summary's line."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from hitrun.judge.sick_devices import Round, card_address, is_at_fault, of_device
from hitrun.kinds import Kind
from hitrun.model.results import FAILING, CaseResult, Report, RunInfo, UsedDevice
from hitrun.platforms.inventory import Device
from hitrun.store import places
from hitrun.store.places import Place
from hitrun.store.results_file import is_of_device
from hitrun.words import counted

_NAMED = 4
_FAR_MORE = 3  # Times as many failures as any other card has.
_ADVICE = " To check the cards, run `hitrun diagnose`."
_HELD_SEVERAL = (
    "Failed cases held several GPUs at once, so hitrun cannot tell the code from a card. "
    "If a test needs only one, give it `gpus: 1` or --gpus-per-test 1."
)
_BEFORE_ANY_GPU_WORK = (Kind.NOT_STARTED, Kind.NO_CASES)
_DUE_TO_DEVICE = (Kind.OTHER, Kind.TIMEOUT, Kind.RUNTIME_HUNG, Kind.RUNTIME_FAULT)

Card = tuple[str, str]  # Its host and its address.


def _card(place: Place) -> Card:
    return place.host, card_address(place.address)


def _devices(run: RunInfo) -> dict[Place, Device]:
    return {
        Place(host.name, device.pci.lower(), ordinal): device
        for host in run.hosts
        for ordinal, device in enumerate(host.inventory.devices if host.inventory else ())
    }


class _FirstTry(Struct, frozen=True, gc=False):
    id: str
    place: Place
    started: float
    failed: bool
    case: str  # The id without its repeat and its device.
    on_each: str  # Under `each: device`, the id without its device.
    program: tuple[str, ...]


def _is_evidence(attempt: CaseResult) -> bool:
    """Not a failure that another case may have caused. Nor a pass by failing as expected, as a dead card gives too."""
    if attempt.fails:
        return attempt.kind in _DUE_TO_DEVICE and not (attempt.beside or attempt.batched or attempt.unfinished)
    return attempt.status in ("passed", "flaky") and not attempt.exit_code


class _Results:
    """The runs that had one device. Only first tries are compared, since a retry follows a failure."""

    def __init__(self, report: Report, devices: dict[Place, Device]) -> None:
        self._models = {place: (place.host, device.model) for place, device in devices.items()}
        self.first_tries: list[_FirstTry] = []
        self._passes: dict[str, list[Place]] = defaultdict(list)  # By case.
        self._batched: set[tuple[str, ...]] = set()  # Programs.
        for case in report.cases():
            if not (case.is_problem or case.masked):
                self._add(case, report.run)

    def _add(self, case: CaseResult, run: RunInfo) -> None:
        named = places.named_ordinals(case)
        name, on_each = _name_of_case(case), places.without_devices(case.id, case) if named else ""
        for number, attempt in enumerate((*case.tries, case)):
            ordinals = named or attempt.held
            if len(ordinals) != 1 or not _is_evidence(attempt):
                continue
            # A program under `each` takes its devices in the same order every time, and may fail only at first, or by
            # turns. So only the cross-check can judge it. A case that holds no device just asks the runtime something.
            if named and attempt.held:
                continue
            program = (case.test_id, *attempt.command[:1])
            if attempt.batched:
                self._batched.add(program)
            for place in self._models.keys() & places.places_of(attempt, run, ordinals):
                if not attempt.fails:
                    self._passes[name].append(place)
                if number == 0:
                    first = _FirstTry(case.id, place, attempt.started, attempt.fails, name, on_each, program)
                    self.first_tries.append(first)

    def _are_siblings(self, one: Place, other: Place) -> bool:
        return self._models[one] == self._models[other] and _card(one) != _card(other)

    def _groups(self) -> Iterable[list[_FirstTry]]:
        """Tries that could as well have had each other's devices, in the order of their starts.

        A batch puts many cases of a program on one device, so those are compared only with each other.
        """
        groups: dict[object, list[_FirstTry]] = defaultdict(list)
        for each in sorted(self.first_tries, key=lambda each: each.started):
            program = each.program if each.program in self._batched else ()
            groups[self._models[each.place], each.on_each or program].append(each)
        return groups.values()

    def _side_by_side(self) -> Iterator[dict[Place, bool]]:
        """Tries that started one after the other on different devices, and whether each failed."""
        spare_passes: dict[tuple[str, Place], int] = {}
        for group in self._groups():
            failed: dict[Place, bool] = {}
            # Failures are quick, so one device may get a whole row of them while the others are busy.
            for place, (first, *_) in itertools.groupby(group, key=lambda each: each.place):
                if first.failed:  # It may be a plain bug, so each failure needs a pass of its case on a sibling.
                    key = first.case, place
                    if key not in spare_passes:
                        spare_passes[key] = sum(self._are_siblings(place, each) for each in self._passes[first.case])
                    if not spare_passes[key]:
                        continue
                    spare_passes[key] -= 1
                if place in failed:
                    yield failed
                    failed = {}
                failed[place] = first.failed
            yield failed

    def rounds(self) -> dict[Place, list[Round]]:
        rounds: dict[Place, list[Round]] = defaultdict(list)
        for failed in self._side_by_side():
            for place in failed:
                if siblings := [failed[each] for each in failed if self._are_siblings(place, each)]:
                    rounds[place].append(Round(failed[place], sum(siblings), len(siblings)))
        return rounds


def bad_cards(report: Report) -> Iterator[CaseResult]:
    """An error for each card at fault that has none yet, as from a cross-check or from a part of a merge."""
    run, devices = report.run, _devices(report.run)
    has_failures = any(report.summary[status] for status in (*FAILING, "flaky"))
    if run.is_diagnosis or not has_failures or len(set(map(_card, devices))) < 2:
        return
    errors = filter(is_of_device, report.cases("error"))
    named = {_card(place) for error in errors for place in places.places_of(error, run)}
    results = _Results(report, devices)
    for place, rounds in sorted(results.rounds().items()):
        if _card(place) not in named and is_at_fault(rounds, len(devices)):
            named.add(_card(place))
            failed = [each.id for each in results.first_tries if each.failed and each.place == place]
            device, ordinal = devices[place], place.ordinal or 0
            error = of_device(device, rounds, failed)
            error.held, error.devices = (ordinal,), (UsedDevice(ordinal, device.pci, device.uuid),)
            yield error.on_node(place.host) if run.hosts[1:] else error


class Blame(Struct, frozen=True):
    """Whether a run's failures point to the code or to a card.

    `card` is only for a card that has an error, `suspect` for bad readings, and `unknown` for too little evidence.
    """

    on: Literal["card", "suspect", "code", "unknown"]
    why: str


def _name(attempt: CaseResult, pci: str) -> str:
    return f"{card_address(pci)} of {attempt.host}" if attempt.host else card_address(pci)


def _some(names: Iterable[str]) -> str:
    every = list(dict.fromkeys(names))
    more = f" and {len(every) - _NAMED} more" if every[_NAMED:] else ""
    return ", ".join(every[:_NAMED]) + more


def _name_of_case(case: CaseResult) -> str:
    """Without its repeat and its device."""
    return places.without_devices(case.base_id, case) if places.named_ordinals(case) else case.base_id


def blame(report: Report) -> Blame | None:
    """None if no case that ran has failed, if the run has no two cards to compare, or if a diagnosis has the word."""
    if report.run.is_diagnosis or len(set(map(_card, _devices(report.run)))) < 2:
        return None
    at_fault: list[str] = []
    symptoms: dict[str, str] = {}
    failures: list[tuple[str, set[str]]] = []  # The name and the cards of each.
    failed_alone_on: dict[str, set[str]] = defaultdict(set)  # By name, the cards of the tries that had just one.
    for case in report.cases(*FAILING):
        if is_of_device(case):
            at_fault += (_name(case, place.address) for place in places.places_of(case, report.run))
        elif not (case.unfinished or case.is_problem):
            started = [attempt for attempt in (*case.tries, case) if attempt.kind not in _BEFORE_ANY_GPU_WORK]
            cards = [{_name(case, device.pci) for device in attempt.devices} for attempt in started]
            failures.append((_name_of_case(case), set().union(*cards)))
            failed_alone_on[_name_of_case(case)].update(*(each for each in cards if len(each) == 1))
            for device in (device for attempt in started for device in attempt.devices if device.symptom):
                symptoms.setdefault(_name(case, device.pci), device.symptom)
            for unmet in case.unmet:
                if unmet.pci:
                    symptoms.setdefault(unmet.pci.lower(), str(unmet))
    if at_fault:
        elsewhere = sum(not cards or not cards.issubset(at_fault) for _, cards in failures)
        others = f" That does not explain {counted(elsewhere, 'failure')} elsewhere." if elsewhere else ""
        return Blame("card", f"A card is at fault: tests fail on GPU {_some(at_fault)} and pass on other GPUs.{others}")
    if not failures:
        return None
    if symptoms:
        said = _some(f"{name} ({symptom})" for name, symptom in symptoms.items())
        return Blame("suspect", f"A card may be at fault: GPU {said}.{_ADVICE}")
    if not any(cards for _, cards in failures):
        return Blame("code", "No card is involved: none of the failed cases ran on a GPU.")
    # A case that fails on several cards is a plain bug, and must not hide where the other failures gather.
    open_failures = [cards for name, cards in failures if len(failed_alone_on[name]) < 2]
    if doubt := _doubt(report, open_failures, beside_bugs=len(open_failures) < len(failures)):
        return Blame("unknown", doubt)
    if (count := len(set().union(*failed_alone_on.values()))) < 2:
        return Blame("unknown", _HELD_SEVERAL + _ADVICE)
    return Blame("code", f"The code is most likely at fault: cases failed on {count} different GPUs.")


def _doubt(report: Report, failures: Sequence[set[str]], *, beside_bugs: bool) -> str:
    """No card was shown to be at fault, so this only says where failures gather, if they do."""
    counts = Counter(name for names in failures for name in sorted(names))
    if not counts:
        return ""
    passes = report.cases("passed", "flaky")
    passed_on = {_name(case, place.address) for case in passes for place in places.places_of(case, report.run)}
    (worst, most), *others = counts.most_common()
    if all(most >= _FAR_MORE * count for _, count in others):
        total, other = sum(map(bool, failures)), "other " if beside_bugs else ""
        which = (
            f"The only {other}failure"
            if total == 1
            else f"{'All' if most == total else f'{most} of'} {total} {other}failures"
        )
        which += " that involved a GPU" if total < len(failures) else ""
        said = f"{which} {'was' if total == 1 else 'were'} on GPU {worst}"
        if beside_bugs:
            return f"Some cases failed on several GPUs, which points to the code. {said}.{_ADVICE}"
        return f"{said}, and no other GPU ran a test." if passed_on == set(counts) == {worst} else f"{said}.{_ADVICE}"
    idle = [name for name, count in counts.items() if count >= _FAR_MORE and name not in passed_on] if passed_on else []
    return f"Cases failed on GPU {_some(idle)}, and no case passed there.{_ADVICE}" if idle else ""
