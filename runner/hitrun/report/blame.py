"""Whether a run's failures point to the code or to a card, as far as the run shows it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from hitrun.model.results import FAILING, CaseResult, Report, UsedDevice
from hitrun.store.results_file import is_of_device
from hitrun.words import counted

_NAMED = 4
_NOT_THE_CARD = ("not read: ", "mostly the program's fault")


class Blame(Struct, frozen=True):
    """`card` only for a retired device. `suspect` is for bad readings, and `unknown` for too little evidence."""

    on: Literal["card", "suspect", "code", "unknown"]
    why: str


def _name(case: CaseResult, device: UsedDevice) -> str:
    return f"{device.pci.lower()} of {case.host}" if case.host else device.pci.lower()


def _some(names: Iterable[str]) -> str:
    every = list(dict.fromkeys(names))
    more = f" and {len(every) - _NAMED} more" if every[_NAMED:] else ""
    return ", ".join(every[:_NAMED]) + more


def _symptom(device: UsedDevice) -> str:
    return next((each for each in device.health if not any(words in each for words in _NOT_THE_CARD)), "")


def blame(report: Report) -> Blame | None:
    """None if no case that ran has failed."""
    retired: list[str] = []
    symptoms: dict[str, str] = {}
    failed_on: dict[tuple[str, int], str] = {}
    count = 0
    for case in report.cases(*FAILING):
        if is_of_device(case):
            retired.append(case.name)
        elif not (case.unfinished or case.is_problem):
            count += 1
            for attempt in (*case.tries, case):
                for device in attempt.devices:
                    failed_on[case.host, device.ordinal] = _name(case, device)
                    if symptom := _symptom(device):
                        symptoms.setdefault(_name(case, device), symptom)
            for unmet in case.unmet:
                if unmet.pci:
                    symptoms.setdefault(unmet.pci.lower(), str(unmet))
    if retired:
        others = f"; {counted(count, 'case')} failed besides" if count else ""
        return Blame("card", f"A card is at fault: the cross-check retired {_some(retired)}{others}.")
    if not count:
        return None
    if symptoms:
        said = _some(f"{name} ({symptom})" for name, symptom in symptoms.items())
        return Blame("suspect", f"A card may be at fault: {said}.")
    if not failed_on:
        return Blame("code", "No card is involved: nothing failed on a device.")
    return _by_passes(report, failed_on)


def _by_passes(report: Report, failed_on: dict[tuple[str, int], str]) -> Blame:
    where = _some(failed_on.values())
    if len(failed_on) == 1:
        return Blame("unknown", f"Code or card is open: all that failed on a device failed on {where}.")
    passed_on = {(case.host, device) for case in report.cases("passed", "flaky") for device in case.held}
    if passed_on and (idle := [name for place, name in failed_on.items() if place not in passed_on]):
        return Blame("unknown", f"Code or card is open: nothing passed on {_some(idle)}.")
    return Blame("code", f"Most likely the code: cases failed on {len(failed_on)} devices, and no card stands out.")
