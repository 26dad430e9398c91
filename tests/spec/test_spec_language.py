import json
import resource

import pytest

from harness import shell
from spec_faults import faults_of


def printed(project, **how):
    result = project.run(**how)
    assert result.code == 0, result
    return {name: case.get("stdout", "") for name, case in result.cases.items()}


def test_text_stays_as_typed(project):
    project.write(
        "specs/a.yaml",
        """
        tests:
          - name: words
            run: [printf, "<%s>", 0x42, 010, 1.10, on, no, 1e3, 12:30, ""]
          - name: env
            env: {A: 010, B: no}
            run: [sh, -c, "printf $A$B"]
          - name: string
            matrix: {v: [010, "a b", "{{ '{{' }} 1 }}"]}
            run: printf '<%s>' {{ v }} 'c d' '$HOME' \\;
          - name: sum
            matrix: [{id: one, n: 010}]
            run: printf '<%s>' {{ n | int + device_count }} {{ platform }}
        """,
    )
    assert printed(project) == {
        "words": "<0x42><010><1.10><on><no><1e3><12:30><>",
        "env": "010no",
        "string[v=010]": "<010><c d><$HOME><;>",
        "string[v=a b]": "<a b><c d><$HOME><;>",
        "string[v={{ 1 }}]": "<{{ 1 }}><c d><$HOME><;>",
        "sum[one]": "<14><amd>",
    }


def test_defaults_merge_from_suite_to_file_to_test(project):
    project.write("specs/hitrun.yaml", "defaults: {tags: [suite], env: {A: suite, B: suite, C: suite, D: suite}}")
    project.write(
        "specs/deep/a.b.yaml",
        """
        x-show: &show {run: [sh, -c, "printf $A,$B,$C,${D-unset}"]}
        defaults: {tags: [file], env: {B: file, C: file}}
        tests:
          - {<<: *show, name: t, tags: own, env: {C: own, D: null}}
        """,
    )
    result = project.run(path="specs/deep")
    case = result.cases["t"]
    assert (case["id"], case["stdout"], case["tags"]) == (
        "deep/a.b::t",
        "suite,file,own,unset",
        ["suite", "file", "own"],
    )
    assert result.junit.find(".//testcase").get("classname") == "sim-amd.deep.a_b"


def test_each_key_merges_by_its_own_rule(project):
    metric = {"pattern": r"v=(\d+)", "max": 5}
    expect = {"stdout": {"not": "v="}, "metrics": {"value": metric}, "attributes": {"WarpSize": {"max": 1}}}
    own = {"stdout": {"matches": "v"}, "metrics": {"value": {"min": 1}}, "attributes": {"WarpSize": {"min": 32}}}
    project.spec({"name": "t", "run": "echo v=7", "expect": own}, defaults={"expect": expect})
    assert [(each["what"], each["expected"]) for each in project.run().cases["t"]["unmet"]] == [
        ("stdout", "not to contain 'v='"),
        ("metric value", "at most 5"),
    ]


def test_defaults_pass_by_the_kinds_of_test_that_do_not_take_them(project):
    project.spec(
        {"name": "program", "run": "true"},
        {"name": "call", "call": "hipSetDevice(0)"},
        {"name": "check", "expect": {"device_count": 4}},
        defaults={"gpus": 2, "expect": {"stdout": "never printed", "exit_code": 0}},
    )
    assert project.run().statuses == {"program": "failed", "call": "passed", "check": "passed"}


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("tmeout", "; did you mean 'timeout'?"),
        ("retires", "; did you mean 'retries'?"),
        ("Expected", "; did you mean 'expect'?"),
        ("gpu", "; did you mean 'gpus'?"),
        ("teardown", ""),
        ("args", ""),
        ("cmd", ""),
    ],
)
def test_only_a_close_key_is_suggested(project, typed, hint):
    project.write("specs/a.yaml", f"tests:\n  - {{name: t, run: x, {typed}: 1}}")
    assert faults_of(project)[0] == f"specs/a.yaml:2:23: unknown key '{typed}'{hint}"


def test_platform_keys(project):
    project.spec(
        {"name": "word", "run": ["printf", {"amd": "a", "all": "other"}]},
        {"name": "one side", "expect": {"attributes": {"WarpSize": {"amd": 64}}}},
    )
    assert printed(project) == {"word": "a", "one side": ""}
    on_nvidia = project.run(sim="h200")
    assert (on_nvidia.cases["word"]["stdout"], on_nvidia.statuses["one side"]) == ("other", "skipped")


def test_the_environment_holds_no_secret_unless_asked(project):
    project.spec(
        {"name": "plain", "run": "env"},
        {"name": "glob", "run": "env", "inherit_env": ["MY_*"]},
        shell("all", "test ${#DEPLOY} = 6", inherit_env="all"),
    )
    env = {"DEPLOY": "s3cret", "MY_FLAG": "1", "HSA_XNACK": "1", "AMD_API_TOKEN": "s3cret"}
    result = project.run("--verbose", env=env)
    assert result.code == 0
    assert "HSA_XNACK=1" in result.cases["plain"]["stdout"]
    assert "MY_FLAG" not in result.cases["plain"]["stdout"]
    assert "MY_FLAG=1" in result.cases["glob"]["stdout"]
    assert "env -i" in result.stdout
    assert "s3cret" not in result.text + "".join(path.read_text() for path in result.out.glob("[!.]*.*"))


def test_each_test_gets_an_empty_folder_and_no_input(project):
    project.write("specs/input.txt", "fed")
    project.spec(
        shell("first", "ls -A; cat; touch mess"),
        shell("second", "ls -A; cat"),
        {"name": "own", "run": "cat - input.txt", "cwd": ".", "stdin": "input.txt"},
    )
    result = project.run("-j", "1")
    assert [case.get("stdout", "") for case in result.cases.values()] == ["", "", "fedfed"]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("tests:\n  - name: t\n    rnu: x", "a.yaml:3:5: unknown key 'rnu'; did you mean 'run'?"),
        ("tests:\n  - name: t\n    run: x\n    run: y", "a.yaml:4:5: duplicate key 'run'"),
        ("tests:\n  - {name: t, run: x}\n  - {name: t, run: y}", "a.yaml:3:5: duplicate id 'a::t'"),
        ("tests:\n  - {name: t, expect: {attributes: {WrapSize: 1}}}", "did you mean 'WarpSize'?"),
        ("tests:\n  - {name: t, call: f(), expect: {error: hipErrorNoDevise}}", "hipErrorNoDevice"),
        ("tests:\n  - {name: t, run: x, env: {HIP_VISIBLE_DEVICES: 0}}", "use `mask`"),
        ("tests:\n  - {name: t, run: '{{ sise }}', matrix: {size: [1]}}", "did you mean 'size'?"),
        ("tests:\n  - {name: '{{ device_count }}', run: x}", "may depend on the machine"),
        ("tests:\n  - {name: t, run: x, timeout: {amd: 1, nvida: 2}}", "unknown platform 'nvida'"),
        ("tests:\n  - {name: t}", "needs an `expect`"),
        ("tests:\n  - {name: t, run: x, matrix: {size: []}}", "would make the test vanish"),
        ("tests:\n  - name: t\n    run: x\n    expect:\n      stdout:\n", "a.yaml:5:7: 'stdout' has no value"),
        ("tests:\n  - {name: t, run: x, needs: [b]}", "unknown target 'b'"),
        ("build:\n  a: {sources: a.c, needs: b}\n  b: {sources: b.c, needs: a}", "targets need each other"),
        ("tests:\n\t- name: t", "this line has a tab"),
        ("description:\u00a0x\ntests: []", "no-break space"),
        ("```yaml\ntests: []\n```", "Markdown"),
        ("tests:\n  - {name: t, run: x, skip: true}", "give the reason instead of 'true'"),
        ("tests:\n  - {name: t, run: x, expect: {value: 1}}", "'value' is for a `call` test, and this is a `run` test"),
        ("build:\n  a: {command: x, outputs: a, flags: -O2}", "'flags' is for a compiled target"),
        ("x-a: {<<: {k: 1, k: 2}}", "a.yaml:1:18: duplicate key 'k'"),
        ("version: 2", "the only version"),
        ("- a list", "expected a mapping"),
    ],
)
def test_a_fault_is_named_with_its_place(project, text, fault):
    project.write("specs/a.yaml", text)
    assert fault in "\n".join(faults_of(project))


def test_check_reports_every_fault_on_both_platforms(project):
    project.write(
        "specs/a.yaml", "build:\n  p: {sources: {nvidia: [gone.cu]}}\ntests:\n  - {name: t, run: p, gpus: some}"
    )
    project.write("specs/b.yaml", "tests:\n  - {name: t, run: x, tagz: []}")
    result = project.hitrun("check", "specs", env=project.without_tools())
    assert result.code == 2
    assert [line.split(": ")[0] for line in result.stderr.splitlines()[:-1]] == [
        "specs/a.yaml:2:26",
        "specs/a.yaml:4:29",
        "specs/b.yaml:2:23",
    ]


CLEAN = "tests:\n  - name: café\n    each: device\n    run: |\n      printf é\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.yaml", CLEAN.replace("\n", "\r\n").encode()),
        ("a.yaml", CLEAN.encode("utf-8-sig")),
        ("a.yaml", CLEAN.encode("utf-16")),
        ("a.YML", CLEAN.replace("device", "Device").encode()),
    ],
)
def test_a_file_as_people_save_it(project, name, content):
    project.write(f"specs/{name}", content)
    assert printed(project, sim="mi300x:1") == {"café[device=0]": "é"}


def test_a_file_in_a_legacy_encoding_is_refused_by_name(project):
    project.write("specs/a.yaml", CLEAN.encode("latin-1"))
    (fault,) = faults_of(project)
    assert "a.yaml:2:" in fault
    assert "save the file as UTF-8" in fault


def expression(source):
    return json.dumps({"tests": [{"name": "t", "run": ["echo", f"{{{{ {source} }}}}"]}]})


def with_rows(keys):
    return "tests: [{name: t, matrix: {n: '{{ range(30000) }}'}, " + keys + "}]"


LONG = f"x-long: &long {'a' * 1_000_000}\n"
TOO_LONG = "past the limit of 256 MiB of text"
BOMB = "x-0: &a0 [a, a]\n" + "".join(f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))
TOO_MUCH = {
    "size": (lambda: "#" * (17 << 20), "16 MiB"),
    "nesting": (lambda: "x-a: " + "[" * 100_000, "nesting limit of 64"),
    "aliases": (lambda: BOMB, "2 million nodes"),
    "matrix": (
        lambda: json.dumps({"tests": [{"name": "t", "run": "x", "matrix": {k: list(range(99)) for k in "abcdef"}}]}),
        "1 million cases",
    ),
    "nodes": (lambda: "x-a: [" + "1," * 2_100_000 + "]", "2 million nodes"),
    "matrix for each pair": (
        lambda: json.dumps(
            {"tests": [{"name": "t", "run": "x", "each": "pair", "matrix": {k: list(range(99)) for k in "abc"}}]}
        ),
        "1 million cases",
    ),
    "aliased text": (
        lambda: f"{LONG}x-list: [{'*long, ' * 5000}]",
        "a.yaml:2:234: the spec is past the limit of 32 MiB",
    ),
    "text for each row": (lambda: LONG + with_rows("run: [echo, *long]"), TOO_LONG),
    "text in each id": (
        lambda: LONG + "tests: [{name: t, run: x, matrix: {a: [*long], b: '{{ range(999) }}'}}]",
        TOO_LONG,
    ),
    "defaults for each test": (
        lambda: LONG + "defaults: {description: *long}\ntests:\n" + "- {name: t, run: x}\n" * 999,
        TOO_LONG,
    ),
    "results for each row": (lambda: with_rows("run: \"echo {{ 'x' * 60000 }}\""), TOO_LONG),
    "open quotes": (lambda: expression("\\'" * 500_000), "4096 characters"),
    "escape": (lambda: expression("''.__class__.__mro__"), "sandbox"),
    "format": (lambda: expression("'{0.__class__}'.format(platform)"), "sandbox"),
    "repeat": (lambda: expression("'x' * 10 ** 10"), "64 KiB"),
    "power": (lambda: expression("9 ** (9 ** 9)"), "64 KiB"),
    "range": (lambda: expression("range(10 ** 12) | list"), "64 KiB"),
    "one string of words": (lambda: LONG + "tests: [{name: t, run: *long}]", "131,072 characters"),
}


@pytest.mark.parametrize("which", TOO_MUCH)
@pytest.mark.slow
def test_input_past_a_limit_is_refused_in_little_memory(project, which):
    make, named = TOO_MUCH[which]
    project.write("specs/a.yaml", make())

    def confine():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    result = project.run(preexec_fn=confine)
    assert result.code == 2
    assert named in result.stderr
