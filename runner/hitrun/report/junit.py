"""JUnit XML that Jenkins reads as it was meant, that its strictest schema accepts, and that GitLab takes whole.

junit-xml builds a whole tree in memory, so it is given a few cases at a time, and the enclosing tags are left open.
"""

from __future__ import annotations

import html
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from xml.etree import ElementTree

from junit_xml import TestCase, TestSuite
from msgspec import Struct

from hitrun.model.ids import PYTEST
from hitrun.model.results import CaseResult, Report, Stored, count_statuses
from hitrun.report import text
from hitrun.report.causes import said_by
from hitrun.report.text import readable

SIZE_LIMIT = 29_000_000  # GitLab refuses a file over 30 MB.
_CASES_AT_ONCE = 100
_LONGEST_MESSAGE = 2000
# The most bytes that tags and attributes take around a case, a message and any other text.
_CASE_MARKUP, _MESSAGE_MARKUP, _TEXT_MARKUP = 64, 64, 25
_CUT, _SHORT_CUT = "\n[hitrun: cut here to keep this file small; results.json has the rest]\n", " [...] "
_CHANGES = {"new_failure": "new failure", "known_failure": "known failure", "newly_skipped": "newly skipped"}
_VANISHED = "vanished: the last whole run had this case, and this run does not"

# By whether a case fails, the bytes that each of its texts may take.
_Shares = dict[bool, int]


class _Texts(Struct, frozen=True):
    """All that can be cut of a case, or of one of its earlier tries. A pass has no message and no details."""

    message: str
    details: str
    stdout: str
    stderr: str

    def cut_to(self, share: int) -> _Texts:
        marker = _CUT if share > 4 * len(_CUT) else _SHORT_CUT
        texts = (_cut(each, share, _text_size, marker) for each in (self.details, self.stdout, self.stderr))
        return _Texts(_cut(self.message, share, _attribute_size, _SHORT_CUT), *texts)


class _Named(Struct, frozen=True):
    case: CaseResult
    name: str
    classname: str


def document(report: Report, _folder: str) -> Iterator[bytes]:
    shares = _shares(report)
    root = ElementTree.Element(
        "testsuites", name="hitrun", tests=str(len(report.entries) + len(report.run.vanished or ()))
    )
    root.set("failures", str(report.summary["failed"]))
    root.set("errors", str(report.summary["error"]))
    root.set("time", f"{report.run.duration:.3f}")
    yield b'<?xml version="1.0" encoding="utf-8"?>\n' + _left_open(root)
    for start, cases in _suites(report):
        yield start
        while some := list(islice(cases, _CASES_AT_ONCE)):
            yield _test_cases(some, shares)
        yield b"</testsuite>\n"
    yield b"</testsuites>\n"


def _left_open(element: ElementTree.Element) -> bytes:
    xml = ElementTree.tostring(element, "unicode", short_empty_elements=False)
    return xml.removesuffix(f"</{element.tag}>").encode() + b"\n"


def _suites(report: Report) -> Iterator[tuple[bytes, Iterator[_Named]]]:
    """For each spec, the start of its suite and its cases."""
    facts = {name: readable(value) for name, value in text.facts(report.run).items()}
    started = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(report.run.started))
    names_by_class: dict[str, set[str]] = {}
    present, vanished = report.by_spec(), _vanished(report)
    for spec in present | vanished:
        entries, gone = present.get(spec, []), vanished.get(spec, [])
        suite = TestSuite(readable(spec), hostname=facts.get("host"), timestamp=started, properties=facts)
        classname = readable(f"{report.run.platform_label}.{spec.replace('.', '_').replace('/', '.')}")
        taken = names_by_class.setdefault(classname, set())
        yield _suite_start(suite, [*entries, *gone]), _named(chain(map(report.read, entries), gone), classname, taken)


def _vanished(report: Report) -> dict[str, list[CaseResult]]:
    """As skips, by spec. The history has only their ids, which are split so that CI knows each by its earlier name."""
    by_spec: dict[str, list[CaseResult]] = {}
    for case_id in report.run.vanished or ():
        spec, _, name = case_id.partition("::")
        test = PYTEST if case_id.startswith(PYTEST) and "::" in name else ""
        by_spec.setdefault(spec, []).append(CaseResult(case_id, name, spec, "skipped", 0.0, test, message=_VANISHED))
    return by_spec


def _suite_start(suite: TestSuite, entries: Sequence[Stored | CaseResult]) -> bytes:
    """The suite holds no case, so its totals are set here."""
    element, counts = suite.build_xml_doc(), count_statuses(entries)
    del element.attrib["disabled"]  # The schema lacks it.
    element.set("errors", str(counts["error"]))
    element.set("failures", str(counts["failed"]))
    element.set("skipped", str(counts["skipped"] + counts["xfailed"]))
    element.set("tests", str(len(entries)))
    element.set("time", f"{sum(entry.duration for entry in entries):.3f}")
    return _left_open(element)


def _named(cases: Iterator[CaseResult], classname: str, taken: set[str]) -> Iterator[_Named]:
    """The specs `a.b` and `a_b` share a class, and names can differ only in what XML cannot hold."""
    for case in cases:
        if case.test == PYTEST:
            yield _as_pytest_names_it(case)
            continue
        name, number = readable(case.name), 1
        while name in taken:
            name = readable(f"{case.name} ({case.spec}, {number})")
            number += 1
        taken.add(name)
        yield _Named(case, name, classname)


def _as_pytest_names_it(case: CaseResult) -> _Named:
    """So that CI keeps the case's history from before hitrun."""
    path, bracket, parameters = readable(case.name).partition("[")
    file, *names = path.split("::")
    *classes, name = file.replace("/", ".").removesuffix(".py"), *names
    return _Named(case, name + bracket + parameters, ".".join(classes))


def _test_cases(some: Sequence[_Named], shares: _Shares) -> bytes:
    suite = TestSuite("", [_test_case(named, shares[named.case.fails]) for named in some]).build_xml_doc()
    for named, element in zip(some, suite, strict=True):
        case = named.case
        element.set("time", f"{case.duration:.3f}")  # The library writes six decimals, and leaves out a time of 0.
        for earlier in case.tries:
            texts = _try_texts(earlier).cut_to(shares[case.fails])
            _add_try(element, "rerunFailure" if case.fails else "flakyFailure", texts)
        element.tail = "\n"
    suite.tag = None  # ElementTree then writes only the children.
    xml: str = ElementTree.tostring(suite, "unicode")
    return xml.encode()


def _test_case(named: _Named, share: int) -> TestCase:
    status, texts = named.case.status, _own_texts(named.case).cut_to(share)
    test_case = TestCase(named.name, named.classname, stdout=texts.stdout, stderr=texts.stderr)
    # The library drops a failure that has neither message nor text, and the case would then read as a pass.
    message = texts.message or status
    if status == "failed":
        test_case.add_failure_info(message, texts.details)
    elif status == "error":
        test_case.add_error_info(message, texts.details)
    elif status in ("skipped", "xfailed"):
        test_case.add_skipped_info(message, texts.details)
    return test_case


def _add_try(test_case: ElementTree.Element, tag: str, texts: _Texts) -> None:
    """Maven Surefire's elements, which the library lacks."""
    element = ElementTree.SubElement(test_case, tag, type="failure", message=texts.message or "failed")
    for name, content in (("stackTrace", texts.details), ("system-out", texts.stdout), ("system-err", texts.stderr)):
        ElementTree.SubElement(element, name).text = content


def _own_texts(case: CaseResult) -> _Texts:
    notes = [*text.measured(case), *case.warnings, *(f"{name}={value}" for name, value in case.environment.items())]
    stdout = "".join(f"[hitrun] {note}\n" for note in notes) + case.stdout
    if case.status in ("passed", "flaky"):
        return _Texts("", "", _plain(stdout), _plain(case.stderr))
    return _Texts(_message(case), _details(case), _plain(stdout), _plain(case.stderr))


def _try_texts(earlier: CaseResult) -> _Texts:
    return _Texts(_message(earlier), _details(earlier), _plain(earlier.stdout), _plain(earlier.stderr))


def _plain(content: str) -> str:
    """GitLab and Jenkins would attach whatever file a test names in this way."""
    return readable(text.with_plain_newlines(content)).replace("[[ATTACHMENT|", "[[ATTACHMENT\\|")


def _message(case: CaseResult) -> str:
    return readable("; ".join(case.reasons)[:_LONGEST_MESSAGE])


def _details(case: CaseResult) -> str:
    """GitLab shows no `message`, and its older versions no output. The schema has no `file` for a case."""
    lines, facts = case.reasons or [case.status], {"history": _CHANGES.get(case.change or "", "")}
    if case.fails:
        cause = said_by(case)
        facts |= {"cause": "" if cause == "; ".join(lines) else cause, **text.circumstances(case)}
    else:
        facts |= {"spec": case.location, "source": case.source}
    return _plain("\n".join([*lines, *(f"{name}: {value}" for name, value in facts.items() if value)]))


def _shares(report: Report) -> _Shares:
    """Measures the whole report before any of it is written. Cases that do not fail give way first."""
    room = SIZE_LIMIT
    sizes: dict[bool, list[int]] = {True: [], False: []}
    for start, cases in _suites(report):
        room -= len(start) + len("</testsuite>\n")
        for named in cases:
            case = named.case
            room -= _CASE_MARKUP + _attribute_size(named.name + named.classname)
            for texts in (_own_texts(case), *map(_try_texts, case.tries)):
                if texts.details:
                    room -= _MESSAGE_MARKUP
                    sizes[case.fails].append(_attribute_size(texts.message))
                for content in filter(None, (texts.details, texts.stdout, texts.stderr)):
                    room -= _TEXT_MARKUP
                    sizes[case.fails].append(_text_size(content))
    return {True: _fair_share(sizes[True], room), False: _fair_share(sizes[False], room - sum(sizes[True]))}


def _fair_share(sizes: list[int], room: int) -> int:
    """The largest bound on each size under which they all fit into the room."""
    for place, size in enumerate(sorted(sizes)):
        share = room // (len(sizes) - place)
        if size > share:
            return max(share, 0)
        room -= size
    return SIZE_LIMIT


def _text_size(content: str) -> int:
    return len(html.escape(content, quote=False).encode())


def _attribute_size(value: str) -> int:
    """At most. In an attribute, a quote, tab or line break becomes an entity of up to 6 bytes."""
    return _text_size(value) + 5 * sum(map(value.count, '"\t\r\n'))


def _cut(content: str, share: int, size_of: Callable[[str], int], marker: str) -> str:
    """Without as much of its middle as it takes to fit."""
    shorter, kept = content, len(content) // 2
    while shorter and (size := size_of(shorter)) > share:
        kept = kept * share // size - 1
        shorter = content[:kept] + marker + content[-kept:] if kept > 0 else ""
    return shorter
