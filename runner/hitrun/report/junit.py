"""JUnit XML that Jenkins reads as it was meant, and that its strictest schema accepts."""

from __future__ import annotations

import time
from collections.abc import Iterator
from xml.etree import ElementTree

import junit_xml

from hitrun.report import text
from hitrun.report.text import readable
from hitrun.results.model import CaseResult, Report, RunInfo, grouped


def _message(case: CaseResult) -> str:
    """Never empty: junit-xml writes a failure with no words as a pass."""
    return readable("; ".join(case.reasons)[:2000]) or case.status


def _body(case: CaseResult) -> str:
    return readable(
        "\n".join([*case.reasons, *(f"{name}: {value}" for name, value in text.circumstances(case).items())])
    )


def _test_case(case: CaseResult, classname: str) -> junit_xml.TestCase:
    notes = [*text.measured(case), *case.warnings, *(f"{name}={value}" for name, value in case.environment.items())]
    stdout = "".join(f"[hitrun] {note}\n" for note in notes) + case.stdout
    made = junit_xml.TestCase(readable(case.name), classname, case.duration, readable(stdout), readable(case.stderr))
    if case.status == "failed":
        made.add_failure_info(_message(case), _body(case))
    elif case.status == "error":
        made.add_error_info(_message(case), _body(case))
    elif case.status in ("skipped", "xfailed"):
        made.add_skipped_info(_message(case))
    return made


def _suite(spec: str, cases: list[CaseResult], run: RunInfo, properties: dict[str, str]) -> ElementTree.Element:
    classname = readable(f"{run.flavour}.{spec.replace('.', '_').replace('/', '.')}")
    suite: ElementTree.Element = junit_xml.TestSuite(
        readable(spec),
        [_test_case(case, classname) for case in cases],
        hostname=properties.get("host"),
        timestamp=time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(run.started)),
        properties=properties,
    ).build_xml_doc()
    del suite.attrib["disabled"]
    suite.set("time", f"{sum(case.duration for case in cases):.3f}")
    for case, element in zip(cases, suite.iterfind("testcase"), strict=True):
        element.set("time", f"{case.duration:.3f}")
        element.tail = "\n"
        for earlier in case.tries:
            tag = "flakyFailure" if case.status == "flaky" else "rerunFailure"
            retried = ElementTree.SubElement(element, tag, type="failure", message=_message(earlier))
            for name, content in (
                ("stackTrace", _body(earlier)),
                ("system-out", earlier.stdout),
                ("system-err", earlier.stderr),
            ):
                ElementTree.SubElement(retried, name).text = readable(content)
    return suite


def document(report: Report) -> Iterator[bytes]:
    properties = {name: readable(value) for name, value in text.facts(report.run).items()}
    yield (
        '<?xml version="1.0" encoding="utf-8"?>\n'
        f'<testsuites name="hitrun" tests="{len(report.cases)}" failures="{report.summary["failed"]}" '
        f'errors="{report.summary["error"]}" time="{report.run.duration:.3f}">\n'
    ).encode()
    for spec, cases in grouped(report.cases, lambda case: case.spec).items():
        yield ElementTree.tostring(_suite(spec, cases, report.run, properties), "unicode").encode() + b"\n"
    yield b"</testsuites>\n"
