"""Fixtures that several runs share. One process, the holder, runs their commands, and the runs ask it over a socket."""

from __future__ import annotations

import contextlib
import os
import socket
import time
from collections.abc import Callable, Iterable, Iterator

import msgspec
from msgspec import Struct

from hitrun.files import remove
from hitrun.judge import verdict
from hitrun.launch.fixture_steps import LocalFixture
from hitrun.machine.leases import Lease
from hitrun.model.attempt import Attempt, FailedStep
from hitrun.model.results import CaseResult
from hitrun.process.supervisor import Supervisor
from hitrun.process.tasks import Future, Tasks
from hitrun.spec.models import Fixture

_PATIENCE = 60.0  # For what the other side sends at once.
_LOOK_EVERY = 0.05
_GONE = (
    "the process that holds the fixtures of this CTest run is not there: it was ended, "
    "or CTest left out hitrun's build test, which starts it"
)
_STOPPED = "the run was stopped while it waited for this fixture"
_NO_GPUS = (
    "a fixture with `gpus` cannot run under hitrun_discover_tests, because CTest's other tests would wait for its "
    "devices for ever. Leave this spec out of PATHS, and run it with add_test(NAME ... COMMAND hitrun SPEC)"
)


class _Request(Struct):
    """Bring this fixture up, unless that has been done, and say how it is. With no fixture: take all down."""

    fixture: str = ""  # By its folder's name, since two suites may have the same ids.
    user: str = ""  # The id of a test that needs it.


class _Answer(Struct):
    failure: FailedStep | None = None


def _key(fixture: Fixture) -> str:
    return os.path.basename(fixture.folder)


@contextlib.contextmanager
def _short(path: str) -> Iterator[str]:
    """A socket's path may have only 107 bytes."""
    folder = os.open(os.path.dirname(path), os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)


def listen(path: str) -> socket.socket:
    remove(path)
    listener = socket.socket(socket.AF_UNIX)
    with _short(path) as address:
        listener.bind(address)
    listener.listen(socket.SOMAXCONN)
    listener.setblocking(False)
    return listener


@contextlib.contextmanager
def _asking(path: str, request: _Request) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as connection:
        with _short(path) as address:
            connection.connect(address)
        connection.sendall(msgspec.json.encode(request))
        connection.shutdown(socket.SHUT_WR)
        yield connection


def _receive(connection: socket.socket, supervisor: Supervisor) -> bytes:
    """Raises TimeoutError. After a stop signal, a second of silence is enough for that."""
    connection.settimeout(1)
    received, deadline = b"", time.monotonic() + _PATIENCE
    while True:
        try:
            if not (data := connection.recv(1 << 16)):
                return received
            received += data
        except TimeoutError:
            if supervisor.stop_signal or time.monotonic() > deadline:
                raise


def dismiss(path: str) -> None:
    """Have the holder take everything down, and wait for its end. There may be none."""
    with contextlib.suppress(OSError), _asking(path, _Request()) as connection:
        connection.recv(1)


class HeldFixture:
    """As a run sees it."""

    def __init__(self, fixture: Fixture, user: str, path: str, supervisor: Supervisor) -> None:
        self._id = fixture.id
        self._has_gpus = bool(fixture.gpus)
        self._request = _Request(_key(fixture), user)
        self._path = path
        self._supervisor = supervisor

    async def bring_up(self, lease: Lease, is_wanted: Callable[[], bool]) -> None:
        if self._has_gpus:
            return
        with contextlib.suppress(OSError), _asking(self._path, self._request) as connection:
            if is_wanted():
                await self._supervisor.readable(connection.fileno())

    def failure(self) -> FailedStep | None:
        """Asked anew each time, since only an answer shows that it is still up."""
        if self._has_gpus:
            return FailedStep(self._id, Attempt("error", _NO_GPUS))
        try:
            with _asking(self._path, self._request) as connection:
                return msgspec.json.decode(_receive(connection, self._supervisor), type=_Answer).failure
        except (OSError, msgspec.MsgspecError):
            return FailedStep(self._id, Attempt("error", _STOPPED if self._supervisor.stop_signal else _GONE))

    async def take_down(self) -> list[FailedStep]:
        return []


class _Held(Struct):
    fixture: LocalFixture
    decided: Future  # It is up, or has failed.
    user: str


class Holder:
    def __init__(
        self, fixtures: Iterable[Fixture], provide: Callable[[Fixture], LocalFixture], supervisor: Supervisor
    ) -> None:
        self._fixtures = {_key(fixture): fixture for fixture in fixtures}
        self._provide = provide
        self._supervisor = supervisor
        self._tasks = Tasks(supervisor.poll)
        self._held: dict[str, _Held] = {}
        self._is_ending = False

    def serve(self, listener: socket.socket, is_wanted: Callable[[], bool]) -> list[CaseResult]:
        """Until it is dismissed, signalled or no longer wanted. Gives what failed as the fixtures were taken down."""
        self._tasks.start(self._accept(listener))
        while not self._is_ending:
            self._tasks.wait(_LOOK_EVERY)
            if self._supervisor.stop_signal or not is_wanted():
                self._is_ending = True
                for held in self._held.values():
                    held.fixture.end_service()  # No slow teardown may keep one up after its run.
        self._supervisor.terminate_all()
        self._supervisor.finish(self._tasks)
        failures: list[CaseResult] = []
        self._tasks.start(self._take_down(failures))
        self._supervisor.finish(self._tasks)
        return failures

    async def _take_down(self, failures: list[CaseResult]) -> None:
        for held in reversed(self._held.values()):
            failures += [verdict.of_failed_teardown(step, held.user) for step in await held.fixture.take_down()]

    async def _accept(self, listener: socket.socket) -> None:
        with listener:
            while not self._is_ending:
                try:
                    self._tasks.start(self._answer(listener.accept()[0]))
                except BlockingIOError:
                    await self._supervisor.readable(listener.fileno())

    async def _answer(self, connection: socket.socket) -> None:
        # The run that asks may have been killed since.
        with connection, contextlib.suppress(ConnectionError, TimeoutError, msgspec.MsgspecError):
            request = msgspec.json.decode(_receive(connection, self._supervisor), type=_Request)
            if not request.fixture:
                self._is_ending = True
                connection.detach()  # It closes with this process, which is what the other waits for.
            elif not self._is_ending:
                answer = await self._state(request)
                if not self._is_ending:
                    connection.sendall(msgspec.json.encode(answer))

    async def _state(self, request: _Request) -> _Answer:
        key = request.fixture
        if key not in self._fixtures:
            return _Answer(FailedStep(request.user, Attempt("error", "its spec changed during the run")))
        if key not in self._held:
            held = self._held[key] = _Held(self._provide(self._fixtures[key]), Future(), request.user)
            await held.fixture.bring_up(Lease(), lambda: not self._is_ending)
            held.decided.finish()
        await self._held[key].decided
        return _Answer(self._held[key].fixture.failure())
