"""Building targets, or with `--no-build` checking those built earlier."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Container, Sequence

from hitrun.build import ninja, runtime, simulation
from hitrun.build.folder import BuildFolder
from hitrun.build.ledger import Ledger
from hitrun.build.manifest import BuildRecord, Manifest, Outcome, fingerprint
from hitrun.build.steps import Step, StepPlanner
from hitrun.build.toolchain import Toolchain
from hitrun.build.workspace import PlanError, Workspace
from hitrun.errors import MachineError
from hitrun.files import data_path, digest, read_text, stamp
from hitrun.model.events import Emit
from hitrun.process.supervisor import Supervisor
from hitrun.spec.includes import with_included
from hitrun.spec.models import Target, with_needs

BUILT = Outcome("built")
_DETAIL_LIMIT = 32 << 10


class Builder:
    """`outcomes` has an entry for every target that was built or checked, and for all that those need."""

    def __init__(
        self, toolchain: Toolchain, folder: BuildFolder, supervisor: Supervisor, emit: Emit, jobs: int
    ) -> None:
        self.tools = toolchain
        self.folder = folder
        self.supervisor = supervisor
        self.emit = emit
        self.jobs = jobs
        self.manifest = Manifest(folder.path)
        self.outcomes: dict[Target, Outcome] = {}
        self.compilers: dict[str, None] = {}
        self.simulator = None
        if toolchain.simulated:
            installed = toolchain.platform.hip_is_native and toolchain.hip_root is not None
            self.simulator = runtime.simulator_target(toolchain.platform, with_installed_headers=installed)

    def path_of(self, target: Target) -> str:
        return os.path.join(self.folder.path, target.outputs[0])

    def check_built(self, targets: Sequence[Target], machine_arches: Sequence[str]) -> None:
        unfit = []
        with self.folder.locked():
            for target in [*filter(None, [self.simulator]), *with_needs(targets)]:
                record = self.manifest.get(target)
                if reason := self.manifest.why_unfit(target, record, self.folder.label, machine_arches):
                    unfit.append(f"  {runtime.title_of(target)} {reason}")
                elif record:
                    self.adopt(target, record)
        if unfit:
            more = [f"  and {len(unfit) - 20} more"] if len(unfit) > 20 else []
            raise MachineError(
                "\n".join(["--no-build cannot use this build; run `hitrun build` again:", *unfit[:20], *more])
            )

    def adopt(self, target: Target, record: BuildRecord) -> None:
        self.outcomes[target] = record.outcome
        self.compilers.update(dict.fromkeys(filter(None, record.compiler.split("\n"))))

    async def build(self, targets: Sequence[Target], on_outcome: Callable[[Target], None]) -> None:
        """`on_outcome` hears of each target as soon as it is decided, and after all that it needs."""
        with self.folder.locked() as lock:
            await _Build(self, lock, on_outcome).run(with_needs([*filter(None, [self.simulator]), *targets]))


class _Build:
    """One pass under the folder's lock. A target counts as built only if this pass confirms every step of it."""

    def __init__(self, builder: Builder, lock: int, on_outcome: Callable[[Target], None]) -> None:
        self.builder = builder
        self.on_outcome = on_outcome
        self.lock = lock
        self.ledger = Ledger(builder.folder.path)
        self.workspace = Workspace(builder.folder.path, builder.tools.platform.name, self.ledger)
        self.planner = StepPlanner(builder.tools, self.workspace, builder.simulator)
        self.unplanned: dict[Target, Outcome] = {}
        self.failed: set[Step] = set()
        self.read_by: dict[Step, list[str]] = {}
        self.unsettled: dict[Step, None] = {}  # Stale, and not yet known to have succeeded or failed.
        self.undecided: dict[Target, None] = {}

    async def run(self, targets: list[Target]) -> None:
        self.undecided = dict.fromkeys(targets)
        for target in targets:
            if outcome := self._plan(target):
                self.unplanned[target] = outcome
        for step in dict.fromkeys(step for steps in self.planner.steps.values() for step in steps):
            if self._follows(step, self.unsettled) or not self.ledger.is_current(step.key, step.signature):
                self.unsettled[step] = None
        for target, steps in self.planner.steps.items():
            if steps[-1] in self.unsettled:
                self.builder.manifest.forget(target)
        if self.unsettled:
            await self._run_steps()
        await self._decide_settled_targets()

    @staticmethod
    def _follows(step: Step, others: Container[Step]) -> bool:
        return any(earlier in others for earlier in step.after)

    def _plan(self, target: Target) -> Outcome | None:
        """An outcome if the target is decided without running anything."""
        if target.fault:
            return Outcome("failed", f"{target.id} cannot be built: {target.fault}")
        if self.builder.tools.simulated and (reason := simulation.why_not_built(target, self.builder.tools)):
            return Outcome("skipped", f"{target.name} {reason}" if reason.startswith("needs") else reason)
        if blocked := next((self.unplanned[need] for need in target.needs if need in self.unplanned), None):
            return blocked
        try:
            self.planner.plan(target)
        except PlanError as error:
            return Outcome("failed", f"{target.id} cannot be built: {error}")
        return None

    async def _run_steps(self) -> None:
        builder = self.builder
        for step in self.unsettled:
            self.ledger.forget(step.key)
        began = time.time_ns()
        running = ninja.Ninja(list(self.unsettled), self.workspace, builder.emit)
        running.start(builder.supervisor, builder.tools.build_environment(), builder.jobs, self.lock)
        try:
            await self._decide_settled_targets()
            while ended := await running.next_ended():
                self._settle(ended, began)
                await self._decide_settled_targets()
        finally:
            # Also when stopped, so that the next build goes on from here.
            self._settle(list(self.unsettled), began)

    def _settle(self, steps: list[Step], began: int) -> None:
        self.ledger.files_changed()
        for step in steps:
            del self.unsettled[step]
            self._record(step, began)
        # Ninja never starts a step that follows a failed one.
        for step in list(self.unsettled) if self.failed else ():
            if self._follows(step, self.failed):
                del self.unsettled[step]
                self._record(step, began)

    async def _decide_settled_targets(self) -> None:
        simulator = self.builder.simulator
        for target in list(self.undecided):
            awaited = target.needs
            if simulator and not runtime.is_simulator_part(target):
                awaited = (*awaited, simulator)
            if any(need in self.undecided for need in awaited):
                continue
            if not any(step in self.unsettled for step in self.planner.steps.get(target, ())):
                await self._decide(target)
                del self.undecided[target]
                self.on_outcome(target)

    def _record(self, step: Step, began: int) -> None:
        absolute = self.workspace.absolute
        read = [*step.inputs, *(path for each in step.after for path in each.outputs)]
        if step.depfile:
            read += ninja.read_depfile(absolute(step.depfile))
        if step.include_dirs is not None:
            read += with_included(map(absolute, step.inputs), list(map(absolute, step.include_dirs)))
        read = self.read_by[step] = [self.workspace.local(path) for path in dict.fromkeys(read)]
        if not os.path.exists(absolute(ninja.done_mark(step))):
            self.failed.add(step)
            return
        # A source saved while the compiler ran may not be the one that it read.
        outside = (stamp(path) for path in read if path.startswith("/") and not path.startswith("/usr/"))
        edited = any(began <= each[1] <= time.time_ns() for each in outside if each)
        self.ledger.record(step.key, "" if edited else step.signature, [*read, *step.outputs])

    async def _decide(self, target: Target) -> None:
        builder = self.builder
        steps = self.planner.steps.get(target, [])
        stamps = [getattr(self.ledger.entry(step.key), "stamps", None) for step in steps]
        beneath = [builder.outcomes[need] for need in target.needs]
        if builder.simulator and not runtime.is_simulator_part(target):
            stamps.append(self.ledger.entry(self.planner.steps[builder.simulator][-1].key))
        said = fingerprint(target, builder.folder.path)
        revision = digest(said, stamps, beneath, self.unplanned.get(target))
        record = builder.manifest.get(target)
        if not record or record.revision != revision:
            arches = builder.tools.arches if simulation.has_device_code(target) and not builder.simulator else ()
            sources = builder.manifest.digests(target, self._own_sources(target))
            compilers = "\n".join(builder.tools.used)
            outcome = await self._outcome(target, steps)
            record = BuildRecord(outcome, builder.folder.label, arches, said, revision, sources, compilers)
            builder.manifest.put(target, record)
        builder.adopt(target, record)

    async def _outcome(self, target: Target, steps: list[Step]) -> Outcome:
        builder = self.builder
        if target in self.unplanned:
            return self.unplanned[target]
        if steps[-1] in self.failed:
            return self._failure(target, steps[-1])
        if skipped := next((each for need in target.needs if (each := builder.outcomes[need]).status != "built"), None):
            return skipped
        reason = builder.simulator and await simulation.why_not_run(target, builder.folder.path, builder.supervisor)
        return Outcome("skipped", f"{target.name} {reason}") if reason else BUILT

    def _failure(self, target: Target, step: Step) -> Outcome:
        while cause := next((each for each in step.after if each in self.failed), None):
            step = cause
        log = ninja.log_of(step)
        output = read_text(self.workspace.absolute(log)) if os.path.exists(self.workspace.absolute(log)) else ""
        what = runtime.title_of(target)
        where = "" if step.title in (what, f"{what} (link)") else f" at {step.title}"
        return Outcome(
            "failed", f"the build of {what} failed{where}", f"{output[:_DETAIL_LIMIT]}\n$ {step.command}\n", log
        )

    def _own_sources(self, target: Target) -> set[str]:
        """The user's files that went into the target; not the system's, which may differ where it runs."""
        if target.spec is runtime.BUILT_IN:
            return set()
        paths: set[str] = set()
        named = [target.spec.suite.root]
        for each in with_needs([target]):
            recipe = each.recipe
            paths.update(item.path for item in recipe.named_files)
            named += [
                *(os.path.dirname(item.path) for item in recipe.sources),
                *(item.path for item in recipe.include_dirs),
            ]
            for step in self.planner.steps.get(each, ()):
                entry = self.ledger.entry(step.key)
                paths.update(self.read_by.get(step) or (entry.paths if entry else ()))
                paths.update(self.workspace.rendered_from(step.inputs[0]) if recipe.template and step.inputs else ())
        own = tuple(os.path.join(folder, "") for folder in named)
        foreign = ("/usr/", "/opt/", data_path("drivers", ""), f"{self.builder.tools.hip_root}/")
        resolved = {
            os.path.realpath(self.workspace.absolute(path)) if "/links/" in path else os.path.normpath(path)
            for path in paths
        }
        return {
            path
            for path in resolved
            if path.startswith("/") and not path.startswith(f"{self.workspace.build_dir}/")
            if path.startswith(own) or not path.startswith(foreign)
        }
