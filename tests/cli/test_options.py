"""An option's one declaration gives the parser, the help, and the command lines that hitrun writes."""

import shlex
import subprocess
import sys

import pytest
from msgspec import structs

from hitrun.cli import parsers
from hitrun.cli.commands import NAMES
from hitrun.errors import UsageError
from hitrun.integrations import command_lines
from hitrun.model.options import DECLARED, Form, NotFor, options_from, values_of
from hitrun.model.results import CaseResult, Host, Metric
from hitrun.spec.models import ALL_GPUS

SAMPLES = {
    Form.ANY_TEXT: ["it's = $odd", "-dash"],
    Form.TEXT: ["it's = $odd", "-dash"],
    Form.REGEX: [r"a\[b=1 ", "-x$"],
    Form.COUNT: [7],
    Form.RETRIES: [0, 3],
    Form.TIME: [0.25, 100.0],
    Form.SHARD: [(2, 3)],
    Form.GPUS: [0, 2, ALL_GPUS],
    Form.SLOTS: [-1, 4],
    Form.COMMAS: [("gfx90a", "gfx942:xnack-")],
    Form.WORDS: [("--name", "a 'b", "")],
}


def samples(field):
    option = field.spellings[0]
    if isinstance(field.default, bool):
        return [not field.default]
    if not option.flags:
        return [("a b", "c")]
    values = list(option.choices[1:]) or SAMPLES[option.form]
    return [tuple(values)] if option.repeats and not isinstance(values[0], tuple) else values


EVERY_OPTION = options_from({field.name: samples(field)[0] for field in DECLARED})


def parsed(line, command="run"):
    return parsers.parse(command, shlex.split(line))[0]


def left_out(words):
    """The options that the words do not give the value that they have in EVERY_OPTION."""
    options, _ = parsers.parse("diagnose", words)
    return {name for name, value in values_of(options).items() if value != values_of(EVERY_OPTION)[name]}


@pytest.mark.parametrize("field", DECLARED, ids=lambda field: field.name)
def test_every_option_survives_being_written_and_read(field):
    for value in samples(field):
        options = options_from({field.name: value})
        assert values_of(options)[field.name] == value != field.default
        for command in field.spellings[0].commands:
            required = {"ctest": ["--step", "merge"], "merge": ["folder"], "history": ["file"]}.get(command, [])
            words = [*required, *command_lines.words_of(values_of(options))]
            if command == "diagnose" and field.name != "out":
                words += ["--out", options.output.out]
            assert parsers.parse(command, words)[0] == options


def test_every_field_is_declared_once_and_its_namesakes_share_its_default():
    defaults = {field.name: field.default for field in DECLARED}
    assert len(defaults) == len(DECLARED)
    for group in structs.astuple(options_from({})):
        assert structs.asdict(group).items() <= defaults.items()


def test_a_part_gets_every_option_that_is_not_declared_to_stay():
    words = command_lines.for_part(EVERY_OPTION, "diagnose")
    stay = {field.name for field in DECLARED if field.spellings[0].not_for & NotFor.PARTS}
    assert left_out(words[words.index("diagnose") + 1 :]) == stay
    assert {"out", "junit", "shard", "slurm", "slurm_nodes"} <= stay


def test_a_rerun_gets_every_option_that_is_not_declared_to_stay():
    result = CaseResult("ctest::t", "t", "ctest", "failed", 0.0, metrics={"speed": Metric(1.0)})
    _, *words = shlex.split(command_lines.for_rerun(EVERY_OPTION, None, result, "amd", None))
    stay = {field.name for field in DECLARED if field.spellings[0].not_for & NotFor.RERUN}
    assert left_out(words) == stay | {"no_build", "pin_devices"}  # These come from the case and its part.


def test_a_rerun_on_slurm_is_not_misled_by_values_that_look_like_its_own_words():
    options = parsed("specs --slurm 2 --gpus 4 --wrap=--history --sim hitrun --build-dir b --history h.db")
    result = CaseResult("a::t", "t", "a", "failed", 0.0)
    assert command_lines.rerun_on_slurm(options, "a.yaml", result, "amd", Host("n2")) == (
        "hitrun a.yaml --only a::t --sim hitrun --build-dir b --wrap=--history "
        "--slurm-nodes n2 --sbatch=--gpus=4 --out hitrun-out/rerun"
    )


def test_repeated_options_add_up_in_order():
    options = parsed("a --time 5 --sbatch '--x y' b --gpus=2 --arch GFX90A,gfx942 --arch gfx950 -k -x -j2")
    assert options.slurm.sbatch == ("--time=5", "--x", "y", "--gpus=2")
    assert options.machine.arch == ("gfx90a", "gfx942", "gfx950")
    assert (options.selection.paths, options.selection.patterns) == (("a", "b"), ("-x",))
    assert options.build.jobs == options.execution.jobs == 2


@pytest.mark.parametrize(
    ("command", "line", "said"),
    [
        ("run", "-q", "required: PATH, or --ctest DIR"),
        ("build", "", "required: PATH$"),
        ("run", "--ctest a --ctest b", "give --ctest once"),
        ("run", "a --sanitize memcheck --sanitize racecheck", "give --sanitize once"),
        ("run", "a --wrap valgrind --wrap time", "give --wrap once"),
        ("run", "a -j 2 --jobs 3", "give --jobs once"),
        ("run", "a --slurm 2 --partition x --partition y", "give --partition once"),
        ("history", "h.db --keep 1 --keep 2", "give --keep once"),
        ("run", "a --gpus-per-test 0", "needs --ctest"),
        ("run", "a -q -v", "only one of -q and -v"),
        ("run", "a --junit hitrun-out/results.json", "another of hitrun's files"),
        ("run", "a --slurm 2 --shard 1/2", "only one of --slurm"),
        ("run", "a --gpus 2", "need --slurm"),
        ("run", "a --node-wait 5", "needs --slurm-nodes"),
        ("diagnose", "--slurm 2", "whole nodes"),
        ("list", "a --batch", "unrecognized"),
        ("migrate", "src", "required: --to"),
    ],
)
def test_refusals(command, line, said):
    with pytest.raises(UsageError, match=said):
        parsers.refuse_contradictions(command, parsed(line, command))


@pytest.mark.parametrize("command", NAMES)
def test_the_help_names_each_public_option_of_the_command_and_no_other(command):
    text = parsers.parser_for(command).format_help()
    heads = [line.split("  ")[1] for line in text.splitlines() if line.startswith("  -")]
    shown = set(" ".join(heads).replace(",", "").split())
    for option in (option for field in DECLARED for option in field.spellings if option.flags):
        assert (option.flags[-1] in shown) == bool(option.help and command in option.commands), option


@pytest.mark.parametrize("words", [["--version"], ["list", "specs", "--platform", "amd"]])
def test_what_runs_no_test_does_not_load_the_executor(project, words):
    project.spec({"name": "t", "run": "true"})
    code = f"import sys, hitrun; assert hitrun.main({words}) == 0; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], cwd=project.path, capture_output=True, text=True, check=True)
    assert "hitrun.machine.leases" not in done.stdout.split()  # Whatever runs a test takes a lease.


def test_the_same_value_twice_is_no_contradiction():
    assert parsed("a -q -q --out x --out x") == parsed("a -q --out x")


def test_diagnose_has_its_own_output_folder():
    assert [parsed("a", command).build.out for command in ("run", "diagnose")] == ["hitrun-out", "hitrun-diagnose"]
    assert parsed("--out hitrun-out", "diagnose").output.out == "hitrun-out"
