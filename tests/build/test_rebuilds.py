"""Whichever way a change reaches a build, the old program does not run."""

import os
import shlex
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import need
from hitrun.build.arguments import Arguments, ShellCommand, split_response_file
from hitrun.build.inputs import read_depfile, read_trace

MAIN = '#include <stdio.h>\n{head}\nint main(void) {{ printf("%d", {value}); }}\n'


def program(project, head="", value="VALUE", **keys):
    project.write("specs/m.c", MAIN.format(head=head, value=value))
    project.spec({"name": "t", "run": "m"}, build={"m": {"sources": ["m.c"], "compiler": "cc", **keys}})


def script(project, name, text):
    path = project.write(name, f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def point(link, to):
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(to)


def assert_follows(project, set_value, env=None, no_build=True):
    """The program prints 1, then 2 after the change; `--no-build` refuses in between, and an idle run builds none."""

    def run(*words):
        return project.run(*words, env=env)

    set_value(1)
    assert (first := run()).cases["t"].get("stdout") == "1", first
    assert "BUILD" not in run().stdout
    assert (unchanged := run("--no-build")).code == 0, unchanged
    set_value(2)
    if no_build:
        assert (refused := run("--no-build")).code == 3, refused
    assert (second := run()).cases["t"].get("stdout") == "2", second


@pytest.mark.parametrize(
    ("flags", "content"),
    [
        (["@{outer}"], "-DVALUE={}"),
        (["-Wp,@{file}"], "-DVALUE={}"),
        (["-include", "{file}"], "#define VALUE {}"),
        (["-specs={file}"], "*cpp:\n+ -DVALUE={}\n"),
    ],
)
def test_a_file_that_a_compile_flag_names(project, flags, content):
    file = project.path / "specs/the file"
    outer = project.write("specs/outer.rsp", f"-O1 '@{file}'")
    program(project, flags=[flag.format(file=file, outer=outer) for flag in flags])
    assert_follows(project, lambda value: file.write_text(content.format(value)))


@pytest.mark.parametrize(
    ("flag", "content"),
    [
        ("-Wl,@{file}", "--defsym=chosen=v{}"),
        ("-Wl,--defsym=chosen=v1,--version-script={file}", None),
        ("{outer}", "chosen = v{};"),
    ],
)
def test_a_file_that_a_link_flag_names(project, flag, content):
    file = project.path / "specs/inner.ld"
    outer = project.write("specs/outer.ld", f'INCLUDE "{file}"')
    head, value = "#include <dlfcn.h>\nint v1 = 1, v2 = 2; extern int chosen;", "chosen"
    if not content:
        value, content = 'dlsym(0, "v1") ? 1 : 2', "{{ global: v{}; local: *; }};"
    program(project, head, value, link_flags=[flag.format(file=file, outer=outer), "-rdynamic", "-ldl"])
    assert_follows(project, lambda value: file.write_text(content.format(value)))


def test_a_response_file_of_a_command(project):
    project.write("specs/m.c", MAIN.format(head="", value="VALUE"))
    command = "{{ cc }} @{{ spec_dir }}/flags {{ spec_dir }}/m.c -o m"
    project.spec({"name": "t", "run": "m"}, build={"m": {"command": command, "inputs": "m.c", "outputs": "m"}})
    assert_follows(project, lambda value: project.write("specs/flags", f"-DVALUE={value}"))


def test_a_commands_input_and_header_are_found_up_from_a_link(project):
    project.write("far/below/m.c", MAIN.format(head='#include "../v.h"', value="VALUE"))
    point(project.path / "specs/down", project.path / "far/below")
    source = "down/../below/m.c"
    target = {"command": "{{ cc }} {{ spec_dir }}/" + source + " -o m", "inputs": source, "outputs": "m"}
    project.spec({"name": "t", "run": "m"}, build={"m": target})
    assert_follows(project, lambda value: project.write("far/v.h", f"#define VALUE {value}"))


def test_a_file_that_the_link_writes_is_no_input(project):
    program(project, value="1", link_flags=[f"-Wl,-Map,{project.path}/m.map"])
    assert project.run().code == 0
    assert "BUILD" not in project.run().stdout


def test_an_options_file_of_nvcc(project):
    need("nvcc")
    program(project, compiler="nvcc", output="m", flags=["--options-file", str(project.path / "options")])
    for value in "12":
        project.write("options", f"-DVALUE={value}")
        assert (result := project.hitrun("build", "specs", "--arch", "sm_90")).code == 0, result
        assert project.tool("hitrun-out/build/nvidia/m").stdout == value


@pytest.mark.parametrize("command", ["nice mycc", "env X=1 mycc", "sh {bin}/mycc", "ccache mycc"])
def test_a_compiler_behind_a_launcher(project, command):
    need(command.split()[0])
    program(project)
    folder = project.path / "bin"
    env = {"CC": command.format(bin=folder), "PATH": f"{folder}:{project.env['PATH']}", "CCACHE_DISABLE": "1"}
    assert_follows(project, lambda value: script(project, "bin/mycc", f'exec cc -DVALUE={value} "$@"'), env)


def test_a_compiler_launcher(project):
    program(project, compiler_launcher=[str(project.path / "launch")])
    assert_follows(project, lambda value: script(project, "launch", f'exec "$@" -DVALUE={value}'))


def test_a_compiler_that_is_a_link(project):
    program(project)
    for value in (1, 2):
        script(project, f"cc{value}", f'exec cc -DVALUE={value} "$@"')
    assert_follows(project, lambda value: point(project.path / "mycc", f"cc{value}"), {"CC": f"{project.path}/mycc"})


def test_a_compiler_variable_that_is_no_command(project):
    program(project)
    result = project.run(env={"CC": "gcc '"})
    assert (result.code, "CC is not a command" in result.text) == (3, True)


@pytest.mark.parametrize(
    ("link", "to", "header", "flag"),
    [
        ("specs/v.h", "{}/v.h", "v.h", "-O0"),
        ("specs/links", "{}", "links/v.h", "-O0"),
        ("specs/down", "{}/below", "down/../v.h", "-O0"),
        ("specs/a-name-longer-than-where-it-leads", "{}", "v.h", "-isystem{}"),
    ],
)
def test_a_link_that_is_pointed_elsewhere(project, link, to, header, flag):
    for value in (1, 2):
        project.write(f"{value}/v.h", f"#define VALUE {value}")
        (project.path / f"{value}/below").mkdir()
    program(project, f'#include "{header}"', flags=[flag.format(project.path / link)])
    assert_follows(project, lambda value: point(project.path / link, project.path / to.format(value)))


@pytest.mark.parametrize("compiler", ["cc", "clang"])
def test_a_header_in_an_oddly_named_folder(project, compiler):
    need(compiler := shutil.which(compiler) or shutil.which(f"{compiler}-15") or compiler)
    folder = project.path / "a b#$c:\\d\\ e: f:"
    program(project, '#include "v:"', flags=[f"-I{folder}"])
    assert_follows(project, lambda value: project.write(folder / "v:", f"#define VALUE {value}"), {"CC": compiler})


def test_a_header_whose_name_no_depfile_can_hold_is_never_trusted(project):
    folder = project.path / "two\nlines"
    program(project, '#include "v.h"', flags=[f"-I{folder}"])
    for value in "12":
        project.write(folder / "v.h", f"#define VALUE {value}")
        assert project.run().cases["t"]["stdout"] == value
    assert "did not name clearly" in project.run("--no-build").stderr


def test_a_library_in_a_folder_that_only_the_linker_knows(project):
    compiler = script(project, "mycc", f'exec cc "$@" -L{project.path}')
    program(project, "int value(void);", "value()", link_flags=["-lvalue"])

    def archive(value):
        project.write("v.c", f"int value(void) {{ return {value}; }}")
        project.tool("sh", "-c", "cc -c v.c && ar rc libvalue.a v.o", check=True)

    assert_follows(project, archive, {"CC": str(compiler)})


def test_a_header_that_is_saved_during_the_build(project):
    header = project.write("specs/v.h", "#define VALUE 1")
    edit = f'"$@" && if grep -q 1 {header}; then echo "#define VALUE 2" > {header}; fi'
    program(project, '#include "v.h"', compiler_launcher=[str(script(project, "launch", edit))])
    assert project.hitrun("build", "specs", *project.on_simulator()).code == 0
    assert "changed during the build" in project.run("--no-build").stderr
    assert project.run().cases["t"]["stdout"] == "2"


@pytest.mark.parametrize("command", ["exit 130", "kill -INT $$", "kill -INT 0", "kill -TERM 0"])
def test_a_step_that_looks_interrupted_fails_alone(project, command):
    build = {"bad": {"command": command, "outputs": "bad"}, "good": {"command": "touch good", "outputs": "good"}}
    project.spec(*({"name": name, "run": "true", "needs": name} for name in build), build=build)
    result = project.run()
    assert (result.code, result.statuses) == (1, {"bad": "error", "good": "passed"})


WORDS = st.lists(st.text(st.sampled_from("ab \t\n'\"\\@,=-é"), min_size=1, max_size=8), max_size=5)


@given(WORDS)
def test_a_response_file_gives_back_its_words(words):
    escaped = ["".join(f"\\{each}" for each in word) for word in words]
    assert split_response_file("\n".join(escaped)) == words
    plain = [word for word in words if "\\" not in word]
    assert split_response_file(shlex.join(plain)) == plain


@given(WORDS)
def test_any_words_in_a_response_file_that_names_itself_come_to_an_end(tmp_path, words):
    (tmp_path / "a").write_text(" ".join(["@a", "-Wl,@a", *words]))
    assert Arguments(["@a"], str(tmp_path)).named_files() == [str(tmp_path / "a")]


@given(st.text(st.sampled_from("ab #$:()"), min_size=1, max_size=6))
def test_depfiles_and_traces_give_back_a_name(tmp_path_factory, name):
    folder = tmp_path_factory.mktemp("names")
    (folder / name).touch()
    written = name.replace("$", "$$").replace(" ", "\\ ").replace("#", "\\#")
    (folder / "depfile").write_text(f"m.o: \\\n {written} gone\n")
    assert read_depfile(os.fspath(folder / "depfile"), str(folder)) == [name, None]
    (folder / "trace").write_text(f"{name}(m.o)\nwarning\n")
    assert read_trace(os.fspath(folder / "trace"), str(folder)) == ([name], ["warning"])


@pytest.mark.parametrize("command", ["{{ cc }} {{ spec_dir }}/m.c -o m", "{{ cc }} {{ spec_dir }}/*.c -o m"])
def test_a_source_that_a_command_names_is_an_input_with_its_headers(project, command):
    project.write("specs/m.c", MAIN.format(head='#include "v.h"', value="VALUE"))
    project.spec({"name": "t", "run": "m"}, build={"m": {"command": command, "outputs": "m"}})
    assert_follows(project, lambda value: project.write("specs/v.h", f"#define VALUE {value}"))


@pytest.mark.parametrize(
    ("command", "read"),
    [
        ("cat<./a>b", ["a"]),
        ("cp 'a b' x # it's not b", ["a b"]),
        ("cc -o b a && ./b", ["a"]),
        ("echo a; printf b >>'a b'", []),
        ('echo "$(cat a)" `cat b`', ["a", "b"]),
        ("cd sub && cc \\\n c", ["sub/c"]),
        ("sh -c 'tool --in=a'", ["a"]),
        ("cat 'a '* s*/c", ["a b", "sub/c"]),
        ("find . -name 'a*'", []),
    ],
)
def test_the_files_that_a_shell_command_names(project, command, read):
    files = {str(project.write(name, "")): name for name in ("a", "a b", "b", "sub/c")}
    found = ShellCommand(command, str(project.path))
    assert [name for path, name in files.items() if path in (*found.paths(), *found.matches())] == read


def test_a_file_that_a_command_names_and_writes_does_not_rebuild_it(project):
    command = "date | tee -a {{ spec_dir }}/log; touch m"
    project.spec({"name": "t", "run": "true", "needs": "m"}, build={"m": {"command": command, "outputs": "m"}})
    assert [project.run(*words).code for words in ([], ["--no-build"], [])] == [0, 0, 0]
    assert len((project.path / "specs/log").read_text().splitlines()) == 1


def test_a_file_that_incbin_embeds(project):
    embed = f'asm(".data\\nblob: .incbin \\"{project.path}/blob\\"\\n.text"); extern char blob[];'
    program(project, embed, "blob[0] - '0'")
    assert_follows(project, lambda value: project.write("blob", str(value)))


@pytest.mark.slow
def test_a_new_assembler(project):
    def install(value):
        script(project, "bin/as", f'exec {shutil.which("as")} --defsym NUMBER={value} "$@"')

    program(project, 'asm(".data\\nnumber: .long NUMBER\\n.text"); extern int number;', "number")
    assert_follows(project, install, env={"PATH": f"{project.path}/bin:{os.environ['PATH']}"}, no_build=False)
