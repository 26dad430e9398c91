"""Each command's options and help."""

from __future__ import annotations

import argparse
from functools import partial
from typing import NoReturn

from hitrun.cli import values
from hitrun.errors import UsageError
from hitrun.model.options import DEFAULT_OUT
from hitrun.platforms import BY_NAME

COMMANDS = {
    "run": (
        "build and run specs (the default command)",
        "hitrun specs/\nhitrun specs/ --sim mi300x:8 -k peer\nhitrun specs/ --last-failed --verbose\n"
        "hitrun --ctest build --gpus-per-test 1",
    ),
    "list": ("list tests; needs no GPU and no compiler", "hitrun list specs/ --platform nvidia --json"),
    "check": ("validate specs for both platforms, and run nothing", "hitrun check specs/"),
    "build": ("build only", "hitrun build specs/ --platform amd --arch gfx90a"),
    "init": ("write a first suite", "hitrun init specs && hitrun specs"),
    "migrate": (
        "write specs for HIT's directives",
        "hitrun migrate tests/src --to specs/src\n"
        "hitrun migrate tests/unit --to specs/unit --label unit_tests -I tests/src",
    ),
    "devices": (
        "show devices, masks and the peer-to-peer matrix",
        "hitrun devices --attributes\nhitrun devices --capture node.yaml",
    ),
    "diagnose": (
        "check the devices, and say which are bad; PATHs add specs to the shipped ones",
        "hitrun diagnose\nhitrun diagnose --quick node.yaml\n"
        "hitrun diagnose --burn 10m --arch gfx942 --slurm-nodes 'gpu[01-16]' --gpus 8",
    ),
    "snapshot": ("print a spec that pins this machine's devices", "hitrun snapshot > node.yaml && hitrun node.yaml"),
    "merge": (
        "make one report from shards, or from a killed run",
        "hitrun merge shard-1 shard-2 --out all\nhitrun merge hitrun-out",
    ),
    "history": (
        "show flaky, failing and slower tests, drifting metrics, and failures by device",
        "hitrun history nightly.db -k peer\nhitrun history nightly.db --add old/*/results.json\n"
        "hitrun history nightly.db --keep 365",
    ),
    "schema": ("print the JSON Schema of a spec", "hitrun schema > spec.schema.json"),
}
OVERVIEW = "\n".join(
    [
        "usage: hitrun [COMMAND] PATH... [OPTION...]\n",
        "Builds and runs the HIP and CUDA tests that YAML specs describe.\n",
        *(f"  {name:<13}{summary}" for name, (summary, _) in COMMANDS.items()),
        "\n  --version       print the version",
        "  --specs-dir     print the folder of the shipped conformance specs",
        "  --diagnose-dir  print the folder of the specs that `diagnose` runs",
        "  --cmake-dir     print the folder to set Hitrun_DIR to",
        "\n`hitrun COMMAND --help` has each command's options. Those of `run` follow.\n",
    ]
)
SANITIZERS = ("memcheck", "racecheck", "initcheck", "synccheck")
_EXIT_CODES = """exit codes:
  0 passed   1 a case failed   2 bad usage or spec, or nothing selected
  3 the machine cannot serve   77 all skipped   128+N stopped by signal N"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\nSee `{self.prog} --help`.")


def _where(parser: argparse.ArgumentParser, *, arch: bool = True) -> None:
    add = parser.add_argument_group("where").add_argument
    add(
        "--platform",
        type=str.lower,
        choices=("auto", *BY_NAME),
        default="auto",
        help="default: the one whose driver is here",
    )
    add(
        "--sim", metavar="MODEL[:COUNT]|FILE", type=values.filled, help="simulate mi300x, mi210, h200 or a machine file"
    )
    if arch:
        add(
            "--arch",
            type=values.comma_list,
            action="extend",
            help="build for this, such as gfx90a or sm_90; default: the devices'",
        )
        add("--min-devices", metavar="N", type=values.count, help="exit 3 with fewer devices")


def _ctest(parser: argparse.ArgumentParser, *, takes_folder: bool) -> None:
    add = parser.add_argument_group("CTest folders").add_argument
    if takes_folder:
        add(
            "--ctest",
            metavar="DIR",
            type=values.filled,
            action="append",
            dest="ctest_folders",
            help="take the tests of this CTest folder, with no spec",
        )
        add("--gpus-per-test", metavar="N|all", type=values.gpus, help="what each of them holds and sees; default all")
    add("--ctest-config", metavar="NAME", type=values.filled, help="the configuration, such as Release")


def _what(parser: argparse.ArgumentParser, *, needs_path: bool, takes_last_failed: bool) -> None:
    parser.add_argument(
        "paths",
        metavar="PATH",
        nargs="+" if needs_path else "*",
        type=values.filled,
        help="specs, and folders to search for them",
    )
    add = parser.add_argument_group("what (each of the first four may be repeated)").add_argument
    add(
        "-k",
        dest="patterns",
        metavar="REGEX",
        type=values.pattern,
        action="append",
        help="cases in whose id this is found",
    )
    add("--only", metavar="ID", action="append", help="the test or case with this id")
    add("--tag", dest="tags", metavar="TAG", action="append", help="tests and cases with this tag")
    add("--skip-tag", dest="skip_tags", metavar="TAG", action="append", help="leave out those with this tag")
    last_failed = "the cases that failed in the output folder, and have not passed since"
    add("--last-failed", action="store_true", help=last_failed if takes_last_failed else argparse.SUPPRESS)
    add("--shard", metavar="I/N", type=values.shard, help="the Ith of N shards, from 1")
    add("--timings", metavar="FILE", help="an earlier results.json, to balance shards by time")


def _how(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how").add_argument
    add("--slots-per-gpu", metavar="N", type=values.count, help="tests that may share a device; default 1")
    add(
        "--timeout",
        metavar="TIME",
        type=values.duration,
        help="for every case, such as 90 or 5m, whatever its spec says",
    )
    add("--retries", metavar="N", type=values.tries, help="further tries after a failure, whatever its spec says")
    add("--repeat", metavar="N", type=values.count, help="run every case N times")
    add("--burn", metavar="TIME", type=values.duration, help="how long tests with the tag `burn` load a device")
    add(
        "--pin-devices",
        metavar="LIST",
        type=values.comma_list,
        action="extend",
        help="tests that may take any device take these: PCI addresses, UUIDs or ordinals",
    )
    add("--fail-fast", action="store_true", help="end the run at the first failure")
    add("--fail-on-skip", action="store_true", help="count a skip as a failure")
    add("--wrap", metavar="'COMMAND'", type=values.words, help="start every program through this, such as a profiler")
    add(
        "--sanitize",
        metavar="TOOL",
        type=str.lower,
        choices=SANITIZERS,
        help=f"run programs under NVIDIA's compute-sanitizer: {', '.join(SANITIZERS)}",
    )
    add("--batch", action="store_true", help="let GoogleTest and Catch2 cases share a process, and so a GPU context")
    add(
        "--no-cross-check",
        dest="cross_check",
        action="store_false",
        help="never test or retire a device on which failures gather",
    )
    add("--inherit-env", metavar="NAME", type=values.filled, action="append", help="pass on this variable, glob or all")
    add("--no-build", action="store_true", help="use what `hitrun build` left, with no compiler")
    add("--part", action="store_true", help=argparse.SUPPRESS)
    add("--job-node", dest="nodes", action="append", help=argparse.SUPPRESS)
    add("--holder", help=argparse.SUPPRESS)


def _slurm(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("Slurm").add_argument
    add("--slurm", metavar="N", type=values.count, help="build here, and run N shards as a job array")
    add("--slurm-nodes", metavar="LIST", type=values.filled, help="run the whole suite on each of these nodes")
    add(
        "--node-wait",
        metavar="TIME",
        type=values.duration,
        help="give up on a node that is still busy after this; default: never, or for diagnose 10m",
    )
    for name in ("partition", "gpus", "time"):
        add(
            f"--{name}",
            dest="sbatch",
            metavar=name.upper(),
            type=values.sbatch_option(name),
            action="extend",
            help=f"sbatch's --{name}, for each job",
        )
    add("--sbatch", metavar="'OPTIONS'", type=values.words, action="extend", help="any other options of sbatch")


def _output(parser: argparse.ArgumentParser, *, builds: bool, reports: bool) -> None:
    add = parser.add_argument_group("output").add_argument
    add("--out", metavar="DIR", type=values.filled, default=DEFAULT_OUT, help=f"default: {DEFAULT_OUT}")
    if reports:
        add("--junit", metavar="FILE", help="default: OUT/junit.xml")
        add(
            "--history", metavar="FILE", type=values.filled, help="compare with the runs in this file, and add this one"
        )
        add("--fail-on-flaky", action="store_true", help="fail if a case passed only on a retry")
        add("-q", "--quiet", action="store_true", help="print only the closing summary, in short")
    if builds:
        add("--build-dir", metavar="DIR", help="default: OUT/build/PLATFORM")
        add(
            "-j",
            "--jobs",
            metavar="N",
            type=values.count,
            help="at most N at once; default: the CPUs, or the device slots if more",
        )
        add("-v", "--verbose", action="store_true", help="show each exact command and environment")


def _history(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE [OPTION...]"
    add = parser.add_argument
    add("file", metavar="FILE", type=values.filled, help="what --history wrote")
    add(
        "-k",
        dest="patterns",
        metavar="REGEX",
        type=values.pattern,
        action="append",
        help="cases in whose id this is found",
    )
    add("--add", metavar="PATH", nargs="+", action="extend", help="take in these output folders or results.json files")
    add(
        "--keep",
        metavar="N",
        type=values.count,
        help="remove all but the last N runs on each platform and architecture",
    )
    add("--reset-metrics", action="store_true", help="let `within` start afresh for the cases that -k chooses")


def parser_for(command: str) -> argparse.ArgumentParser:
    summary, examples = COMMANDS.get(command, ("serves hitrun_discover_tests", ""))
    epilog = "examples:\n" + "".join(f"  {line}\n" for line in examples.splitlines())
    if command in ("run", "diagnose"):
        epilog += f"\n{_EXIT_CODES}"
    parser = _Parser(
        f"hitrun {command}",
        description=summary,
        epilog=epilog,
        allow_abbrev=False,
        # With no width it imports `shutil` to ask for one, on every run.
        formatter_class=partial(argparse.RawDescriptionHelpFormatter, width=100),
    )
    add = parser.add_argument
    if command in ("run", "diagnose", "build", "list", "ctest"):
        parser.usage = f"%(prog)s {'[PATH...]' if command == 'diagnose' else 'PATH...'} [OPTION...]"
        _where(parser)
        _what(parser, needs_path=command in ("build", "ctest"), takes_last_failed=command != "diagnose")
        if command != "build":
            _ctest(parser, takes_folder=command != "ctest")
        if command in ("run", "diagnose", "ctest"):
            _how(parser)
        if command in ("run", "diagnose"):
            _slurm(parser)
        _output(parser, builds=True, reports=command in ("run", "diagnose", "ctest"))
    if command == "diagnose":
        add("--quick", action="store_true", help="only read the devices' state, and wait for no lease")
    if command in ("devices", "snapshot"):
        _where(parser, arch=False)
        add("--no-build", action="store_true", help="use the probe that `hitrun build` left, with no compiler")
        add("--build-dir", metavar="DIR", help="default: a temporary folder, or with --no-build that of `hitrun build`")
    if command in ("list", "devices", "history"):
        add("--json", action="store_true", help="print JSON")
    if command == "list":
        add(
            "--cases",
            action="store_true",
            help="list the cases on this machine, and build the programs that have to be asked",
        )
        add("--no-build", action="store_true", help="with --cases, use what `hitrun build` left")
    if command == "check":
        add("paths", metavar="PATH", nargs="+", type=values.filled, help="specs, and folders to search for them")
    elif command == "devices":
        add("-a", "--attributes", action="store_true", help="show every attribute too")
        add("--health", action="store_true", help="show each device's health readings too")
        add("--capture", metavar="FILE", default="", help="write a machine file that --sim replays")
    elif command == "merge":
        add("folders", metavar="DIR", nargs="+", help="output folders")
        _output(parser, builds=False, reports=True)
    elif command == "history":
        _history(parser)
    elif command == "schema":
        add("--suite", action="store_true", help="the schema of hitrun.yaml instead")
    elif command == "init":
        add("folder", metavar="DIR", nargs="?", default="specs", help="default: specs")
    elif command == "migrate":
        add("source", metavar="SRC", help="the folder to search for directives")
        add("--to", metavar="DIR", type=values.filled, required=True, help="where to write the specs")
        add("--label", default="directed_tests", help="the start of test names and build paths; default: %(default)s")
        add("-I", dest="include_dirs", metavar="DIR", action="append", default=[], help="an include folder besides SRC")
        add("--force", action="store_true", help="overwrite specs that exist")
    elif command == "ctest":
        add("--step", choices=("discover", "set-up", "merge"), required=True)
        add("--script", default="hitrun-tests.cmake")
        add("--bare-names", action="store_true")
        add("--resource-file", default="")
    return parser


def output_parser() -> argparse.ArgumentParser:
    """Finds the output options in a command line that is otherwise wrong."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    _output(parser, builds=False, reports=True)
    return parser
