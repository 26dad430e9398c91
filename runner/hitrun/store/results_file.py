"""`results.json`, written and read one case at a time.

Files of earlier releases lack some fields. The reader fills them in from the words that those releases wrote, so the
phrases here are frozen, and no other code reads a message.
"""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec
from msgspec import structs

from hitrun.errors import UsageError
from hitrun.files import digest, shown, write_atomically
from hitrun.kinds import Kind
from hitrun.model.ids import node_suffix
from hitrun.model.results import FORMAT_VERSION, CaseResult, RunInfo, count_statuses, new_run_id
from hitrun.model.secrets import Secrets
from hitrun.version import __version__

RESULTS = "results.json"
_CHUNK = 1 << 18
Value = TypeVar("Value")

_OLD_KINDS = {  # The first pattern that matches a message wins.
    r"^skipped, under --fail-on-skip": Kind.SKIP_AS_FAILURE,
    r"^it passed, but xfail expects it to fail": Kind.PASSED_UNDER_XFAIL,
    r"^timed out after ": Kind.TIMEOUT,
    r"the runtime does not keep to": Kind.MASK_IGNORED,
    r"survived SIGKILL": Kind.SURVIVOR,
    r"did not answer a (device|health) query": Kind.RUNTIME_HUNG,
    r"could not count the devices|: NVML: ": Kind.RUNTIME_FAULT,
}
_OLD_WITHIN_WARNING = "`within` of"
_OLD_HISTORY_NOTES = ("the history has no ", "this run is neither compared ")
_OLD_HARMLESS_HEALTH = re.compile(r"not read: |mostly the program's fault")


def document(run: RunInfo, summary: dict[str, int], cases: Iterable[CaseResult]) -> Iterator[bytes]:
    head = {"version": FORMAT_VERSION, "hitrun": __version__, "run": run, "summary": summary}
    yield msgspec.json.encode(head).removesuffix(b"}") + b',"cases":['
    separator = b"\n"
    for case in cases:
        yield separator + msgspec.json.encode(case)
        separator = b",\n"
    yield b"]}\n"


def write_part(folder: str, run: RunInfo, results: list[CaseResult]) -> None:
    """For results that a merge will take in. No journal has hidden their secrets."""
    hidden = map(Secrets().hide_in_result, results)
    write_atomically(os.path.join(folder, RESULTS), document(run, count_statuses(results), hidden))


class ResultsFile:
    def __init__(self, path: str) -> None:
        self._path = path
        if (version := self._top_level("version", int)) != FORMAT_VERSION:
            raise UsageError(f"{shown(path)} has format version {version}, which needs a newer hitrun")
        self.run = self._top_level("run", RunInfo)
        _upgrade_run(self.run)
        self.summary = self._top_level("summary", dict[str, int])

    def _malformed(self, why: object) -> UsageError:
        return UsageError(f"{shown(self._path)} is not hitrun's {RESULTS}: {str(why).splitlines()[0]}")

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import ijson  # noqa: PLC0415

        try:
            with open(self._path, "rb") as file:
                yield codecs.EncodedFile(file, "utf-8", "utf-8-sig", "replace")
        except OSError as error:
            raise UsageError(f"cannot read {shown(self._path)}: {error.strerror}") from None
        except (ijson.JSONError, msgspec.MsgspecError, UnicodeError) as error:
            raise self._malformed(error) from None

    def _values(self, place: str, kind: type[Value]) -> Iterator[Value]:
        import ijson  # noqa: PLC0415

        with self._opened() as file:
            for value in ijson.items(file, place, use_float=True, buf_size=_CHUNK):
                yield msgspec.convert(value, kind)

    def _top_level(self, key: str, kind: type[Value]) -> Value:
        for value in self._values(key, kind):
            return value
        raise self._malformed(f"it has no `{key}`")

    def cases(self) -> Iterator[CaseResult]:
        count = 0
        for case in self._values("cases.item", CaseResult):
            count += 1
            _upgrade_case(case, self.run)
            yield case
        if count < sum(self.summary.values()):
            raise self._malformed(f"its summary counts {sum(self.summary.values())} cases, and it holds {count}")


def is_of_device(case: CaseResult) -> bool:
    """The error of a card that is at fault."""
    return case.is_problem and case.spec == "device"


def _upgrade_run(run: RunInfo) -> None:
    run.id = run.id or new_run_id(run.started, digest(run.started, run.shard, [host.name for host in run.hosts]))
    run.history_notes = run.history_notes or [note for note in run.notes if note.startswith(_OLD_HISTORY_NOTES)]


def _upgrade_case(case: CaseResult, run: RunInfo) -> None:
    if not case.base and (base := _old_base(case, run)) != case.id:
        case.base = base
    case.within_unchecked |= any(warning.startswith(_OLD_WITHIN_WARNING) for warning in case.warnings)
    for attempt in (*case.tries, case):
        if attempt.fails and attempt.kind is None:
            _upgrade_failure(attempt)


def _old_base(case: CaseResult, run: RunInfo) -> str:
    """The id without its repeat and its node."""
    if not case.test or case.test.endswith("::"):
        return case.id
    case_id = case.id.removesuffix(node_suffix(case.host)) if run.by_node else case.id
    return case.test + re.sub(r"\[repeat=\d+\]$", "", case_id.removeprefix(case.test))


def _upgrade_failure(case: CaseResult) -> None:
    case.kind = _old_kind(case)
    case.unmet = tuple(
        structs.replace(unmet, metric=unmet.what.removeprefix("metric ")) if unmet.what.startswith("metric ") else unmet
        for unmet in case.unmet
    )
    case.devices = tuple(structs.replace(device, symptom=_old_symptom(device.health)) for device in case.devices)


def _old_kind(case: CaseResult) -> Kind:
    if is_of_device(case) or (case.is_problem and "sick" in case.tags):
        return Kind.BAD_DEVICE
    if case.has_findings:
        return Kind.SANITIZER
    return next((kind for pattern, kind in _OLD_KINDS.items() if re.search(pattern, case.message)), Kind.OTHER)


def _old_symptom(health: Iterable[str]) -> str:
    return next((each for each in health if not _OLD_HARMLESS_HEALTH.search(each)), "")
