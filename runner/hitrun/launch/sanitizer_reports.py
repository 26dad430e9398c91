"""Reading what compute-sanitizer found. It writes its log as it goes, and its XML only at its end."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from hitrun.files import shown

_TOOLKIT_HEADER = re.compile(r"/targets/[^/]+/include/|^/usr/include/")
_API_CALL = re.compile(r"cu(da)?[A-Z]")
_LOG_PREFIX = re.compile(r"^=+ ?(COMPUTE-SANITIZER\n?)?", re.MULTILINE)
_LOG_FRAME = re.compile(r"^ +(?:at|Device Frame:) ?(.+)\+0x\w+(?: in (.+):(\d+))?$", re.MULTILINE)
_LOG_FINDING = re.compile(r"\+0x\w+|Saved host backtrace")


class _Frame(NamedTuple):
    function: str
    path: str
    line: str

    @property
    def place(self) -> str:
        return f" at {shown(self.path)}:{self.line}" if self.line else ""


def _on_device(kind: str, stack: Sequence[_Frame]) -> str:
    """The kernel is the outermost function, and the place is the innermost outside CUDA's own headers."""
    places = [frame for frame in stack if frame.line]
    own = [frame for frame in places if not _TOOLKIT_HEADER.search(frame.path)]
    place = (own or places)[0].place if places else " (for its line, compile with -lineinfo)"
    return f"{kind} in kernel {stack[-1].function}{place}"


def _frames(element: ElementTree.Element, path: str) -> list[_Frame]:
    return [_Frame(*(each.findtext(tag, "") for tag in ("func", "path", "line"))) for each in element.iterfind(path)]


def _race(kind: str, sides: Sequence[ElementTree.Element]) -> str:
    """For a race the sanitizer gives each access's function, and no stack."""
    accesses = [(side.findtext("direction", "access"), frame) for side in sides for frame in _frames(side, "where")]
    named = dict.fromkeys(f"{how.lower()} in {frame.function}{frame.place}" for how, frame in accesses)
    hint = "" if any(frame.line for _, frame in accesses) else " (for the lines, compile with -lineinfo)"
    return f"{kind}: {', '.join(named)}{hint}"


def _on_host(kind: str, stack: Sequence[_Frame]) -> str:
    calls = [depth for depth, frame in enumerate(stack[:-1]) if _API_CALL.match(frame.function)]
    if not calls:
        return kind
    call, caller = stack[calls[-1] : calls[-1] + 2]
    return f"{kind} in {call.function}, called from {caller.function or 'the program'}{caller.place}"


def _describe(record: ElementTree.Element) -> str:
    kind = record.findtext("what/text") or record.findtext("what/exception") or record.findtext("kind") or "A finding"
    if detail := record.findtext("what/type"):
        kind += f" ({detail})"
    if sides := record.findall("what/*[where]"):
        return _race(kind, sides)
    if stack := _frames(record, "where") + _frames(record, "deviceStack/frame"):
        return _on_device(kind, stack)
    return _on_host(kind, _frames(record, "hostStack/frame"))


def in_xml(content: bytes) -> list[str] | None:
    """None if it is cut off or damaged."""
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, LookupError, ValueError):  # The last two are for an unknown encoding.
        return None
    return [_describe(record) for record in root.iter("record")]


def in_log(log: str) -> list[str]:
    """A finding is a paragraph that names a place in the code. The others are the sanitizer's remarks."""
    findings = []
    for paragraph in filter(_LOG_FINDING.search, re.split(r"\n\s*\n", _LOG_PREFIX.sub("", log).strip())):
        kind = paragraph.partition("\n")[0]
        stack = [_Frame(*found) for found in _LOG_FRAME.findall(paragraph)]
        findings.append(_on_device(kind, stack) if stack else kind)
    return findings
