"""Building targets, or with `--no-build` checking those built earlier."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Container, Sequence

from hitrun.build import mpi, ninja, runtime, simulation
from hitrun.build.folder import BuildFolder
from hitrun.build.inputs import ChangeTimes, OwnFiles, files_read, read_trace
from hitrun.build.ledger import Ledger
from hitrun.build.manifest import BuildRecord, Manifest, Outcome
from hitrun.build.outputs import Outputs
from hitrun.build.steps import Step, StepPlanner
from hitrun.build.toolchain import MissingToolError, Toolchain, is_script
from hitrun.build.workspace import PlanError, Workspace
from hitrun.errors import MachineError
from hitrun.files import digest, read_text, slug, stamp, write_atomically
from hitrun.model.events import Emit
from hitrun.model.secrets import Secrets, shell_words
from hitrun.process.supervisor import Supervisor
from hitrun.spec.includes import C_FAMILY
from hitrun.spec.models import Target, with_needs

_MOST_NAMED = 20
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
        self.simulator: Target | None = None
        if toolchain.simulated:
            installed = toolchain.platform.hip_is_native and toolchain.hip_root is not None
            self.simulator = runtime.simulator_target(toolchain.platform, with_installed_headers=installed)

    def path_of(self, target: Target) -> str:
        return os.path.join(self.folder.path, target.outputs[0])

    def adopt(self, target: Target, record: BuildRecord) -> None:
        self.outcomes[target] = record.outcome
        self.compilers.update(dict.fromkeys(filter(None, record.compiler.split("\n"))))

    def _with_all_needs(self, targets: Sequence[Target]) -> list[Target]:
        return with_needs([self.simulator, *targets] if self.simulator and targets else targets)

    def _hold(self, targets: Sequence[Target]) -> None:
        built = [target for target in targets if self.outcomes[target].status == "built"]
        self.folder.hold([path for target in built for path in target.outputs])

    def outputs(self) -> Outputs:
        return Outputs(self.folder, self.tools, self.manifest)

    def remove_old_outputs(self) -> None:
        """All that are not known to be fresh, except those that another run is using."""
        with self.folder.locked():
            self.outputs().remove_old()

    def check_built(self, targets: Sequence[Target], roots: Sequence[str], machine_arches: Sequence[str]) -> None:
        """Any output of the suites at `roots` may be used too."""
        targets = self._with_all_needs(targets)
        with self.folder.locked():
            unfit = dict(self.outputs().unfit(roots)) if roots else {}
            for target in targets:
                record = self.manifest.get(target.id)
                if reason := self.manifest.why_unfit(target, record, self.folder.label, machine_arches):
                    unfit[runtime.title_of(target)] = reason
                elif record:
                    self.adopt(target, record)
            if not unfit:
                self._hold(targets)
                return
        lines = ["--no-build cannot use this build; run `hitrun build` again:"]
        lines += [f"  {title} {reason}" for title, reason in unfit.items()][:_MOST_NAMED]
        if len(unfit) > _MOST_NAMED:
            lines.append(f"  and {len(unfit) - _MOST_NAMED} more")
        raise MachineError("\n".join(lines))

    async def build(
        self, targets: Sequence[Target], roots: Sequence[str], on_outcome: Callable[[Target], None]
    ) -> None:
        """`on_outcome` hears of each target as soon as it is decided, and after all that it needs.

        Any output of the suites at `roots` may be used too, so no old output may stay, even if another run holds it.
        Any wait for other runs comes before the first await, while this run has no test and holds no device.
        """
        targets = self._with_all_needs(targets)
        released: list[Target] = []
        while True:
            with self.folder.locked() as lock:
                in_use = self._take_back(released, lock)
                if roots and not in_use:
                    in_use = self.outputs().remove_old(roots)
                if not in_use:
                    planned = _Pass(self, targets)
                    in_use = self.folder.in_use(planned.outputs_to_write)
                if not in_use:
                    await planned.run(lock, on_outcome)
                    self._hold(targets)
                    return
            # A run that waits holds nothing, so two runs never wait for each other.
            released = list(self.outcomes)
            self.folder.release_and_wait(in_use)

    def _take_back(self, targets: Sequence[Target], lock: int) -> dict[str, str]:
        """Build again what another run has replaced during a wait, such as the probe. Gives what is in the way."""
        if not targets:
            return {}
        planned = _Pass(self, targets)
        in_use = self.folder.in_use(planned.outputs_to_write)
        if not in_use:
            # Not awaited, since tests would start meanwhile.
            self.supervisor.run_task(planned.run(lock, lambda _target: None))
            self._hold(targets)
        return in_use


def _follows(step: Step, others: Container[Step]) -> bool:
    return any(earlier in others for earlier in step.after)


class _Pass:
    """One pass over some targets under the build folder's lock: plan their steps, run the stale ones, and decide each.

    Making one only plans. A target counts as built only if this pass confirms every step of it.
    """

    def __init__(self, builder: Builder, targets: Sequence[Target]) -> None:
        """Each target comes after all that it needs."""
        self._builder = builder
        self._ledger = Ledger(builder.folder.path)
        self._workspace = Workspace(
            builder.folder.path, builder.tools.platform.name, self._ledger, builder.supervisor.raise_if_stopped
        )
        self._planner = StepPlanner(builder.tools, self._workspace, builder.simulator)
        self._steps = self._planner.steps
        self._outputs = builder.outputs()
        self._own_files = OwnFiles(self._workspace)
        self._unplanned: dict[Target, Outcome] = {}
        self._failed: dict[Step, list[str]] = {}  # With the files that each read.
        self._undecided = dict.fromkeys(targets)
        for target in targets:
            builder.supervisor.raise_if_stopped()
            if outcome := self._plan(target):
                self._unplanned[target] = outcome
        self._unsettled: dict[Step, None] = {}  # Stale, and not yet known to have succeeded or failed.
        for step in (step for own in self._steps.values() for step in own):
            if _follows(step, self._unsettled) or not self._ledger.is_current(step.key, step.signature):
                self._unsettled[step] = None

    def _plan(self, target: Target) -> Outcome | None:
        """An outcome if the target is decided without running anything."""
        tools, unplanned = self._builder.tools, self._unplanned
        if tools.simulated and (reason := simulation.why_not_built(target, tools)):
            return Outcome("skipped", reason)
        for need in target.needs:
            if need in unplanned:
                return unplanned[need]
        try:
            self._planner.plan(target)
        except PlanError as error:
            return Outcome("failed", f"{target.id} cannot be built: {error}")
        except MissingToolError as error:
            if runtime.serves_every_test(target):
                raise
            return Outcome("failed", f"{runtime.title_of(target)} cannot be built: {error.reason}", error.output)
        return None

    @property
    def outputs_to_write(self) -> list[str]:
        return [path for step in self._unsettled for path in step.outputs]

    async def run(self, lock: int, on_outcome: Callable[[Target], None]) -> None:
        self._outputs.claim(target for target in self._steps if target.spec is not runtime.BUILT_IN)
        for target, steps in self._steps.items():
            if steps[-1] in self._unsettled:
                self._builder.manifest.drop(target.id)
                self._outputs.put_back(target.outputs)
        if self._unsettled:
            await self._run_steps(lock, on_outcome)
        await self._decide_settled_targets(on_outcome)

    async def _run_steps(self, lock: int, on_outcome: Callable[[Target], None]) -> None:
        builder = self._builder
        for step in self._unsettled:
            self._ledger.forget(step.key)
        began = time.time_ns()
        running = ninja.Ninja(list(self._unsettled), self._workspace, builder.emit)
        running.start(builder.supervisor, builder.tools.build_environment(), builder.jobs, lock)
        try:
            await self._decide_settled_targets(on_outcome)
            while ended := await running.next_ended():
                self._settle(ended, began)
                await self._decide_settled_targets(on_outcome)
        finally:  # Also when stopped, so that the next build goes on from here.
            self._settle(list(self._unsettled), began)

    def _settle(self, steps: list[Step], began: int) -> None:
        self._ledger.files_changed()
        times = ChangeTimes()
        for step in steps:
            self._note_ending(step, began, times)
        if self._failed:
            # Ninja never starts a step that follows a failed one.
            for step in list(self._unsettled):
                if _follows(step, self._failed):
                    self._note_ending(step, began, times)

    def _note_ending(self, step: Step, began: int, times: ChangeTimes) -> None:
        del self._unsettled[step]
        read, is_complete = files_read(step, self._workspace)
        if not self._ended_at(step):
            self._failed[step] = read
            return
        # A source that was saved while the compiler ran may not be the one that it read.
        started, now = max([began, *map(self._ended_at, step.after)]), time.time_ns()
        outside = [self._workspace.absolute(path) for path in read if path.startswith(("/", "../"))]
        # But a command may itself write a file that it names.
        may_write = {path for path in step.named if not path.lower().endswith(C_FAMILY)} - set(step.inputs)
        is_sure = is_complete and not any(started < times.of(path) <= now for path in set(outside) - may_write)
        self._ledger.record(step.key, step.signature if is_sure else "", [*read, *step.outputs])

    def _ended_at(self, step: Step) -> int:
        """0 unless it has succeeded."""
        found = stamp(self._workspace.absolute(ninja.done_mark(step)))
        return found[1] if found else 0

    async def _decide_settled_targets(self, on_outcome: Callable[[Target], None]) -> None:
        simulator = self._builder.simulator
        for target in list(self._undecided):
            awaited = target.needs
            if simulator and not runtime.is_simulator_part(target):
                awaited = (*awaited, simulator)
            if any(need in self._undecided for need in awaited):
                continue
            if not any(step in self._unsettled for step in self._steps.get(target, ())):
                await self._decide(target)
                del self._undecided[target]
                on_outcome(target)

    async def _decide(self, target: Target) -> None:
        """All that it needs must have been decided."""
        builder = self._builder
        revision = self._revision(target)
        record = builder.manifest.get(target.id)
        if not record or record.revision != revision:
            record = await self._new_record(target, revision)
            builder.manifest.put(target, record)
        builder.adopt(target, record)

    def _revision(self, target: Target) -> str:
        builder = self._builder
        steps = self._steps.get(target, [])
        if builder.simulator and not runtime.is_simulator_part(target):
            steps = [*steps, *self._steps.get(builder.simulator, [])[-1:]]
        entries = [self._ledger.entry(step.key) for step in steps]
        return digest(
            [entry and (entry.signature, entry.stamps) for entry in entries],
            [builder.outcomes[need] for need in target.needs],
            self._unplanned.get(target),
            self._undeclared_use(target),
            builder.tools.stamp_of(self._programs_of(target)),
            builder.manifest.fingerprint(target),
            builder.manifest.fingerprint_of_needs(target),
        )

    def _programs_of(self, target: Target) -> tuple[str, ...]:
        return tuple(dict.fromkeys(path for step in self._steps.get(target, ()) for path in step.programs))

    def _paths_of(self, step: Step) -> Sequence[str]:
        entry = self._ledger.entry(step.key)
        return entry.paths if entry else self._failed.get(step, ())

    def _undeclared_use(self, target: Target) -> str:
        """Nothing puts such a target after the writer, or builds the writer for it, so it counts as failed."""
        if target.spec is runtime.BUILT_IN:
            return ""
        paths = (path for step in self._steps.get(target, ()) for path in (*step.named, *self._paths_of(step)))
        inside = self._workspace.build_dir
        return self._outputs.undeclared_use(
            target, (each for each in paths if each[0] != "/" or each.startswith(inside))
        )

    async def _new_record(self, target: Target, revision: str) -> BuildRecord:
        builder, tools = self._builder, self._builder.tools
        steps = self._steps.get(target, [])
        library_dirs = []
        if target.recipe.mpi and steps and steps[-1].trace:
            linked, _ = read_trace(self._workspace.absolute(steps[-1].trace), self._workspace.build_dir)
            library_dirs = mpi.library_dirs(tools.mpi_flags, linked, self._workspace)
        entries = [self._ledger.entry(step.key) for each in with_needs([target]) for step in self._steps.get(each, ())]
        keys = [step.key for step in steps]
        if target.recipe.template:
            keys += [slug(path) for step in steps for path in step.inputs if self._workspace.rendered_from(path)]
        return BuildRecord(
            outcome=await self._outcome(target),
            label=builder.folder.label,
            arches=tools.arches if simulation.has_device_code(target) and not builder.simulator else (),
            fingerprint=builder.manifest.fingerprint(target),
            revision=revision,
            sources=builder.manifest.digests(target, self._own_sources(target)),
            compiler="\n".join(tools.used),
            fingerprint_of_needs=builder.manifest.fingerprint_of_needs(target),
            knows_its_sources=all(entry.signature for entry in entries if entry),
            library_dirs=tuple(library_dirs),
            outputs=target.outputs if steps else (),
            steps=tuple(keys),
            programs=self._programs_of(target),
            toolchain=tools.stamp_of(self._programs_of(target)),
        )

    async def _outcome(self, target: Target) -> Outcome:
        builder = self._builder
        if target in self._unplanned:
            return self._unplanned[target]
        if fault := self._undeclared_use(target):
            return Outcome("failed", fault)
        if (last := self._steps[target][-1]) in self._failed:
            return self._failure(target, last)
        for need in target.needs:
            if builder.outcomes[need].status != "built":
                return builder.outcomes[need]
        if builder.simulator and (
            reason := await simulation.why_not_run(target, builder.folder.path, builder.supervisor)
        ):
            return Outcome("skipped", f"{target.name} {reason}")
        return Outcome("built")

    def _failure(self, target: Target, step: Step) -> Outcome:
        while cause := next((each for each in step.after if each in self._failed), None):
            step = cause
        absolute, log = self._workspace.absolute, ninja.log_of(step)
        secrets = Secrets()
        hide = secrets.hider([*shell_words(step.command), *step.arguments], {})
        logged = read_text(absolute(log)) if os.path.exists(absolute(log)) else ""
        if (output := hide(logged)) != logged:
            write_atomically(absolute(log), output)
        if step.trace:
            _, printed = read_trace(absolute(step.trace), self._workspace.build_dir)
            output += hide("\n".join(printed)).encode(errors="replace").decode()
        what = runtime.title_of(target)
        where = "" if step.title in (what, f"{what} (link)") else f" at {step.title}"
        detail = f"{output[:_DETAIL_LIMIT]}\n$ {secrets.hide_in_shell_line(step.command)}\n"
        return Outcome("failed", f"the build of {what} failed{where}", detail, log)

    def _own_sources(self, target: Target) -> set[str]:
        """The user's files that went into the target, with their scripts that stand for a compiler."""
        if target.spec is runtime.BUILT_IN:
            return set()
        paths: set[str] = set()
        for each in with_needs([target]):
            paths.update(item.path for item in each.recipe.named_files)
            for step in self._steps.get(each, ()):
                paths.update(self._paths_of(step))
                paths.update(filter(is_script, step.programs))
                if each.recipe.template and step.inputs:
                    paths.update(self._workspace.rendered_from(step.inputs[0]))
        return self._own_files.among(paths, target, self._builder.tools.installs)
