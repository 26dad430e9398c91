"""Generated projects, run by CTest and by hitrun. CTEST_SEEDS=100 tries so many.

CTest gets no `-j`, under which 3.25 can end early after a test that it does not run.
"""

import os
import random
import re

import pytest

from ctest_folders import add_test, ctest_verdicts, each_ctest, run_on_host, use_ctest, write_folder

SEEDS = range(int(os.environ.get("CTEST_SEEDS", "2")))
# It notes all that it was given, and whether those that it must follow have ended.
PROGRAM = """#!/bin/sh
number=$1 ending=$2 out=$3 err=$4 after=$5
{
  pwd -P
  printf '<%s>' "$@" "${A-unset}" "${B-unset}" "${GIVEN-unset}" "${MY_TOKEN-unset}" "${CTEST_INTERACTIVE_DEBUG_MODE-}"
  for other in $after; do test -e "$SEEN/$other" && echo "after $other"; done
} > "$SEEN/$number.part"
mv "$SEEN/$number.part" "$SEEN/$number"
printf "%b" "$out"; printf "%b" "$err" >&2
case $ending in crash) kill -SEGV $$;; hang) exec sleep 60;; *) exit $ending;; esac
"""
ODD = [
    "a b",
    "é✓",
    "x;y",
    "$(id)",
    "${A}",
    "{{ x }}",
    "<&>",
    "'",
    '"',
    "\\",
    "*",
    "[case=1]",
    "::",
    "-k",
    "#",
    "%s",
    "a.b/c",
]
OUTPUTS = [
    "",
    "ok\\n",
    "ok",
    "FAIL\\n",
    "a\\nb\\n",
    "ok\\r\\n",
    "a\\0000b",
    "x{2}\\n",
    "xx\\n",
    "skip\\n",
    "é\\0377\\n",
]
OUTPUTS += ["<CTestLabel>FAIL</CTestLabel>\\n", "a\\r\\0000ok\\r"]
PATTERNS = [
    "ok",
    "^ok",
    "ok$",
    "ok\n$",
    "FAIL",
    "a.b",
    "^b",
    "x{2}",
    "\\d",
    "[^a-z\n]",
    "skip|xx",
    "^$",
    "é.",
    "(",
    ".*",
    "\r",
]
OPERATIONS = ["set", "unset", "reset", "string_append", "string_prepend", "path_list_append", "path_list_prepend"]
OPERATIONS += ["cmake_list_append", "cmake_list_prepend"]
VARIABLES = ["A", "B", "GIVEN"]
FIXTURES = ["f", "g", "h h"]


def properties_for(chance, earlier, folder):
    def some(values):
        return chance.sample(values, chance.randint(1, min(2, len(values))))

    def changes():
        operations = chance.choices([*OPERATIONS, "unknown"], [*[8] * len(OPERATIONS), 1], k=chance.randint(1, 4))
        return [f"{chance.choice(VARIABLES)}={each}:{chance.choice(['', 'v', 'p:q=r'])}" for each in operations]

    choices = {
        "WILL_FAIL": (0.2, chance.choice(["ON", "1", "OFF", "true"])),
        "DISABLED": (0.1, chance.choice(["ON", "ON", "OFF"])),
        "PASS_REGULAR_EXPRESSION": (0.2, some(PATTERNS)),
        "FAIL_REGULAR_EXPRESSION": (0.2, some(PATTERNS)),
        "SKIP_REGULAR_EXPRESSION": (0.15, some(PATTERNS)),
        "SKIP_RETURN_CODE": (0.2, chance.choice([0, 1, 77, 300])),
        "ENVIRONMENT": (0.4, [name + chance.choice(["=1", "=", "=a b=c", "=${B}", ""]) for name in some(VARIABLES)]),
        "ENVIRONMENT_MODIFICATION": (0.4, changes()),
        "WORKING_DIRECTORY": (0.2, chance.choice([folder / "a dir", folder / "a dir", "a dir", folder / "absent"])),
        "REQUIRED_FILES": (0.1, some(["program", "here", str(folder / "program"), "/absent"])),
        "LABELS": (0.5, some(["red", "green", "light blue"])),
        "TIMEOUT": (0.1, chance.choice([0, 100, 99.5])),
        "RUN_SERIAL": (0.1, "ON"),
        "RESOURCE_LOCK": (0.1, some(["one", "../t w/o"])),
        "RESOURCE_GROUPS": (0.1, chance.choice(["ports:1", "2,ports:2"])),
        "PROCESSORS": (0.1, chance.choice([2, 100])),
        "COST": (0.1, 3),
        "OUR_OWN": (0.1, "x"),
        "DEPENDS": (0.2, some([*earlier, "absent"])),
    }
    return {key: value for key, (rate, value) in choices.items() if chance.random() < rate}


def fixtures_for(chance, place):
    """Each fixture has a stretch for its set-ups, one for its users and one for its clean-ups, so there is no cycle."""
    roles = {}
    for number, fixture in enumerate(FIXTURES):
        start = 0.1 + 0.1 * number
        role = "SETUP" if place < start else "REQUIRED" if place < start + 0.5 else "CLEANUP"
        if chance.random() < 0.25:
            roles.setdefault(f"FIXTURES_{role}", []).append(fixture)
    return roles


def generate(project, version, seed, count=40):
    chance, folder = random.Random(f"{version} {seed}"), project.path / "b"
    program = project.write("b/program", PROGRAM)
    program.chmod(0o755)
    project.write("b/a dir/here", "")
    files, numbers, hangs = {"b": ["subdirs(below)"], "b/below": []}, {}, 1
    for number in range(count):
        name = f"t{number}_{chance.choice(ODD) if chance.random() < 0.4 else ''}"
        properties = properties_for(chance, list(numbers), folder) | fixtures_for(chance, number / count)
        ending = chance.choices([0, 1, 77, "crash", "hang"], [20, 3, 2, 1, hangs])[0]
        if ending == "hang":
            properties["TIMEOUT"], hangs = 0.6, 0
        if properties.get("DISABLED") == "ON":  # Without its folder, CTest does not count it and reports it as not run.
            properties.pop("WORKING_DIRECTORY", None)
        if version == "system":  # CTest 3.25 extends the old value of a variable that it has just unset.
            changes = properties.get("ENVIRONMENT_MODIFICATION", [])
            changes.sort(key=lambda change: "=unset:" in change)
        if ";" not in name and "\\" not in name:
            numbers[name] = str(number)
        after = " ".join(numbers[each] for each in properties.get("DEPENDS", ()) if each in numbers)
        words = [number, ending, *chance.choices(OUTPUTS, k=2), after, *chance.sample([*ODD, "", "\n"], 3)]
        command = chance.choices([program, "absent-program"], [30, 1])[0]
        tests = files[chance.choice(list(files))]
        tests.insert(chance.randint(0, len(tests)), add_test(name, command, *words, **properties))
    for name, tests in files.items():
        write_folder(project, *tests, name=name)


def noting(project, name):
    (project.path / name).mkdir()
    return {"SEEN": str(project.path / name), "GIVEN": "outer", "MY_TOKEN": "inherited"}


def notes(project, name):
    return {path.name: path.read_text() for path in (project.path / name).iterdir()}


@each_ctest
@pytest.mark.parametrize("seed", SEEDS)
def test_names_verdicts_and_what_each_test_is_given_are_those_of_ctest(project, version, seed):
    use_ctest(project, version)
    generate(project, version, seed)
    selections = {
        "all": ([], []),
        "some": [
            (["-L", "red"], ["--tag", "red"]),
            (["-R", "^t2", "-LE", "green"], ["-k", "::t2", "--skip-tag", "green"]),
        ][seed % 2],
    }
    for name, (theirs, ours) in selections.items():
        expected = ctest_verdicts(project, *theirs, env=noting(project, f"ctest-{name}"))
        result = run_on_host(project, "-j", "3", *ours, env=noting(project, f"hitrun-{name}"))
        assert result.statuses == expected, result
        assert {case.get("name") for case in result.junit.iter("testcase")} == set(expected)
        assert notes(project, f"hitrun-{name}") == notes(project, f"ctest-{name}")
        assert (result.code == 1) == bool({"failed", "error"} & set(expected.values()))


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_merged_shards_have_the_verdicts_of_ctest(project, seed):
    generate(project, "system", seed)
    expected = ctest_verdicts(project, env=noting(project, "ctest"))
    for index in (1, 2, 3):
        run_on_host(project, "--shard", f"{index}/3", "--out", f"part{index}", env=noting(project, f"seen{index}"))
    assert project.hitrun("merge", "part1", "part2", "part3", "--out", "all").statuses == expected
    # A clean-up test runs in each shard, and there follows only what that shard has.
    seen = [notes(project, f"seen{index}") for index in (1, 2, 3)]
    for number, note in notes(project, "ctest").items():
        assert {re.sub("after .*\n", "", each[number]) for each in seen if number in each} == {
            re.sub("after .*\n", "", note)
        }
        assert int(number) >= 24 or note in [each.get(number) for each in seen]
