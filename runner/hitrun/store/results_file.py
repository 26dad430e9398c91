"""`results.json`, written and read one case at a time."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec

from hitrun import __version__
from hitrun.errors import UsageError
from hitrun.files import digest, shown
from hitrun.model.ids import node_suffix
from hitrun.model.results import FORMAT_VERSION, CaseResult, RunInfo, new_run_id

RESULTS = "results.json"
_CHUNK = 1 << 18
Value = TypeVar("Value")


def document(run: RunInfo, summary: dict[str, int], cases: Iterable[CaseResult]) -> Iterator[bytes]:
    head = {"version": FORMAT_VERSION, "hitrun": __version__, "run": run, "summary": summary}
    yield msgspec.json.encode(head).removesuffix(b"}") + b',"cases":['
    separator = b"\n"
    for case in cases:
        yield separator + msgspec.json.encode(case)
        separator = b",\n"
    yield b"]}\n"


class ResultsFile:
    def __init__(self, path: str) -> None:
        self._path = path
        if (version := self._top_level("version", int)) != FORMAT_VERSION:
            raise UsageError(f"{shown(path)} has format version {version}, which needs a newer hitrun")
        self.run = self._top_level("run", RunInfo)
        self.summary = self._top_level("summary", dict[str, int])

    def _malformed(self, why: object) -> UsageError:
        return UsageError(f"{shown(self._path)} is not hitrun's {RESULTS}: {str(why).splitlines()[0]}")

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import ijson

        try:
            with open(self._path, "rb") as file:
                yield codecs.EncodedFile(file, "utf-8", "utf-8-sig", "replace")
        except OSError as error:
            raise UsageError(f"cannot read {shown(self._path)}: {error.strerror}") from None
        except (ijson.JSONError, msgspec.MsgspecError, UnicodeError) as error:
            raise self._malformed(error) from None

    def _values(self, place: str, kind: type[Value]) -> Iterator[Value]:
        import ijson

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
            yield case
        if count < sum(self.summary.values()):
            raise self._malformed(f"its summary counts {sum(self.summary.values())} cases, and it holds {count}")


def base_id(case: CaseResult, run: RunInfo) -> str:
    """The first release stored no `base`, so in its files the repeat and the node are cut off the id."""
    if case.base or not case.test or case.test.endswith("::"):
        return case.base_id
    case_id = case.id.removesuffix(node_suffix(case.host)) if run.by_node else case.id
    suffix = case_id.removeprefix(case.test)
    return case.test + re.sub(r"\[repeat=\d+\]$", "", suffix)


def id_without_repeat(case: CaseResult, run: RunInfo) -> str:
    return base_id(case, run) + node_suffix(case.host if run.by_node else "")


def run_id(run: RunInfo) -> str:
    """The first release gave its runs none."""
    return run.id or new_run_id(run.started, digest(run.started, run.shard, [host.name for host in run.hosts]))


def is_of_device(case: CaseResult) -> bool:
    """The error of a retired device."""
    return case.is_problem and case.spec == "device"
