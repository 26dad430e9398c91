"""Telling a bad device from bad code: the reasoning, and whole runs in memory."""

import math
import random
import signal
from functools import cache

import pytest
from msgspec import structs

from harness import shell
from hitrun.judge.sick_devices import Round, Tally, cross_check, is_at_fault, is_suspect, most_trusted
from hitrun.model.attempt import Attempt
from made_up_runs import Run, bad_code, devices_of
from planning import plan_of

BUGS = ["t007", "t008", "t009", "t100", "t204"]


def tally(outcomes):
    """A letter for each try: passed, failed or timed out."""
    made = Tally()
    for letter in outcomes:
        made.note(passed=letter == "p", timed_out=letter == "t")
    return made


@pytest.mark.parametrize(
    ("own", "sibling", "meanwhile", "at_end"),
    [
        ("ff", "ppp", False, False),
        ("pfff", "ppp", True, True),
        ("fff", "", True, True),
        ("fff", "f", False, False),
        ("fff", "ppf", True, True),
        ("ffff", "ffp", True, True),
        ("ffpff", "ppp", True, True),
        ("p" * 500 + "fff", "p" * 500, True, True),
        ("tt", "p", True, True),
        ("t", "p" * 8, False, True),
        ("t", "p", False, False),
        ("pt", "p" * 8, False, False),
        ("fp" * 6, "p" * 20, True, True),
        ("fp" * 6, "fp" * 10, False, False),
    ],
)
def test_when_failures_have_gathered(own, sibling, meanwhile, at_end):
    assert is_suspect(tally(own), [tally(sibling)]) == meanwhile
    assert is_suspect(tally(own), [tally(sibling)], at_end=True) == at_end
    assert not is_suspect(tally(own), [], at_end=True)


def test_a_sibling_that_has_just_passed_is_trusted_most():
    tallies = [tally("pf"), tally(""), tally("fp"), tally("ff")]
    assert [most_trusted(some, tallies) for some in ([0, 1, 2, 3], [0, 1, 3], [0, 3])] == [(2,), (1,), (0,)]


@pytest.mark.parametrize(("cards", "enough"), [(2, 11), (4, 6), (8, 5)])
def test_how_many_lone_failures_put_a_card_at_fault(cards, enough):
    lone, nothing = Round(True, 0, cards - 1), [Round(False, 0, cards - 1), Round(True, cards - 1, cards - 1)] * 50
    assert is_at_fault([lone] * enough + nothing, cards)
    assert not is_at_fault([lone] * (enough - 1) + nothing, cards)
    assert not is_at_fault([lone] * enough + [Round(False, 1, cards - 1)], cards)


@pytest.mark.parametrize("cards", [2, 3, 4, 6, 8, 16])
def test_lone_failures_that_fall_by_chance_blame_under_one_run_in_a_thousand(cards):
    for count in range(1, 40):
        chance = sum(
            math.comb(count, own) * (cards - 1) ** (count - own) / cards**count
            for own in range(count + 1)
            if is_at_fault([Round(True, 0, cards - 1)] * own + [Round(False, 1, cards - 1)] * (count - own), cards)
        )
        assert cards * chance < 1 / 1000, count


def verdict(failed, fails, seconds=None):
    """`fails` is given each step and its number."""
    steps, result, taken = cross_check(failed, [], 4, random.Random(0)), None, []
    try:
        while True:
            taken.append(step := steps.send(result))
            duration = (seconds or {}).get(step.case, 0.0)
            result = Attempt("failed" if fails(step, len(taken)) else "passed", duration=duration)
    except StopIteration as end:
        return end.value, taken


def test_a_dead_device_costs_28_runs_of_its_quickest_failures():
    is_bad, steps = verdict(list("stu"), lambda step, _: step.on_suspect, {"t": 60})
    assert (is_bad, len(steps), {step.case for step in steps[3:]}) == (True, 28, set("su"))


def test_a_device_on_which_the_failures_do_not_come_back_costs_11_runs():
    is_bad, steps = verdict(list("stu"), lambda *_: False)
    assert (is_bad, len(steps)) == (False, 11)


def test_plain_bugs_run_once_more_and_only_elsewhere():
    is_bad, steps = verdict(list("stu"), lambda *_: True)
    assert (is_bad, [(step.case, step.on_suspect) for step in steps]) == (False, [(each, False) for each in "stu"])


@pytest.mark.parametrize("period", range(2, 9))
def test_a_test_that_fails_by_turns_gets_no_device_blamed(period):
    for turn in range(period):
        assert not verdict(["s"], lambda _, number, turn=turn: number % period == turn)[0]


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plans")

    @cache
    def made(count=205, devices=4, repeat=1, **keys):
        return plan_of(folder, [shell(f"t{n:03}", "", **keys) for n in range(count)], devices, repeat=repeat)

    made.of = lambda *tests, **keys: plan_of(folder, tests, 4, **keys)
    return made


def dead(*cards, how="failed", bugs=()):
    return lambda _run, name, held: how if set(held) & set(cards) else "failed" if name in bugs else "passed"


def many(count=40, **keys):
    return [shell(f"t{n:03}", "", **keys) for n in range(count)]


@pytest.mark.parametrize("card", range(4))
@pytest.mark.parametrize(("jobs", "slots"), [(4, 1), (12, 3)])
@pytest.mark.parametrize("retries", [0, 2])
def test_five_bugs_and_a_dead_card_are_all_that_is_red(plan, card, jobs, slots, retries):
    for seed in range(5):
        run = Run(plan(retries=retries), dead(card, bugs=BUGS), seed=seed, jobs=jobs, slots=slots)
        assert run.red == [f"0000:0{card}:00.0", *BUGS]
        assert sum(result.status == "passed" for result in run.results.values()) == 200
        assert sum(card in held for _, held, _ in run.log) < 40
        assert all(card not in run.results[f"a::{name}"].held or retries for name in BUGS)


@pytest.mark.parametrize("jobs", [1, 4])
def test_plain_bugs_make_no_test_that_passed_run_again(plan, jobs):
    bugs = [f"t{n:03}" for n in range(20, 40)]
    run = Run(plan(60), dead(bugs=bugs), jobs=jobs)
    assert run.runs.total() > 60
    assert {name for name, count in run.runs.items() if count > 1} <= set(bugs)


def test_a_cleared_case_keeps_its_failure_among_its_tries(plan):
    run = Run(plan(), dead(3))
    cleared = [result for result in run.results.values() if result.tries]
    assert len(cleared) >= 3
    assert {(each.status, each.tries[0].status, each.tries[0].held) for each in cleared} == {("passed", "failed", (3,))}
    assert all(each.id in run.results["device::0000:03:00.0"].message for each in cleared[:3])


@pytest.mark.parametrize("cards", [(0,), (0, 1), (0, 1, 2), (1, 3)])
@pytest.mark.parametrize("jobs", [1, 4])
def test_several_dead_cards_are_retired_and_never_the_last_healthy_one(plan, cards, jobs):
    run = Run(plan(), dead(*cards, bugs=BUGS), jobs=jobs)
    used = sorted({held[0] for _, held, _ in run.log}.intersection(cards))
    assert run.retired == used or (jobs == 1 and 0 not in cards)
    assert [name for name in run.red if name.startswith("t")] == BUGS


def test_where_every_device_fails_none_is_blamed_and_nothing_runs_twice(plan):
    run = Run(plan(), dead(0, 1, 2, 3))
    assert (run.retired, len(run.red), len(run.log)) == ([], 205, 205)
    assert len(Run(plan(), dead(0, 1, 2, 3), jobs=1).log) < 205 + 40


@pytest.mark.parametrize("count", [20, 2000])
def test_a_card_that_hangs_costs_few_timeouts(plan, count):
    run = Run(plan(count, timeout=100), dead(2, how="hangs"))
    assert run.red == ["0000:02:00.0"]
    assert sum(status == "hangs" for _, _, status in run.log) <= 9


def test_a_card_that_dies_midway_or_fails_only_some_tests_is_retired(plan):
    midway = Run(plan(), lambda run, _name, held: "failed" if held == (1,) and run.now > 20 else "passed")
    some = Run(plan(), lambda _run, name, held: "failed" if held == (1,) and int(name[1:]) % 2 else "passed")
    assert midway.red == some.red == ["0000:01:00.0"]


def test_two_tests_that_fail_only_there_do_not_get_a_device_blamed(plan):
    run = Run(plan(), lambda _, name, held: "failed" if held == (0,) and name in BUGS[:2] else "passed", jobs=1)
    assert (run.at_fault, run.red) == ([], BUGS[:2])


def sometimes(card, rate, bugs=()):
    def outcome(run, name, held):
        return "fails late" if name in bugs or (held == (card,) and run.chance.random() < rate) else "passed"

    return outcome


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ({"count": 80}, {}),
        ({"count": 80, "retries": 1}, {}),
        ({"count": 80, "retries": 1}, {"cross_check": False}),
        ({"count": 8, "repeat": 10}, {}),
        ({"count": 20, "each": "device"}, {}),
        ({"count": 20, "each": "device", "retries": 5}, {}),
    ],
)
def test_a_card_that_fails_four_runs_of_five_is_found_beside_a_bug(plan, keys, options):
    for seed in range(4):
        assert Run(plan(**keys), sometimes(seed, 0.8, BUGS), seed=seed, **options).at_fault == [seed]


def test_a_row_of_quick_failures_that_one_card_took_is_not_its_fault(plan):
    """The other cards are busy meanwhile, and the retries pass there."""

    def outcome(run, _name, _held):
        return "failed" if 5 < run.now < 6 else "passed"

    for seed in range(5):
        run = Run(plan(retries=1), outcome, seed=seed, cross_check=False)
        assert (run.at_fault, sum(status == "failed" for _, _, status in run.log) > 10) == ([], True)


@pytest.mark.slow
def test_bad_code_gets_no_healthy_card_blamed(plan):
    checked = 0
    for seed in range(1000):
        outcome, machine = bad_code(seed)
        run = Run(plan(60, len(machine["devices"]), retries=seed % 4 // 3), outcome, seed=seed, **machine)
        assert run.at_fault == [], seed
        first = dict(reversed([(name, status) for name, _, status in run.log]))
        assert all(run.results[f"a::{name}"].status != "passed" for name in first if first[name] == "failed"), seed
        checked += len(run.log) > sum(1 + len(result.tries) for result in run.results.values())
    assert checked > 300


def test_a_device_with_no_sibling_of_its_model_is_not_blamed(plan):
    run = Run(plan(), dead(3), devices_of("gfx942", "gfx942", "gfx942", "gfx90a"))
    assert (run.retired, len(run.log)) == ([], 205)
    assert Run(plan(), dead(3), devices_of("gfx942", "gfx942", "gfx90a", "gfx90a")).red == ["0000:03:00.0"]


def test_it_can_be_turned_off_and_fail_fast_ends_the_run_first(plan):
    run = Run(plan(), dead(3), cross_check=False)
    assert (run.retired, len(run.log)) == ([], 205)
    assert Run(plan(), dead(3), fail_fast=True).red == ["t003"]


def test_a_case_that_names_its_device_stays_failed_or_cannot_run(plan):
    tests = [shell("all", "", gpus="all"), shell("early", "", each="device", retries=1), *many()]
    run = Run(plan.of(*tests, shell("late", "", each="device"), shell("masked", "", mask="3", gpus=1)), dead(3))
    assert run.red == ["0000:03:00.0", "all", "early[device=3]", "late[device=3]", "masked"]
    assert run.results["a::all"].status == run.results["a::early[device=3]"].status == "failed"
    assert "0000:03:00.0, which is retired" in run.results["a::late[device=3]"].message


@pytest.mark.parametrize("cards", [2, 4])
@pytest.mark.parametrize("fails_at", [lambda number: number == 1, lambda number: number > 1])
def test_under_each_device_the_card_that_runs_a_test_first_or_last_is_not_blamed(plan, cards, fails_at):
    def outcome(run, name, _held):
        return "failed" if fails_at(run.runs[name]) else "passed"

    for cross_checks in (True, False):
        made, devices = plan(20, cards, each="device"), devices_of(*["gfx942"] * cards)
        assert Run(made, outcome, devices, jobs=1, cross_check=cross_checks).at_fault == []


@pytest.mark.parametrize(("card", "cold", "count"), [(1, 8, 14), (0, 6, 26)])
def test_under_each_device_tests_that_fail_the_first_time_do_not_hide_a_dead_card(plan, card, cold, count):
    def outcome(run, name, held):
        fails = run.runs[name] == 1 if int(name[1:]) < cold else held == (card,)
        return "failed" if fails else "passed"

    assert Run(plan(count, each="device"), outcome, jobs=1).at_fault == [card]


def test_under_each_device_one_of_two_cards_that_fails_half_its_runs_is_found(plan):
    for seed in range(10):
        run = Run(plan(20, 2, each="device"), sometimes(seed % 2, 0.5), devices_of("gfx942", "gfx942"), seed)
        failed = [f"a::{name}" for name in run.red if name.startswith("t")]
        assert (run.retired, len(run.results)) == ([seed % 2], 41)
        assert failed[0] in run.results[f"device::0000:0{seed % 2}:00.0"].message


def test_under_each_device_two_lone_failures_and_plain_bugs_make_nothing_run_again(plan):
    def outcome(_run, name, held):
        return "failed" if name in BUGS or (name < "t002" and held == (1,)) else "passed"

    run = Run(plan(20, 8, each="device"), outcome, devices_of(*["gfx942"] * 8))
    assert (len(run.log), run.notices) == (160, [])


@pytest.mark.parametrize(("gpus", "retired"), [(0, [3]), (1, [])])
def test_under_each_device_a_fixture_waits_for_the_check_unless_it_has_gpus(plan, gpus, retired):
    made = plan.of(*many(8, each="device", fixtures="f"), fixtures={"f": {"setup": "true", "gpus": gpus}})
    run = Run(made, dead(3))
    assert (run.at_fault, len(run.fixture_steps)) == (retired, 2)


def test_cases_of_several_devices_run_again_but_blame_none(plan):
    pairs = [shell(f"pair{n}", "", gpus=2) for n in range(20)]
    assert Run(plan.of(*pairs, *many()), dead(3)).red == ["0000:03:00.0"]
    run = Run(plan.of(*pairs), dead(3))
    assert (run.retired, len(run.log)) == ([], 20)


def test_repeats_of_one_test_show_a_dead_card(plan):
    run = Run(plan(1, repeat=30), dead(3))
    assert (run.red, len(run.results)) == (["0000:03:00.0"], 31)


def test_a_fixture_stays_up_for_the_cases_that_run_again(plan):
    fixtures = {f"f{n}": {"setup": "true"} for n in range(40)}
    for own in (lambda n: "f0", lambda n: f"f{n}"):
        run = Run(plan.of(*(shell(f"t{n}", "", fixtures=own(n)) for n in range(40)), fixtures=fixtures), dead(3))
        assert run.red == ["0000:03:00.0"]
        assert {run.fixture_steps.count(name) for name in run.fixture_steps} == {2}


def test_a_case_whose_fixture_is_gone_stays_failed(plan):
    def outcome(run, name, held):
        return "failed" if name == "early" or (held == (0,) and run.now > 10) else "passed"

    tests = [shell("early", "", fixtures="f"), *many(100)]
    run = Run(plan.of(*tests, fixtures={"f": {"setup": "true"}}), outcome)
    assert (run.red, run.runs["early"], len(run.fixture_steps)) == (["0000:00:00.0", "early"], 1, 2)


def test_partitions_that_share_an_address_have_one_error(plan):
    devices = devices_of(*["gfx942"] * 4)
    devices[3] = structs.replace(devices[3], pci=devices[2].pci)
    run = Run(plan(), dead(2, 3), devices)
    assert run.red == ["0000:02:00.0"]
    assert all(devices[n].identity in run.results["device::0000:02:00.0"].message for n in (2, 3))


def test_partitions_of_one_card_are_not_compared(plan):
    devices = [structs.replace(each, pci=f"0000:05:00.{n}") for n, each in enumerate(devices_of(*["gfx942"] * 4))]
    run = Run(plan(retries=1), dead(3), devices)
    assert (run.at_fault, run.notices) == ([], [])


def test_a_run_that_is_stopped_at_any_moment_stays_red(plan):
    for last in range(4, 70):

        def outcome(run, name, held, last=last):
            if len(run.log) + 1 == last:
                run.stop_signal = signal.SIGTERM
            return dead(3)(run, name, held)

        run = Run(plan(40), outcome)
        assert run.red
        assert run.retired or all(f"a::{name}" in run.results for name, _, status in run.log if status == "failed")


@pytest.mark.slow
def test_any_mix_of_needs_ends_with_every_result_and_every_fixture_down(plan):
    needs = [{}] * 6 + [{"gpus": 0}, {"gpus": 2}, {"gpus": "all"}, {"each": "device"}, {"exclusive": True}]
    retired = 0
    for seed in range(150):
        chance = random.Random(seed)

        def some(names, chance=chance):
            return [name for name in names if chance.random() < 0.2]

        def gpus(chance=chance):
            return chance.choice([0, 0, 1, 3, "all"])

        tests = [
            shell(f"t{n}", "", lock=some("xy"), fixtures=some("fg"), retries=len(some("12")), **chance.choice(needs))
            for n in range(30)
        ]
        made = plan.of(*tests, fixtures={name: {"setup": "true", "gpus": gpus()} for name in "fg"})
        cards, own = chance.sample(range(4), chance.randint(0, 2)), bad_code(3 * seed + 1)[0]

        def outcome(run, name, held, cards=cards, own=own, is_mixed=seed % 2):
            return "failed" if set(held) & set(cards) else own(run, name, (0,)) if is_mixed else "passed"

        run = Run(made, outcome, seed=seed, jobs=chance.choice([1, 3, 9]), slots=chance.choice([1, 2]))
        assert {str(case.id) for case in made.cases} <= run.results.keys(), seed
        assert {run.fixture_steps.count(name) for name in run.fixture_steps} <= {2}, seed
        assert set(run.retired) <= set(cards), seed
        retired += len(run.retired)
    assert retired > 40


def places(run, name):
    return [held for each, held, _ in run.log if each == name]


@pytest.mark.parametrize("cross_check", [True, False])
def test_a_retry_goes_to_other_devices(plan, cross_check):
    tests = [shell("one", "", retries=4), shell("two", "", gpus=2, retries=1), shell("three", "", gpus=3, retries=1)]
    run = Run(plan.of(*tests), dead(0, 1, 2, 3), jobs=1, cross_check=cross_check)
    assert places(run, "one")[:5] == [(0,), (1,), (2,), (3,), (0,)]
    assert places(run, "two") == [(0, 1), (2, 3)]
    assert len(set(places(run, "three"))) == 2


def test_a_retry_keeps_to_its_model(plan):
    fails_on_gfx90a, one = dead(0, 3), plan(1, retries=2)
    run = Run(one, fails_on_gfx90a, devices_of("gfx90a", "gfx942", "gfx942", "gfx90a"))
    assert (run.red, places(run, "t000")) == (["t000"], [(0,), (3,), (0,)])
    assert places(Run(one, fails_on_gfx90a, devices_of("gfx90a", *["gfx942"] * 3)), "t000") == [(0,)] * 3
