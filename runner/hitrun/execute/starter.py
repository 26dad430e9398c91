"""Starting a process for a case: in its environment, in its folder, and with its lease."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from typing import Any

from hitrun import platforms
from hitrun.execute.launch import Commands, LaunchError
from hitrun.execute.probes import Probes
from hitrun.execute.scratch import Scratch
from hitrun.files import shown, slug
from hitrun.machine.leases import FOLDER_VARIABLE, Lease
from hitrun.machine.machine import Devices, Machine
from hitrun.model.events import CommandStarted, Emit
from hitrun.model.ids import CaseId
from hitrun.model.options import ExecutionOptions
from hitrun.model.results import CaseResult, UsedDevice, used_devices
from hitrun.plan import resources
from hitrun.plan.cases import Case
from hitrun.process.supervisor import Process, Sink


def printable(command: Sequence[str]) -> tuple[str, ...]:
    return tuple([word if word.isascii() else os.fsencode(word).decode(errors="replace") for word in command])


class Starter:
    def __init__(
        self, machine: Machine, devices: Devices, options: ExecutionOptions, scratch: Scratch, logs: str, emit: Emit
    ) -> None:
        self.supervisor = machine.supervisor
        self.inventory = devices.inventory
        self.commands = Commands(machine.build_dir, options.wrap)
        self.probes = Probes(machine, devices, self.announce)
        self.scratch = scratch
        self._environments = machine.environments
        self._space = devices.space
        self._verbose = options.verbose
        self._logs = logs
        self._emit = emit

    def log_path(self, case_id: CaseId, earlier_tries: int) -> str:
        number = f".try{earlier_tries + 1}" if earlier_tries else ""
        return f"{self._logs}/{slug(str(case_id))}{number}.log"

    def mask_for_all(self) -> dict[str, str]:
        return self._space.showing()

    def devices_behind(self, case: Case, failure: CaseResult) -> tuple[UsedDevice, ...]:
        """For a call or a device check, which holds none: those that it is about, or else those that a call sees."""
        everything = range(len(self.inventory.devices))
        named = " ".join([failure.message, *(unmet.pci for unmet in failure.unmet)])
        ordinals = case.id.devices or [each for each in everything if self.inventory.devices[each].pci in named]
        if case.body.call and not ordinals:
            mask = case.body.mask
            ordinals = list(everything) if mask is None else sorted(self._space.reach(self._space.by_variable(mask)))
        return used_devices(self.inventory, ordinals)

    def environment(self, case: Case, lease: Lease) -> tuple[dict[str, str], dict[str, str]]:
        """The whole of it, and the part that hitrun and the spec set."""
        body, imported, visibility = case.body, case.imported, case.mask
        space = self._space.for_environment(body.env)
        if visibility is None:
            visibility = space.showing((case.id.devices or lease.devices) if body.holds_devices else None)
        if not imported:
            return self._environments.make(body, case.test.needs, visibility)
        if imported.groups:
            visibility = self._with_resources(case, lease, visibility)
        from_rules = {name for name, value in body.env.items() if (name, value) not in imported.variables.items()}
        from_spec = from_rules.union(case.test.body.env)
        changes = [change for change in imported.changes if change[0] not in from_spec]
        whole, own = self._environments.make(body, case.test.needs, visibility, changes)
        # The test may be another hitrun, which must not wait for the devices that this one holds for it.
        whole[FOLDER_VARIABLE] = self.scratch.lease_folder
        return whole, own

    def _with_resources(self, case: Case, lease: Lease, visibility: dict[str, str]) -> dict[str, str]:
        """Some tests give an id to `hipSetDevice`, and others put it in their mask. It has to suit both."""
        assert case.imported
        space, platform = self._space, platforms.BY_NAME[self._space.platform]
        ids = [str(place) for place in range(max(1, len(lease.devices)))]
        if lease.devices and case.mask is None and platform.own_mask == platform.outermost_mask:
            # Its own mask would replace ours, so the ids must be the machine's. Only where those are also the
            # run's ordinals can it be shown all the devices, as under CTest, and choose by ordinal too.
            ids = [space.names[ordinal] for ordinal in lease.devices]
            if all(name == str(ordinal) for ordinal, name in enumerate(space.names)):
                visibility = space.showing()
        return visibility | resources.variables(case.imported, ids)

    def announce(self, case: Case, command: Sequence[str], environment: dict[str, str], folder: str = "") -> None:
        if self._verbose:
            variables = self._environments.shown(environment, case.body)
            words = ["env", "-i", *(f"{name}={value}" for name, value in variables.items()), *command]
            moving = f"cd {shlex.quote(folder)} && " if folder else ""
            self._emit(CommandStarted(str(case.id), moving + shlex.join(words)))

    def start(
        self,
        case: Case,
        lease: Lease,
        command: Sequence[str],
        environment: dict[str, str],
        sink: Sink,
        folder: str,
        timeout: float | None,
        shown_command: Sequence[str] = (),
        **how: Any,
    ) -> Process:
        """`folder` serves if the case names none. `how` is for the supervisor."""
        body = case.body
        cwd, stdin = body.cwd.path if body.cwd else folder, body.stdin.path if body.stdin else os.devnull
        if body.stdin and not (os.path.isfile(stdin) or stdin.startswith("/dev/")):
            raise LaunchError(f"{body.stdin.place}: no such file for stdin: {shown(stdin)}")
        self.announce(case, shown_command or command, environment, cwd)
        try:
            return self.supervisor.start(
                command, environment, sink, cwd=cwd, stdin=stdin, timeout=timeout, keep_open=lease.descriptors, **how
            )
        except OSError as error:
            raise LaunchError(f"it could not start: {error.strerror}: {shown(error.filename or command[0])}") from None
