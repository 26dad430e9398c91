"""What the command line asked for, in groups, so that each part is given only its own.

An option is declared once, on its field. The parser and the help (`cli.parsers`) come from that, and so do the command
lines of Slurm's jobs, of CTest's tests and of a rerun (`integrations.command_lines`).
"""

import enum
import os
from typing import Annotated, Any, get_type_hints

from msgspec import Struct, structs

from hitrun.platforms.catalogue import PLATFORMS
from hitrun.words import joined

DEFAULT_OUT = "hitrun-out"
DIAGNOSE_OUT = "hitrun-diagnose"  # A diagnosis follows a red run, whose reports and logs must stay.
AUTO_SLOTS = -1
PRESET_IN_VARIANT = "preset "
SANITIZERS = ("memcheck", "racecheck", "initcheck", "synccheck")

# Which commands take an option. `ctest` serves hitrun_discover_tests.
_START_A_RUN = ("run", "diagnose")
_RUN = (*_START_A_RUN, "ctest")
_SELECT = (*_RUN, "list", "build")
_PROBE = (*_SELECT, "devices", "snapshot")
_REPORT = (*_RUN, "merge")


def cpu_count() -> int:
    return len(os.sched_getaffinity(0))


class Form(enum.Enum):
    """How a value is written."""

    ANY_TEXT = enum.auto()
    TEXT = enum.auto()  # Not empty.
    REGEX = enum.auto()
    COUNT = enum.auto()  # From 1.
    RETRIES = enum.auto()  # From 0.
    TIME = enum.auto()
    SHARD = enum.auto()
    GPUS = enum.auto()
    SLOTS = enum.auto()
    COMMAS = enum.auto()  # A list.
    WORDS = enum.auto()  # A list, as a shell splits it.
    OPTION = enum.auto()  # Another program's option of the same name, kept whole as `--name=value`.


class NotFor(enum.Flag):
    """The command lines that do not get an option. By default all of them do."""

    NOTHING = 0
    RERUN = enum.auto()  # The line that repeats one failed case.
    PARTS = enum.auto()  # Slurm's jobs and CTest's tests.
    EITHER = RERUN | PARTS


class Option(Struct, frozen=True):
    """An option whose field is a bool is a switch, which turns the default round."""

    usage: str  # Its flags and then its value's name, such as "-j --jobs N". With no flag it is positional.
    help: str  # Empty for an option that only hitrun itself gives.
    form: Form = Form.TEXT
    commands: tuple[str, ...] = _RUN
    not_for: NotFor = NotFor.NOTHING
    section: str = ""  # Its heading in the help, if that is not its group's.
    choices: tuple[str, ...] = ()
    repeats: bool = False  # Each use adds to the field's tuple.
    takes_several: bool = False  # One use takes all the words that follow.
    takes_dashes: bool = False  # Its value may start with a dash.
    required: bool = False

    @property
    def flags(self) -> list[str]:
        return [word for word in self.usage.split() if word.startswith("-")]

    @property
    def value_name(self) -> str:
        return self.usage.split()[-1]


class MachineOptions(Struct, frozen=True):
    platform: Annotated[
        str,
        Option(
            "--platform NAME",
            "auto chooses the vendor whose driver is installed",
            commands=_PROBE,
            choices=("auto", *PLATFORMS),
        ),
    ] = "auto"
    sim: Annotated[
        str, Option("--sim MODEL[:COUNT]|FILE", "simulate mi300x, mi210, h200 or a machine file", commands=_PROBE)
    ] = ""
    arch: Annotated[
        tuple[str, ...],
        Option(
            "--arch ARCH",
            "build for this, such as gfx90a or sm_90, not for the devices",
            Form.COMMAS,
            _SELECT,
            repeats=True,
        ),
    ] = ()
    min_devices: Annotated[
        int, Option("--min-devices N", "exit 3 with fewer devices", Form.COUNT, _SELECT, NotFor.RERUN)
    ] = 0
    inherit_env: Annotated[
        tuple[str, ...], Option("--inherit-env NAME", "pass on this variable, glob or all", section="how", repeats=True)
    ] = ()
    timeout: float | None = None  # That of `CaseOptions`. It bounds the probe too.
    pytest: tuple[str, ...] = ()  # That of `SelectionOptions`.


class BuildOptions(Struct, frozen=True):
    out: str = DEFAULT_OUT  # That of `OutputOptions`.
    build_dir: Annotated[
        str,
        Option(
            "--build-dir DIR",
            "default: OUT/build/PLATFORM, but `devices` and `snapshot` build in a temporary folder",
            Form.ANY_TEXT,
            _PROBE,
        ),
    ] = ""
    no_build: Annotated[
        bool,
        Option(
            "--no-build",
            "use what `hitrun build` left, with no compiler",
            commands=(*_RUN, "list", "devices", "snapshot"),
        ),
    ] = False
    jobs: int = 0  # That of `ExecutionOptions`.

    def folder(self, platform_label: str) -> str:
        return os.path.abspath(self.build_dir or os.path.join(self.out, "build", platform_label))


def _filter(usage: str, help: str, form: Form = Form.ANY_TEXT, commands: tuple[str, ...] = _SELECT) -> Option:
    return Option(usage, f"{help}; may be repeated", form, commands, NotFor.RERUN, repeats=True, takes_dashes=True)


class SelectionOptions(Struct, frozen=True):
    paths: Annotated[
        tuple[str, ...],
        Option(
            "PATH",
            "specs, and folders to search for them",
            Form.TEXT,
            (*_SELECT, "check"),
            NotFor.RERUN,
            takes_several=True,
        ),
    ] = ()
    patterns: Annotated[
        tuple[str, ...], _filter("-k REGEX", "cases in whose id this is found", Form.REGEX, (*_SELECT, "history"))
    ] = ()
    only: Annotated[tuple[str, ...], _filter("--only ID", "the test or case with this id")] = ()
    tags: Annotated[tuple[str, ...], _filter("--tag TAG", "tests and cases with this tag")] = ()
    skip_tags: Annotated[tuple[str, ...], _filter("--skip-tag TAG", "leave out those with this tag")] = ()
    last_failed: Annotated[
        bool,
        Option(
            "--last-failed",
            "repeat the failures that the output folder remembers, or with none run every test; not for `diagnose`",
            commands=_SELECT,
            not_for=NotFor.RERUN,
        ),
    ] = False
    # For a test of CTest's run under `--last-failed`: the output folder that knows on which GPUs its cases failed.
    failed_in: Annotated[str, Option("--failed-in DIR", "", not_for=NotFor.EITHER)] = ""
    shard: Annotated[
        tuple[int, int] | None, Option("--shard I/N", "the Ith of N shards, from 1", Form.SHARD, _SELECT, NotFor.EITHER)
    ] = None
    timings: Annotated[
        str,
        Option(
            "--timings FILE", "an earlier results.json, for times and memory", Form.ANY_TEXT, _SELECT, NotFor.EITHER
        ),
    ] = ""
    ctest: Annotated[
        str,
        Option("--ctest DIR", "take the tests of this CTest folder, with no spec", commands=(*_START_A_RUN, "list")),
    ] = ""
    # The options by which `hitrun ctest` lets CTest choose among the folder's tests.
    ctest_filter: Annotated[tuple[str, ...], Option("--ctest-filter 'OPTIONS'", "", Form.WORDS)] = ()
    # `hitrun pytest` sets these two: the whole command, and those of its words that choose the cases.
    pytest: Annotated[
        tuple[str, ...],
        Option(
            "--pytest 'COMMAND'",
            "as a `rerun` line has it; you write `hitrun pytest`",
            Form.WORDS,
            (*_START_A_RUN, "list"),
        ),
    ] = ()
    pytest_choice: Annotated[
        tuple[str, ...], Option("--pytest-choice 'WORDS'", "", Form.WORDS, not_for=NotFor.RERUN)
    ] = ()
    gpus_per_test: Annotated[
        int | None,
        Option(
            "--gpus-per-test N|all",
            "what each test of CTest or pytest holds and sees; default: all",
            Form.GPUS,
            (*_START_A_RUN, "list"),
        ),
    ] = None
    # Only the tests that start no program and wait for nothing.
    quick: Annotated[
        bool,
        Option(
            "--quick",
            "only read the devices' state, and wait for no lease",
            commands=("diagnose",),
            not_for=NotFor.RERUN,
        ),
    ] = False
    # Those of `--slurm-nodes`, or in one of its jobs that job's.
    nodes: Annotated[tuple[str, ...], Option("--job-node NAME", "", not_for=NotFor.EITHER, repeats=True)] = ()


class CaseOptions(Struct, frozen=True):
    """For every case, whatever its spec says."""

    timeout: Annotated[
        float | None, Option("--timeout TIME", "for every case, such as 90 or 5m, whatever its spec says", Form.TIME)
    ] = None
    retries: Annotated[
        int | None, Option("--retries N", "further tries after a failure, whatever its spec says", Form.RETRIES)
    ] = None
    repeat: Annotated[int, Option("--repeat N", "run every case N times", Form.COUNT)] = 1
    burn: Annotated[
        float | None, Option("--burn TIME", "how long tests with the tag `burn` load a device", Form.TIME)
    ] = None


class ExecutionOptions(Struct, frozen=True):
    jobs: Annotated[
        int,
        Option(
            "-j --jobs N",
            "at most N at once; default: the CPUs, or the device slots if more",
            Form.COUNT,
            _SELECT,
            NotFor.RERUN,
        ),
    ] = 0
    fast: Annotated[bool, Option("--fast", "the same as --batch --slots-per-gpu auto", not_for=NotFor.RERUN)] = False
    slots_per_gpu: Annotated[
        int, Option("--slots-per-gpu N|auto", "how many processes may share a GPU; default: 1", Form.SLOTS)
    ] = 0
    fail_fast: Annotated[bool, Option("--fail-fast", "end the run at the first failure", not_for=NotFor.RERUN)] = False
    # `fail_fast` ends the run after this many failures. pytest's `--maxfail` sets it.
    most_failures: Annotated[int, Option("--most-failures N", "", Form.COUNT, not_for=NotFor.RERUN)] = 1
    until_fail: Annotated[bool, Option("--until-fail", "with --repeat, stop a case at its first failure")] = False
    stream: Annotated[bool, Option("--stream", "show output as it comes", not_for=NotFor.RERUN)] = False
    fail_on_skip: Annotated[bool, Option("--fail-on-skip", "count a skip as a failure")] = False
    wrap: Annotated[
        tuple[str, ...],
        Option(
            "--wrap 'COMMAND'", "start every program through this, such as a profiler", Form.WORDS, takes_dashes=True
        ),
    ] = ()
    debugger: Annotated[
        tuple[str, ...],
        Option(
            "--debugger 'COMMAND'",
            "run the one selected case under this, such as 'gdb --args', on your terminal",
            Form.WORDS,
            ("run",),
            NotFor.EITHER,
        ),
    ] = ()
    verbose: Annotated[
        bool,
        Option(
            "-v --verbose",
            "show each exact command and environment",
            commands=_SELECT,
            not_for=NotFor.RERUN,
            section="output",
        ),
    ] = False
    ctest_config: Annotated[
        str,
        Option(
            "--ctest-config NAME",
            "the configuration of a CTest folder, such as Release",
            commands=(*_RUN, "list"),
            section="what",
        ),
    ] = ""
    # `hitrun ctest` sets these six, for the folder that it runs.
    ctest_filter: tuple[str, ...] = ()  # That of `SelectionOptions`.
    ctest_preset: Annotated[str, Option("--ctest-preset NAME", "")] = ""  # The tests get its variables.
    ctest_timeout: Annotated[float | None, Option("--ctest-timeout TIME", "", Form.TIME)] = None  # Without `TIMEOUT`.
    ctest_resources: Annotated[str, Option("--ctest-resources FILE", "")] = ""
    ctest_may_be_empty: Annotated[bool, Option("--ctest-may-be-empty", "", not_for=NotFor.RERUN)] = False
    in_turn: Annotated[bool, Option("--in-turn", "", not_for=NotFor.RERUN)] = False  # Only a program's batches overlap.
    sanitize: Annotated[
        str, Option("--sanitize TOOL", "run programs under NVIDIA's compute-sanitizer", choices=SANITIZERS)
    ] = ""
    batch: Annotated[
        bool,
        Option("--batch", "let a program's cases share a process, and so a GPU context", not_for=NotFor.RERUN),
    ] = False
    pin_devices: Annotated[
        tuple[str, ...],
        Option(
            "--pin-devices LIST",
            "tests that may take any device take these: PCI addresses, UUIDs or ordinals",
            Form.COMMAS,
            repeats=True,
        ),
    ] = ()
    cross_check: Annotated[
        bool, Option("--no-cross-check", "never test or retire a GPU on which many tests fail", not_for=NotFor.RERUN)
    ] = True
    # Copies of the fields of these names in `SelectionOptions` and `OutputOptions`.
    pytest: tuple[str, ...] = ()
    shard: tuple[int, int] | None = None
    part: bool = False
    # The socket of the process that holds the fixtures of CTest's run.
    holder: Annotated[str, Option("--holder SOCKET", "", not_for=NotFor.EITHER)] = ""

    @property
    def variant(self) -> str:
        """Runs are comparable only if this is the same."""
        preset = self.ctest_preset and PRESET_IN_VARIANT + self.ctest_preset
        return joined([self.ctest_config, preset, self.sanitize])

    @property
    def wants_batches(self) -> bool:
        return self.batch or self.fast

    @property
    def slots(self) -> int:
        """A number, or AUTO_SLOTS."""
        return self.slots_per_gpu or (AUTO_SLOTS if self.fast else 1)


class OutputOptions(Struct, frozen=True):
    out: Annotated[str, Option("--out DIR", "the output folder", Form.TEXT, (*_SELECT, "merge"), NotFor.EITHER)] = (
        DEFAULT_OUT
    )
    junit: Annotated[str, Option("--junit FILE", "default: OUT/junit.xml", Form.ANY_TEXT, _REPORT, NotFor.EITHER)] = ""
    history: Annotated[
        str, Option("--history FILE", "compare with the runs in this file, and add this one", commands=_REPORT)
    ] = ""
    fail_on_flaky: Annotated[
        bool, Option("--fail-on-flaky", "fail if a case passed only when rerun", commands=_REPORT, not_for=NotFor.RERUN)
    ] = False
    quiet: Annotated[
        bool, Option("-q --quiet", "print only the closing summary, in short", commands=_REPORT, not_for=NotFor.RERUN)
    ] = False
    # One of many runs that CTest or Slurm starts, and whose results are merged.
    part: Annotated[bool, Option("--part", "", not_for=NotFor.RERUN)] = False


def _slurm(usage: str, help: str, form: Form, *, repeats: bool = False) -> Option:
    return Option(usage, help, form, _START_A_RUN, NotFor.EITHER, repeats=repeats, takes_dashes=form is Form.WORDS)


class SlurmOptions(Struct, frozen=True):
    slurm: Annotated[int, _slurm("--slurm N", "build here, and run N shards as a job array", Form.COUNT)] = 0
    slurm_nodes: Annotated[
        str, _slurm("--slurm-nodes LIST", "run the whole suite on each of these nodes", Form.TEXT)
    ] = ""
    sbatch: Annotated[
        tuple[str, ...],
        _slurm("--sbatch 'OPTIONS'", "options of sbatch, for each job", Form.WORDS, repeats=True),
        _slurm("--partition PARTITION", "sbatch's --partition", Form.OPTION, repeats=True),
        _slurm("--gpus GPUS", "sbatch's --gpus", Form.OPTION, repeats=True),
        _slurm("--time TIME", "sbatch's --time", Form.OPTION, repeats=True),
    ] = ()
    node_wait: Annotated[
        float | None,
        _slurm(
            "--node-wait TIME",
            "give up on a node that is still busy after this; default: never, or for diagnose 10m",
            Form.TIME,
        ),
    ] = None

    @property
    def is_used(self) -> bool:
        return bool(self.slurm or self.slurm_nodes)


class Options(Struct, frozen=True):
    """Each group has its heading in the help. A field with no `Option` gets the value of its namesake that has one."""

    machine: Annotated[MachineOptions, "where"]
    build: Annotated[BuildOptions, "where"]
    selection: Annotated[SelectionOptions, "what"]
    cases: Annotated[CaseOptions, "how"]
    execution: Annotated[ExecutionOptions, "how"]
    output: Annotated[OutputOptions, "output"]
    slurm: Annotated[SlurmOptions, "Slurm"]


class Declared(Struct, frozen=True):
    """A field that has an option."""

    name: str
    default: Any
    spellings: tuple[Option, ...]  # hitrun itself writes the first.
    group: str = ""  # Its field of `Options`.
    section: str = ""


def declared_in(kind: type[Struct], group: str = "", section: str = "") -> list[Declared]:
    hints = get_type_hints(kind, include_extras=True)
    defaults = structs.asdict(kind())
    return [
        Declared(name, default, hints[name].__metadata__, group, section)
        for name, default in defaults.items()
        if hasattr(hints[name], "__metadata__")
    ]


_GROUPS = get_type_hints(Options, include_extras=True)
DECLARED = [each for name, hint in _GROUPS.items() for each in declared_in(hint.__origin__, name, *hint.__metadata__)]


def values_of(options: Options) -> dict[str, Any]:
    """By the field's name."""
    return {each.name: getattr(getattr(options, each.group), each.name) for each in DECLARED}


def options_from(values: dict[str, Any]) -> Options:
    """The reverse of `values_of`. What is not among the values has its default."""
    groups = []
    for hint in _GROUPS.values():
        kind = hint.__origin__
        groups.append(kind(**{name: values[name] for name in kind.__struct_fields__ if name in values}))
    return Options(*groups)
