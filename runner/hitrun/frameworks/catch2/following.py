"""Catch2: following cases through its reporters. One case has the console's, and several have the XML reporter."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from hitrun.frameworks.catch2.listing import restored
from hitrun.frameworks.following import HELD_BACK, Ending, Follower, LineFollower
from hitrun.plan.cases import InnerCase
from hitrun.process.supervisor import STDERR, STDOUT

# It follows the case's last words at once if they lack a newline, and those may end in digits.
_DURATION = re.compile(rb"(?:^(?!\d+0\.0)\d+|\d)\.\d{3} s: (.*)\n")
_TOTALS = re.compile(r"All tests passed \(.* in (\d+) test cases?\)|test cases: +(\d+) \|.*")
_SKIP = re.compile(r":\d+: skipped: '(.*?)'\n(?=\d+\.\d{3} s: |[^\n]*:\d+: \w+:)", re.DOTALL)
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
    """The reporter's tags stand among the program's own output."""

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


class ConsoleFollower(LineFollower):
    """The case has ended when the reporter has given its duration by name, and then totals of just one case."""

    MARK = re.compile(rb"Filters: |Randomness seeded| s: |: FAILED:|All tests passed|test cases: |No tests ran")

    def __init__(self, case: InnerCase, compact_report: str, *, has_durations: bool = True) -> None:
        super().__init__([case])
        self._case = case
        self._title = restored(case.address.title).strip()
        self._compact_report = compact_report
        self._has_durations = has_durations
        self._has_left_case = False
        self._totals: list[Ending] = []

    def _read_line(self, line: str, data: bytes) -> None:
        duration = _DURATION.search(data)
        if duration and self._has_durations and restored(os.fsdecode(duration[1])).strip() == self._title:
            # There is one for each section and generated value, and they would bury a failure.
            self._print(data[: duration.start()])
            self._begin()
            self._note_progress(has_left_case=True)
            return
        if "Filters: " in line:
            self._begin()
            self._note_progress(has_left_case=False)
        elif line.endswith(": FAILED:"):
            self._begin()
            self._failed_at = self._failed_at or line.removesuffix(": FAILED:")
        elif totals := _TOTALS.fullmatch(line):
            self._read_totals(int(totals[1] or totals[2]), line)
        elif line == "No tests ran" and not self._has_left_case:
            self.running = None
        elif line.startswith("Randomness seeded"):
            self._note_progress(has_left_case=False)
        else:
            self._print(data)
            return
        self._show(data)

    def _begin(self) -> None:
        if self.running is None:
            self._start(self._case)

    def _note_progress(self, *, has_left_case: bool) -> None:
        """A case is left after each of its sections, so totals that came before this were not its last word."""
        self._has_left_case = has_left_case
        self._totals = [how for how in self._totals if how == "failed"]

    def _read_totals(self, count: int, line: str) -> None:
        if not self._has_durations:
            self._totals.clear()  # Earlier ones were a child's.
        elif not self._has_left_case:
            return
        if count != 1:
            self.confusion = f"{count} cases ran in its process, and their results cannot be told apart"
        elif re.search(r" 1 failed(?! as expected)", line):
            self._totals.append("failed")
        else:
            self._totals.append("skipped" if " 1 skipped" in line else "passed")

    def _read_rest(self) -> None:
        super()._read_rest()
        self.is_complete = bool(self._totals)
        if "failed" in self._totals:
            self._end(self._case, "failed", self._failed_at)
        elif "skipped" in self._totals:
            self._end(self._case, "skipped", self._skip_reason())
        elif self.is_complete:
            self._end(self._case, "passed")

    def _skip_reason(self) -> str:
        """From the compact reporter, since the console wraps it."""
        try:
            with open(self._compact_report, errors="replace") as file:
                skip = _SKIP.search(file.read())
        except OSError:
            skip = None
        reason = skip[1] if skip else ""
        if messages := re.search(r"' with (\d+) messages?: '(.*)", reason, re.DOTALL):  # Those of INFO come first.
            reason = messages[2].split("' and '", int(messages[1]) - 1)[-1]
        return reason.strip() or "skipped by catch2"
