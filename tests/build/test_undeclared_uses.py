"""A test or a target that uses an output without `needs` is never green from an old output."""

import shutil

import pytest

from harness import shell

WRITER = {"command": "cp {{ spec_dir }}/text 'my, gen/made'", "outputs": ["my, gen/made"]}
MADE = "'{{ build_dir }}/my, gen/made'"
READERS = [
    shell("path", f"grep good {MADE}"),
    shell("up", "grep good {{ spec_dir }}/../built//my*/'made'"),
    shell("folder", "grep good made", cwd="{{ build_dir }}/my, gen"),
    shell("variable", 'grep -r good "$B/my, gen"', env={"B": "{{ build_dir }}"}),
    {"name": "script", "run": "./check"},
]


def run(project, *words, path="specs"):
    return project.hitrun(path, "--build-dir", "built", "-j", "2", *words)


def is_all_red(result):
    return result.code == 1 and set(result.statuses.values()) <= {"failed", "error"}


@pytest.fixture
def built(project):
    """Spec b has written a good output, which the tests of spec a read."""
    project.write("specs/hitrun.yaml", "defaults: {gpus: 0}")
    project.write("specs/check", f"#!/bin/sh\ngrep good '{project.path}/built/my, gen/made'").chmod(0o755)
    project.write("specs/text", "good")
    project.spec(*READERS)
    project.spec(name="b", build={"writer": WRITER})
    assert list(run(project).statuses.values()) == ["passed"] * len(READERS)
    return project


@pytest.mark.parametrize("words", [[], ["-k", "a::"], ["--only", "a::script"], ["--shard", "2/2"]])
def test_no_selection_meets_the_output_of_an_old_source(built, words):
    built.write("specs/text", "bad")
    assert is_all_red(run(built, *words))


@pytest.mark.parametrize("build", [{"writer": WRITER | {"command": "false"}}, {"writer": WRITER | {"skip": "why"}}, {}])
def test_the_output_of_a_changed_skipped_or_deleted_target_is_not_used(built, build):
    built.spec(name="b", build=build)
    assert run(built, "--no-build", path="specs/a.yaml").code == 3
    assert is_all_red(run(built, path="specs/a.yaml"))


def test_a_fresh_output_stays_though_its_spec_is_edited(built):
    built.spec({"name": "new", "run": "true"}, name="b", build={"writer": WRITER})
    assert [run(built, "--only", "a::path", *words).code for words in ([], ["--no-build"])] == [0, 0]
    assert "BUILD" not in run(built).stdout


def test_no_build_refuses_an_old_output_that_a_test_may_find(built):
    built.write("specs/text", "bad")
    refused = run(built, "-k", "::folder", "--no-build")
    assert (refused.code, "b::writer is older than its source text" in refused.stderr) == (3, True)
    assert built.hitrun("build", "specs", "--build-dir", "built", "-k", "::folder").code == 0
    assert is_all_red(run(built, "-k", "::folder", "--no-build"))


def test_the_output_of_another_checkout_is_not_used(built):
    shutil.copytree(built.path / "specs", built.path / "other")
    built.write("other/text", "bad")
    assert is_all_red(run(built, "-k", "a::", path="other"))


def test_what_was_made_from_an_old_output_goes_too_and_a_folder_comes_back(built):
    first = {"command": "cp {{ spec_dir }}/text first", "outputs": "first"}
    command = "mkdir -p 'my, gen'; cp first 'my, gen/made'; echo >>'my, gen/builds'"
    shutil.rmtree(built.path / "built")
    built.spec(
        name="b", build={"first": first, "second": {"command": command, "outputs": ["my, gen"], "needs": "first"}}
    )
    assert run(built).code == 0
    built.write("specs/text", "good again")
    assert is_all_red(run(built, "-k", "a::"))
    assert run(built).code == 0
    assert (built.path / "built/my, gen/builds").read_text() == "\n\n"


@pytest.mark.parametrize("words", [[], ["-k", "::t"]])
def test_a_target_that_reads_an_output_without_needs_fails(project, words):
    project.write("specs/text", "int code(void) { return 0; }")
    project.write("specs/includes.c", '#include "made.c"\nint main(void) { return code(); }')
    project.write("specs/links.c", "int code(void);\nint main(void) { return code(); }")
    writers = {
        "source": {"command": "cp {{ spec_dir }}/text made.c", "outputs": "made.c"},
        "folder": {"command": "mkdir -p gen; cp {{ spec_dir }}/text gen/made", "outputs": "gen"},
        "object": {"sources": ["{{ build_dir }}/made.c"], "kind": "object", "output": "f.o"},
        "library": {"sources": ["{{ build_dir }}/made.c"], "kind": "shared", "output": "lib/libf.so"},
    }
    readers = {
        "path": {"command": "cp {{ build_dir }}/made.c one", "outputs": "one"},
        "relative": {"command": "cat<./made.c>two", "outputs": "two"},
        "inside": {"command": "cp gen/made three", "outputs": "three"},
        "header": {"sources": "includes.c", "include_dirs": ["{{ build_dir }}"]},
        "linked": {"sources": "links.c", "link_flags": ["{{ build_dir }}/f.o"]},
        "searched": {"sources": "links.c", "link_flags": ["-L{{ build_dir }}/lib", "-lf"]},
        "mentions": {"command": "echo not made.c >four", "outputs": "four"},
    }
    keys = {"build_defaults": {"compiler": "cc"}, "defaults": {"gpus": 0}}
    project.spec(build=writers, name="b", **keys)
    assert project.hitrun("build", "specs", "--build-dir", "built").code == 0
    project.spec(*({"name": f"t {name}", "run": "true", "needs": name} for name in readers), build=readers, **keys)
    result = run(project, *words)
    assert result.statuses.pop("t mentions") == "passed"
    unnamed = [name for name, case in result.cases.items() if "to its `needs`" not in case.get("message", "")]
    assert (unnamed, len(result.cases)) == (["t mentions"], len(readers))
    project.write("specs/text", "int code(void) { return 1; }")
    assert [name for name, status in run(project, *words).statuses.items() if status != "error"] == ["t mentions"]


def test_a_target_needs_the_one_that_writes_its_source(project):
    writer = {"command": "cp {{ spec_dir }}/text made.c", "outputs": "made.c"}
    build = {"m": {"sources": ["{{ build_dir }}/made.c"], "compiler": "cc"}, "writer": writer}
    project.spec({"name": "t", "run": "m", "gpus": 0}, build=build)
    for code, status in enumerate(["passed", "failed"]):
        project.write("specs/text", f"int main(void) {{ return {code}; }}")
        assert run(project, "-k", "::t").statuses == {"t": status}


def test_a_file_that_a_build_may_write_does_not_run_before_the_builds_end(project):
    command = "sleep 0.5; cp {{ spec_dir }}/source {{ spec_dir }}/program; touch stamp"
    project.spec({"name": "t", "run": "./program", "gpus": 0}, build={"m": {"command": command, "outputs": "stamp"}})
    project.write("specs/program", "#!/bin/sh\nexit 0").chmod(0o755)
    project.write("specs/source", "#!/bin/sh\nexit 1")
    assert run(project).statuses == {"t": "failed"}
