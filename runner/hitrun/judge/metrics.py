"""A number that a program printed, against its bounds and against its earlier runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import median

from hitrun.judge.findings import Findings
from hitrun.judge.seen import Readings, Seen
from hitrun.model.results import Metric, Unmet
from hitrun.spec.models import MetricRule

MOST_RUNS = 20  # For `within`.


def judge_metric(name: str, rule: MetricRule, seen: Seen, found: Findings) -> None:
    """It records the first value that is out of bounds, or else the last match."""
    what, readings = f"metric {name}", seen.readings[name]
    earlier = seen.earlier_values.get(name, ())
    if readings.unreadable is not None:
        found.unmet.append(Unmet(what, "a number", repr(readings.unreadable), metric=name))
    elif readings.last is None:
        found.unmet.append(Unmet(what, f"output to match /{rule.pattern}/", "no match", metric=name))
    if readings.last is None:
        return
    broken = list(_broken_bounds(rule, readings, earlier))
    found.unmet += (Unmet(what, bound, _with_unit(value, rule), metric=name) for bound, value in broken)
    if broken:
        found.metrics[name] = Metric(broken[0][1], rule.unit)
    elif readings.unreadable is None:
        found.metrics[name] = Metric(readings.last, rule.unit)
    if rule.within is not None and not earlier:
        found.warnings.append(f"`within` of {what} was not checked, as the history has no earlier pass of this case")
        found.within_unchecked = True


def _with_unit(value: float, rule: MetricRule) -> str:
    return f"{value:.12g} {rule.unit}".rstrip()


def _broken_bounds(rule: MetricRule, readings: Readings, earlier: Sequence[float]) -> Iterator[tuple[str, float]]:
    if rule.min is not None and readings.least < rule.min:
        yield f"at least {rule.min} {rule.unit}".rstrip(), readings.least
    if rule.max is not None and readings.greatest > rule.max:
        yield f"at most {rule.max} {rule.unit}".rstrip(), readings.greatest
    if rule.within is not None and earlier:
        usual = median(earlier)
        furthest = max(readings.least, readings.greatest, key=lambda value: abs(value - usual))
        # The slack is for rounding, so that a value exactly on the bound is within it.
        if abs(furthest - usual) > abs(usual) * (rule.within.percent / 100 + 1e-12):
            basis = (
                f"the median of its last {len(earlier)} passes" if earlier[1:] else "the value of its only earlier pass"
            )
            yield f"within {rule.within.percent:g}% of {_with_unit(usual, rule)}, {basis}", furthest
