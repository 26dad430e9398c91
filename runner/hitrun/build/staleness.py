"""Which steps must run: those whose files or commands changed, and those that read what such a step writes."""

from __future__ import annotations

import os
from collections.abc import Container, Sequence
from functools import cache
from graphlib import TopologicalSorter

from hitrun.build.ledger import Ledger
from hitrun.build.steps import Step
from hitrun.files import paths_in


def stale_steps(steps: Sequence[Step], ledger: Ledger, build_dir: str) -> dict[Step, None]:
    """Each comes after those that it follows, as in `steps`."""
    stale: dict[Step, None] = {}
    for step in steps:
        if follows(step, stale) or not ledger.is_current(step.key, step.signature):
            stale[step] = None
    if not stale or not _follow_writers(steps, ledger, build_dir):
        return stale
    ordered: dict[Step, None] = {}
    for step in TopologicalSorter({step: step.after for step in steps}).static_order():
        if step in stale or follows(step, ordered):
            ordered[step] = None
    return ordered


def follows(step: Step, others: Container[Step]) -> bool:
    return any(earlier in others for earlier in step.after)


def _follow_writers(steps: Sequence[Step], ledger: Ledger, build_dir: str) -> bool:
    """Puts a step after those whose outputs it names, or read last time, without `needs`. True if there was any."""

    def absolute(path: str) -> str:
        return os.path.normpath(os.path.join(build_dir, path))

    @cache
    def writer_of(path: str) -> Step | None:
        path = absolute(path)
        while path not in writers and path.startswith(f"{build_dir}/"):  # An output may be a folder.
            path = os.path.dirname(path)
        return writers.get(path)

    writers = {absolute(path): step for step in steps for path in step.outputs}
    is_changed = False
    for step in steps:
        entry = ledger.entry(step.key)
        named = [*step.inputs, *step.arguments, *paths_in(" ".join(step.arguments))]
        for writer in filter(None, map(writer_of, [*(entry.paths if entry else ()), *named])):
            if writer not in step.after and not _leads_to(step, writer):
                step.after, step.guessed = [*step.after, writer], [*step.guessed, writer]
                is_changed = True
    return is_changed


def _leads_to(step: Step, other: Step) -> bool:
    """Whether it is the other, or must end before the other starts."""
    seen, pending = {other}, [other]
    while pending and step not in seen:
        earlier = set(pending.pop().after) - seen
        seen |= earlier
        pending += earlier
    return step in seen
