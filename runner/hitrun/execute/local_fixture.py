"""A fixture whose commands this process runs."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import structs

from hitrun.errors import MachineError, SpecError
from hitrun.execute.runner import Runner
from hitrun.execute.services import Service
from hitrun.execute.starter import Starter
from hitrun.files import remove_tree, shown
from hitrun.machine.leases import Lease
from hitrun.model.results import CaseResult
from hitrun.plan.cases import Case
from hitrun.spec.models import Fixture


def _remove_folder(folder: str) -> None:
    """Unpacked data often has read-only folders."""
    remove_tree(folder)
    for parent, names, _ in () if os.path.islink(folder) else os.walk(folder):
        for path in (os.path.join(parent, name) for name in (".", *names)):
            if not os.path.islink(path):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    remove_tree(folder)


class LocalFixture:
    """`late_names` are those that expressions know only on the machine."""

    def __init__(self, fixture: Fixture, runner: Runner, starter: Starter, late_names: Mapping[str, Any]) -> None:
        self._fixture = fixture
        self._runner = runner
        self._starter = starter
        self._late_names = late_names
        self._steps: dict[str, Case] = {}  # Empty unless there is something to take down.
        self._service: Service | None = None
        self._failed_set_up: CaseResult | None = None

    def _prepare(self) -> None:
        folder, steps = self._fixture.folder, {}
        for name, test in self._fixture.steps.items():
            body = test.bind(self._late_names) if test.bind else test.body
            # Like a call, its commands see the run's devices and hold none.
            steps[name] = structs.replace(Case.for_test(test), body=body, mask=self._starter.mask_for_all())
        _remove_folder(folder)
        if os.path.lexists(folder):
            raise MachineError(f"an earlier run's files cannot be removed from {shown(folder)}")
        os.makedirs(folder)
        self._steps = steps

    async def _run(self, step: Case) -> CaseResult | None:
        result = await self._runner.attempt(step, Lease(), 0)
        return None if result.status == "passed" else result

    async def bring_up(self, is_wanted: Callable[[], bool]) -> None:
        try:
            self._prepare()
        except (SpecError, MachineError) as error:
            self._failed_set_up = CaseResult(self._fixture.id, "", "", "error", 0.0, message=str(error))
            return
        if "setup" in self._steps:
            self._failed_set_up = await self._run(self._steps["setup"])
        if "service" in self._steps and not self._failed_set_up and is_wanted():
            self._service = Service(self._steps["service"], self._fixture.ready, self._starter)
            await self._service.start()

    def failure(self) -> CaseResult | None:
        return self._failed_set_up or (self._service.failure() if self._service else None)

    def end_service(self) -> None:
        """Ahead of its turn, and without waiting."""
        if self._service:
            self._service.end()

    async def _tear_down(self, teardown: Case) -> CaseResult | None:
        if self._starter.supervisor.is_forced:
            return teardown.result("error", "it was not run, as a second signal came")
        os.makedirs(self._fixture.folder, exist_ok=True)  # It runs there, and a test may have removed it.
        return await self._run(teardown)

    async def take_down(self) -> list[CaseResult]:
        """Its folder stays if something went wrong, for the user to look at. A second call does nothing."""
        if not self._steps:
            return []
        failures = [await self._service.stop() if self._service else None]
        if "teardown" in self._steps:
            failures.append(await self._tear_down(self._steps.pop("teardown")))
        if "setup" in self._steps:
            await self._runner.end_leftovers(self._steps["setup"])
        self._steps = {}
        if not any(failures) and not self.failure():
            _remove_folder(self._fixture.folder)
        return list(filter(None, failures))
