"""Running the hitrun command as a user does, and reading what it leaves."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

import fork_server
import tiers
from compiling import cached_compiler_folder

ROOT = Path(__file__).resolve().parents[2]
SPECS = ROOT / "specs"
DATA = ROOT / "tests" / "data"
COMMAND = [sys.executable, "-m", "hitrun"]
HAS_NVIDIA = os.path.exists("/dev/nvidiactl")
HAS_GPU = HAS_NVIDIA or os.path.exists("/dev/kfd")
TIMEOUT = 600
# Prints the ordinals of the devices that hitrun gave the test, on the simulated AMD machine.
SHOW_DEVICES = "echo devices=${ROCR_VISIBLE_DEVICES-all}"

needs_no_gpu = pytest.mark.skipif(HAS_GPU, reason="needs a machine with no GPU")


def need(what, present=None):
    """Puts the test in the tier `tools`. A missing tool is a skip on a user's machine, and a failure in CI."""
    tiers.note_tool(what)
    if not (shutil.which(what) if present is None else present):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return answer


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def read_pids(path):
    return list(map(int, wait_until(lambda: path.exists() and path.read_text().split())))


def under(script):
    """Options that start hitrun from a shell script, which gets the command as its arguments."""
    return {"prefix": ["sh", "-c", script, "sh"]}


def limited(option, value):
    return under(f'ulimit {option} {value}; exec "$@"')


def as_installed():
    """Unlike `python -m`, the installed command does not import from the current folder."""
    return under('shift 3; exec hitrun "$@"')


def under_python(*words):
    """Another Python, with its flags, takes the place of this one."""
    return under(f'shift; exec {shlex.join(words)} "$@"') | {"env": {"PYTHONPATH": str(ROOT / "runner")}}


def shell(name, script, **keys):
    """A test that runs a shell script."""
    return {"name": name, "run": ["sh", "-c", script], **keys}


class Result:
    def __init__(self, code, stdout, stderr, out):
        self.code, self.stdout, self.stderr, self.out = code, stdout, stderr, out
        self.text = stdout + stderr
        results = out / "results.json"
        self.report = json.loads(results.read_text()) if results.is_file() else None

    def __repr__(self):
        return f"<exit {self.code}\n{self.text[-3000:]}>"

    @property
    def cases(self):
        return {case["name"]: case for case in self.report["cases"]}

    @property
    def statuses(self):
        return {name: case["status"] for name, case in self.cases.items()}

    @property
    def junit(self):
        return ElementTree.parse(self.out / "junit.xml").getroot()


def _checked(result):
    assert "Traceback" not in result.stderr, result.stderr
    return result


class Project:
    """A folder to work in, with `specs/` in it."""

    def __init__(self, path, shared_builds):
        self.path = path
        self.shared_builds = shared_builds
        self.started = []
        hidden = ("CI", "JENKINS_URL", "GITHUB_", "NO_COLOR", "ROCR_", "HIP_", "CUDA_VISIBLE", "SLURM_", "CTEST_")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
        self.env["HITRUN_LEASE_DIR"] = str(path / "leases")
        self.env["PATH"] = f"{cached_compiler_folder(shared_builds)}:{Path(sys.executable).parent}:{os.environ['PATH']}"

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return path

    def spec(self, *tests, name="a", **keys):
        document = json.dumps({**keys, "tests": tests}, indent=1, ensure_ascii=False)
        return self.write(f"specs/{name}.yaml", document)

    def _environment(self, changes):
        return {name: str(value) for name, value in (self.env | (changes or {})).items() if value is not None}

    def _out(self, words):
        default = "hitrun-diagnose" if words[:1] == ["diagnose"] else "hitrun-out"
        return self.path / (words[words.index("--out") + 1] if "--out" in words else default)

    def start(self, *words, env=None, prefix=(), **popen):
        words = list(map(str, words))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | popen
        process = subprocess.Popen(
            [*prefix, *COMMAND, *words], cwd=self.path, env=self._environment(env), text=True, errors="replace", **pipes
        )
        process.out = self._out(words)
        self.started.append(process)
        return process

    def finish(self, process):
        stdout, stderr = process.communicate(timeout=TIMEOUT)
        return _checked(Result(process.returncode, stdout or "", stderr or "", process.out))

    def hitrun(self, *words, env=None, **how):
        """A plain command is forked from a server. Use `start` to test what Python or hitrun does as it loads."""
        words = list(map(str, words))
        if not how and (ended := fork_server.run(words, self.path, self._environment(env), TIMEOUT)):
            return _checked(Result(*ended, self._out(words)))
        return self.finish(self.start(*words, env=env, **how))

    def on_simulator(self, sim="mi300x:4"):
        """Options for a simulated machine, with a build folder in which the simulator is built already."""
        return ["--sim", sim, "--build-dir", self.shared_builds / ("nvidia" if "h200" in str(sim) else "amd")]

    def start_run(self, *words, sim="mi300x:4", path="specs", **how):
        return self.start(path, *self.on_simulator(sim), *words, **how)

    def run(self, *words, sim="mi300x:4", path="specs", **how):
        return self.hitrun(path, *self.on_simulator(sim), *words, **how)

    def tool(self, *command, env=None, **how):
        return subprocess.run(
            list(map(str, command)), cwd=self.path, env=self.env | (env or {}), capture_output=True, text=True, **how
        )

    def without_tools(self, *kept):
        """A PATH with only these programs."""
        folder = self.path / "bare-bin"
        folder.mkdir()
        for name in kept:
            (folder / name).symlink_to(shutil.which(name))
        return {"PATH": str(folder), "CXX": None, "CC": None}
