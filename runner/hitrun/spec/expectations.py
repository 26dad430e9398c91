"""The keys of `expect`. A new one is a field here, and a check in one judge."""

import re
import signal
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Annotated, Any

from msgspec import Struct

from hitrun.errors import did_you_mean
from hitrun.platforms import catalogue
from hitrun.spec import matchers, shapes
from hitrun.spec.expressions import Scope
from hitrun.spec.matchers import Matcher, MatcherShape, Observed, VersionRule
from hitrun.spec.shapes import (
    CALL,
    DEVICE_CHECK,
    RUN,
    Key,
    ListOf,
    Merge,
    Named,
    Record,
    Scalar,
    Schema,
    Shape,
    whole_number,
)
from hitrun.spec.tree import Node

ANY_EXIT = Matcher("min", 0)


def _error_number(text: str, platform: str) -> int:
    if text.isascii() and text.isdigit():
        return whole_number(0)(text)
    by_lower = {name.lower(): number for name, number in catalogue.error_numbers(platform).items()}
    if text.lower() not in by_lower:
        hint = did_you_mean(text, catalogue.error_numbers(platform)).removeprefix("; ")
        raise ValueError(f"an error's name ({hint or 'such as hipErrorInvalidValue'})")
    return by_lower[text.lower()]


def _exit_code(text: str, platform: str) -> int:
    if text[:1].isalpha():
        return _error_number(text, platform) % 256
    return whole_number(0, 255)(str(shapes.parse_number(text)))


def _signal_number(text: str) -> int:
    by_name = {each.name: each.value for each in signal.Signals}
    name = "SIG" + text.upper().removeprefix("SIG")
    if name not in by_name and text not in map(str, by_name.values()):
        raise ValueError("a signal, such as SIGABRT")
    return by_name.get(name) or int(text)


def _metric_pattern(text: str) -> str:
    if re.compile(shapes.parse_regex(text)).groups > 1:
        raise ValueError("a regular expression with one group, around the number")
    return text


class _ByPlatform(Shape):
    """A few errors have other numbers in CUDA than in HIP."""

    def __init__(self, parse: Callable[..., int]) -> None:
        self._scalars = {name: Scalar(partial(parse, platform=name)) for name in catalogue.PLATFORMS}

    def convert(self, node: Node, scope: Scope) -> Any:
        return self._scalars[scope.names["platform"]].convert(node, scope)

    def describe(self) -> Schema:
        return shapes.SCALAR


class _ExitCodeMatcher(MatcherShape):
    def convert(self, node: Node, scope: Scope) -> Matcher:
        if isinstance(node.value, str) and node.value.lower() == "any":
            return ANY_EXIT
        return super().convert(node, scope)


EXIT_CODE = _ByPlatform(_exit_code)


class Tolerance(Struct, frozen=True):
    percent: float
    place: str


def _percent(text: str) -> float:
    if not re.fullmatch(r"\s*(\d{1,6}(\.\d*)?|\.\d+)\s*%\s*", text, re.ASCII):
        raise ValueError("a percentage, such as 10%")
    return float(text.replace("%", ""))


class _Tolerance(Scalar):
    def convert(self, node: Node, scope: Scope) -> Tolerance:
        return Tolerance(super().convert(node, scope), node.place)


class MetricRule(Struct, frozen=True):
    pattern: Annotated[str, Key(Scalar(_metric_pattern), "A regular expression whose group is the number.")]
    unit: Annotated[str, Key(shapes.TEXT, "Recorded with the number.")] = ""
    min: Annotated[float | None, Key(shapes.NUMBER, "Every match is at least this.")] = None
    max: Annotated[float | None, Key(shapes.NUMBER, "Every match is at most this.")] = None
    within: Annotated[
        Tolerance | None,
        Key(_Tolerance(_percent), "Every match is this near the median of its last passes, such as 10%."),
    ] = None


def _of_program(shape: Shape, description: str, merge: Merge = Merge.BY_FORM) -> Key:
    """A call may have such a key of its own, but defaults are written with programs in mind and pass it by."""
    return Key(shape, description, merge, kinds=(RUN, CALL), not_inherited_by=(CALL,))


def _of_devices(shape: Shape, description: str, merge: Merge = Merge.BY_FORM) -> Key:
    return Key(shape, description, merge, needs_probe=True)


class Expect(Struct, frozen=True):
    exit_code: Annotated[
        Matcher | None,
        Key(
            _ExitCodeMatcher(EXIT_CODE, "min max one_of not"),
            "Default 0. A number, an error's name, or any.",
            Merge.BY_FORM,
            kinds=(RUN,),
        ),
    ] = None
    signal: Annotated[
        int | None, _of_program(Scalar(_signal_number), "The program dies of this signal, such as SIGABRT.")
    ] = None
    stdout: Annotated[
        Matcher | None, _of_program(matchers.OUTPUT, "Standard output contains this text; of a list, all hold.")
    ] = None
    stderr: Annotated[
        Matcher | None, _of_program(matchers.OUTPUT, "Standard error contains this text; of a list, all hold.")
    ] = None
    output: Annotated[
        Matcher | None, _of_program(matchers.OUTPUT, "Either stream contains this text; of a list, all hold.")
    ] = None
    metrics: Annotated[
        dict[str, MetricRule],
        _of_program(
            Named(Record.of(MetricRule, required=("pattern",))),
            "Numbers taken from the output, bounded and recorded.",
            Merge.BY_KEY,
        ),
    ] = {}
    gpu_used: Annotated[bool | None, _of_program(shapes.BOOLEAN, "Whether the program makes a GPU context.")] = None
    error: Annotated[
        Matcher | None,
        Key(
            MatcherShape(_ByPlatform(_error_number), "one_of not"),
            "The call's result. Default hipSuccess.",
            Merge.BY_FORM,
            kinds=(CALL, DEVICE_CHECK),
        ),
    ] = None
    value: Annotated[
        Matcher | None, Key(matchers.NUMBER, "What the call left in `value`.", Merge.BY_FORM, kinds=(CALL,))
    ] = None
    device_count: Annotated[Matcher | None, _of_devices(matchers.NUMBER, "How many devices are visible.")] = None
    usual_addresses: Annotated[
        tuple[str, ...],
        Key(ListOf(shapes.TEXT), "Never checked. They name the devices that a low `device_count` lacks."),
    ] = ()
    devices: Annotated[
        tuple[int, ...] | None, _of_devices(ListOf(shapes.COUNT), "Which of the run's devices are visible, in order.")
    ] = None
    attributes: Annotated[
        dict[str, Matcher],
        _of_devices(
            matchers.ATTRIBUTES, "Attributes of every visible device; under `each`, of that one.", Merge.BY_NAME
        ),
    ] = {}
    properties: Annotated[
        dict[str, Matcher],
        _of_devices(
            matchers.PROPERTIES, "Properties of every visible device; under `each`, of that one.", Merge.BY_NAME
        ),
    ] = {}
    p2p: Annotated[
        dict[str, Matcher],
        _of_devices(
            matchers.P2P, "Peer-to-peer attributes of every visible pair; under `each`, of that one.", Merge.BY_NAME
        ),
    ] = {}
    runtime: Annotated[
        VersionRule | None, _of_devices(matchers.VERSION, 'The runtime\'s version, such as ">=6.0".')
    ] = None
    driver: Annotated[
        VersionRule | None, _of_devices(matchers.VERSION, "The driver's version, as the runtime reports it.")
    ] = None
    health: Annotated[
        dict[str, Matcher],
        _of_devices(
            matchers.HEALTH, "Health readings of every visible device; under `each`, of that one.", Merge.BY_NAME
        ),
    ] = {}
    lost_devices: Annotated[
        Matcher | None, _of_devices(matchers.NUMBER, "How many cards the PCI bus lists and the runtime has lost.")
    ] = None

    def asks_for_lost_cards(self, visible: int) -> bool:
        """A wrong count of devices is explained by them too."""
        return bool(self.lost_devices or (self.device_count and not self.device_count.holds(Observed(visible))))

    @property
    def compared_metrics(self) -> dict[str, MetricRule]:
        """Those that need the history."""
        return {name: rule for name, rule in self.metrics.items() if rule.within}

    @property
    def checks_devices(self) -> bool:
        """Whether a key that needs the device probe is set."""
        return bool(_probed_fields(self) != _NOTHING_PROBED)


EXPECT = Record.of(Expect)
_probed_fields = attrgetter(*(name for name, key in EXPECT.keys.items() if key.needs_probe))
_NOTHING_PROBED = _probed_fields(Expect())
