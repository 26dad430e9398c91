"""Building targets, or with `--no-build` checking those built earlier."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

from hitrun.build import runtime
from hitrun.build.folder import BuildFolder
from hitrun.build.manifest import BuildRecord, Manifest, Outcome
from hitrun.build.passes import Pass
from hitrun.build.toolchain import Toolchain
from hitrun.errors import MachineError
from hitrun.model.events import Emit
from hitrun.process.supervisor import Supervisor
from hitrun.spec.models import Target, with_needs

_MOST_NAMED = 20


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
        return with_needs([self.simulator, *targets] if self.simulator else targets)

    def _hold(self, targets: Sequence[Target]) -> None:
        built = [target for target in targets if self.outcomes[target].status == "built"]
        self.folder.hold([path for target in built for path in target.outputs])

    def check_built(self, targets: Sequence[Target], machine_arches: Sequence[str]) -> None:
        targets, unfit = self._with_all_needs(targets), []
        with self.folder.locked():
            for target in targets:
                record = self.manifest.get(target)
                if reason := self.manifest.why_unfit(target, record, self.folder.label, machine_arches):
                    unfit.append(f"  {runtime.title_of(target)} {reason}")
                elif record:
                    self.adopt(target, record)
            if not unfit:
                self._hold(targets)
                return
        lines = ["--no-build cannot use this build; run `hitrun build` again:", *unfit[:_MOST_NAMED]]
        if len(unfit) > _MOST_NAMED:
            lines.append(f"  and {len(unfit) - _MOST_NAMED} more")
        raise MachineError("\n".join(lines))

    async def build(self, targets: Sequence[Target], on_outcome: Callable[[Target], None]) -> None:
        """`on_outcome` hears of each target as soon as it is decided, and after all that it needs.

        Any wait for other runs comes before the first await, while this run has no test and holds no device.
        """
        targets = self._with_all_needs(targets)
        released: list[Target] = []
        while True:
            with self.folder.locked() as lock:
                if self._take_back(released, lock):
                    planned = Pass(self, targets)
                    if self.folder.may_write(planned.outputs_to_write):
                        await planned.run(lock, on_outcome)
                        self._hold(targets)
                        return
            # A run that waits holds nothing, so two runs never wait for each other.
            released = list(self.outcomes)
            self.folder.release_and_wait()

    def _take_back(self, targets: Sequence[Target], lock: int) -> bool:
        """Build again what another run has replaced during a wait, such as the probe. False if that is in use."""
        if not targets:
            return True
        planned = Pass(self, targets)
        if not self.folder.may_write(planned.outputs_to_write):
            return False
        # Not awaited, since tests would start meanwhile.
        self.supervisor.run_task(planned.run(lock, lambda _target: None))
        self._hold(targets)
        return True
