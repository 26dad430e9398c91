"""What the command line asked for, in groups, so that each part is given only its own."""

from __future__ import annotations

import os

from msgspec import Struct

DEFAULT_OUT = "hitrun-out"


def cpu_count() -> int:
    return len(os.sched_getaffinity(0))


class MachineOptions(Struct, frozen=True):
    platform: str = "auto"
    sim: str = ""
    arch: tuple[str, ...] = ()
    min_devices: int = 0
    inherit_env: tuple[str, ...] = ()
    timeout: float | None = None  # It bounds the probe too.


class BuildOptions(Struct, frozen=True):
    out: str = DEFAULT_OUT
    build_dir: str = ""
    no_build: bool = False
    jobs: int = 0

    def folder(self, platform_label: str) -> str:
        return os.path.abspath(self.build_dir or os.path.join(self.out, "build", platform_label))


class SelectionOptions(Struct, frozen=True):
    paths: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    skip_tags: tuple[str, ...] = ()
    last_failed: bool = False
    shard: tuple[int, int] | None = None
    timings: str = ""
    ctest: str = ""
    gpus_per_test: int | None = None
    quick: bool = False  # Only the tests that start no program and wait for nothing.
    nodes: tuple[str, ...] = ()  # Those of `--slurm-nodes`, or in one of its jobs that job's.


class CaseOptions(Struct, frozen=True):
    """For every case, whatever its spec says."""

    timeout: float | None = None
    retries: int | None = None
    repeat: int = 1
    burn: float | None = None
    slots_per_gpu: int = 1


class ExecutionOptions(Struct, frozen=True):
    jobs: int = 0
    slots_per_gpu: int = 1
    fail_fast: bool = False
    fail_on_skip: bool = False
    wrap: tuple[str, ...] = ()
    verbose: bool = False
    ctest_config: str = ""
    sanitize: str = ""
    batch: bool = False
    pin_devices: tuple[str, ...] = ()
    cross_check: bool = True
    holder: str = ""  # The socket of the process that holds the fixtures of CTest's run.


class OutputOptions(Struct, frozen=True):
    out: str = DEFAULT_OUT
    junit: str = ""
    history: str = ""
    fail_on_flaky: bool = False
    quiet: bool = False
    part: bool = False  # One of many runs that CTest or Slurm starts, and whose results are merged.


class SlurmOptions(Struct, frozen=True):
    slurm: int = 0
    slurm_nodes: str = ""
    sbatch: tuple[str, ...] = ()
    node_wait: float | None = None

    @property
    def is_used(self) -> bool:
        return bool(self.slurm or self.slurm_nodes)


class Options(Struct, frozen=True):
    machine: MachineOptions
    build: BuildOptions
    selection: SelectionOptions
    cases: CaseOptions
    execution: ExecutionOptions
    output: OutputOptions
    slurm: SlurmOptions
