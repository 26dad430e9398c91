"""Against the real doctest, Debian's and a current one."""

import pytest

from ctest_folders import add_test, run_on_host, write_folder
from framework_programs import DOCTESTS, built
from harness import shell

pytestmark = pytest.mark.xdist_group("frameworks")

ODD = 'a, b <c> & \\ "d" é*'
PASSING = ["passes", "Passes", ODD, "twin", "may fail", "typed<int>", "typed<char>", "x, y", "last"]
FAILING = ["twin [bad]", "fails", "should fail", "throws", "crashes", "leaves", "fails and leaves"]
STATUSES = dict.fromkeys(PASSING, "passed") | dict.fromkeys(FAILING, "failed") | {"disabled": "skipped"}


@pytest.fixture(params=DOCTESTS)
def doctest(request, shared_builds):
    return built(request.param, shared_builds)


def run_cases(project, command, *words):
    project.spec({"name": "t", "run": command, "framework": "doctest", "gpus": 0})
    result = project.hitrun("specs", *words)
    return {name.removeprefix("t[case=").removesuffix("]"): case for name, case in result.cases.items()}


def statuses(cases):
    return {name: case["status"] for name, case in cases.items()}


@pytest.mark.parametrize("own", [[], ["--no-exitcode", "-q", "-r=junit", "--order-by=suite", "-tse=none"]])
@pytest.mark.parametrize("words", [[], ["--batch", "-j", "1"]])
def test_each_case_has_its_own_verdict(project, doctest, own, words):
    cases = run_cases(project, [doctest, *own], *words)
    twins = {"twin": "failed", "twin [good]": "passed"} if own else {}  # By suite, the other twin comes first.
    assert statuses(cases) == {name: s for name, s in STATUSES.items() if not (own and "[" in name)} | twins
    assert "own words\n" in cases["passes"]["stdout"]
    assert "capital" not in cases["passes"]["stdout"]
    assert "CHECK( 1 + 1 == 3 ) is NOT correct!" in cases["fails"]["stdout"]
    assert "<" not in cases["fails"]["stdout"]
    assert bool(cases["typed<char>"].get("batched")) == bool(words)


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        (["-tc=twin", "-ts=bad"], {"twin": "failed"}),
        (["--test-case=twin", "--first=2", "--last=2"], {"twin": "failed"}),
        (["--dt-tc=Passes", "--case-sensitive"], {"Passes": "passed"}),
        (["-tc=disabled", "--no-skip"], {"disabled": "failed"}),
        (["-tc=none"], {"t": "error"}),
        (["--out=report.xml"], {"t": "error"}),
    ],
)
def test_the_commands_own_options_hold(project, doctest, own, expected):
    assert statuses(run_cases(project, [doctest, *own])) == expected


def test_a_suite_is_a_tag(project, doctest):
    assert list(run_cases(project, [doctest, "-tc=twin"], "--tag", "bad")) == ["twin [bad]"]


@pytest.mark.parametrize("form", ["", "--force-colors", "-r=xml", "-r=xml --out=$NAME.xml"])
def test_its_words_count_in_any_command(project, doctest, form):
    filters = {"good": "last,may*", "none": "none", "hidden": "fails", "left": "leaves", "both": "fails and leaves"}
    project.spec(
        *(
            {"name": name, "run": [doctest, f"-tc={names}", "-ne", *form.replace("$NAME", name).split()], "gpus": 0}
            for name, names in filters.items()
        ),
        shell("script", f"{doctest} -tc=fails || true", gpus=0),
        {"name": "lists", "run": [doctest, "-ltc", *form.replace("$NAME", "lists").split()], "gpus": 0},
    )
    said = {name: case.get("message", "").partition(",")[0] for name, case in project.hitrun("specs").cases.items()}
    assert said == {
        **dict.fromkeys(["good", "lists"], ""),
        **dict.fromkeys(["hidden", "both", "script"], "doctest reported a failure"),
        "none": "doctest ran no case",
        "left": "the program exited before doctest finished",
    }


@pytest.mark.parametrize("words", [[], ["--batch", "-j", "1"]])
def test_discovered_tests_keep_their_verdicts_in_a_batch(project, doctest, words):
    expected = {name: STATUSES[name] for name in ("may fail", "fails", "leaves", "typed<int>", "x, y", "last")}
    expected |= {"twin": "failed", "gone": "failed"}  # One name takes both twins.
    tests = [add_test(name, doctest, "--test-case=" + name.replace(",", "\\,")) for name in expected]
    for name in ("may fail", "gone", "leaves"):
        tests.append(add_test(f"junit {name}", doctest, f"--test-case={name}", "--reporters=junit", f"--out={name}"))
        expected[f"junit {name}"] = expected[name]
    write_folder(project, *tests)
    result = run_on_host(project, *words)
    assert result.statuses == expected
    assert bool(result.cases["x, y"].get("batched")) == bool(words)


def test_a_wildcard_in_a_discovered_name_is_no_reason_to_split(project, doctest):
    write_folder(project, add_test("d.la*", doctest, "--test-case=la*"), add_test("some", doctest, "--test-case=typ*"))
    names = ["d.la*", "some[case=typed<int>]", "some[case=typed<char>]"]
    assert run_on_host(project, "--batch").statuses == dict.fromkeys(names, "passed")
