"""What the command line asked for."""

from __future__ import annotations

import os
import re
import shlex
import sys

from msgspec import Struct

DEFAULT_OUT = "hitrun-out"


class Options(Struct):
    paths: list[str] = []
    platform: str = "auto"
    sim: str = ""
    arch: list[str] = []
    min_devices: int = 1
    patterns: list[re.Pattern[str]] = []
    only: list[str] = []
    tags: list[str] = []
    skip_tags: list[str] = []
    last_failed: bool = False
    shard: tuple[int, int] | None = None
    timings: str = ""
    seconds: dict[str, float] = {}  # By test, read from `timings` before the old reports go.
    jobs: int = 0
    slots_per_gpu: int = 1
    timeout: float | None = None
    retries: int | None = None
    repeat: int = 1
    fail_fast: bool = False
    fail_on_skip: bool = False
    wrap: list[str] = []
    no_build: bool = False
    out: str = DEFAULT_OUT
    build_dir: str = ""
    junit: str = ""
    verbose: bool = False
    slurm: int = 0
    slurm_nodes: str = ""
    sbatch: list[str] = []
    part: bool = False  # One of many runs that CTest or Slurm starts, and whose results are merged.

    @property
    def cpus(self) -> int:
        return len(os.sched_getaffinity(0))

    def build_folder(self, flavour: str) -> str:
        return os.path.abspath(self.build_dir or os.path.join(self.out, "build", flavour))

    def conditions(self) -> list[str]:
        """The options that decide how a case runs, as words of a command."""
        valued = {
            "--platform": self.platform != "auto" and self.platform,
            "--sim": self.sim,
            "--arch": ",".join(self.arch),
            "--timeout": self.timeout and f"{self.timeout:f}".rstrip("0").rstrip("."),
            "--wrap": shlex.join(self.wrap),
            "--build-dir": self.build_dir,
        }
        return [word for flag, value in valued.items() if value for word in (flag, str(value))]

    def command_for_part(self, command: str, *words: str) -> list[str]:
        """The command by which CTest or Slurm starts one part of this run."""
        valued = {
            "-j": self.jobs,
            "--slots-per-gpu": self.slots_per_gpu,
            "--repeat": self.repeat,
            "--min-devices": self.min_devices,
        }
        switches = {"--fail-fast": self.fail_fast, "--fail-on-skip": self.fail_on_skip, "--verbose": self.verbose}
        how = [
            *(word for flag, value in valued.items() if value > (flag != "-j") for word in (flag, str(value))),
            *(flag for flag, is_set in switches.items() if is_set),
            *([] if self.retries is None else ["--retries", str(self.retries)]),
        ]
        selecting = (
            ("-k", [each.pattern for each in self.patterns]),
            ("--tag", self.tags),
            ("--skip-tag", self.skip_tags),
        )
        what = [word for flag, values in selecting for value in values for word in (flag, value)]
        return [sys.executable, "-m", "hitrun", command, "--part", *self.conditions(), *how, *what, *words]
