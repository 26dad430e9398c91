"""What failed in a part that CTest's own `--repeat` has run again since, in the same folder."""

from __future__ import annotations

import os
from collections.abc import Iterator

import msgspec
from msgspec import structs

from hitrun.files import STATE_DIR, read_state, write_atomically
from hitrun.judge.verdict import of_tries
from hitrun.model.results import CaseResult
from hitrun.store.parts import Part, read_part
from hitrun.store.results_file import is_of_device


def _path(folder: str) -> str:
    return os.path.join(folder, STATE_DIR, "earlier-tries.json")


def _kept(folder: str) -> list[CaseResult]:
    return read_state(_path(folder), list[CaseResult]) or []


def keep(folder: str) -> None:
    """Before the folder is cleared, with its logs."""
    if part := read_part(folder):
        failures = [structs.replace(case, log="") for case in part.cases() if case.fails and not case.never_started]
        write_atomically(_path(folder), msgspec.json.encode([*_kept(folder), *failures]))


def read_part_with_tries(folder: str) -> Part | None:
    part, failures = read_part(folder), _kept(folder)
    if not (part and failures):
        return part
    tries: dict[str, list[CaseResult]] = {}
    for case in failures:
        tries.setdefault(case.id, []).extend([*case.tries, structs.replace(case, tries=())])

    def cases() -> Iterator[CaseResult]:
        for case in part.cases():
            has_tries = case.id in tries and not case.is_problem
            yield of_tries([*tries[case.id], *case.tries, case]) if has_tries else case
        yield from filter(is_of_device, failures)

    return Part(part.run, cases)
