"""Running steps through Ninja, which orders them, runs them side by side, and keeps going past failures."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from hitrun.build.ledger import STEPS_DIR
from hitrun.build.steps import Step
from hitrun.build.workspace import Workspace
from hitrun.errors import MachineError
from hitrun.files import STATE_DIR, find_program, read_bytes, remove, write_atomically
from hitrun.process.supervisor import Supervisor
from hitrun.results.events import BuildProgress, CommandStarted, Emit

_NINJA_FILE = f"{STATE_DIR}/build.ninja"
_PROGRESS = re.compile(rb"^hitrun-step (\S+)$", re.MULTILINE)


def done_mark(step: Step) -> str:
    """Ninja's name for the step. Ninja cannot spell every path, so users' paths never stand as its paths."""
    return f"{STEPS_DIR}/{step.key}.done"


def log_of(step: Step) -> str:
    return f"{STEPS_DIR}/{step.key}.log"


def _edge(step: Step, stale: set[Step], workspace: Workspace) -> str:
    checks = (
        f"{{ test -e {shlex.quote(path)} || {{ echo {shlex.quote(f'the command did not write {path}')}; false; }}; }}"
        for path in step.outputs
    )
    command = f"{{ {' && '.join((step.command, *checks))}; }} >{log_of(step)} 2>&1 && touch {done_mark(step)}"
    if re.search(r"[\n\r]", command):
        command = "sh " + workspace.write(f"{STEPS_DIR}/{step.key}.edge.sh", command + "\n")
    after = " ".join(dict.fromkeys(done_mark(each) for each in step.after if each in stale))
    return f"build {done_mark(step)}: step {after}\n  key = {step.key}\n  run = {command.replace('$', '$$')}\n"


def _ninja_program() -> str:
    import ninja

    found = find_program("ninja", os.pathsep.join([ninja.BIN_DIR, os.environ.get("PATH", "")]))
    if not found:
        raise MachineError("ninja was not found; install hitrun again")
    return found


def run_steps(
    steps: Sequence[Step],
    workspace: Workspace,
    supervisor: Supervisor,
    environment: Mapping[str, str],
    jobs: int,
    emit: Emit,
    lock: int,
) -> None:
    """Afterwards a step has succeeded if and only if its done mark exists."""
    stale = set(steps)
    for step in steps:
        for path in (done_mark(step), log_of(step), *step.outputs):
            if not os.path.isdir(absolute := workspace.absolute(path)):
                remove(absolute)
            os.makedirs(os.path.dirname(absolute), exist_ok=True)
        emit(CommandStarted(step.title, step.command))
    head = f"builddir = {STATE_DIR}\nrule step\n  command = $run\n  description = $key\n\n"
    write_atomically(workspace.absolute(_NINJA_FILE), head + "\n".join(_edge(each, stale, workspace) for each in steps))
    titles = {step.key.encode(): step.title for step in steps}
    output, seen = bytearray(), set()

    def on_output(_stream: int, data: bytes) -> None:
        start = output.rfind(b"\n") + 1
        output.extend(data)
        for key in _PROGRESS.findall(output, start):
            if key in titles and key not in seen:
                seen.add(key)
                emit(BuildProgress(len(seen), len(steps), titles[key]))

    command = [_ninja_program(), "-f", _NINJA_FILE, "-k", "0", "-j", str(jobs)]
    environment = {**environment, "NINJA_STATUS": "hitrun-step "}
    process = supervisor.start(command, environment, on_output, cwd=workspace.build_dir, keep_open=[lock])
    supervisor.wait_for(process)
    if process.returncode != 0 and b"FAILED" not in output:
        raise MachineError(
            f"ninja could not build in {workspace.build_dir}:\n{output[-2000:].decode(errors='replace')}"
        )


def read_depfile(path: str) -> list[str]:
    """The prerequisites in a compiler's make rule."""
    try:
        text = os.fsdecode(read_bytes(path))
    except OSError:
        return []
    words = re.findall(r"(?:\\[ #]|\S)+", text.replace("\\\n", " "))
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words if not word.endswith(":")]
