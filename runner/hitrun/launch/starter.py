"""Starting a process for a case: in its environment, in its folder, and with its lease."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Sequence

from msgspec import Struct

from hitrun import platforms
from hitrun.files import shown, slug
from hitrun.frameworks.base import Launch, LaunchError
from hitrun.launch.capture import Echo
from hitrun.launch.commands import Commands
from hitrun.launch.probes import Probes
from hitrun.launch.scratch import Scratch
from hitrun.machine.leases import FOLDER_VARIABLE, Lease
from hitrun.machine.machine import Devices, Machine
from hitrun.model.attempt import Attempt
from hitrun.model.events import CommandStarted, Emit, Notice, OutputCame
from hitrun.model.ids import CaseId
from hitrun.model.options import ExecutionOptions
from hitrun.model.results import UsedDevice, used_devices
from hitrun.model.secrets import Secrets
from hitrun.plan.cases import Case
from hitrun.process.supervisor import Process, Sink, Streams


class Surroundings(Struct, frozen=True):
    """What a case finds when it starts with a lease."""

    environment: dict[str, str]
    own_variables: dict[str, str]  # The part that hitrun and the spec set.
    device_ids: Sequence[str] = ()  # For its resource groups.


def _as_text(word: str) -> str:
    return word.encode(errors="surrogateescape").decode(errors="replace")


def printable(command: Sequence[str]) -> tuple[str, ...]:
    return tuple([word if word.isascii() else _as_text(word) for word in command])


def _why_not_started(error: OSError, program: str) -> str:
    """The kernel says of a script whose interpreter is missing that the script is."""
    path = error.filename or program
    if isinstance(error, FileNotFoundError) and os.path.isfile(path) and os.access(path, os.R_OK):
        with open(path, "rb") as file:
            line = file.readline(256).decode(errors="replace")
        if line.startswith("#!") and line.endswith("\r\n"):
            return f"{shown(path)} has Windows line endings (CRLF); save it with LF"
        if line.startswith("#!"):
            return f"the interpreter of {shown(path)} does not exist: {line[2:].strip()}"
    return f"{error.strerror}: {shown(path)}"


class Starter:
    def __init__(
        self, machine: Machine, devices: Devices, options: ExecutionOptions, scratch: Scratch, logs: str, emit: Emit
    ) -> None:
        self.supervisor = machine.supervisor
        self.meter = machine.meter
        self.inventory = devices.inventory
        self.commands = Commands(machine.build_dir, options.wrap)
        self.probes = Probes(machine, devices, self.announce)
        self.scratch = scratch
        self._environments = machine.environments
        self._space = devices.space
        self._verbose = options.verbose
        self._streams = options.stream
        self._logs = logs
        self._emit = emit

    def log_path(self, case_id: CaseId, earlier_tries: int) -> str:
        number = f".try{earlier_tries + 1}" if earlier_tries else ""
        return f"{self._logs}/{slug(str(case_id))}{number}.log"

    def devices_behind(self, case: Case, failure: Attempt) -> tuple[UsedDevice, ...]:
        """For a call or a device check, which holds none: those that it is about, or else those that a call sees."""
        everything = range(len(self.inventory.devices))
        named = {*failure.about, *(pci for unmet in failure.unmet for pci in unmet.pci.split())}
        ordinals = case.id.devices or [each for each in everything if self.inventory.devices[each].pci in named]
        if case.body.call and not ordinals:
            mask = case.body.mask
            ordinals = list(everything) if mask is None else sorted(self._space.reach(self._space.by_variable(mask)))
        return used_devices(self.inventory, ordinals)

    def surroundings(self, case: Case, lease: Lease) -> Surroundings:
        body, command, visibility = case.body, case.command, case.mask
        if visibility is None:
            held = (case.id.devices or lease.devices) if body.holds_devices else None
            visibility = self._space.for_environment(body.env).showing(held)
        if not command:
            return Surroundings(*self._environments.make(body, case.test.needs, visibility))
        device_ids: Sequence[str] = ()
        if case.resources.groups:
            device_ids, visibility = self._for_resource_groups(case, lease, visibility)
        from_rules = {name for name, value in body.env.items() if (name, value) not in command.variables.items()}
        from_spec = from_rules.union(case.test.body.env)
        changes = [change for change in command.changes if change[0] not in from_spec]
        whole, own = self._environments.make(body, case.test.needs, visibility, changes)
        # The command may be another hitrun, which must not wait for the devices that this one holds for it.
        whole[FOLDER_VARIABLE] = self.scratch.lease_folder
        return Surroundings(whole, own, device_ids)

    def _for_resource_groups(
        self, case: Case, lease: Lease, visibility: dict[str, str]
    ) -> tuple[Sequence[str], dict[str, str]]:
        """The ids of its GPUs, and its masks. Some tests give an id to `hipSetDevice`, and others mask by it."""
        space, platform = self._space, platforms.BY_NAME[self._space.platform]
        if not lease.devices or case.mask is not None or platform.own_mask != platform.outermost_mask:
            return [str(place) for place in range(max(1, len(lease.devices)))], visibility
        # Its own mask would replace ours, so the ids must be the machine's. Only where those are also the
        # run's ordinals can it be shown all the devices, and choose by ordinal too.
        are_ordinals = all(name == str(ordinal) for ordinal, name in enumerate(space.names))
        return [space.names[ordinal] for ordinal in lease.devices], space.showing() if are_ordinals else visibility

    def announce(
        self, case: Case, command: Sequence[str], environment: dict[str, str], folder: str = "", subject: str = ""
    ) -> None:
        if self._verbose:
            variables = self._environments.shown(environment, case.body)
            words = ["env", "-i", *(f"{name}={value}" for name, value in variables.items()), *command]
            moving = f"cd {shlex.quote(folder)} && " if folder else ""
            self._emit(CommandStarted(subject or str(case.id), moving + shlex.join(words)))

    def echo(self, launch: Launch, subject: Callable[[], str]) -> Echo | None:
        """`subject` gives the id of the case that is printing."""
        if not self._streams:
            return None
        hide = Secrets().hider(launch.shown, launch.environment)
        return Echo(hide, lambda lines: self._emit(OutputCame(subject(), lines)))

    def start(
        self,
        case: Case,
        lease: Lease,
        command: Sequence[str],
        environment: dict[str, str],
        sink: Sink,
        cwd: str,
        timeout: float | None,
        shown_command: Sequence[str] = (),
        streams: Streams = Streams.APART,
        subject: str = "",
    ) -> Process:
        body = case.body
        stdin = body.stdin.path if body.stdin else os.devnull
        if body.stdin and not (os.path.isfile(stdin) or stdin.startswith("/dev/")):
            raise LaunchError(f"{body.stdin.place}: no such file for stdin: {shown(stdin)}")
        self.announce(case, shown_command or command, environment, cwd, subject)
        if streams is Streams.TERMINAL:
            timeout = None
            if body.stdin:
                self._emit(Notice(f"this test reads {stdin} as its standard input; redirect that in the debugger"))
        try:
            process = self.supervisor.start(
                command,
                environment,
                sink,
                cwd=cwd,
                stdin=stdin,
                timeout=timeout,
                keep_open=lease.descriptors,
                streams=streams,
            )
        except OSError as error:
            raise LaunchError(f"it could not start: {_why_not_started(error, command[0])}") from None
        process.label = "" if case.test.step == "service" else str(case.id)
        return process
