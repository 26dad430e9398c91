"""From a target's ended steps to its outcome, and to the record of it that `--no-build` reads."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from hitrun.build import mpi, runtime, simulation
from hitrun.build.folder import BuildFolder
from hitrun.build.launchers import is_script
from hitrun.build.manifest import BuildRecord, Manifest, Outcome
from hitrun.build.steps import Step
from hitrun.build.toolchain import Toolchain
from hitrun.build.workspace import Workspace
from hitrun.files import digest, read_text
from hitrun.model.events import Emit
from hitrun.process.supervisor import Supervisor
from hitrun.spec.models import Target, with_needs

if TYPE_CHECKING:
    from hitrun.build.inputs import OwnFiles

_BUILT = Outcome("built")
_DETAIL_LIMIT = 32 << 10


class Context(Protocol):
    """What stays the same from one pass of a builder to the next."""

    tools: Toolchain
    folder: BuildFolder
    supervisor: Supervisor
    emit: Emit
    jobs: int
    manifest: Manifest
    simulator: Target | None
    outcomes: dict[Target, Outcome]

    def adopt(self, target: Target, record: BuildRecord) -> None: ...


class RecordKeeper:
    def __init__(self, context: Context, workspace: Workspace, steps: Mapping[Target, list[Step]]) -> None:
        self._context = context
        self._workspace = workspace
        self._ledger = workspace.ledger
        self._steps = steps
        self.unplanned: dict[Target, Outcome] = {}
        self.failed: dict[Step, list[str]] = {}  # With the files that each read.

    @cached_property
    def _own_files(self) -> OwnFiles:
        from hitrun.build.inputs import OwnFiles

        return OwnFiles(self._workspace)

    async def decide(self, target: Target) -> None:
        """All that it needs must have been decided."""
        context = self._context
        revision = self._revision(target)
        record = context.manifest.get(target)
        if not record or record.revision != revision:
            record = await self._new_record(target, revision)
            context.manifest.put(target, record)
        context.adopt(target, record)

    def _revision(self, target: Target) -> str:
        context = self._context
        steps = self._steps.get(target, [])
        if context.simulator and not runtime.is_simulator_part(target):
            steps = [*steps, *self._steps.get(context.simulator, [])[-1:]]
        entries = [self._ledger.entry(step.key) for step in steps]
        return digest(
            [entry and (entry.signature, entry.stamps) for entry in entries],
            [context.outcomes[need] for need in target.needs],
            self.unplanned.get(target),
            context.manifest.fingerprint(target),
            context.manifest.fingerprint_of_needs(target),
        )

    async def _new_record(self, target: Target, revision: str) -> BuildRecord:
        context, tools = self._context, self._context.tools
        steps = self._steps.get(target, [])
        library_dirs = []
        if target.recipe.mpi and steps and steps[-1].trace:
            from hitrun.build.depfiles import read_trace

            linked, _ = read_trace(self._workspace.absolute(steps[-1].trace), self._workspace.build_dir)
            library_dirs = mpi.library_dirs(tools.mpi_flags, linked, self._workspace)
        entries = [self._ledger.entry(step.key) for each in with_needs([target]) for step in self._steps.get(each, ())]
        return BuildRecord(
            outcome=await self._outcome(target),
            label=context.folder.label,
            arches=tools.arches if simulation.has_device_code(target) and not context.simulator else (),
            fingerprint=context.manifest.fingerprint(target),
            revision=revision,
            sources=context.manifest.digests(target, self._own_sources(target)),
            compiler="\n".join(tools.used),
            fingerprint_of_needs=context.manifest.fingerprint_of_needs(target),
            knows_its_sources=all(entry.signature for entry in entries if entry),
            library_dirs=tuple(library_dirs),
        )

    async def _outcome(self, target: Target) -> Outcome:
        context = self._context
        if target in self.unplanned:
            return self.unplanned[target]
        if (last := self._steps[target][-1]) in self.failed:
            return self._failure(target, last)
        for need in target.needs:
            if context.outcomes[need].status != "built":
                return context.outcomes[need]
        if context.simulator and (
            reason := await simulation.why_not_run(target, context.folder.path, context.supervisor)
        ):
            return Outcome("skipped", f"{target.name} {reason}")
        return _BUILT

    def _failure(self, target: Target, step: Step) -> Outcome:
        from hitrun.build import ninja
        from hitrun.build.depfiles import read_trace

        while cause := next((each for each in step.after if each in self.failed), None):
            step = cause
        absolute, log = self._workspace.absolute, ninja.log_of(step)
        output = read_text(absolute(log)) if os.path.exists(absolute(log)) else ""
        if step.trace:
            _, printed = read_trace(absolute(step.trace), self._workspace.build_dir)
            output += "\n".join(printed).encode(errors="replace").decode()
        what = runtime.title_of(target)
        where = "" if step.title in (what, f"{what} (link)") else f" at {step.title}"
        detail = f"{output[:_DETAIL_LIMIT]}\n$ {step.command}\n"
        return Outcome("failed", f"the build of {what} failed{where}", detail, log)

    def _own_sources(self, target: Target) -> set[str]:
        """The user's files that went into the target, with their scripts that stand for a compiler."""
        if target.spec is runtime.BUILT_IN:
            return set()
        paths: set[str] = set()
        for each in with_needs([target]):
            paths.update(item.path for item in each.recipe.named_files)
            for step in self._steps.get(each, ()):
                entry = self._ledger.entry(step.key)
                paths.update(entry.paths if entry else self.failed.get(step, ()))
                paths.update(filter(is_script, step.programs))
                if each.recipe.template and step.inputs:
                    paths.update(self._workspace.rendered_from(step.inputs[0]))
        return self._own_files.among(paths, target, self._context.tools.installs)
