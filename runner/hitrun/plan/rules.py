"""The keys of a case that a program has listed: its test's, then what its source declares, then the rules in order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec import structs

from hitrun.plan import resources, variable_changes
from hitrun.plan.cases import InnerCase
from hitrun.plan.declared import Command, Resources
from hitrun.plan.requirements import arch_is_among
from hitrun.platforms import masks
from hitrun.process import patterns
from hitrun.spec.models import ALL_GPUS, NO_TIMEOUT, Body, CaseRule, Program, Requires, SkipOn
from hitrun.spec.shapes import InputPath


def _own_mask(command: Command) -> dict[str, str]:
    """A mask among its variables counts the run's devices, as a spec's does, so that it cannot reach outside."""
    variables = {name: value for name, value in command.variables.items() if value is not None}
    variable_changes.apply(command.changes, variables)
    return {name: variables[name] for name in masks.VARIABLES.values() if name in variables}


def _with_command(body: Body, command: Command, place: str) -> Body:
    timeout = command.timeout
    if timeout is None:
        timeout = command.default_timeout if body.timeout == NO_TIMEOUT else body.timeout
    variables = {name: value for name, value in command.variables.items() if name not in masks.VARIABLES.values()}
    return structs.replace(
        body,
        run=Program(command.words, command.folder, place),
        cwd=InputPath(command.folder, place),
        env=variables | dict(body.env) if variables else body.env,
        mask=(_own_mask(command) or None) if body.mask is None else body.mask,
        timeout=timeout or NO_TIMEOUT,
        skip_on=SkipOn(command.skip_codes),
    )


def _with_resources(body: Body, wanted: Resources) -> Body:
    other_kinds = (each.kind for each in resources.of_other_kinds(wanted, body.gpus))
    return structs.replace(
        body,
        lock=(*body.lock, *wanted.locks, *(f"resource {kind}" for kind in other_kinds)),
        exclusive=body.exclusive or wanted.is_serial,
        gpus=ALL_GPUS if wanted.pool_file and body.gpus else body.gpus,  # It counts them for its resource file.
    )


class Rules:
    """Applies the rules of a run, and remembers which have found a case."""

    def __init__(self, arches: Sequence[str]) -> None:
        self._arches = arches
        self._has_matched: dict[str, bool] = {}  # By place, since a rule from defaults reaches many programs.

    def body_of(self, body: Body, inner: InnerCase) -> Body:
        if declared := inner.declared:
            body = _with_resources(body, declared.resources)
            if declared.command:
                body = _with_command(body, declared.command, declared.location)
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
    if "framework" in keys:
        keys["split_as"] = keys.pop("framework")
    if "requires" in keys:
        keys["requires"] = _merged(body.requires, keys["requires"])
    return structs.replace(body, **keys)
