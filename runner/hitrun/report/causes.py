"""Grouping failures by cause: their words, their error codes and their place in the source.

Addresses, measured numbers, paths and a case's own parameters make no other cause.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable

from msgspec import Struct

from hitrun.files import digest
from hitrun.model.ids import CaseId
from hitrun.model.results import FAILING, CaseResult, Change, Report, Stored, Unmet
from hitrun.report.text import readable
from hitrun.store.results_file import is_of_device

_LONGEST = 300
# Far more is read than compared, so that longer numbers do not move the end of what is compared.
_LONGEST_READ, _LONGEST_COMPARED = 1000, 200
_MOST_VARIANTS = 20  # With more codes or places than this, failures in the same words have one cause.
_STREAMS = ("stdout", "stderr", "output")
_COMPLAINT = re.compile(  # For a line in lower case.
    r"error|fail|fault(?<!default)|assert|abort|exception|fatal|panic|mismatch|illegal|invalid|cannot|out of memory"
)
# The frameworks' own frames and totals, and counts of nothing, are alike in failures of every cause.
_FRAME = re.compile(
    r"(?i)^(\[ *(run|ok|failed|passed|skipped|-+|=+) *\]|note: google test|running main\(\)|filters:|test cases:"
    r"|assertions:|\d+ failed tests?$|\W*$)|\b(0|no) (errors?|failures?|failed)\b"
)
_WARNING = re.compile(r"(?i)warn(ing)?[:\]]")
_OPENS_A_FAILURE = (": Failure", ": FAILED:")  # GoogleTest and Catch2 end a line with these.
_VARYING = re.compile(
    r"(?i)-?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{4,8}(:[0-9a-f]{2}){2}\.\d"  # A UUID or a PCI address.
    # The rest are tried only where a word starts, or a long word would take quadratic time.
    r"|(?<![^\s/'\"(])[^\s/'\"(]*/[^\s'\")]+"  # A path.
    r"|(?<![\w.+-])[\w.+-]+\.[a-z]+[:(]\d+\)?"  # A place in a source.
    r"|[-+]?(?<!\w)\w*\d[\w.]*(e[-+]\d+)?|(?<!\w)-?(nan|inf)\b"
)
_RUN_OF_NUMBERS = re.compile(r"#([\s,:;.+-]*#)+")
_PLACE = re.compile(r"(?<![\w.+-])[\w.+-]+\.[a-z]+[:(]\d+")
_OPENS_WITH_A_PLACE = re.compile(r"\S+\.[a-z]+:\d+: ")
_MEASURED_ERROR = re.compile(r"(?i)(max|min|mean|avg|average|abs|rel|rms|total|ulp)[a-z]*[ _]?err")
_CODE = re.compile(
    r"(?i)(?:error(?:_t)?|err|errno|code|status|signal|xid|returned|failed with)"
    r"(?: ?[=(#] ?| |: (?!\d+ (?!at |in )[a-z]))"  # In "error: 5 values differ", the number is a count.
    r"(-?\d{1,4}|0x[0-9a-f]{1,4})(?![\w%]|\.\d)"
)
_ASSERTED_VALUES = re.compile(r"(?<=\bassert) .*")  # pytest prints the values, and not the expression.
_PARAMETER = re.compile(r"(?<=[=\[-])\w+(?=[,\]-])")  # As in `copy[type=half]` and `test_copy[half-host]`.


class Failure(Struct, frozen=True, gc=False):
    """`Report.read` gives the rest, from the entry."""

    id: str
    entry: Stored
    is_new: bool
    said: str  # As the cause's title, with its own numbers.


class _Signature(Struct, frozen=True, gc=False):
    status: str
    words: str
    codes: tuple[str, ...] = ()
    place: str = ""
    is_only_a_place: bool = False  # A bare `assert` has no words to tell it from another.


class _Signed(Struct, frozen=True, gc=False):
    failure: Failure
    signature: _Signature
    general_words: str  # Without the values of the case's parameters.


class Cause(Struct, frozen=True):
    failures: list[Failure]  # New ones first.

    @property
    def title(self) -> str:
        return self.failures[0].said

    @property
    def new(self) -> int:
        return sum(failure.is_new for failure in self.failures)


def _is_frame(line: str, case: CaseResult) -> bool:
    """Catch2 prints a case's name as a heading."""
    return line == case.name or CaseId("", inner=line).suffix in case.name or bool(_FRAME.search(line))


def _telling_line(case: CaseResult) -> str:
    """The first complaint in its output, or else the last thing that it said."""
    streams = [[line.strip()[:_LONGEST_READ] for line in each.splitlines()] for each in (case.stderr, case.stdout)]
    for lines in streams:
        for place, line in enumerate(lines):
            if line.endswith(_OPENS_A_FAILURE):
                return " ".join(each for each in lines[place : place + 4] if not _FRAME.search(each))
    complaints = (line for lines in streams for line in lines if _COMPLAINT.search(line.lower()))
    warning = ""  # It may be printed in every run, so any other complaint says more.
    for line in (line for line in complaints if not _is_frame(line, case)):
        if not _WARNING.search(line):
            return line
        warning = warning or line
    if warning:
        return warning
    last = (line for lines in streams for line in reversed(lines) if not _is_frame(line, case))
    return next(last, "")


def _without_output(unmet: Unmet) -> str:
    return f"{unmet.what}: expected {unmet.expected}" if unmet.what in _STREAMS else str(unmet)


def _sayings(case: CaseResult) -> list[str]:
    """What was unmet, and the program's complaint if it has one."""
    reasons = [case.message.partition("\n")[0], *map(_without_output, case.unmet)]
    reason = "; ".join(filter(None, reasons))[:_LONGEST_READ] or case.status
    # Where only a number is out of bounds, the program has no complaint.
    is_about_metrics = case.unmet and all(each.metric for each in case.unmet)
    is_whole = is_about_metrics or case.is_problem or _OPENS_WITH_A_PLACE.match(reason)
    line = "" if is_whole else _telling_line(case)[:_LONGEST_READ]
    return [readable(each) for each in (reason, line) if each]


def _in_one_line(sayings: list[str]) -> str:
    return " | ".join(each[:_LONGEST] for each in sayings)


def said_by(case: CaseResult) -> str:
    """Why it failed, in one line."""
    return _in_one_line(_sayings(case))


def without_particulars(said: str) -> str:
    return " ".join(_RUN_OF_NUMBERS.sub("#", _VARYING.sub("#", said)).split())


def _signature(case: CaseResult, sayings: list[str]) -> _Signature:
    if is_of_device(case):  # Each device at fault has its own evidence.
        return _Signature(case.status, case.id)
    kept = [_ASSERTED_VALUES.sub("", each) for each in sayings]
    words = " | ".join(without_particulars(each)[:_LONGEST_COMPARED] for each in kept)
    said = " | ".join(kept)
    codes = _CODE.findall(_MEASURED_ERROR.sub("#", said))
    # Beside a framework's report, the exit code may be a count of failed assertions.
    if [unmet.actual for unmet in case.unmet] == [str(case.exit_code)]:
        codes.append(str(case.exit_code))
    place = _PLACE.search(said)
    return _Signature(case.status, words, tuple(codes), place[0] if place else "", kept != sayings)


def fingerprint(case: CaseResult) -> str:
    """A failure's cause, for the history. It leaves out the place, which any edit of the source may move."""
    signature = _signature(case, _sayings(case))
    return digest(signature.words, signature.codes)


def change_to_show(report: Report, case: CaseResult) -> Change | None:
    """A first run has nothing to compare with, so no failure of it is shown as new."""
    return None if report.past and not report.past.runs else case.change


def _signed(report: Report, entry: Stored, case: CaseResult) -> _Signed:
    sayings = _sayings(case)
    signature = _signature(case, sayings)
    values = set(_PARAMETER.findall(case.name))
    general_words = re.sub(r"\w+", lambda word: "#" if word[0] in values else word[0], signature.words)
    failure = Failure(case.id, entry, change_to_show(report, case) == "new_failure", _in_one_line(sayings))
    return _Signed(failure, signature, _RUN_OF_NUMBERS.sub("#", general_words))


def _grouped(failures: Iterable[_Signed], key: Callable[[_Signed], Hashable]) -> list[list[_Signed]]:
    groups: dict[Hashable, list[_Signed]] = {}
    for each in failures:
        groups.setdefault(key(each), []).append(each)
    return list(groups.values())


def _by_words(failures: list[_Signed]) -> list[list[_Signed]]:
    """The same words always stay together, though one of them may be the value of a parameter in only some cases."""
    general: dict[str, str] = {}
    for each in failures:
        words = each.signature.words
        if general.setdefault(words, each.general_words) != each.general_words:
            general[words] = words
    return _grouped(failures, lambda each: (each.signature.status, general[each.signature.words]))


def _by_code(failures: list[_Signed]) -> list[list[_Signed]]:
    groups = _grouped(failures, lambda each: each.signature.codes)
    return groups if len(groups) <= _MOST_VARIANTS else [failures]


def _by_place(failures: list[_Signed]) -> list[list[_Signed]]:
    groups = _grouped(failures, lambda each: each.signature.place)
    return groups if len(groups) <= _MOST_VARIANTS or failures[0].signature.is_only_a_place else [failures]


def causes(report: Report) -> list[Cause]:
    """Those with a new failure come first, then the larger. Cases that never started are left out."""
    failed = ((entry, report.read(entry)) for entry in report.entries if entry.status in FAILING)
    groups = [[_signed(report, entry, case) for entry, case in failed if not case.never_started]]
    for split in (_by_words, _by_code, _by_place):
        groups = [part for group in groups for part in split(group)]
    found = [Cause(sorted((each.failure for each in group), key=lambda each: not each.is_new)) for group in groups]
    return sorted(found, key=lambda cause: (not cause.new, -len(cause.failures)))
