"""How long Chromium takes to open the page of a large run."""

import json

from measuring import HITRUN, compare, results, run, show, write, write_spec

CHROMIUM = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]


def _large_run(folder):
    """20,000 cases in 200 specs on 8 devices. 1,000 have failed, for 26 causes, and each of those printed 4 kB."""
    tests = [{"name": "passes", "run": "true"}, {"name": "fails", "run": "false"}]
    write_spec(folder / "specs/a.yaml", tests)
    run([*HITRUN, "specs", "--sim", "mi300x:8"], folder, expected=(1,))
    report = results(folder / "hitrun-out")
    passed, failed = report["cases"]
    report["cases"] = []
    for number in range(20_000):
        spec, name = f"spec{number // 100}", f"test[n={number}]"
        complaint = f"error: check {chr(ord('a') + number // 20 % 26)} failed\n"
        case = passed if number % 20 else failed | {"stdout": "a line of output\n" * 240, "stderr": complaint}
        when = {"started": passed["started"] + number / 8, "duration": 0.9, "held": [number % 8]}
        report["cases"].append(case | when | {"id": f"{spec}::{name}", "spec": spec, "name": name})
    write(folder / "large/results.json", json.dumps(report))
    run([*HITRUN, "merge", "large", "--out", "merged"], folder, expected=(1,))
    return folder / "merged/report.html"


def page(folder):
    """A screenshot makes it lay the page out and paint it, as well as parse it."""
    large = _large_run(folder)
    write(folder / "empty.html", "<!DOCTYPE html>")
    command = [*CHROMIUM, f"--user-data-dir={folder}/profile", "--window-size=1280,900", "--screenshot=shot.png"]
    costs = compare(folder, 7, large=[*command, large.as_uri()], empty=[*command, (folder / "empty.html").as_uri()])
    later = costs["large"].seconds - costs["empty"].seconds
    show("opening 20,000 cases, less an empty page / 1 s", later, 1, 1)
    show("the page of 20,000 cases: size / 10 MB", large.stat().st_size / 1e6, 10, 1, "MB")
