"""Cases that share a GPU, in whole runs in memory."""

import random

import pytest

from harness import shell
from hitrun.model.options import AUTO_SLOTS, ExecutionOptions
from hitrun.model.remembered import WHOLE_CARD
from hitrun.plan.slots import choose_slots
from hitrun.store.timings import note_room
from made_up_runs import Run, devices_of
from planning import inventory_of, plan_of

GIB = 1 << 30


@pytest.fixture
def run(tmp_path):
    def made(tests, outcome, cards=1, slots=4, **how):
        plan = plan_of(tmp_path, tests, cards, slots=slots)
        return Run(plan, outcome, devices_of(*["gfx942"] * cards), jobs=slots * cards, slots=slots, **how)

    return made


def some(count, name="t", **keys):
    return [shell(f"{name}{number}", "", **keys) for number in range(count)]


def statuses(done):
    return {result.name: result.status for result in done.results.values() if result.status != "passed"}


def room_after(done):
    room = {}
    for result in done.results.values():
        note_room(room, result)
    return room


def in_company(*names, then="failed", alone="passed"):
    return lambda run, name, held: "passed" if name not in names else then if run.beside(held) else alone


def test_a_case_that_fails_alone_too_is_failed_and_costs_one_more_run(run):
    done = run(some(8), in_company("t2", alone="failed"))
    assert (statuses(done), done.runs["t2"], done.results["a::t2"].tries) == ({"t2": "failed"}, 2, ())


def test_a_case_that_passes_only_alone_is_flaky_and_later_gets_the_card(run):
    done = run(some(8), in_company("t2"))
    result = done.results["a::t2"]
    assert (statuses(done), "a::t1" in result.message, room_after(done)) == (
        {"t2": "flaky"},
        True,
        {"a::t2": WHOLE_CARD},
    )
    assert done.notices == [
        "sharing: up to 4 processes ran at once on a GPU; "
        "1 case failed beside other tests and ran again alone (1 flaky)"
    ]
    again = run(some(8), in_company("t2"), room=room_after(done))
    assert (statuses(again), again.runs["t2"], room_after(again)) == ({}, 1, {"a::t2": WHOLE_CARD})


@pytest.mark.parametrize("cards", [1, 3])
@pytest.mark.parametrize("seed", range(5))
def test_a_case_that_lacked_memory_passes_and_later_has_room(run, cards, seed):
    sizes = {f"large{number}": 55 * GIB for number in range(6)}
    tests = [*some(6, "large"), *some(30)]

    def outcome(run, name, held):
        return "failed" if name in sizes and sizes.keys() & run.beside(held) else "passed"

    first = run(tests, outcome, cards, sizes=sizes, seed=seed)
    assert (statuses(first), first.runs.total() > 36) == ({}, True)
    second = run(tests, outcome, cards, sizes=sizes, seed=seed, room=room_after(first))
    assert (statuses(second), second.runs.total()) == ({}, 36)
    declared = run([*some(6, "large", gpu_memory="55GiB"), *some(30)], outcome, cards, seed=seed)
    assert (statuses(declared), declared.runs.total()) == ({}, 36)


def test_a_large_case_leaves_its_slots_to_cases_that_are_known_to_be_small(run):
    room = {"a::large0": 55 * GIB, "a::large1": 55 * GIB, **{f"a::t{number}": GIB for number in range(12)}}
    company = []

    def outcome(run, name, held):
        company.append({name, *run.beside(held)})
        return "passed"

    run([*some(1, "large"), *some(12), shell("large1", "")], outcome, room=room)
    assert max(len(names) for names in company if "large0" in names) == 4
    assert not any({"large0", "large1"} <= names for names in company)


def test_a_size_that_no_card_has_skips_the_test(run):
    assert statuses(run([*some(1), *some(1, "huge", gpu_memory="4000GiB")], in_company())) == {"huge0": "skipped"}


def test_a_failure_with_no_neighbour_stays_a_failure(run):
    done = run(some(1), lambda run, name, _held: "failed" if run.runs[name] == 1 else "passed")
    assert (statuses(done), done.runs.total()) == ({"t0": "failed"}, 1)


def test_one_skip_for_each_reason_is_confirmed_alone(run):
    done = run(some(12), lambda *_: "skipped")
    assert (set(statuses(done).values()), len(done.results)) == ({"skipped"}, 12)
    hidden = run(some(8), in_company("t1", "t2", then="skipped", alone="failed"))
    assert statuses(hidden) == {"t1": "failed", "t2": "failed"}


@pytest.mark.parametrize(
    "keys",
    [
        {"exclusive": True},
        {"expect": {"metrics": {"m": {"pattern": "(1)"}}}},
        {"expect": {"health": {"throttled": False}}},
        {"expect": {"exit_code": 1}},
        {"xfail": "known"},
    ],
)
def test_some_tests_never_share(run, keys):
    company = []

    def outcome(run, name, held):
        company.extend({name, other} for other in run.beside(held))
        return "passed"

    run([*some(4), shell("own", "", **keys), *some(4, "u")], outcome)
    assert company
    assert not any("own" in pair for pair in company)


def test_a_failure_in_company_is_no_evidence_against_a_card(run):
    done = run(some(60), lambda run, _name, held: "failed" if held == (0,) and run.beside(held) else "passed", 3)
    assert (done.red, [notice for notice in done.notices if "cross-check" in notice]) == ([], [])


def test_a_dead_card_is_still_found_and_clears_only_its_own_failures(run):
    done = run(some(60), lambda _run, name, held: "failed" if held == (1,) or name == "t9" else "passed", 3)
    assert statuses(done) == {"0000:01:00.0": "error", "t9": "failed"}


def test_a_retry_comes_after_the_run_alone(run):
    done = run(
        some(8, retries=1), lambda run, name, _held: "failed" if name == "t2" and run.runs[name] < 3 else "passed"
    )
    assert (statuses(done), done.runs["t2"], len(done.results["a::t2"].tries)) == ({"t2": "flaky"}, 3, 1)


def test_sharing_changes_no_verdict_that_a_case_has_alone(run):
    for seed in range(40):
        chance = random.Random(seed)
        own = {f"t{number}": chance.choice(["passed"] * 4 + ["failed", "skipped"]) for number in range(20)}

        def outcome(run, name, held, own=own, chance=chance):
            return "failed" if own[name] == "passed" and run.beside(held) and chance.random() < 0.3 else own[name]

        done = run(some(20), outcome, chance.randint(1, 3), chance.choice([2, 8]), seed=seed, cross_check=False)
        assert {each.name: each.status.replace("flaky", "passed") for each in done.results.values()} == own, seed


@pytest.mark.parametrize(
    ("options", "cards", "count"),
    [
        ({}, 1, 1),
        ({"slots_per_gpu": 9, "fast": True}, 1, 9),
        ({"fast": True, "jobs": 64}, 1, 4),
        ({"slots_per_gpu": AUTO_SLOTS, "jobs": 6}, 2, 3),
        ({"fast": True}, 0, 1),
    ],
)
def test_the_number_of_slots(options, cards, count):
    assert choose_slots(ExecutionOptions(**options), inventory_of(cards)).count == count
