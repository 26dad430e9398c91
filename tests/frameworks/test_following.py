"""The frameworks' interface itself: several cases in one real process, followed as the output comes."""

import asyncio
import os
import re
import subprocess
import tempfile
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from framework_programs import CATCH2S, GTESTS, built, framework_of
from hitrun.frameworks.base import Answer, NoCasesError, Program
from hitrun.frameworks.following import Ended, Printed, Started
from hitrun.frameworks.gtest.flags import discovered_case
from hitrun.frameworks.registry import FRAMEWORKS
from hitrun.judge.seen import Seen
from hitrun.plan.cases import InnerCase

pytestmark = pytest.mark.xdist_group("frameworks")

# In the order of their declaration, with how each ends and what it prints.
GTEST_CASES = {
    "A.PassesToo": ("passed", "rate 12.5"),
    "A.Fails": ("failed", "Expected equality"),
    "A.Skips": ("skipped", "no such card"),
    "A.HipSkip": ("skipped", "one GPU"),
    "Talk.OfFailure": ("passed", "x.cpp:1"),
    "Suite.Good": ("passed", "OK ] Suite.Good"),
}
CATCH2_CASES = {
    "a, b": ("passed", "ran."),
    "prints": ("passed", "plain 1\nrate <12.5> & more\n"),
    "fails": ("failed", "FAILED:\n  1 == 2\nwith expansion:\n  1 == 2\n"),
    "sections": ("passed", "no newline"),
    "throws": ("failed", "thrown"),
    "hip skip": ("skipped", "one GPU"),
    "talks of failure": ("passed", "x.cpp:1"),
    "failing child": ("passed", "<TestCase"),
}


class Subject:
    def __init__(self, path, folder, *arguments):
        self.folder, self.framework = folder, FRAMEWORKS[framework_of(path)]
        self.program = Program(path, arguments, dict(os.environ), str(folder))
        self.expected = GTEST_CASES if framework_of(path) == "gtest" else CATCH2_CASES
        listing = self.framework.list_cases(self.program, self.ask, tempfile.mkdtemp(dir=folder))
        self.cases = {case.name: case for case in asyncio.run(listing)}

    async def ask(self, arguments, environment):
        done = subprocess.run([self.program.path, *arguments], env=environment, cwd=self.folder, capture_output=True)
        return Answer(done.returncode, done.stdout, "")

    def choose(self, names, **how):
        return self.framework.choose(self.program, [self.cases[name] for name in names], str(self.folder), **how)

    def output(self, choice):
        return asyncio.run(self.ask(choice.arguments, choice.environment))[1]


@pytest.fixture(params=[*GTESTS, *CATCH2S])
def subject(request, shared_builds, tmp_path):
    return Subject(built(request.param, shared_builds), tmp_path)


def story(events):
    """The starts and ends in their order, and all that each case printed."""
    steps, printed = [], {}
    for event in events:
        name = event.case and event.case.name
        if isinstance(event, Printed):
            printed[name, event.stream] = printed.get((name, event.stream), b"") + event.data
        else:
            steps.append((name, "started" if isinstance(event, Started) else event.how))
    return steps, printed


def test_several_cases_are_followed_before_the_process_ends(subject):
    choice = subject.choose(reversed(subject.expected))
    assert [case.name for case in choice.order] == list(subject.expected)
    steps, printed = story(choice.follower.feed(0, subject.output(choice)))
    assert steps == [step for name, (how, _) in subject.expected.items() for step in ((name, "started"), (name, how))]
    for name, (_, text) in subject.expected.items():
        assert text in printed[name, 0].decode(), name
    assert [event for event in choice.follower.finish() if isinstance(event, Ended)] == []
    assert (choice.follower.is_complete, choice.follower.stray_failure) == (True, "")


@pytest.mark.parametrize("count", [1, None])
def test_it_does_not_matter_how_the_output_is_cut(subject, count):
    names = list(subject.expected)[2:][:count]
    output = subject.output(subject.choose(names))

    def followed(cuts):
        follower, edges = subject.choose(names).follower, [0, *sorted(cuts), len(output)]
        events = [event for start, end in pairwise(edges) for event in follower.feed(0, output[start:end])]
        return story(events + follower.finish()), follower.endings

    whole = followed([])
    assert [ended.how for ended in whole[1].values()] == [subject.expected[name][0] for name in names]
    assert followed(range(len(output))) == whole

    @settings(max_examples=40)
    @given(st.lists(st.integers(0, len(output)), max_size=30))
    def agrees(cuts):
        assert followed(cuts) == whole

    agrees()


def endings(subject, choice):
    choice.follower.feed(0, subject.output(choice))
    choice.follower.finish()
    return {case.name: ended.how for case, ended in choice.follower.endings.items()}


def test_cases_after_the_first_failure_are_left_unstarted(subject):
    hows = [how for how, _ in subject.expected.values()]
    wanted = dict(zip(subject.expected, hows[: hows.index("failed") + 1], strict=False))
    assert endings(subject, subject.choose(subject.expected, stop_at_failure=True)) == wanted


def test_an_early_exit_costs_only_its_own_case(subject):
    is_gtest = subject.expected is GTEST_CASES
    names = ["A.Passes", "Ends.Early", "Suite.Good"] if is_gtest else ["prints", "leaves early", "hip skip and leave"]
    choice = subject.choose(names)
    assert endings(subject, choice) == {names[0]: "passed", names[1]: "unfinished"}
    assert not choice.follower.is_complete


@pytest.mark.parametrize("kind", GTESTS)
def test_a_failed_set_up_fails_the_cases_that_it_skips(shared_builds, tmp_path, kind):
    subject = Subject(built(kind, shared_builds), tmp_path)
    subject.program.environment["MODE"] = "suite-set-up"
    assert endings(subject, subject.choose(["A.Passes", "Suite.Good"])) == {
        "A.Passes": "passed",
        "Suite.Good": "failed",
    }


def test_a_long_choice_goes_through_a_file(shared_builds, tmp_path):
    subject = Subject(built("gtest", shared_builds), tmp_path)
    subject.cases |= {f"Gone.Case{n}": InnerCase(f"Gone.Case{n}") for n in range(20000)}
    choice = subject.choose([name for name in subject.cases if name.startswith(("Gone", "Suite"))])
    assert endings(subject, choice) == {"Suite.Good": "passed"}


@pytest.mark.parametrize("kind", CATCH2S)
def test_catch2_tags_are_listed(shared_builds, tmp_path, kind):
    cases = Subject(built(kind, shared_builds), tmp_path).cases
    long = "a tag that is long enough to be wrapped somewhere in the middle of its own words"
    assert set(cases["many tags"].tags) == {"plain", long, "level_2"}
    assert (set(cases["prints"].tags), cases["crashes"].tags, cases["*star"].tags) == (
        {"memory", "plain"},
        (),
        ("odd",),
    )
    assert [name for name, case in cases.items() if case.alone] == ["twin", "TWIN"]


@pytest.mark.parametrize(("kind", "word"), [("gtest", "--gtest_filter=No"), ("catch2-2", "[no]"), ("catch2-3", "[no]")])
def test_an_empty_list_has_its_own_error(shared_builds, tmp_path, kind, word):
    with pytest.raises(NoCasesError, match="its own filter selects no case"):
        Subject(built(kind, shared_builds), tmp_path, word)


def test_names_with_colons_share_a_process_unless_a_filter_confuses_them(shared_builds, tmp_path):
    cases = Subject(built("gtest", shared_builds), tmp_path).cases
    alone = {name for name, case in cases.items() if case.alone}
    assert alone == {"Odd.x-y", "Odd.p:q", "Odd.p-q", "Odd.s*", "Odd.byte\ufffd"}
    assert cases["Odd.x-y"].address.pattern == "Odd.x?y-Odd.x_y"


@pytest.mark.parametrize("kind", CATCH2S)
def test_a_few_lines_choose_most_cases_of_a_large_catch2_program(shared_builds, tmp_path, monkeypatch, kind):
    names = [f"S.{number}" for number in range(1200)] + ["S.a,[b]1", "S.a,[b]2", "S.a,[b]3", "s.11", "S.7*"]
    (tmp_path / "script").write_text("".join(f"{name} pass\n" for name in names))
    monkeypatch.setenv("SCRIPT", str(tmp_path / "script"))
    subject = Subject(built(kind, shared_builds), tmp_path)
    chosen = [name for name in names if name not in ("S.5", "S.123", "S.a,[b]2", "S.11", "s.11", "S.7*")]
    addresses = [subject.cases[name].address for name in chosen]
    assert subject.framework.at_once(addresses) == set(addresses)
    assert endings(subject, subject.choose(chosen)) == dict.fromkeys(chosen, "passed")
    assert len((tmp_path / "cases").read_text().splitlines()) < 60


def fault_of(*command, mode=""):
    text = subprocess.run(command, capture_output=True, text=True, errors="replace", env={"MODE": mode}).stdout
    consoles = list(filter(None, (framework.console(command) for framework in FRAMEWORKS.values())))
    marks = [mark for console in consoles for mark in console.marks]
    patterns = {mark: re.escape(mark.operand) if mark.kind == "contains" else mark.operand for mark in marks}
    found = {mark for mark in marks if re.search(patterns[mark], text, re.MULTILINE)}
    return max(
        (console.read(Seen(0, text, in_stdout=frozenset(found)), None) for console in consoles),
        key=lambda summary: summary.sign,
    ).text


@pytest.mark.parametrize("colour", ["yes", "no"])
@pytest.mark.parametrize("kind", GTESTS)
def test_an_unchanged_gtest_command_is_read(shared_builds, kind, colour):
    def fault(name, mode=""):
        return fault_of(built(kind, shared_builds), f"--gtest_filter={name}", f"--gtest_color={colour}", mode=mode)

    assert (fault("A.Passes"), fault("A.Skips")) == ("", "GoogleTest skipped every case")
    assert fault("A.Fails") == fault("Suite.*", "suite-tear-down") == "GoogleTest reported a failure"
    assert fault("Nothing") == "GoogleTest ran no case"
    assert fault("A.Passes", "global-skip") == "GoogleTest skipped every case"
    assert fault("Ends.Early") == "the program exited before GoogleTest finished"


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("kind", CATCH2S)
def test_an_unchanged_catch2_command_is_read(shared_builds, kind, colour):
    option = ["--use-colour", "yes"] if kind == "catch2-2" else ["--colour-mode", "ansi"]

    def fault(name):
        return fault_of(built(kind, shared_builds), name, *(option if colour else []))

    assert (fault("prints"), fault("sections"), fault("may fail")) == ("", "", "")
    assert (fault("fails"), fault("nothing")) == ("Catch2 reported a failure", "Catch2 ran no case")
    assert fault("leaves early") == "the program exited before Catch2 finished"
    assert fault_of("echo", "Filters: none") == ""


def test_a_discovered_gtest_command_gives_its_case():
    also = "--gtest_also_run_disabled_tests"
    assert discovered_case(["--gtest_filter=Some/P.Even/0", also, "--own"]) == "Some/P.Even/0"
    assert discovered_case(["--gtest_filter=A.*", also]) is None
    assert discovered_case(["--gtest_filter=A.B"]) is None
