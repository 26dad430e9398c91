"""Catch2: following several cases through the XML reporter, whose tags stand among the program's own output."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from hitrun.discover.catch2_patterns import restored
from hitrun.discover.following import HELD_BACK, Ending, Follower
from hitrun.plan.cases import InnerCase
from hitrun.process.supervisor import STDERR, STDOUT

_ROOTS = ("Catch", "Catch2TestRun")
_STREAMS = {"StdOut": STDOUT, "StdErr": STDERR}
_FAILURES = {"Failure": "explicitly with message", "Exception": "due to an exception", "FatalErrorCondition": "fatally"}
_WITH_TEXT = ("Original", "Expanded", "Info", "Warning", "Skip", *_FAILURES)
_OTHERS = ("Group", "Randomness", "TestCase", "Section", "Expression", r"OverallResult(?:s|sCases)?", r"\?xml")
_NAMES = "|".join([*_ROOTS, *_STREAMS, *_WITH_TEXT, *_OTHERS])
_TAG = re.compile(rf'<(/?)({_NAMES})((?: [\w-]+="[^"<\n]*")*)([/?]?)>'.encode())
_ENTITIES = {b"&lt;": b"<", b"&gt;": b">", b"&quot;": b'"', b"&amp;": b"&"}


def _unescaped(data: bytes) -> bytes:
    for entity, character in _ENTITIES.items():
        data = data.replace(entity, character)
    return data


def _settled(data: bytes) -> int:
    """How much of it cannot be the start of a tag or of an entity, or the space before a tag."""
    line_start = max(data.rfind(b"\n") + 1, len(data) - HELD_BACK)
    opening = data.rfind(b"<", line_start)
    if opening < 0:
        opening = data.find(b"&", max(line_start, len(data) - 5))
    return max(len((data if opening < 0 else data[:opening]).rstrip()), len(data) - 2 * HELD_BACK)


class XmlFollower(Follower):
    def __init__(self, chosen: Sequence[InnerCase]) -> None:
        super().__init__(chosen)
        self._cases = {(restored(case.address.title).strip(), case.address.line): case for case in chosen}
        self._pending = b""
        self._after_tag = False  # No text has come since.
        self._children = 0  # Reports inside the running case, from programs that it has started.
        self._element = ""  # The one whose text is coming.
        self._text = b""
        self._place = ""
        self._in_expression = False
        self._skip = ""
        self._result: Ending | None = None

    def _read(self, data: bytes) -> None:
        data, done = self._pending + data, 0
        for tag in _TAG.finditer(data):
            self._read_last_text(data[done : tag.start()])
            self._read_tag(tag)
            done = tag.end()
        settled = done + _settled(data[done:])
        self._read_text(data[done:settled])
        self._pending = data[settled:]

    def _read_rest(self) -> None:
        self._read_last_text(self._pending)
        self._print(self._text)
        self._pending = self._text = b""

    def _read_last_text(self, data: bytes) -> None:
        """The space before a tag is the reporter's."""
        self._read_text(data.rstrip())
        if not self._after_tag:
            self._read_text(b"\n")

    def _read_text(self, data: bytes) -> None:
        if not data:
            return
        if self._after_tag:
            data, self._after_tag = data.removeprefix(b"\n"), False
        if self._element in _STREAMS:
            self._print(_unescaped(data), _STREAMS[self._element])
        elif self._element:
            self._text = (self._text + data)[:HELD_BACK]
        else:
            self._print(data)

    def _read_tag(self, tag: re.Match[bytes]) -> None:
        name, closes = tag[2].decode(), bool(tag[1])
        self._after_tag = True
        if self._children or (name in _ROOTS and self.running and not closes):
            if name in _ROOTS:
                self._children += -1 if closes else 1
            self._show(tag[0] + b"\n")
            return
        element, text = self._element, self._text
        self._element, self._text = "", b""
        if closes:
            self._close(name, _unescaped(text).decode(errors="replace").strip() if name == element else "")
            return
        self._print(text)  # It was no element after all, as it has no end.
        pairs = re.findall(rb' ([\w-]+)="([^"]*)"', tag[3])
        self._open(name, {key.decode(): os.fsdecode(_unescaped(value)) for key, value in pairs})
        if tag[4]:
            self._close(name, "")
        elif name in _WITH_TEXT or name in _STREAMS:
            self._element = name

    def _open(self, name: str, attributes: dict[str, str]) -> None:
        if "filename" in attributes:
            self._place = f"{attributes['filename']}:{attributes.get('line')}"
        self.has_crashed |= name == "FatalErrorCondition"
        if name == "TestCase" and not self.running:
            title, line = restored(attributes.get("name", "")), attributes.get("line", "")
            key = (title, int(line) if line.isdecimal() else 0)
            self._start(self._cases.setdefault(key, InnerCase(title)))
            self._skip, self._result, self.is_complete = "", None, False
        elif name == "Section":
            self._say(f"section: {attributes.get('name')}")
        elif name == "Expression":
            self._in_expression = True
            if attributes.get("success") == "false":
                self._fail()
            else:
                self._say(f"{self._place}: PASSED:")
        elif name in _FAILURES and not self._in_expression:
            self._fail()
        elif name == "OverallResult":
            self._read_result(attributes)

    def _read_result(self, attributes: dict[str, str]) -> None:
        if attributes.get("success") == "true":
            self._result = "passed" if attributes.get("skips", "0") == "0" else "skipped"
        elif self.running:
            self._result = "failed"
        else:
            self._fail_outside(self._place)

    def _close(self, name: str, text: str) -> None:
        if name == "TestCase" and self.running and self._result:
            reasons = {"failed": self._failed_at, "skipped": self._skip or "skipped by catch2"}
            self._end(self.running, self._result, reasons.get(self._result, ""))
        elif name in _ROOTS:
            self.is_complete = not self.running
        elif name == "Expression":
            self._in_expression = False
        elif name == "Skip":
            self._skip = self._skip or text
            self._say(f"{self._place}: SKIPPED:\n  {text}")
        elif name == "Original":
            self._say(f"  {text}")
        elif name in _WITH_TEXT:
            headings = {"Expanded": "with expansion", "Info": "with message", "Warning": "warning", **_FAILURES}
            self._say(f"{headings[name]}:\n  {text}")

    def _fail(self) -> None:
        self._failed_at = self._failed_at or self._place
        self._say(f"{self._place}: FAILED:")

    def _say(self, text: str) -> None:
        """In words like the console reporter's."""
        self._show(os.fsencode(text) + b"\n")
