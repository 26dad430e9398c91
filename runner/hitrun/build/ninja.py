"""Running steps through Ninja, which orders them, runs them side by side, and keeps going past failures."""

from __future__ import annotations

import os
import re
import shlex
import signal
from collections.abc import Mapping, Sequence

import ninja

from hitrun.build.ledger import STEPS_DIR
from hitrun.build.steps import Step
from hitrun.build.workspace import Workspace
from hitrun.errors import MachineError
from hitrun.files import STATE_DIR, find_program, remove, write_atomically
from hitrun.model.events import BuildProgress, CommandStarted, Emit
from hitrun.process.supervisor import StoppedError, Supervisor
from hitrun.process.tasks import Future

_NINJA_FILE = f"{STATE_DIR}/build.ninja"
_PROGRESS = re.compile(rb"^hitrun-step (\S+)$", re.MULTILINE)


def done_mark(step: Step) -> str:
    """Ninja's name for the step. Ninja cannot spell every path, so users' paths never stand as its paths."""
    return f"{STEPS_DIR}/{step.key}.done"


def log_of(step: Step) -> str:
    return f"{STEPS_DIR}/{step.key}.log"


def _edge(step: Step, stale: set[Step], workspace: Workspace) -> str:
    commands = [step.command]
    for path in step.outputs:
        complaint = shlex.quote(f"the command did not write {path}")
        commands.append(f"{{ test -e {shlex.quote(path)} || {{ echo {complaint}; false; }}; }}")
    logged = f"{{ {' && '.join(commands)}; }} >{log_of(step)} 2>&1"
    # Ninja takes a step's exit 130, or its death by one of these signals, for an interrupt of the whole build.
    command = f"trap 'exit 1' INT TERM HUP; {logged} && touch {done_mark(step)} || exit 1"
    if re.search(r"[\n\r]", command):
        command = "exec sh " + workspace.write(f"{STEPS_DIR}/{step.key}.edge.sh", command + "\n")
    after = " ".join(dict.fromkeys(done_mark(each) for each in step.after if each in stale))
    return f"build {done_mark(step)}: step {after}\n  key = {step.key}\n  run = {command.replace('$', '$$')}\n"


def _ninja_program() -> str:
    found = find_program("ninja", os.pathsep.join([ninja.BIN_DIR, os.environ.get("PATH", "")]))
    if not found:
        raise MachineError("ninja was not found; install hitrun again")
    return found


class Ninja:
    """One run of Ninja. A step has succeeded if and only if its done mark exists."""

    def __init__(self, steps: Sequence[Step], workspace: Workspace, emit: Emit) -> None:
        self._steps = {step.key.encode(): step for step in steps}
        self._workspace = workspace
        self._emit = emit
        self._output = bytearray()
        self._ended: dict[Step, None] = {}
        self._given = 0
        self._shown = 0
        self._total = sum(not step.is_of_simulator for step in steps)
        self._news = Future()

    def start(self, supervisor: Supervisor, environment: Mapping[str, str], jobs: int, lock: int) -> None:
        """The old outputs go first, so that no test can start one of them."""
        workspace, steps = self._workspace, self._steps.values()
        for step in steps:
            for path in filter(None, (done_mark(step), log_of(step), step.trace, *step.outputs)):
                if not os.path.isdir(absolute := workspace.absolute(path)):
                    remove(absolute)
                os.makedirs(os.path.dirname(absolute), exist_ok=True)
            self._emit(CommandStarted(step.title, step.command))
        if self._total < len(steps):
            self._emit(BuildProgress(1, 1, "the simulator"))
        stale = set(steps)
        head = f"builddir = {STATE_DIR}\nrule step\n  command = $run\n  description = $key\n\n"
        edges = "\n".join(_edge(step, stale, workspace) for step in steps)
        write_atomically(workspace.absolute(_NINJA_FILE), head + edges)
        command = [_ninja_program(), "-f", _NINJA_FILE, "-k", "0", "-j", str(min(jobs, supervisor.room(0)))]
        environment = {**environment, "NINJA_STATUS": "hitrun-step "}
        self._process = supervisor.start(
            command, environment, self._read, cwd=workspace.build_dir, keep_open=[lock], many_files=True
        )
        self._process.label = "the build"
        self._process.callbacks.append(self._wake)

    def _wake(self) -> None:
        self._news.finish()

    def _read(self, _stream: int, data: bytes) -> None:
        """Ninja names a step on a pipe only once it has ended."""
        start = self._output.rfind(b"\n") + 1
        self._output += data
        for key in _PROGRESS.findall(self._output, start):
            if (step := self._steps.get(key)) and step not in self._ended:
                self._ended[step] = None
                if not step.is_of_simulator:
                    self._shown += 1
                    self._emit(BuildProgress(self._shown, self._total, step.title))
                self._wake()

    async def next_ended(self) -> list[Step]:
        """The steps that have ended since the last call; none once Ninja itself has."""
        while self._given == len(self._ended) and not self._process.done:
            self._news = Future()
            await self._news
        if self._process.cut_short:
            raise StoppedError(signal.SIGTERM)
        steps = list(self._ended)[self._given :]
        self._given += len(steps)
        if steps:
            return steps
        if self._process.returncode != 0 and b"FAILED" not in self._output:
            said = self._output[-2000:].decode(errors="replace")
            raise MachineError(f"ninja could not build in {self._workspace.build_dir}:\n{said}")
        return []
