"""JUnit XML that Jenkins reads as it was meant, that its strictest schema accepts, and that GitLab takes whole."""

from __future__ import annotations

import io
import time
from collections.abc import Iterator, Sequence

from hitrun.model.results import CaseResult, Entry, Report, Stored, count_statuses
from hitrun.report import text
from hitrun.report.causes import said_by
from hitrun.report.markup import escaped
from hitrun.report.text import readable

SIZE_LIMIT = 29_000_000  # GitLab refuses a file over 30 MB.
_MOST_TO_TRY = 10_000_000  # Bytes of results. The file of more is measured first and streamed, to spare memory.
_CUT = "\n[hitrun: cut here to keep this file small; results.json has the rest]\n"
_VERDICT_TAGS = {"failed": "failure", "error": "error", "skipped": "skipped", "xfailed": "skipped"}
_CHANGES = {"new_failure": "new failure", "known_failure": "known failure", "newly_skipped": "newly skipped"}


def _attribute(value: str) -> str:
    return escaped(value).replace("\n", "&#10;").replace("\r", "&#13;").replace("\t", "&#09;")


def _text(content: str) -> str:
    """GitLab and Jenkins would attach whatever file a test names in this way."""
    return escaped(content).replace("[[ATTACHMENT|", "[[ATTACHMENT\\|")


def _within(content: str, room: int | None) -> str:
    """As XML in at most this many bytes, cut in the middle if need be."""
    xml, kept = _text(content), len(content) // 2
    while room is not None and (size := len(xml.encode())) > room:
        kept = kept * room // size - 1
        xml = _text(content[:kept] + _CUT + content[-kept:]) if kept > 0 else ""
    return xml


def _message(case: CaseResult) -> str:
    return "; ".join(case.reasons)[:2000] or case.status


def _details(case: CaseResult) -> str:
    """GitLab shows no `message`, and its older versions no output. The schema has no `file` for a case."""
    lines, facts = case.reasons or [case.status], {"history": _CHANGES.get(case.change or "", "")}
    if case.fails:
        cause = said_by(case)
        facts |= {"cause": "" if cause == "; ".join(lines) else cause, **text.circumstances(case)}
    else:
        facts |= {"spec": case.location, "source": case.source}
    return "\n".join([*lines, *(f"{name}: {value}" for name, value in facts.items() if value)])


def _output(case: CaseResult) -> list[tuple[str, str]]:
    notes = [*text.measured(case), *case.warnings, *[f"{name}={value}" for name, value in case.environment.items()]]
    stdout = "".join([f"[hitrun] {note}\n" for note in notes]) + case.stdout
    return [(tag, content) for tag, content in (("system-out", stdout), ("system-err", case.stderr)) if content]


def _earlier_try(case: CaseResult) -> list[tuple[str, str]]:
    return [("stackTrace", _details(case)), ("system-out", case.stdout), ("system-err", case.stderr)]


def _elements(contents: list[tuple[str, str]], room: int | None) -> str:
    return "".join([f"<{tag}>{_within(content, room)}</{tag}>" for tag, content in contents])


def _test_case(case: CaseResult, name: str, classname: str, room: int | None) -> str:
    """`room` bounds each of its texts."""
    inside = ""
    if tag := _VERDICT_TAGS.get(case.status):
        details = _within(_details(case), room)
        inside = f'<{tag} type="{tag}" message="{_attribute(_message(case))}">{details}</{tag}>'
    inside += _elements(_output(case), room)
    for earlier in case.tries:
        tag = "rerunFailure" if case.fails else "flakyFailure"
        opening = f'<{tag} type="failure" message="{_attribute(_message(earlier))}">'
        inside += f"{opening}{_elements(_earlier_try(earlier), room)}</{tag}>"
    start = f'<testcase name="{_attribute(name)}" time="{case.duration:.3f}" classname="{classname}"'
    return f"{start}>{inside}</testcase>\n" if inside else f"{start} />\n"


def _fair_share(sizes: list[int], room: int) -> int | None:
    """The largest bound on each size under which they all fit; None if they fit as they are."""
    sizes.sort()
    for place, size in enumerate(sizes):
        share = room // (len(sizes) - place)
        if size > share:
            return max(share, 0)
        room -= size
    return None


def _rooms(report: Report, frame_size: int) -> dict[bool, int | None]:
    """By whether a case fails, the bytes that each of its texts may take. Passes give way first."""
    room = SIZE_LIMIT - frame_size
    sizes: dict[bool, list[int]] = {True: [], False: []}
    for case in report.cases():
        room -= len(_test_case(case, case.name, _classname(report, case.spec), 0).encode())
        contents = [*_output(case), *(each for earlier in case.tries for each in _earlier_try(earlier))]
        texts = [content for _, content in contents]
        if case.status in _VERDICT_TAGS:
            texts.append(_details(case))
        sizes[case.fails] += (len(_text(content).encode()) for content in texts)
    return {True: _fair_share(sizes[True], room), False: _fair_share(sizes[False], room - sum(sizes[True]))}


def _classname(report: Report, spec: str) -> str:
    return _attribute(f"{report.run.platform_label}.{spec.replace('.', '_').replace('/', '.')}")


def _suite_start(report: Report, spec: str, entries: Sequence[Entry], facts: dict[str, str]) -> str:
    counts = count_statuses(entries)
    attributes = {
        "errors": counts["error"],
        "failures": counts["failed"],
        "name": spec,
        "skipped": counts["skipped"] + counts["xfailed"],
        "tests": len(entries),
        "time": f"{sum(entry.duration for entry in entries):.3f}",
        "hostname": facts.get("host"),
        "timestamp": time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(report.run.started)),
    }
    said = " ".join(f'{name}="{_attribute(str(value))}"' for name, value in attributes.items() if value is not None)
    properties = "".join(f'<property name="{name}" value="{_attribute(value)}" />' for name, value in facts.items())
    return f"<testsuite {said}><properties>{properties}</properties>\n"


def _unique_name(case: CaseResult, taken: set[str]) -> str:
    """The specs `a.b` and `a_b` share a class, and names can differ only in what XML cannot hold."""
    name, number = readable(case.name), 1
    while name in taken:
        name = readable(f"{case.name} ({case.spec}, {number})")
        number += 1
    taken.add(name)
    return name


def _pieces(report: Report, starts: dict[str, bytes], rooms: dict[bool, int | None]) -> Iterator[bytes]:
    yield (
        '<?xml version="1.0" encoding="utf-8"?>\n'
        f'<testsuites name="hitrun" tests="{len(report.entries)}" failures="{report.summary["failed"]}" '
        f'errors="{report.summary["error"]}" time="{report.run.duration:.3f}">\n'
    ).encode()
    names_by_class: dict[str, set[str]] = {}
    for spec, entries in report.by_spec().items():
        classname = _classname(report, spec)
        taken = names_by_class.setdefault(classname, set())
        yield starts[spec]
        for case in map(report.read, entries):
            yield _test_case(case, _unique_name(case, taken), classname, rooms[case.fails]).encode()
        yield b"</testsuite>\n"
    yield b"</testsuites>\n"


def _uncut(report: Report, starts: dict[str, bytes]) -> bytes | None:
    """The whole file, if it fits. To try is cheaper than to measure each case first."""
    if sum(entry.size for entry in report.entries if isinstance(entry, Stored)) > _MOST_TO_TRY:
        return None
    whole = io.BytesIO()
    for piece in _pieces(report, starts, {True: None, False: None}):
        whole.write(piece)
        if whole.tell() > SIZE_LIMIT:
            return None
    return whole.getvalue()


def document(report: Report, _folder: str) -> Iterator[bytes]:
    facts = text.facts(report.run)
    starts = {spec: _suite_start(report, spec, entries, facts).encode() for spec, entries in report.by_spec().items()}
    if whole := _uncut(report, starts):
        yield whole
    else:
        frame_size = sum(len(start) + 20 for start in starts.values())
        yield from _pieces(report, starts, _rooms(report, frame_size))
