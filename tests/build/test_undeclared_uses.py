"""A test or a target that uses an output without `needs` does not meet an old one."""

import json

import pytest


@pytest.mark.parametrize("words", [["-k", "::t"], ["--only", "a::u"], ["--shard", "1/2"], ["--shard", "2/2"]])
def test_a_test_that_gives_the_path_of_an_output_needs_its_target(project, words):
    build = {"m": {"command": "cp {{ spec_dir }}/source made", "inputs": "source", "outputs": "made"}}
    tests = [{"name": name, "run": "grep good {{ build_dir }}/made"} for name in "tu"]
    project.spec(*tests, build=build)
    project.write("specs/source", "good")
    assert project.run().code == 0
    project.write("specs/source", "bad")
    assert list(project.run(*words).statuses.values()) == ["failed"]
    project.spec(*tests, build={"m": build["m"] | {"skip": "not here"}})
    assert list(project.run(*words).statuses.values()) == ["skipped"]


@pytest.mark.parametrize(
    "path",
    ['"{{ build_dir }}"/made', "{{ build_dir }}/'made'", "{{ spec_dir }}/../built/made", "{{ build_dir }}//made"],
)
def test_the_path_of_an_output_counts_however_it_is_spelled(project, path):
    build = {"m": {"command": "cp {{ spec_dir }}/source made", "inputs": "source", "outputs": "made"}}
    project.spec({"name": "t", "run": ["sh", "-c", f"grep good {path}"], "gpus": 0}, build=build)
    for word, status in [("good", "passed"), ("bad", "failed")]:
        project.write("specs/source", word)
        assert project.hitrun("specs", "--build-dir", "built", "-k", "::t").statuses == {"t": status}


def generated(name):
    return {"command": f"sleep 0.3; cp {{{{ spec_dir }}}}/text {name}", "inputs": "text", "outputs": name}


@pytest.mark.parametrize("words", [[], ["-k", "::t"]])
def test_a_target_needs_the_one_that_writes_its_source(project, words):
    build = {"m": {"sources": ["{{ build_dir }}/made.c"], "compiler": "cc"}, "writer": generated("made.c")}
    project.spec({"name": "t", "run": "m", "gpus": 0}, build=build)
    for code, status in enumerate(["passed", "failed"]):
        project.write("specs/text", f"int main(void) {{ return {code}; }}")
        assert project.hitrun("specs", *words).statuses == {"t": status}


def test_a_target_that_read_an_output_without_needs_is_built_again_after_it(project):
    project.write("specs/m.c", '#include "made.h"\nint main(void) { return CODE; }')
    build = {"m": {"sources": ["m.c"], "include_dirs": ["{{ build_dir }}"], "compiler": "cc"}}
    project.write("specs/text", "#define CODE 0")
    project.spec({"name": "t", "run": "true", "gpus": 0}, build={"writer": generated("made.h")})
    assert project.hitrun("specs").code == 0
    project.spec({"name": "t", "run": "m", "gpus": 0}, build=build | {"writer": generated("made.h")})
    assert project.hitrun("specs").statuses == {"t": "passed"}
    project.write("specs/text", "#define CODE 1")
    assert project.hitrun("specs", "-j", "2").statuses == {"t": "failed"}


def test_a_file_that_a_build_may_write_does_not_run_before_the_builds_end(project):
    command = "sleep 0.5; cp {{ spec_dir }}/source {{ spec_dir }}/program; touch stamp"
    project.spec({"name": "t", "run": "./program"}, build={"m": {"command": command, "outputs": "stamp"}})
    project.write("specs/program", "#!/bin/sh\nexit 0").chmod(0o755)
    project.write("specs/source", "#!/bin/sh\nexit 1")
    assert project.run("--build-dir", "fresh").statuses == {"t": "failed"}


FILTERS = [[], ["-k", "::t"], ["--only", "a::t"], ["--skip-tag", "none"]]


def status_after(project, text, *words):
    project.write("specs/text", text)
    return project.hitrun("specs", "-j", "2", *words).statuses


@pytest.mark.parametrize("words", FILTERS[:3])
@pytest.mark.parametrize("command", ["cp {{ build_dir }}/made copy", "cat<./made>copy", "cp between copy"])
def test_a_command_follows_the_target_whose_output_it_names(project, command, words):
    between = {"command": "cp made between", "outputs": "between"}
    build = {"reader": {"command": command, "outputs": "copy"}, "between": between, "writer": generated("made")}
    project.spec({"name": "t", "run": "grep good {{ build_dir }}/copy", "gpus": 0}, build=build)
    assert status_after(project, "good", *words) == {"t": "passed"}
    assert "BUILD" not in project.hitrun("specs", *words).stdout
    assert status_after(project, "bad", *words) == {"t": "failed"}


def test_a_command_follows_the_target_that_writes_a_folder(project):
    writer = generated("folder/made") | {"outputs": "folder"}
    writer["command"] = f"rm -rf folder; mkdir folder; {writer['command']}"
    build = {"reader": {"command": "cp folder/made copy", "outputs": "copy"}, "writer": writer}
    project.spec({"name": "t", "run": "grep good {{ build_dir }}/copy", "gpus": 0}, build=build)
    assert status_after(project, "good", "-k", "::t") == {"t": "passed"}
    assert status_after(project, "bad", "-k", "::t") == {"t": "failed"}


def test_commands_that_name_each_other_s_outputs_are_built_once(project):
    build = {own: {"command": f"echo {other} >{own}", "outputs": own} for own, other in ("xy", "yx")}
    project.spec({"name": "t", "run": "grep y {{ build_dir }}/x", "gpus": 0}, build=build)
    assert project.hitrun("specs").statuses == {"t": "passed"}
    assert "BUILD" not in project.hitrun("specs").stdout


@pytest.mark.parametrize("words", FILTERS[1:])
@pytest.mark.parametrize(
    "keys",
    [
        {"run": "grep good sub/made", "cwd": "{{ build_dir }}"},
        {"run": "grep good made", "cwd": "{{ build_dir }}/sub"},
        {"run": ["sh", "-c", "grep good $0/sub/made", "{{ build_dir }}"]},
        {"run": "./check"},
    ],
)
def test_a_filtered_run_builds_what_a_test_may_find_in_a_folder(project, keys, words):
    project.write("specs/check", f"#!/bin/sh\ngrep good {project.path}/built/sub/made").chmod(0o755)
    project.spec({"name": "t", "gpus": 0, **keys}, build={"writer": generated("sub/made")})
    assert status_after(project, "good", "--build-dir", "built") == {"t": "passed"}
    assert status_after(project, "bad", "--build-dir", "built", *words) == {"t": "failed"}


@pytest.mark.parametrize("shard", ["1/2", "2/2"])
def test_so_does_each_shard(project, shard):
    tests = [{"name": name, "run": "grep good made", "cwd": "{{ build_dir }}", "gpus": 0} for name in "tu"]
    project.spec(*tests, build={"writer": generated("made")})
    assert set(status_after(project, "good").values()) == {"passed"}
    assert list(status_after(project, "bad", "--shard", shard).values()) == ["failed"]


@pytest.mark.parametrize(
    ("source", "keys", "writer"),
    [
        ('#include "made.h"', {"include_dirs": ["{{ build_dir }}"]}, generated("made.h")),
        ("int code(void);", {"link_flags": ["{{ build_dir }}/f.o"]}, {"kind": "object", "output": "f.o"}),
        (
            "int code(void);",
            {"link_flags": ["-L{{ build_dir }}/lib", "-lf", "-Wl,-rpath,{{ build_dir }}/lib"]},
            {"kind": "shared", "output": "lib/libf.so"},
        ),
    ],
)
def test_a_filtered_run_builds_what_a_compiler_may_read(project, source, keys, writer):
    project.write("specs/m.c", f"{source}\nint main(void) {{ return code(); }}")
    project.write("specs/f.c", '#include "text"')
    writer = writer if "command" in writer else {"sources": ["f.c"], "compiler": "cc", **writer}
    build = {"m": {"sources": ["m.c"], "compiler": "cc", **keys}, "writer": writer}
    project.spec({"name": "t", "run": "m", "gpus": 0}, build=build)
    status_after(project, "int code(void) { return 0; }")  # The first build may not find it yet.
    assert project.hitrun("specs").statuses == {"t": "passed"}
    assert status_after(project, "int code(void) { return 1; }", "--only", "a::t") == {"t": "failed"}


def test_a_filtered_run_builds_the_named_output_of_another_spec(project):
    project.write("specs/b.yaml", json.dumps({"build": {"writer": generated("made")}}))
    build = {"reader": {"command": "cp {{ build_dir }}/made copy", "outputs": "copy"}}
    project.spec({"name": "t", "run": "grep good {{ build_dir }}/copy", "gpus": 0}, build=build)
    assert status_after(project, "good") == {"t": "passed"}
    assert status_after(project, "bad", "-k", "::t") == {"t": "failed"}


def test_a_failed_guess_costs_only_the_tests_that_read_it(project):
    reads = {"name": "t", "run": "grep good made", "cwd": "{{ build_dir }}", "gpus": 0}
    writer = {"command": "grep good {{ spec_dir }}/text >kept; mv kept made", "inputs": "text", "outputs": "made"}
    skipped = {"command": "false", "outputs": "never", "skip": "not here"}
    project.spec(reads, reads | {"name": "u", "run": "true"}, build={"writer": writer, "skipped": skipped})
    assert status_after(project, "good", "-k", "::t") == {"t": "passed"}
    assert status_after(project, "bad", "--skip-tag", "none") == {"t": "failed", "u": "passed"}


def test_a_filtered_run_builds_no_more_than_the_paths_show(project):
    project.write("specs/m.c", "int main(void) {}")
    program = {"sources": ["m.c"], "compiler": "cc"}
    build = {"m": program, "other": program, "near": generated("sub/near"), "far": generated("subway/far")}
    project.spec({"name": "t", "run": "m {{ build_dir }}/sub {{ build_dir }}/a", "gpus": 0}, build=build)
    project.write("specs/text", "")
    built = project.hitrun("specs", "-k", "::t").stdout
    assert [name for name in build if f"] a::{name}" in built] == ["m", "near"]


def test_no_build_refuses_an_old_output_that_a_test_may_find(project):
    test = {"name": "t", "run": "grep good made", "cwd": "{{ build_dir }}", "gpus": 0}
    project.spec(test, build={"writer": generated("made")})
    assert status_after(project, "good") == {"t": "passed"}
    project.write("specs/text", "bad")
    refused = project.hitrun("specs", "-k", "::t", "--no-build")
    assert (refused.code, "is older than its source text" in refused.stderr) == (3, True)
    assert project.hitrun("build", "specs", "-k", "::t").code == 0
    assert project.hitrun("specs", "-k", "::t", "--no-build").statuses == {"t": "failed"}


@pytest.mark.parametrize(
    "keys",
    [
        {"run": ["grep", "good", "{{ build_dir }}/my, gen/a b.txt"]},
        {"run": ["sh", "-c", "grep good '{{ build_dir }}/my, gen/a b.txt' && true"]},
        {"run": "grep -r good .", "cwd": "{{ build_dir }}/my, gen"},
        {"run": ["sh", "-c", "grep good {{ build_dir }}/*/*.txt"]},
        {"run": ["sh", "-c", 'f=$(echo my, gen); grep -r good "{{ build_dir }}/$f"']},
    ],
)
def test_a_path_may_have_spaces_wildcards_and_variables(project, keys):
    writer = generated("'my, gen/a b.txt'") | {"outputs": ["my, gen/a b.txt"]}
    project.spec({"name": "t", "gpus": 0, **keys}, build={"writer": writer})
    assert status_after(project, "good") == {"t": "passed"}
    assert status_after(project, "bad", "-k", "::t") == {"t": "failed"}


@pytest.mark.parametrize(("command", "status"), [("echo making data >copy", "passed"), ("cp data copy", "error")])
def test_a_failed_build_stops_a_command_that_reads_its_output_but_not_one_that_mentions_it(project, command, status):
    build = {
        "last": {"command": "cp copy last", "outputs": "last", "needs": "reader"},
        "reader": {"command": command, "outputs": "copy"},
        "writer": {"command": "grep good {{ spec_dir }}/text >kept; mv kept data", "inputs": "text", "outputs": "data"},
    }
    project.spec({"name": "t", "run": "true", "needs": "last", "gpus": 0}, build=build)
    assert status_after(project, "good") == {"t": "passed"}
    project.write("specs/text", "bad")
    filtered = project.hitrun("specs", "-k", "::t")
    assert filtered.statuses == {"t": status}
    assert "warning: the build of a::writer failed" in filtered.stdout
    assert project.hitrun("specs").statuses == {"t": status, "build:writer": "error"}


def test_a_run_without_a_gpu_does_not_guess_at_a_target_that_needs_one(project):
    project.write("specs/m.cpp", "int main() {}")
    project.write("specs/check", "#!/bin/sh").chmod(0o755)
    project.spec({"name": "t", "run": "./check", "gpus": 0}, build={"kernel": {"sources": ["m.cpp"], "kind": "object"}})
    assert project.hitrun("specs", "-k", "::t").statuses == {"t": "passed"}
