"""The plugin through which hitrun lists and runs pytest's cases. PYTEST_DONT_REWRITE

It is copied to a folder on PYTHONPATH and runs in the user's Python, so it needs only pytest 7 and Python 3.8.
Its own folder is no package, since hitrun must never import it.
HITRUN_PYTEST holds its task. It answers in marked lines on stdout, and in files in the task's folder.

An order is `list`, `end`, or the key of a case. Those that the task lacks come later, in the file `orders`.
"""

from __future__ import annotations

import ctypes
import faulthandler
import fcntl
import functools
import hashlib
import itertools
import json
import os
import re
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

_TASK = json.loads(os.environ.pop("HITRUN_PYTEST"))
_HOME = Path(__file__).parent  # All processes of the run share it.
_FOLDER, _COVERAGE_DATA = Path(_TASK["folder"]), _HOME / _TASK["suite"]
_PID = os.getpid()
# A test may redirect the usual descriptors, or mock `open` and `print`.
_STDOUT, _STDERR = os.dup(1), os.dup(2)
_TO_HITRUN = open(_STDOUT, "w", encoding="utf-8", errors="replace", closefd=False)  # noqa: SIM115
_AMD_DRIVER = "/dev/kfd"
_LONGEST_REASON = 800  # So that a marked line is one write, which no other thread's can cut.
_WAIT_FOR_ORDERS = 0.0005
_TIMEOUT_GRACE = 10.0
# hitrun does the work of these options, over all processes.
_TAKEN_OVER = {
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "tx": [],
    "looponfail": False,
    "xmlpath": None,
    "maxfail": 0,
    "lf": False,
    "collectonly": False,
    "capture": "no",  # What pytest has captured is lost in a crash.
}
_DISTS = ("no", "load", "loadfile", "loadgroup", "loadscope", "worksteal")
_SETTINGS: dict[str, Any] = {}  # The options as the user gave them.


def _show(text: str) -> None:
    if _TASK["is_followed"] and os.getpid() == _PID:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):  # A test may have closed or replaced it.
                stream.flush()
        _TO_HITRUN.write(f"{text}\n")
        _TO_HITRUN.flush()


def _say(*words: object) -> None:
    _show(_TASK["mark"] + json.dumps(words, ensure_ascii=False))


def _write(name: str, content: object) -> None:
    (_FOLDER / name).write_text(json.dumps(content, default=str, ensure_ascii=False), "utf-8", "replace")


def _orders() -> Iterator[str]:
    yield from _TASK["orders"]
    with open(_FOLDER / "orders") as file:
        line = ""
        while True:
            line += file.readline()
            if line.endswith("\n"):
                yield line.strip()
                line = ""
            else:
                time.sleep(_WAIT_FOR_ORDERS)


def _loaded(name: str) -> ctypes.CDLL | None:
    with suppress(OSError):
        return ctypes.CDLL(name, os.RTLD_NOLOAD | os.RTLD_LAZY)
    return None


def _lasting_error(synchronize: Any) -> int:
    """Only the second call counts. CUDA reports a harmless error once, and HIP looks for a fault before it waits."""
    synchronize()
    return int(synchronize())


def _cuda_error(cuda: ctypes.CDLL) -> int:
    """It never calls cuInit, so it makes no context."""
    count, device, active, context = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    if cuda.cuDeviceGetCount(ctypes.byref(count)):
        return 0
    cuda.cuCtxGetCurrent(ctypes.byref(context))
    error = _lasting_error(cuda.cuCtxSynchronize) if context else 0  # It may be no primary context.
    for ordinal in range(count.value):
        cuda.cuDeviceGet(ctypes.byref(device), ordinal)
        cuda.cuDevicePrimaryCtxGetState(device, ctypes.byref(ctypes.c_uint()), ctypes.byref(active))
        if active.value and not error:
            error = cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
        if active.value and not error:
            cuda.cuCtxPushCurrent_v2(context)
            error = _lasting_error(cuda.cuCtxSynchronize)
            cuda.cuCtxPopCurrent_v2(ctypes.byref(context))
            cuda.cuDevicePrimaryCtxRelease_v2(device)
    return error


def _started_hip() -> ctypes.CDLL | None:
    """Any call would start HIP, after which a forked child cannot use it. Wheels bring it under names of their own."""
    descriptors = os.listdir("/proc/self/fd") if os.path.exists(_AMD_DRIVER) else []
    if not any(os.path.realpath(f"/proc/self/fd/{each}") == _AMD_DRIVER for each in descriptors):
        return None
    found = re.search(rb"/.*/libamdhip64[^/\n]*$", Path("/proc/self/maps").read_bytes(), re.MULTILINE)
    return _loaded(os.fsdecode(found[0])) if found else None


def _gpu_error() -> str:
    """The error that has broken a GPU context of this process, if any. It waits for the kernels that still run."""
    cuda = _loaded("libcuda.so.1")
    error = _cuda_error(cuda) if cuda else 0
    if cuda and error:
        name = ctypes.c_char_p()
        cuda.cuGetErrorName(error, ctypes.byref(name))
        return f"{(name.value or b'CUDA error').decode()} ({error})"
    hip = _started_hip()
    error = _lasting_error(hip.hipDeviceSynchronize) if hip else 0
    if hip and error:
        hip.hipGetErrorName.restype = ctypes.c_char_p
        return f"{hip.hipGetErrorName(error).decode()} ({error})"
    return ""


def _key(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


@functools.lru_cache(maxsize=None)  # noqa: UP033  Python 3.8 has no `cache`.
def _from_start(config: pytest.Config, path: str) -> str:
    return os.path.relpath(config.rootpath / path, config.invocation_params.dir)


def _group(item: pytest.Item) -> str:
    """Cases of one group run in one process. Only xdist's options allow a file to be divided."""
    dist = _SETTINGS.get("dist", "no")
    if dist == "loadgroup":
        marks = item.iter_markers("xdist_group")
        return "_".join(
            sorted({str(mark.args[0] if mark.args else mark.kwargs.get("name", "default")) for mark in marks})
        )
    if dist == "loadscope":
        return item.nodeid.partition("[")[0].rpartition("::")[0]
    return "" if _SETTINGS.get("numprocesses") and dist != "loadfile" else item.nodeid.partition("::")[0]


def _skip_reason(report: Any) -> str:
    said = report.longrepr[2] if isinstance(report.longrepr, tuple) else str(report.longrepr)
    return re.sub("^Skipped: ", "", said) or "Skipped"


def _traceback(report: Any) -> str:
    subtest = [f"_____ {report.head_line}"] if hasattr(report, "context") else []
    return "\n".join([*subtest, report.longreprtext, *(f"----- {title}\n{text}" for title, text in report.sections)])


def _line_by_line(descriptor: int) -> Any:
    """UTF-8, as under pytest's capture. No line stays in a buffer at a crash."""
    return open(descriptor, "w", buffering=1, encoding="utf-8", errors="replace", closefd=False)


def _is_open(stream: Any) -> bool:
    with suppress(ValueError):  # Its buffer was detached.
        return not stream.closed
    return False


def _catch_sigterm() -> None:
    """hitrun ends a process by SIGTERM. It shows where a case hangs, and lets pytest tear down its fixtures."""
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    faulthandler.register(signal.SIGTERM, _STDERR, chain=True)
    os.register_at_fork(after_in_child=_reset_sigterm)


def _reset_sigterm() -> None:
    faulthandler.unregister(signal.SIGTERM)
    if signal.getsignal(signal.SIGTERM) is signal.default_int_handler:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


class _Worker:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._items: dict[str, pytest.Item] = {}  # By key, since an id may be any length.
        self._uncollected: dict[str, dict[str, str]] = {}  # By id, since a file may fail again for its doctests.
        self._reports: list[Any] = []  # Of the running case's last try.
        self._reruns = 0
        self._timeout = 0.0  # The one that pytest-timeout gives the running case.
        self._streams: dict[str, Any] = {}

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self._uncollected[report.nodeid] = {"id": report.nodeid, "error": _traceback(report)}
        elif report.skipped:
            self._uncollected.setdefault(report.nodeid, {"id": report.nodeid, "skip": _skip_reason(report)})

    def _add(self, item: pytest.Item) -> None:
        key = _key(item.nodeid)
        while key in self._items:  # Two cases may have one id.
            key = _key(key)
        self._items[key] = item

    def _place(self, item: pytest.Item) -> str:
        path, line, _ = item.location
        return f"{_from_start(self._config, path)}:{(line or 0) + 1}"

    def _argument(self, item: pytest.Item) -> str:
        _, separator, rest = item.nodeid.partition("::")  # Outside the rootdir, an id's path leads nowhere.
        return _from_start(self._config, str(item.path)) + separator + rest

    def _list(self) -> None:
        cases = [
            {
                "key": key,
                "id": item.nodeid,
                "argument": self._argument(item),
                "place": self._place(item),
                "marks": sorted({mark.name for mark in item.iter_markers()}),
                "group": _group(item),
            }
            for key, item in self._items.items()
        ]
        entries = [*self._uncollected.values(), *cases]
        _write("list", {"settings": _SETTINGS, "cases": entries, "gpu_error": _gpu_error()})

    def _keys(self) -> Iterator[str]:
        for order in itertools.takewhile(lambda order: order != "end", _orders()):
            if order == "list":
                self._list()
                _say("listed")
            elif order in self._items:
                yield order
            else:
                _say("start", order)
                _show("\n".join(each.get("error", "") for each in self._uncollected.values()))
                _say("end", order, "missing", "")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        for item in session.items:
            self._add(item)
        session.testsfailed = 0  # A file that could not be collected has a result of its own.
        session.testscollected += len(self._uncollected)
        if _TASK["is_followed"]:
            _catch_sigterm()
        _say("ready")
        keys = self._keys()
        key = next(keys, None)
        while key:
            following = next(keys, None)  # pytest keeps the fixtures that the next case needs.
            is_sound = self._run(key, self._items[following] if following else None)
            session.testsfailed += not is_sound
            if session.shouldfail:
                raise session.Failed(session.shouldfail)
            if session.shouldstop:
                raise session.Interrupted(session.shouldstop)
            key = following if is_sound else None
        return True

    def _restore_streams(self) -> None:
        """As pytest's capture would. Its own report keeps the first `sys.stdout`, which no case can then close."""
        for number, name, saved in ((1, "stdout", _STDOUT), (2, "stderr", _STDERR)):
            os.dup2(saved, number)
            if name not in self._streams or not _is_open(self._streams[name]):
                self._streams[name] = _line_by_line(number)
            setattr(sys, name, self._streams[name])

    def _run(self, key: str, following: pytest.Item | None) -> bool:
        """False if the process is of no further use."""
        item, self._reports, self._reruns, self._timeout = self._items[key], [], 0, 0.0
        _say("start", key)
        if _TASK["is_followed"]:
            self._restore_streams()
        self._config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        if os.getpid() != _PID:  # The case has forked, and its child has not left.
            os._exit(any(report.failed for report in self._reports))
        if _TASK["is_followed"]:
            self._restore_streams()
        self._start_watchdog()
        error = _gpu_error()
        self.pytest_timeout_cancel_timer()
        for name, value in item.user_properties:
            _show(f"{name}: {value}")
        ending, reason = self._ending(item)
        if error:
            before = f"{reason};" if ending in ("failed", "error") else f"{self._place(item)}:"
            ending, reason = "broke", f"{before} it broke the GPU context: {error}"
        _say("end", key, ending, reason[-_LONGEST_REASON:])
        return not error

    def pytest_runtest_logreport(self, report: Any) -> None:
        is_rerun = report.outcome not in ("passed", "failed", "skipped")
        if report.failed or is_rerun:
            _show(_traceback(report))
        if is_rerun:
            self._reports, self._reruns = [], self._reruns + 1
        else:
            self._reports.append(report)

    def _ending(self, item: pytest.Item) -> tuple[str, str]:
        """After a failed subtest, the case's own report may still say that it passed."""
        failures = sorted((each for each in self._reports if each.failed), key=lambda each: each.when != "call")
        if failures:
            return "failed" if failures[0].when == "call" else "error", self._cause(item, failures[0])
        own = [each for each in self._reports if each.when == "call" or (each.when == "setup" and each.skipped)]
        if not own:
            return "unfinished", ""
        if own[-1].skipped and hasattr(own[-1], "wasxfail"):
            return "xfailed", f"expected to fail: {own[-1].wasxfail or 'xfail'}"
        if own[-1].skipped:
            return "skipped", _skip_reason(own[-1])[:_LONGEST_REASON]
        return ("flaky", f"passed on try {self._reruns + 1}") if self._reruns else ("passed", "")

    def _cause(self, item: pytest.Item, report: Any) -> str:
        crash = getattr(report.longrepr, "reprcrash", None)
        place = f"{_from_start(self._config, str(crash.path))}:{crash.lineno}" if crash else ""
        if not place or place.startswith(("..", "<")) or "site-packages" in place:  # A library's line would say little.
            place = self._place(item)
        said = crash.message if crash else getattr(report.longrepr, "errorstring", report.longreprtext)
        phase = "" if report.when == "call" else f"in {report.when}: "
        return f"{place}: {phase}{said.strip()}".splitlines()[0][: _LONGEST_REASON // 2]

    def _start_watchdog(self) -> None:
        """pytest-timeout's signal cannot interrupt a call of the GPU driver."""
        if self._timeout:
            faulthandler.dump_traceback_later(self._timeout + _TIMEOUT_GRACE, exit=True, file=_STDERR)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, settings: Any) -> None:
        self._timeout = settings.timeout if _TASK["is_followed"] else 0.0
        self._start_watchdog()

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_cancel_timer(self) -> None:
        if self._timeout:
            faulthandler.cancel_dump_traceback_later()


class _CoverageTotal:
    """It runs no case. pytest-cov then combines the other processes' data, reports it, and applies its threshold."""

    def pytest_collection(self, session: pytest.Session) -> bool:
        session.testscollected = 1
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        _say("start", "coverage")
        plugin: Any = session.config.pluginmanager.get_plugin("_cov")
        plugin.cov_controller.cov.config.disable_warnings += ["module-not-imported", "no-data-collected"]
        for path in _COVERAGE_DATA.glob("data*"):
            shutil.copy(path, f"{plugin.cov_controller.cov.config.data_file}.hitrun-{path.name}")
        return True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, Any, None]:
        yield
        plugin: Any = session.config.pluginmanager.get_plugin("_cov")
        total, least = plugin.cov_total or 0, plugin.options.cov_fail_under
        said = f"its coverage threshold: the total of {total:.2f}% is below {least}%"
        _say("end", "coverage", *(("failed", said) if session.testsfailed else ("passed", "")))


class _Quiet:
    """hitrun reports the cases. What is left of pytest's report is the warnings, and other plugins' sections."""

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        reporter: Any = session.config.pluginmanager.get_plugin("terminalreporter")
        if reporter:
            reporter.showfspath = False
            reporter.reportchars = "w" if reporter.hasopt("w") else ""
            reporter.summary_stats = reporter.summary_errors = reporter.summary_failures = lambda: None
            reporter.write_ensure_prefix = lambda *_, **__: None  # Under -v it would start each case with its id.

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_report_teststatus(self) -> Generator[None, Any, None]:
        outcome = yield
        outcome.force_result((outcome.get_result()[0], "", ""))


def _take_over(options: Any) -> None:
    for name, value in _TAKEN_OVER.items():
        if hasattr(options, name):
            setattr(options, name, value)


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _worker_number() -> int:
    """The lowest that no living process of the run has, since projects choose ports and devices by it."""
    number = 0
    while True:
        descriptor = os.open(_HOME / f"gw{number}", os.O_RDWR | os.O_CREAT)
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return number
        os.close(descriptor)
        number += 1


@pytest.fixture(scope="session")
def worker_id() -> str:
    """As under pytest-xdist: gw0, gw1 and so on, or `master` if only one process runs at a time."""
    return f"gw{_worker_number()}" if _TASK["is_parallel"] else "master"


@pytest.fixture(scope="session")
def testrun_uid() -> str:
    """As under pytest-xdist: the same in all processes of a run."""
    return str(_TASK["run"])


def _share_folders(options: Any) -> None:
    """pytest empties `--basetemp` and may clear its cache, which only the run's first process may do."""
    given = options.basetemp and os.path.abspath(os.path.join(options.basetemp, f"hitrun{_TASK['shard']}"))
    with open(_HOME / f"seen{_key(given or '')}", "ab") as seen:
        fcntl.flock(seen, fcntl.LOCK_EX)
        if os.fstat(seen.fileno()).st_size:
            options.cacheclear = False
        elif given:
            shutil.rmtree(given, ignore_errors=True)
        seen.write(b".")
    if root := given or _TASK["temporary"]:
        shared = os.path.join(root, _TASK["suite"][:8])
        os.makedirs(shared, exist_ok=True)
        options.basetemp = tempfile.mkdtemp(prefix="popen-", dir=shared)


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    if not any(name.startswith("xdist") for name, plugin in pluginmanager.list_name_plugin() if plugin):
        group = parser.getgroup("hitrun")
        group._addoption("-n", "--numprocesses", help="run at most this many processes")
        group.addoption("--dist", default="no", choices=_DISTS, help="which cases stay in one process")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "xdist_group: under --dist loadgroup, cases of one group share a process")


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, Any, None]:
    """pytest starts to capture here, and pytest-cov to measure."""
    options = early_config.known_args_namespace
    if _TASK["role"] == "settings":
        _write("settings", vars(options))
        os._exit(0)
    _SETTINGS.update(vars(options))
    _take_over(options)
    if _TASK["role"] == "cases" and getattr(options, "cov_source", None):
        os.environ["COVERAGE_FILE"] = str(_COVERAGE_DATA / f"data{os.urandom(8).hex()}")
        options.cov_report, options.cov_fail_under = {"": None}, 0
    yield


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, Any, None]:
    """The options of `conftest.py` are known only now, so only now is it known which words are paths."""
    _SETTINGS["file_or_dir"] = config.option.file_or_dir
    _take_over(config.option)
    if hasattr(config.option, "max_warnings"):
        limits = config.option.max_warnings, config.getini("max_warnings")  # Unset, the second is "" in pytest 9.1.
        _SETTINGS["max_warnings"] = any(limit not in (None, "") for limit in limits)
    if getattr(config.option, "randomly_seed", None) == "default":  # As under xdist, all processes have one seed.
        config.option.randomly_seed = _SETTINGS["randomly_seed"] = int(_TASK["run"][:8], 16)
    _share_folders(config.option)
    config.pluginmanager.register(_Worker(config) if _TASK["role"] == "cases" else _CoverageTotal())
    if _TASK["is_followed"]:
        config.pluginmanager.register(_Quiet())
    yield
    _say("finished")


def _set_up_process() -> None:
    # A pytest that a test starts is not hitrun's.
    for name, separator, own in (
        ("PYTEST_PLUGINS", ",", __name__),
        ("PYTHONPATH", os.pathsep, os.path.dirname(__file__)),
    ):
        others = [each for each in os.environ.pop(name, "").split(separator) if each != own]
        os.environ.update({name: separator.join(others)} if others else {})
    if _TASK["is_followed"]:
        if (_FOLDER / "taken").exists():
            _say("twice")
            sys.exit(1)
        (_FOLDER / "taken").touch()
        sys.stdout = _line_by_line(1)


_set_up_process()
