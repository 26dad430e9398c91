"""`expect.health`, `expect.driver`, `devices --health` and a failure's devices, on the simulator."""

import json
import shutil
from pathlib import Path

import pytest

from harness import need, shell
from hitrun.judge import symptoms
from hitrun.model.results import UsedDevice
from hitrun.platforms.health import Address, Health, Sample, Xid

PCI = ["0000:05:00.0", "0000:08:00.0"]
UUID = "GPU-00000000000000aa"
SICK = {
    "ecc_uncorrected": (3, 0),
    "ecc_corrected": (900, {"max": 100}),
    "bad_pages_pending": (1, 0),
    "pcie_width": (8, {"reading": "pcie_max_width"}),
    "pcie_max_width": (32, 16),
    "pcie_replays": (7, {"not": {"min": 1}}),
    "temperature": (95, {"max": 85}),
    "throttled": (True, False),
    "other_processes": (2, {"one_of": [0, 1]}),
    "memory_used": ("2GiB", {"max": "1GiB"}),
}


def machine(project, health, **keys):
    """Two devices, of which the second has these readings."""
    document = {"model": "mi300x", "count": 2, "devices": {"1": {"uuid": UUID, "health": health}}, **keys}
    return project.write("machine.yaml", json.dumps(document))


def check(name, health, **keys):
    return {"name": name, "expect": {"health": health}, **keys}


def test_each_reading_fails_on_the_sick_device_only(project):
    project.spec(*(check(name, {name: wanted}, each="device") for name, (_, wanted) in SICK.items()))
    result = project.run(sim=machine(project, {name: value for name, (value, _) in SICK.items()}))
    for name in SICK:
        assert result.statuses[f"{name}[device=0]"] == "passed"
        (unmet,) = result.cases[f"{name}[device=1]"]["unmet"]
        assert (unmet["what"], unmet["pci"]) == (f"{name} of device 1 at {PCI[1]}", PCI[1])
    assert "expected pcie_max_width (32), actual 8" in result.stdout
    assert "expected false, actual true" in result.stdout


def test_a_lost_card_fails_a_run_that_needs_devices(project):
    sim = machine(project, {}, faults={"lost": [0]})
    project.spec(shell("each", "true", each="device"), shell("host", "true", gpus=0))
    result = project.run(sim=sim)
    assert (result.code, result.statuses[f"lost card {PCI[0]}"]) == (1, "error")
    assert project.run("--only", "a::host", sim=sim).code == 0
    assert [project.run(sim=sim, env={"ROCR_VISIBLE_DEVICES": mask}).code for mask in ("0", "0,1")] == [0, 1]


def test_it_judges_the_visible_devices(project):
    clean = {"ecc_uncorrected": 0}
    project.spec(
        check("all", clean),
        check("first", clean, mask="0"),
        check("second", clean, mask="1"),
        check("none", clean, mask="-1"),
        check("program", clean, run=["true"], each="device"),
    )
    result = project.run(sim=machine(project, {"ecc_uncorrected": 1}))
    passed = {name for name, status in result.statuses.items() if status == "passed"}
    assert (passed, result.report["summary"]["failed"]) == ({"first", "program[device=0]"}, 4)
    for name in ("all", "second"):
        assert [device["pci"] for device in result.cases[name]["devices"]] == [PCI[1]]


def test_what_cannot_be_read_is_a_skip_unless_something_else_fails(project):
    project.spec(
        check("plain", {"temperature": {"max": 85}}),
        check("negated", {"temperature": {"not": 99}}),
        check("compared", {"pcie_width": {"reading": "pcie_max_width"}}),
        check("program", {"temperature": {"max": 85}}, run=["true"], gpus="all"),
        check("unmet", {"temperature": {"max": 85}, "pcie_replays": 0}),
        check("broken program", {"temperature": {"max": 85}}, run=["false"], gpus="all"),
    )
    result = project.run(sim=machine(project, {"temperature": None, "pcie_max_width": None, "pcie_replays": 1}))
    assert list(result.statuses.values()) == ["skipped"] * 4 + ["failed"] * 2
    assert result.cases["plain"]["message"].startswith(f"cannot read temperature of device 1 at {PCI[1]}: ")
    assert result.cases["compared"]["message"].startswith("cannot read pcie_max_width of device 1")


@pytest.mark.parametrize(
    ("health", "fault"),
    [
        ({"temprature": 1}, "did you mean 'temperature'"),
        ({"pcie_width": {"reading": "width"}}, "unknown health reading 'width'"),
        ({"temperature": "hot"}, "expected a number"),
        ({"temperature": "unsupported"}, "expected a number"),
        ({}, "needs an `expect`"),
    ],
)
def test_a_mistake_is_named_with_its_place(project, health, fault):
    project.spec(check("t", health))
    result = project.hitrun("check", "specs")
    assert (result.code, fault in result.text, "a.yaml:" in result.text) == (2, True, True), result


def test_the_drivers_version_is_not_the_runtimes(project):
    project.spec(*({"name": rule, "expect": {"driver": rule}} for rule in ("6.4", ">=6.0,<7", "6.1")))
    result = project.run(sim=machine(project, {}, runtime="6.1", driver="6.4"))
    assert list(result.statuses.values()) == ["passed", "passed", "failed"]
    assert "driver: expected 6.1, actual 6.4.0" in result.stdout
    assert set(project.run(sim=machine(project, {}, driver="0")).statuses.values()) == {"skipped"}


def test_a_lost_card_is_named_by_its_address_and_a_masked_one_is_not(project):
    project.spec({"name": "lost", "expect": {"lost_devices": 0}}, {"name": "count", "expect": {"device_count": 2}})
    result = project.run(sim=machine(project, {}, faults={"lost": [0]}))
    assert [[unmet.get("pci") for unmet in case["unmet"]] for case in result.cases.values()] == [
        [PCI[0], None],
        [None, PCI[0]],
    ]
    masked = project.run(sim=machine(project, {}), env={"ROCR_VISIBLE_DEVICES": "1"})
    assert (masked.statuses["lost"], len(masked.cases["count"]["unmet"])) == ("passed", 1)


def test_devices_exits_with_3_for_a_lost_card(project):
    project.write("lost.yaml", "model: mi300x\ncount: 2\nfaults: {lost: [1]}\n")
    result = project.hitrun("devices", "--health", *project.on_simulator("lost.yaml"))
    assert (result.code, f"{PCI[1]} is lost" in result.stderr) == (3, True)


def test_devices_shows_the_health_of_those_that_the_mask_leaves(project):
    options = project.on_simulator(machine(project, {"temperature": None, "throttled": True, "memory_used": "2GiB"}))
    shown = project.hitrun("devices", "--health", "--json", *options, env={"HIP_VISIBLE_DEVICES": "1"})
    (health,) = (device["health"] for device in json.loads(shown.stdout)["devices"])
    assert list(health) == list(SICK)
    assert (health["temperature"], health["throttled"], health["memory_used"]) == (None, True, 2 << 30)
    lines = [line.split() for line in project.hitrun("devices", "--health", *options).stdout.splitlines()]
    assert ["temperature", "40", "C", "?"] in lines
    assert ["memory_used", "0", "MiB", "2048", "MiB"] in lines
    assert "health" not in json.loads(project.hitrun("devices", "--json", *options).stdout)["devices"][0]


class TestAFailureNamesItsDevices:
    NAMED = {
        "ordinal": 1,
        "pci": PCI[1],
        "uuid": UUID,
        "health": ["ecc_uncorrected is 3", "pcie_width is 8 of 16"],
        "symptom": "ecc_uncorrected is 3",
    }

    @pytest.fixture
    def sim(self, project):
        return machine(project, {"ecc_uncorrected": 3, "pcie_width": 8, "ecc_corrected": 5})

    def test_in_every_report(self, project, sim):
        project.spec(shell("t", "test $ROCR_VISIBLE_DEVICES = 0", each="device"))
        result = project.run(sim=sim)
        assert result.cases["t[device=1]"]["devices"] == [self.NAMED]
        assert "devices" not in result.cases["t[device=0]"]
        assert project.hitrun("merge", result.out, "--out", "merged").cases["t[device=1]"]["devices"] == [self.NAMED]
        html = (result.out / "report.html").read_text().replace("<wbr>", "")
        for report in (result.stdout, result.junit.find(".//failure").text, html):
            assert f"1 ({PCI[1]}, {UUID})" in report
            assert f"{PCI[1]}: ecc_uncorrected is 3; {PCI[1]}: pcie_width is 8 of 16" in report

    def test_by_the_card_and_not_by_the_ordinal_under_a_mask(self, project, sim):
        project.spec(shell("t", "false"), {"name": "call", "call": "hipSetDevice(9)"})
        result = project.run(sim=sim, env={"ROCR_VISIBLE_DEVICES": "1"})
        assert [case["devices"] for case in result.cases.values()] == [[self.NAMED | {"ordinal": 0}]] * 2

    def test_for_each_try(self, project, sim):
        once = f"test -e {project.path}/tried || {{ touch {project.path}/tried; false; }}"
        project.spec(shell("flaky", once, retries=1, gpus="all"), shell("bad", "false", retries=1))
        result = project.run("-j", "1", sim=sim)
        assert "devices" not in result.cases["flaky"]
        assert result.cases["flaky"]["tries"][0]["devices"][1] == self.NAMED
        assert UUID in result.junit.find(".//flakyFailure/stackTrace").text
        for attempt in (*result.cases["bad"]["tries"], result.cases["bad"]):
            assert attempt["devices"][0]["pci"] == PCI[attempt["held"][0]]
            assert attempt["devices"][0]["uuid"] in result.stdout

    def test_in_a_batch(self, project, sim):
        need("GoogleTest", Path("/usr/include/gtest").exists())
        project.write("t.cpp", "#include <gtest/gtest.h>\nTEST(S, Bad) { FAIL(); }\nTEST(S, Good) {}\nTEST(S, Too) {}")
        project.tool("g++", "t.cpp", "-lgtest", "-lgtest_main", "-pthread", "-o", "t", check=True)
        project.spec({"name": "t", "run": [str(project.path / "t")], "framework": "gtest", "gpus": "all"})
        bad = project.run("--batch", "-j", "1", sim=sim).cases["t[case=S.Bad]"]
        assert (bad["batched"], bad["devices"][1]) == (True, self.NAMED)

    def test_in_a_ctest_folder(self, project, sim):
        need("ctest")
        project.write("built/CTestTestfile.cmake", f'add_test(bad "{shutil.which("false")}")')
        result = project.hitrun("--ctest", "built", *project.on_simulator(sim), env={"ROCR_VISIBLE_DEVICES": "1"})
        assert [case["devices"] for case in result.cases.values()] == [[self.NAMED | {"ordinal": 0}]]

    def test_with_ranks(self, project, sim):
        need("mpirun")
        project.spec(shell("t", "false", ranks=2, gpus=2))
        assert project.run(sim=sim).cases["t"]["devices"][1] == self.NAMED


def test_the_runner_itself_never_loads_nvml(project):
    project.spec(shell("t", "true"))
    result = project.run(prefix=["env", "PYTHONPROFILEIMPORTTIME=1"])
    imported = [line.split()[-1] for line in result.stderr.splitlines()]
    assert (result.code, "hitrun.process.supervisor" in imported) == (0, True)
    assert [name for name in imported if "nvml" in name] == []


class TestSymptoms:
    DEVICE, ADDRESS = UsedDevice(0, "0000:1B:00.0", UUID), Address(UUID, "0000:1B:00.0")

    def during_10_to_20(self, *said):
        return symptoms.History(said).with_health(self.DEVICE, 10, 20).health

    def sample(self, time, **values):
        return Sample(time, self.ADDRESS, Health(values))

    def test_only_the_readings_around_the_try_are_compared(self):
        samples = (self.sample(time, ecc_corrected=time) for time in (1, 9, 15, 21, 30))
        assert self.during_10_to_20(*samples) == ("ecc_corrected went from 9 to 21",)

    def test_warmth_and_memory_in_use_are_no_news(self):
        before, after = self.sample(1, temperature=30, memory_used=0), self.sample(21, temperature=89, memory_used=9)
        assert self.during_10_to_20(before, after) == ()
        assert self.during_10_to_20(before, self.sample(21, temperature=90, memory_used=9)) == ("temperature is 90",)

    def test_only_xids_of_its_card_and_its_time_count(self):
        card = "0000:1b:00.0"
        xids = [Xid(9, card, 1), Xid(11, card, 2), Xid(12, card, 2), Xid(13, "0000:2b:00.0", 3), Xid(25, card, 4)]
        assert self.during_10_to_20(*xids, self.sample(21)) == ("Xid 2",)

    @pytest.mark.parametrize(("number", "symptom"), [(31, ""), (74, "Xid 74 (NVLink error)")])
    def test_a_program_s_xid_and_an_unread_driver_are_no_symptom_of_the_card(self, number, symptom):
        assert symptoms.History([Xid(11, "0000:1b:00.0", number)]).with_health(self.DEVICE, 10, 20).symptom == symptom

    def test_an_old_reading_does_not_stand_in_for_a_missing_one(self):
        assert self.during_10_to_20(self.sample(1, ecc_uncorrected=0)) == ("not read: the driver did not answer",)
