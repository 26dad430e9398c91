"""Fixtures under `hitrun_discover_tests`, where each test is a run of its own: a holder keeps them for all."""

from __future__ import annotations

import contextlib
import fcntl
import os
import socket
import time
from functools import partial

import psutil
from msgspec import structs

from hitrun.commands.loading import LoadedSuite
from hitrun.errors import MachineError
from hitrun.files import remove, shown, try_lock
from hitrun.integrations import ctest
from hitrun.machine.machine import Machine
from hitrun.model.remembered import Remembered
from hitrun.model.results import CaseResult, RunInfo, problem
from hitrun.process.detached import detach
from hitrun.process.supervisor import Supervisor
from hitrun.report.terminal import Terminal
from hitrun.run import holding
from hitrun.run.engine import Engine
from hitrun.store import results_file


def _socket(out: str) -> str:
    return ctest.holder_socket(out, os.environ.get(ctest.RUN_VARIABLE, ""))


def _lock(out: str) -> str:
    """A holder has it for as long as it lives."""
    return os.path.join(os.path.dirname(_socket(out)), "holder.lock")


def _part(out: str) -> str:
    return os.path.join(ctest.parts_folder(out), "fixtures")


def is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def take_down(out: str) -> None:
    holding.dismiss(_socket(out))


def wait_for_earlier(out: str, terminal: Terminal) -> None:
    """`ctest --repeat` sets up more than once, and the teardowns of a killed run may still be going."""
    take_down(out)
    if os.path.exists(_lock(out)):
        with open(_lock(out), "ab") as lock:
            if not try_lock(lock.fileno()):
                terminal.say("hitrun: waiting for the fixtures of another CTest run to be torn down")
                fcntl.flock(lock, fcntl.LOCK_EX)


def _write_results(suite: LoadedSuite, results: list[CaseResult]) -> None:
    run = RunInfo(suite.backend.name, suite.backend.simulated, started=time.time(), shard=suite.workload.shard)
    results_file.write_part(_part(suite.options.output.out), run, results)


def _hold(suite: LoadedSuite, listener: socket.socket, runner: psutil.Process) -> None:
    options, terminal = suite.options, Terminal()
    out, build = options.output.out, structs.replace(options.build, no_build=True)
    with Supervisor() as supervisor, Machine(suite.backend, options.machine, build, supervisor, terminal) as machine:
        devices = machine.find_devices(are_needed=suite.needs_a_device)
        engine = Engine(machine, devices, options.execution, Remembered(), _part(out), terminal)
        fixtures = (fixture for test in suite.workload.tests for fixture in test.fixtures)
        holder = holding.Holder(fixtures, engine.local_fixture, supervisor)
        with contextlib.closing(engine):
            failures = holder.serve(listener, partial(is_alive, runner))
    remove(_socket(out))
    _write_results(suite, failures)


def start_holder(suite: LoadedSuite, runner: psutil.Process) -> None:
    """It starts a fixture when a test first asks for it. Its results are an error until it has torn all down."""
    out = suite.options.output.out
    log = os.path.join(_part(out), "holder.log")
    os.makedirs(os.path.dirname(_lock(out)), exist_ok=True)
    with open(_lock(out), "ab") as lock:
        if not try_lock(lock.fileno()):
            raise MachineError(f"the output folder {shown(out)} is in use by another CTest run")
        lost = f"the process that held the fixtures ended before it had torn them down; see {shown(log)}"
        _write_results(suite, [problem("fixtures", lost)])
        with holding.listen(_socket(out)) as listener:
            detach(partial(_hold, suite, listener, runner), log, (lock.fileno(), listener.fileno()))
