"""How often a bad card is found, and a sound one blamed: seeded runs of the real engine on made-up devices."""

import random
import sys
import tempfile
from functools import cache
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests" / "support"))

from made_up_runs import Run, bad_code, devices_of
from planning import plan_of

RUNS_A_CARD = 20
RATES = (0.2, 0.5, 0.8, 1.0)
# The tests' keys, and the run's options.
MODES = {
    "defaults": ({}, {}),
    "--retries 1": ({"retries": 1}, {}),
    "--repeat 20": ({}, {"repeat": RUNS_A_CARD}),
    "each: device": ({"each": "device"}, {}),
    "--retries 1 --no-cross-check": ({"retries": 1}, {"cross_check": False}),
}


@cache
def plan(mode, cards):
    keys, options = MODES[mode]
    repeat = options.get("repeat", 1)
    count = RUNS_A_CARD if "each" in keys else RUNS_A_CARD * cards // repeat
    with tempfile.TemporaryDirectory() as folder:
        tests = [{"name": f"t{n}", "run": "true", **keys} for n in range(count)]
        return plan_of(Path(folder), tests, cards, repeat=repeat)


def run(mode, outcome, seed, devices, **machine):
    cross_check = MODES[mode][1].get("cross_check", True)
    return Run(plan(mode, len(devices)), outcome, devices, seed, cross_check=cross_check, **machine)


def usual_code(chance):
    """Up to a tenth of the tests always fail, and up to a tenth are flaky. Gives each test's rate of failure."""
    bugs, flaky = chance.uniform(0, 0.1), chance.uniform(0, 0.1)

    @cache
    def rate_of(_name):
        return chance.choices([1, chance.uniform(0.05, 0.5), 0], [bugs, flaky, 1 - bugs - flaky])[0]

    return rate_of


def with_a_bad_card(mode, cards, rate, seed):
    """Whether it was found, and whether another was blamed. A failure takes as long as a pass, so it gets 20 runs."""
    chance = random.Random(f"{mode} {cards} {rate} {seed}")
    bad, rate_of = chance.randrange(cards), usual_code(chance)

    def outcome(_run, name, held):
        fails = chance.random() < rate_of(name) or (held == (bad,) and chance.random() < rate)
        return "fails late" if fails else "passed"

    at_fault = set(run(mode, outcome, seed, devices_of(*["gfx942"] * cards)).at_fault)
    return bad in at_fault, bool(at_fault - {bad})


def with_usual_code(mode, seed):
    chance = random.Random(f"{mode} {seed}")
    rate_of, failure = usual_code(chance), chance.choice(["failed", "fails late"])

    def outcome(_run, name, _held):
        return failure if chance.random() < rate_of(name) else "passed"

    return run(mode, outcome, seed, devices_of(*["gfx942"] * chance.choice([2, 4, 8])), jobs=chance.choice([1, 2, 16]))


def with_hostile_code(mode, seed):
    outcome, machine = bad_code(seed)
    return run(mode, outcome, seed, **machine)


def bad_cards(_folder, runs=150):
    print(f"found, of {runs} runs each, a card that fails", *(f"{rate:.0%}" for rate in RATES))
    wrong = total = 0
    for mode in MODES:
        for cards in (2, 4, 8):
            found = []
            for rate in RATES:
                ends = [with_a_bad_card(mode, cards, rate, seed) for seed in range(runs)]
                found.append(sum(is_found for is_found, _ in ends) / runs)
                wrong, total = wrong + sum(is_wrong for _, is_wrong in ends), total + runs
            print(f"  {mode}, {cards} cards:", *(f"{share:.1%}" for share in found), flush=True)
    print(f"a sound card was blamed in {wrong} of those {total} runs")


def sound_cards(_folder, runs=1500):
    print(f"blamed, of {runs} runs each on sound cards, with usual code and with hostile code")
    for mode in MODES:
        codes = (with_usual_code, with_hostile_code)
        blamed = [sum(bool(code(mode, seed).at_fault) for seed in range(runs)) for code in codes]
        print(f"  {mode}:", *blamed, flush=True)
