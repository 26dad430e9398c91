"""One pass over some targets under the build folder's lock: plan their steps, run the stale ones, and decide each."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from hitrun.build import runtime, simulation
from hitrun.build.ledger import Ledger
from hitrun.build.manifest import Outcome
from hitrun.build.records import Context, RecordKeeper
from hitrun.build.staleness import follows, stale_steps
from hitrun.build.steps import Step, StepPlanner
from hitrun.build.toolchain import MissingToolError
from hitrun.build.workspace import PlanError, Workspace
from hitrun.files import stamp
from hitrun.spec.models import Target

if TYPE_CHECKING:
    from hitrun.build.inputs import ChangeTimes


class Pass:
    """Making one only plans. A target counts as built only if this pass confirms every step of it."""

    def __init__(self, context: Context, targets: Sequence[Target]) -> None:
        """Each target comes after all that it needs."""
        self._context = context
        self._ledger = Ledger(context.folder.path)
        self._workspace = Workspace(
            context.folder.path, context.tools.platform.name, self._ledger, context.supervisor.raise_if_stopped
        )
        self._planner = StepPlanner(context.tools, self._workspace, context.simulator)
        self._records = RecordKeeper(context, self._workspace, self._planner.steps)
        self._undecided = dict.fromkeys(targets)
        for target in targets:
            context.supervisor.raise_if_stopped()
            if outcome := self._plan(target):
                self._records.unplanned[target] = outcome
        steps = [step for own in self._planner.steps.values() for step in own]
        # Stale, and not yet known to have succeeded or failed.
        self._unsettled = stale_steps(steps, self._ledger, context.folder.path)
        self._needs_another_round = False

    def _plan(self, target: Target) -> Outcome | None:
        """An outcome if the target is decided without running anything."""
        tools, unplanned = self._context.tools, self._records.unplanned
        if target.fault:
            return Outcome("failed", f"{target.id} cannot be built: {target.fault}")
        if tools.simulated and (reason := simulation.why_not_built(target, tools)):
            return Outcome("skipped", f"{target.name} {reason}" if reason.startswith("needs") else reason)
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
            reason, _, output = str(error).partition(":\n")
            return Outcome("failed", f"{runtime.title_of(target)} cannot be built: {reason}", output)
        return None

    @property
    def outputs_to_write(self) -> list[str]:
        return [path for step in self._unsettled for path in step.outputs]

    async def run(self, lock: int, on_outcome: Callable[[Target], None]) -> None:
        for target, steps in self._planner.steps.items():
            if steps[-1] in self._unsettled:
                self._context.manifest.begin_build(target)
        while self._unsettled:
            await self._run_steps(lock, on_outcome)
        await self._decide_settled_targets(on_outcome)

    async def _run_steps(self, lock: int, on_outcome: Callable[[Target], None]) -> None:
        from hitrun.build import ninja

        context = self._context
        for step in self._unsettled:
            self._ledger.forget(step.key)
        began = time.time_ns()
        self._needs_another_round = goes_on = False
        running = ninja.Ninja(list(self._unsettled), self._workspace, context.emit)
        running.start(context.supervisor, context.tools.build_environment(), context.jobs, lock)
        try:
            await self._decide_settled_targets(on_outcome)
            while ended := await running.next_ended():
                self._settle(ended, began)
                await self._decide_settled_targets(on_outcome)
            goes_on = self._needs_another_round
        finally:
            if not goes_on:  # Also when stopped, so that the next build goes on from here.
                self._settle(list(self._unsettled), began)

    def _settle(self, steps: list[Step], began: int) -> None:
        self._ledger.files_changed()
        from hitrun.build.inputs import ChangeTimes

        times = ChangeTimes()
        for step in steps:
            self._note_ending(step, began, times)
        if self._records.failed:
            # Ninja never starts a step that follows a failed one.
            for step in list(self._unsettled):
                self._drop_failed_guesses(step)
                if follows(step, self._records.failed):
                    self._note_ending(step, began, times)

    def _drop_failed_guesses(self, step: Step) -> None:
        """It may only have mentioned their outputs. Where those are gone, it fails by itself if it does read them."""
        for writer in step.guessed:
            if writer in self._records.failed and writer in step.after and not self._has_outputs(writer):
                step.after = [each for each in step.after if each is not writer]
                self._needs_another_round = True

    def _has_outputs(self, step: Step) -> bool:
        return any(os.path.exists(self._workspace.absolute(path)) for path in step.outputs)

    def _note_ending(self, step: Step, began: int, times: ChangeTimes) -> None:
        del self._unsettled[step]
        from hitrun.build.inputs import files_read

        read, is_complete = files_read(step, self._workspace)
        if not self._ended_at(step):
            self._records.failed[step] = read
            return
        # A source that was saved while the compiler ran may not be the one that it read.
        started, now = max([began, *map(self._ended_at, step.after)]), time.time_ns()
        outside = [self._workspace.absolute(path) for path in read if path.startswith(("/", "../"))]
        is_sure = is_complete and not any(started < times.of(path) <= now for path in outside)
        self._ledger.record(step.key, step.signature if is_sure else "", [*read, *step.outputs])

    def _ended_at(self, step: Step) -> int:
        """0 unless it has succeeded."""
        from hitrun.build import ninja

        found = stamp(self._workspace.absolute(ninja.done_mark(step)))
        return found[1] if found else 0

    async def _decide_settled_targets(self, on_outcome: Callable[[Target], None]) -> None:
        simulator = self._context.simulator
        for target in list(self._undecided):
            awaited = target.needs
            if simulator and not runtime.is_simulator_part(target):
                awaited = (*awaited, simulator)
            if any(need in self._undecided for need in awaited):
                continue
            if not any(step in self._unsettled for step in self._planner.steps.get(target, ())):
                await self._records.decide(target)
                del self._undecided[target]
                on_outcome(target)
