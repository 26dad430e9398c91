"""What a year of nightly runs costs the next run, and `hitrun history`."""

import json
import random
import shutil

from measuring import HITRUN, compare, results, run, show, write_spec

RUNS, CASES, WITH_A_METRIC = 365, 5000, 500
ADDED_AT_ONCE = 73


def past_run(like, day, chance):
    """A hundredth of the cases fail now and then, and on one night nothing builds."""
    cases = []
    for number, case in enumerate(like["cases"]):
        fails = number % 100 == 1 and chance.random() < 0.1
        status = "error" if day == 100 else "failed" if fails else "passed"
        cases.append(case | {"status": status, "duration": chance.lognormvariate(-1, 0.1)})
        if "metrics" in case:
            cases[-1]["metrics"] = {"bw": {"value": chance.gauss(1000, 5), "unit": ""}}
    started = like["run"]["started"] - 86400 * (RUNS - day)
    return like | {"run": like["run"] | {"id": f"day-{day}", "started": started}, "cases": cases}


def long_history(folder):
    """Most cases start no process, or the spread of a long run would hide what the history adds."""
    for name, bound in (("plain", {}), ("compared", {"within": "10%"})):
        expect = {"metrics": {"bw": {"pattern": r"(\d+)", **bound}}}
        tests = [
            {"name": "m", "run": "echo 1000", "matrix": {"n": list(range(WITH_A_METRIC))}, "expect": expect},
            {"name": "t", "expect": {"device_count": 8}, "matrix": {"n": list(range(CASES - WITH_A_METRIC))}},
        ]
        write_spec(folder / name / "a.yaml", tests)
    options = ["--sim", "mi300x:8", "-j", "2"]
    run([*HITRUN, "plain", *options], folder)
    like, chance = results(folder / "hitrun-out"), random.Random(7)
    names = [f"{place}.json" for place in range(ADDED_AT_ONCE)]
    for first in range(0, RUNS, ADDED_AT_ONCE):
        for day, name in enumerate(names, first):
            (folder / name).write_text(json.dumps(past_run(like, day, chance)))
        run([*HITRUN, "history", "h.db", "--add", *names], folder)
    shutil.copy(folder / "h.db", folder / "year.db")
    costs = compare(
        folder,
        15,
        plain=[*HITRUN, "plain", *options],
        compared=[*HITRUN, "compared", *options, "--history", "h.db"],
        history=[*HITRUN, "history", "year.db"],
    )
    plain = costs["plain"].seconds
    show(f"5,000 cases with 365 earlier runs, over {plain:.2f} s / 0.5 s", costs["compared"].seconds - plain, 0.5, 1)
    show("`hitrun history` of them / 2 s", costs["history"].seconds, 2, 1)
    print(f"the file has {(folder / 'year.db').stat().st_size / 1e6:.1f} MB")
