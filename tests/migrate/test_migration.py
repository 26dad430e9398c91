import json
import shutil

import pytest
import yaml

from cmake_tools import configure, ctest
from harness import DATA, need
from hitrun.spec.discovery import find_specs
from hitrun.spec.loader import Loader

BOTH = ["askSibling", "calls/options--mode010", "calls/options-named"]
HIT_NAMES = {
    "amd": [*BOTH, "calls/options--mode010-N4M", "calls/verdicts_amd3", "calls/verdicts_amd127", "old/earlier"],
    "nvidia": [*BOTH, "calls/verdicts_nvidia0"],
}


def full(name):
    return f"directed_tests/{name}.tst"


def listed(project, platform):
    tests = json.loads(project.hitrun("list", "specs", "--json", "--platform", platform).stdout)
    return {test["name"]: test["skip"] for test in tests}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def migrated(project):
    shutil.copytree(DATA / "hit", project.path / "src")
    result = project.hitrun("migrate", "src", "--to", "specs")
    assert "7 run on AMD and 4 on NVIDIA" in result.stdout
    return project


@pytest.mark.parametrize("platform", ["amd", "nvidia"])
def test_tests_have_hits_names_and_the_rest_are_skips_with_reasons(migrated, platform):
    skips = listed(migrated, platform)
    assert sorted(name for name in skips if not skips[name]) == sorted(map(full, HIT_NAMES[platform]))
    assert skips[full("calls/options--spoiled")] == "disabled in HIT, as ZZZTEST"
    assert skips[full("old/excluded")] == "excluded in HIT by EXCLUDE_HIP_PLATFORM all"
    assert migrated.hitrun("check", "specs").code == 0


def test_the_suite_moves_and_runs_under_hitrun_and_ctest(migrated):
    need("hipcc")
    old, migrated.path = migrated.path, migrated.path / "moved"
    for name in ("src", "specs"):
        shutil.move(old / name, migrated.path / name)
    options = ("--sim", "mi300x:4", "--build-dir", migrated.path / "built")
    alone = migrated.hitrun("specs", "-k", "askSibling", *options)
    assert alone.statuses == {full("askSibling"): "passed"}, alone
    result = migrated.hitrun("specs", *options)
    passing = sorted(full(name) for name in HIT_NAMES["amd"] if "127" not in name and "amd3" not in name)
    assert (result.code, sorted(name for name, status in result.statuses.items() if status == "passed")) == (1, passing)
    assert "exit_code: expected 0, actual 3" in result.stdout
    configure(migrated, *options, "BARE_NAMES", simulated=False)
    code, statuses = ctest(migrated, "-j4")
    assert (code, sorted(name for name in statuses if statuses[name] == "Passed")) == (8, passing)


def test_devices_and_locks(migrated):
    sibling, options = (
        yaml.safe_load((migrated.path / f"specs/{name}.yaml").read_text()) for name in ("askSibling", "calls/options")
    )
    assert sibling["tests"][0]["gpus"] == "all"
    assert options["defaults"] == {"lock": "directed_tests/calls/options"}
    assert options["build"]["options"]["flags"] == {"all": "-DSHARED=1", "amd": "-DOWN=1", "nvidia": "-DOWN=2"}


def test_it_changes_no_source_and_overwrites_no_spec_unless_told_to(migrated):
    assert contents(migrated.path / "src") == contents(DATA / "hit")
    edited = migrated.write("specs/askSibling.yaml", "# mine")
    assert "specs/askSibling.yaml" in migrated.hitrun("migrate", "src", "--to", "specs").stdout
    assert edited.read_text() == "# mine"
    migrated.hitrun("migrate", "src", "--to", "specs", "--force")
    assert "tests:" in edited.read_text()


def test_sources_saved_on_windows_give_the_same_specs(migrated):
    for path in (migrated.path / "src").rglob("*.c*"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"// caf\xe9\r\n")
    migrated.hitrun("migrate", "src", "--to", "again")
    assert contents(migrated.path / "again") == contents(migrated.path / "specs")


def test_what_needs_a_person_is_listed_by_place(project):
    project.write(
        "src/a.cpp",
        """
        /* HIT_START
         * BUILD: %t %s gone.cpp DEPENDS nothing EXCLUDE_HIP_PLATFORM
        * TEST: %t --misaligned
         * TEST: %t EXCLUDE_HIP_PLATFORM nvida
         * TEST: %t
         * TEST: other
         * HIT_END
         */
        int main() {
          setenv("HIP_VISIBLE_DEVICES", "1", 1);
          if (numDevices < 2) passed();
        }
        """,
    )
    said = project.hitrun("migrate", "src", "--to", "specs").stdout
    remarks = [
        "2: gone",
        "2: DEPENDS nothing",
        "2: EXCLUDE_HIP_PLATFORM has no value",
        "3: '* TEST",
        "4: 'nvida'",
        "5: the name",
        "6: nothing builds",
        "10: it changes",
        "11: it may pass",
    ]
    assert [remark for remark in remarks if f"src/a.cpp:{remark}" not in said.replace("../src/gone", "gone")] == []
    assert len(listed(project, "amd")) == 3


def test_arguments_that_look_like_shell_syntax_stay_arguments(project):
    project.write("src/a.cpp", "/*\n * BUILD_CMD: %t %cc %S/%s -o %T/%t\n * TEST: %t > log $HOME\n */")
    project.hitrun("migrate", "src", "--to", "specs")
    test = yaml.safe_load((project.path / "specs/a.yaml").read_text())["tests"][0]
    assert test["run"] == ["a", ">", "log", "$HOME"]
    assert project.hitrun("check", "specs").code == 0


def test_a_library_among_hipcc_options_is_not_linked_as_in_hit(project):
    project.write("src/a.cpp", "/*\n * BUILD: %t %s HIPCC_OPTIONS -O1 -lhiprtc\n */")
    assert "a.cpp:2: -lhiprtc is left out" in project.hitrun("migrate", "src", "--to", "specs").stdout
    assert yaml.safe_load((project.path / "specs/a.yaml").read_text())["build"]["a"]["flags"] == "-O1"


def test_a_code_object_that_another_source_builds_becomes_a_need(project):
    project.write("src/k.cpp", "")
    project.write(
        "src/maker.cpp", "/*\n * BUILD_CMD: k.code %hc --genco %S/k.cpp -o k.code EXCLUDE_HIP_PLATFORM nvidia\n */"
    )
    project.write("src/user.cpp", '/*\n * BUILD: %t %s\n * TEST: %t\n */\n#define FILE_NAME "k.code"')
    project.hitrun("migrate", "src", "--to", "specs", "--label", "unit_tests")
    test = yaml.safe_load((project.path / "specs/user.yaml").read_text())["tests"][0]
    assert "{{ hipcc }} --genco {{ arch_flags }}" in (project.path / "specs/maker.yaml").read_text()
    assert test == {"name": "unit_tests/user.tst", "run": "user", "needs": {"amd": ["maker::k.code"]}}


def test_a_suite_file_of_the_users_own_does_not_cost_the_verdicts(project):
    project.write("specs/hitrun.yaml", "description: mine")
    project.write(
        "src/quiet.c", "/*\n * BUILD_CMD: %t %cc %S/%s -o %T/%t\n * TEST: %t\n */\nint main(void) { return 0; }"
    )
    project.hitrun("migrate", "src", "--to", "specs")
    assert project.run().cases[full("quiet")]["unmet"][0]["expected"] == "to contain 'PASSED'"


def test_a_build_that_names_the_output_of_another_needs_it(project):
    project.write("src/lib.c", "/*\n * BUILD_CMD: lib %cc -shared %S/%s -o %T/libf.so\n */")
    project.write("src/copy.c", "/*\n * BUILD_CMD: copy cat %T/libf.so > %T/copy\n */")
    project.write("src/user.c", "/*\n * BUILD: %t %s LINK_OPTIONS -Ldirected_tests -lf\n */")
    assert project.hitrun("migrate", "src", "--to", "specs").code == 0
    loaded = Loader("amd", "/build").load(find_specs([str(project.path / "specs")]))
    needs = {target.name: [need.name for need in target.needs] for target in loaded.targets}
    assert needs == {"lib": [], "copy": ["lib"], "user": ["lib"]}


@pytest.mark.parametrize(
    "kept", [None, "# From `hitrun migrate`\ndefaults:\n  expect: {output: PASSED, exit_code: any}\n"]
)
def test_exit_code_0_is_asked_for_also_below_a_suite_file_of_an_earlier_release(project, kept):
    project.write("src/a.cpp", "/* HIT_START\n * BUILD: %t %s\n * TEST: %t\n * HIT_END\n */\n")
    if kept:
        project.write("specs/hitrun.yaml", kept)
    assert project.hitrun("migrate", "src", "--to", "specs").code == 0
    written = yaml.safe_load((project.path / "specs" / ("a.yaml" if kept else "hitrun.yaml")).read_text())
    assert written["defaults"]["expect"]["exit_code"] == 0


def test_an_output_folder_is_searched_and_a_build_folder_is_not(project):
    for folder, state in (("out", "run"), ("built", "building")):
        project.write(f"src/{folder}/.hitrun/{state}", "")
        project.write(f"src/{folder}/a.cpp", "/* HIT_START\n * BUILD: %t %s\n * TEST: %t\n * HIT_END\n */")
    project.hitrun("migrate", "src", "--to", "specs")
    assert [path.parent.name for path in project.path.glob("specs/*/a.yaml")] == ["out"]
