"""The keys of a case that a program has listed: its test's, then CTest's properties, then the rules in order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import structs

from hitrun.plan import resources, variable_changes
from hitrun.plan.cases import InnerCase
from hitrun.plan.requirements import arch_is_among
from hitrun.platforms import masks
from hitrun.process import patterns
from hitrun.spec.models import ALL_GPUS, NO_TIMEOUT, Body, CaseRule, Program, Requires
from hitrun.spec.shapes import InputPath

if TYPE_CHECKING:
    from hitrun.plan.imported import Imported


def _own_mask(test: Imported) -> dict[str, str]:
    """A mask among its variables counts the run's devices, as a spec's does, so that it cannot reach outside."""
    variables = {name: value for name, value in test.variables.items() if value is not None}
    variable_changes.apply(test.changes, variables)
    return {name: variables[name] for name in masks.VARIABLES.values() if name in variables}


def _imported_body(body: Body, test: Imported) -> Body:
    timeout = test.timeout
    if timeout is None:
        timeout = test.default_timeout if body.timeout == NO_TIMEOUT else body.timeout
    variables = {name: value for name, value in test.variables.items() if name not in masks.VARIABLES.values()}
    other_kinds = (each.kind for group in test.groups for each in group if not resources.is_gpu(each.kind))
    keys: dict[str, Any] = {
        "run": Program(test.command, test.folder, test.location),
        "cwd": InputPath(test.folder, test.location),
        "env": variables | dict(body.env) if variables else body.env,
        "timeout": timeout or NO_TIMEOUT,
        "lock": (*body.lock, *test.locks, *(f"resource {kind}" for kind in other_kinds)),
        "exclusive": body.exclusive or test.is_serial,
    }
    if body.mask is None and (mask := _own_mask(test)):
        keys["mask"] = mask
    if test.generated_file and body.gpus:
        keys["gpus"] = ALL_GPUS  # It counts them.
    return structs.replace(body, **keys)


class Rules:
    """Applies the rules of a run, and remembers which have found a case."""

    def __init__(self, arches: Sequence[str]) -> None:
        self._arches = arches
        self._has_matched: dict[str, bool] = {}  # By place, since a rule from defaults reaches many programs.

    def body_of(self, body: Body, inner: InnerCase) -> Body:
        if inner.imported:
            body = _imported_body(body, inner.imported)
        if inner.tags:
            body = structs.replace(body, tags=(*body.tags, *inner.tags))
        for rule in body.cases:
            if rule.settings and self._selects(rule, inner.name, body):
                body = with_settings(body, rule)
        return body

    def _selects(self, rule: CaseRule, name: str, body: Body) -> bool:
        if rule.arch and not any(arch_is_among(arch, rule.arch) for arch in self._arches):
            return False
        is_match = (
            (rule.match is None or patterns.is_found(rule.match, name))
            and (not rule.tags or body.has_any_tag(rule.tags))
            and (rule.listed_in is None or name in rule.listed_in)
        )
        self._has_matched[rule.place] = is_match or self._has_matched.get(rule.place, False)
        return is_match

    def idle(self, unlisted: Iterable[Body]) -> list[str]:
        """The places of those that matched nothing, unless they also reach a program whose cases are not known."""
        unknown = {rule.place for body in unlisted for rule in body.cases}
        return [place for place, has_matched in self._has_matched.items() if not has_matched and place not in unknown]


def _merged(earlier: Requires, later: Requires) -> Requires:
    """By key, as a test's merge with its defaults'."""
    said = {name: value for name, value in structs.asdict(later).items() if value}
    said["attributes"] = earlier.attributes | later.attributes
    said["properties"] = earlier.properties | later.properties
    return structs.replace(earlier, **said)


def with_settings(body: Body, rule: CaseRule) -> Body:
    keys = dict(rule.settings)
    if "tags" in keys:
        keys["tags"] = (*body.tags, *keys["tags"])
    if "lock" in keys:
        keys["lock"] = (*body.lock, *keys["lock"])
    if "env" in keys:
        keys["env"] = {**body.env, **keys["env"]}
    if "requires" in keys:
        keys["requires"] = _merged(body.requires, keys["requires"])
    return structs.replace(body, **keys)
