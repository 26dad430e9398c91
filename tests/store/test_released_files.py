"""Files that the first release wrote. They are never regenerated: users have files like them."""

import json
import shutil

import pytest
import yaml

from harness import DATA
from hitrun.kinds import Kind
from hitrun.store.results_file import ResultsFile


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
    assert merged["summary"] == stored["summary"]
    for before, after in zip(stored["cases"], merged["cases"], strict=True):
        assert before.items() <= after.items()
    assert stored["run"].items() <= merged["run"].items()


def read_back(tmp_path, *cases, notes=()):
    """As a release without kinds wrote them."""
    cases = [{"id": "a::t", "name": "t", "spec": "a", "status": "error", "duration": 0} | case for case in cases]
    document = {"version": 1, "run": {"platform": "amd", "notes": notes}, "summary": {}, "cases": cases}
    (tmp_path / "results.json").write_text(json.dumps(document))
    stored = ResultsFile(str(tmp_path / "results.json"))
    return stored.run, list(stored.cases())


@pytest.mark.parametrize(
    ("case", "kind"),
    [
        ({"status": "failed", "message": "skipped, under --fail-on-skip: later"}, Kind.SKIP_AS_FAILURE),
        ({"status": "failed", "message": "it passed, but xfail expects it to fail: bug"}, Kind.PASSED_UNDER_XFAIL),
        ({"message": "the GPU runtime did not answer a device query within 60 s"}, Kind.RUNTIME_HUNG),
        ({"message": "device 1 at 0000:08:00.0: NVML: GPU is lost"}, Kind.RUNTIME_FAULT),
        ({"spec": "device", "order": [1 << 30, 0]}, Kind.BAD_DEVICE),
        ({"spec": "device"}, Kind.OTHER),
        ({"message": "7 survived SIGKILL", "kind": "other"}, Kind.OTHER),
        ({"status": "skipped", "message": "7 survived SIGKILL"}, None),
    ],
)
def test_only_a_failure_without_a_kind_gets_one_from_its_words(tmp_path, case, kind):
    _, (result,) = read_back(tmp_path, case)
    assert result.kind is kind


def test_the_reader_fills_in_the_other_fields(tmp_path):
    health = ["Xid 31 (memory page fault, mostly the program's fault)", "temperature is 95"]
    case = {
        "id": "a::t[device=1][repeat=2]",
        "test": "a::t",
        "warnings": ["`within` of metric bw was not checked"],
        "unmet": [{"what": "metric bw", "expected": "at least 2", "actual": "1"}],
        "devices": [{"ordinal": 1, "pci": "0000:08:00.0", "uuid": "GPU-1", "health": health}],
    }
    run, (result,) = read_back(tmp_path, case, notes=["other", "the history has no earlier run on amd"])
    assert (result.base_id, result.within_unchecked) == ("a::t[device=1]", True)
    assert (result.unmet[0].metric, result.devices[0].symptom) == ("bw", "temperature is 95")
    assert run.history_notes == ["the history has no earlier run on amd"]
    assert run.id == read_back(tmp_path)[0].id != ""


@pytest.mark.parametrize("removed", ["results.json", ".hitrun/history.json"])
def test_an_output_folder_remembers_its_failure(old, removed):
    (old.path / "finished" / removed).unlink()
    result = old.run("--last-failed", "--out", "finished", sim="mi300x:2")
    assert (result.statuses, result.report["run"]["notes"]) == ({"fails[device=1]": "failed"}, [])
    remembered = json.loads((result.out / ".hitrun/history.json").read_text())
    assert (remembered["failed"], remembered["timings"].keys() >= {"a::passes"}) == (["a::fails[device=1]"], True)
