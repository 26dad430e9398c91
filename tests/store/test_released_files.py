"""Files that the first release wrote. They are never regenerated: users have files like them."""

import json
import shutil

import pytest
import yaml

from harness import DATA


@pytest.fixture
def old(project):
    shutil.copytree(DATA / "release-1", project.path, dirs_exist_ok=True)
    return project


def test_a_machine_file_replays_every_value(old):
    stored = yaml.safe_load((old.path / "machine.yaml").read_text())
    shown = json.loads(old.hitrun("devices", "--json", *old.on_simulator("machine.yaml")).stdout)
    assert len(shown["devices"]) == stored["count"]
    for ordinal, device in enumerate(shown["devices"]):
        assert (device["uuid"], device["pci"]) == (
            stored["devices"][ordinal]["uuid"],
            stored["devices"][ordinal]["pci"],
        )
        assert stored["device"]["attributes"].items() <= device["attributes"].items()
        assert stored["device"]["properties"].items() <= device["properties"].items()
    assert [link["attributes"] for link in shown["links"]] == [stored["p2p"]] * 2


def test_a_snapshot_passes_on_its_machine_and_fails_on_another(old):
    names = ["device count", "device[device=0]", "device[device=1]", "peer link[src=0,dst=1]", "peer link[src=1,dst=0]"]
    assert old.run(path="snapshot.yaml", sim="machine.yaml").statuses == dict.fromkeys(names, "passed")
    assert old.run(path="snapshot.yaml", sim="mi300x:1").statuses["device count"] == "failed"


def test_results_merge_into_the_same_cases_and_run(old):
    stored = json.loads((old.path / "finished/results.json").read_text())
    merged = old.hitrun("merge", "finished").report
    assert (merged["cases"], merged["summary"]) == (stored["cases"], stored["summary"])
    assert stored["run"].items() <= merged["run"].items()


def test_the_journal_of_a_killed_run_merges(old):
    assert old.hitrun("merge", "killed").statuses == {
        "passes": "passed",
        "fails[device=0]": "passed",
        "fails[device=1]": "failed",
        "skipped": "skipped",
        "hangs": "error",
    }


@pytest.mark.parametrize("removed", ["results.json", ".hitrun/history.json"])
def test_an_output_folder_remembers_its_failure(old, removed):
    (old.path / "finished" / removed).unlink()
    result = old.run("--last-failed", "--out", "finished", sim="mi300x:2")
    assert (result.statuses, result.report["run"]["notes"]) == ({"fails[device=1]": "failed"}, [])
    remembered = json.loads((result.out / ".hitrun/history.json").read_text())
    assert (remembered["failed"], remembered["timings"].keys() >= {"a::passes"}) == (["a::fails[device=1]"], True)
