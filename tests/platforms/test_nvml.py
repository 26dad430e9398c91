"""Health through the real nvidia-ml-py, over a stand-in for NVML's library."""

import os
import signal

import pytest

from harness import is_running, read_pids, shell, wait_until
from hitrun.platforms import nvidia_health
from nvidia.node import CONTAINER_NAMESPACE, Node, pci, uuid

NOT_SUPPORTED, NO_PERMISSION, NO_DRIVER, IS_LOST = "error 3", "error 4", "error 9", "error 15"
# A test's script starts so to be sure that the watcher has its first reading of card 0, and listens.
AFTER_BASELINE = "cd $NV_STAND_IN; until test -e 0/was_read; do sleep 0.02; done; "
NOBODY = 4_194_400  # Past the largest process id.


@pytest.fixture
def node(project):
    return Node(project)


def check(name, health, **keys):
    return {"name": name, "expect": {"health": health}, **keys}


def readings(node, name):
    return [device["health"][name] for device in node.devices()["devices"]]


def test_each_reading_comes_from_the_card_with_that_uuid(project):
    node = Node(project, shown=[1, 0])
    node.write(1, uncorrected=2, corrected=1 << 40, remap_pending=1, width=4, max_width=8, replays=7, celsius=91)
    node.write(1, reasons=0x41, processes=f"{os.getpid()} {os.getppid()}", used=5 << 30)
    sick, well = node.devices()["devices"]
    assert sick["health"] == {
        "ecc_uncorrected": 2,
        "ecc_corrected": 1 << 40,
        "bad_pages_pending": 1,
        "pcie_width": 4,
        "pcie_max_width": 8,
        "pcie_replays": 7,
        "temperature": 91,
        "throttled": True,
        "other_processes": 2,
        "memory_used": 5 << 30,
    }
    assert sick["health_notes"]["throttled"] == "hardware thermal slowdown"
    assert f"pid {os.getpid()}" in sick["health_notes"]["other_processes"]
    assert list(well["health"].values()) == [0, 0, 0, 16, 16, 0, 35, False, 0, 0]


def test_only_a_slowdown_is_throttling(project):
    node = Node(project, 8)
    for card, reasons in enumerate([0x1, 0x2 | 0x10 | 0x100, 0x4, 0x8, 0x20, 0x80]):
        node.write(card, reasons=reasons)
    node.write(6, reasons=None, old_reasons=0x40)
    node.write(7, reasons=None)
    assert readings(node, "throttled") == [False, False, False, True, True, True, True, None]


def test_an_old_driver_gives_the_temperature_by_the_old_call(node):
    node.write(1, celsius="error 13", old_celsius=60)
    assert readings(node, "temperature") == [35, 60]


@pytest.mark.parametrize("lacking", ["nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature"])
def test_nvidia_ml_py_may_lack_either_call_for_the_temperature(monkeypatch, lacking):
    for name in ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature"):
        monkeypatch.setattr(nvidia_health.nvml, name, lambda _card, _sensor: 41, raising=False)
    monkeypatch.delattr(nvidia_health.nvml, lacking)
    assert nvidia_health._temperature(None) == 41


def test_bad_pages_are_remapped_rows_or_retired_pages(project):
    node = Node(project, 5)
    node.write(1, remap_failed=1)
    for card, retiring in ((2, 0), (3, 1), (4, None)):
        node.write(card, remap_pending=None, retiring=retiring)
    assert readings(node, "bad_pages_pending") == [0, 1, 0, 1, None]


def test_a_mig_instance_has_its_own_memory_and_processes_and_the_rest_from_its_card(node):
    node.write(0, corrected=4, used=NO_PERMISSION, processes=NO_PERMISSION, mig=1)
    node.write(5, uuid=uuid(5).replace("GPU", "MIG"), parent=0, handle=0, used=123, processes=os.getpid())
    node.show([(uuid(5), pci(0))])
    shown = node.devices()
    health = shown["devices"][0]["health"]
    assert (health["ecc_corrected"], health["memory_used"], health["other_processes"]) == (4, 123, 1)
    assert shown["lost_devices"] == {}


def test_what_nvml_refuses_is_a_skip(project, node):
    node.write(1, uncorrected=NOT_SUPPORTED)
    project.spec(check("ecc", {"ecc_uncorrected": 0}, each="device"))
    result = node.hitrun("specs")
    assert list(result.statuses.values()) == ["passed", "skipped"]
    assert f"cannot read ecc_uncorrected of device 1 at {pci(1)}: NVML: Not Supported" in result.stdout
    node.write(".", init=NO_DRIVER)
    assert (node.hitrun("specs").code, readings(node, "temperature")) == (77, [None, None])


def test_another_card_at_the_address_is_not_read_in_its_place(node):
    node.write(1, uuid=uuid(7))
    assert readings(node, "temperature") == [35, None]


@pytest.mark.parametrize(
    ("files", "said"), [({"celsius": "crash"}, "ended with signal SIGABRT"), ({"handle": IS_LOST}, "GPU is lost")]
)
def test_a_crash_or_a_lost_gpu_is_an_error(project, node, files, said):
    node.write(1, **files)
    project.spec(check("t", {"ecc_uncorrected": 0}, each="device"))
    result = node.hitrun("specs")
    assert (result.statuses["t[device=1]"], said in result.cases["t[device=1]"]["message"]) == ("error", True)
    assert "handle" not in files or result.statuses["t[device=0]"] == "passed"
    assert node.hitrun("devices", "--health").code == 3


@pytest.mark.parametrize("expect", [{"health": {"ecc_uncorrected": 0}}, {"lost_devices": 0}])
def test_a_gpu_that_is_lost_when_nvml_starts_is_an_error(project, node, expect):
    node.write(".", init=IS_LOST)
    project.spec({"name": "t", "expect": expect})
    case = node.hitrun("specs").cases["t"]
    assert (case["status"], "GPU is lost" in case["message"]) == ("error", True)


def test_a_hang_is_an_error_that_names_the_card_and_leaves_no_process(project, node):
    node.write(1, celsius="hang")
    project.spec(check("t", {"ecc_uncorrected": 0}, timeout="4s"))
    case = node.hitrun("specs", env={"HITRUN_NO_WATCH": "1"}).cases["t"]
    assert case["status"] == "error"
    assert f"device 1 at {pci(1)}: the driver did not answer a health query within 4 s" in case["message"]
    assert pci(1) in [device["pci"] for device in case["devices"]]
    callers = node.root / "callers"
    assert not (callers.exists() and any(map(is_running, read_pids(callers))))


def test_device_checks_share_a_reading_from_before_the_programs_and_a_program_gets_one_after_it(project, node):
    spoil = "echo 1 > $NV_STAND_IN/0/uncorrected"
    clean = {"health": {"ecc_uncorrected": 0}}
    checks = [check(f"check {number}", clean["health"], each="device") for number in range(3)]
    project.spec(shell("spoil", spoil, gpus="all", expect=clean), *checks)
    result = node.hitrun("specs", "-j", "1", env={"HITRUN_NO_WATCH": "1"})
    assert list(result.statuses.values()) == ["failed"] + ["passed"] * 6
    assert len(read_pids(node.root / "callers")) == 2


class TestOtherProcesses:
    def run(self, node, listed):
        """A fixture's service has the GPU open, and has NVML list these."""
        script = f"cd $NV_STAND_IN; exec 7> dev/nvidia-uvm; echo {listed} > 0/processes; echo up; exec sleep 600"
        fixtures = {"user": {"service": ["sh", "-c", script], "ready": "up"}}
        node.project.spec(check("t", {"other_processes": 0}, fixtures=["user"]), fixtures=fixtures)
        case = node.hitrun("specs").cases["t"]
        return case["unmet"][0]["actual"] if case["status"] == "failed" else case["status"]

    def test_hitruns_own_and_those_that_have_ended_do_not_count(self, node):
        assert self.run(node, f"$$ {NOBODY}") == "passed"
        assert self.run(node, f"$$ {os.getpid()}").startswith("1 (")

    def test_in_a_container_the_hosts_ids_count_unless_they_may_be_ours(self, node):
        node.link("proc/self/ns/pid", CONTAINER_NAMESPACE)
        node.write(0, processes=NOBODY)
        assert readings(node, "other_processes") == [1, 0]
        assert self.run(node, "$$") == "passed"
        assert self.run(node, f"{NOBODY}") == "skipped"
        assert self.run(node, f"{NOBODY} {NOBODY + 1}") == "1 (at least)"


class TestLostCards:
    @pytest.fixture
    def node(self, project):
        project.spec({"name": "t", "expect": {"lost_devices": 0}})
        return Node(project, 3, shown=[0, 2])

    def lost(self, node, **env):
        case = node.hitrun("specs", env=env).cases["t"]
        assert case["status"] == ("failed" if "unmet" in case else "passed"), case
        return {unmet["pci"]: unmet["actual"] for unmet in case.get("unmet", ()) if "pci" in unmet}

    def test_one_that_the_runtime_leaves_out_is_lost_unless_a_mask_or_a_container_hides_it(self, node):
        assert self.lost(node) == {
            "0000:2b:00.0": "is missing from the runtime (lost: the driver has it, and the runtime does not show it)"
        }
        assert self.lost(node, CUDA_VISIBLE_DEVICES="0") == {}
        node.write("dev", nvidia1=None)
        assert self.lost(node) == {}

    def test_a_mask_does_not_hide_that_one_is_gone(self, node):
        node.write(1, handle=IS_LOST)
        assert self.lost(node, CUDA_VISIBLE_DEVICES="0") == {
            "0000:2b:00.0": "is missing from the runtime (lost: NVML: GPU is lost)"
        }
        node.write(node.on_bus(1), config=b"\xff" * 64)
        assert self.lost(node, CUDA_VISIBLE_DEVICES="0") == {
            "0000:2b:00.0": "is missing from the runtime (lost: it has fallen off the PCI bus)"
        }

    def test_one_without_a_driver_is_lost_unless_it_is_a_guests_or_a_displays(self, node):
        node.write(node.on_bus(1), driver=None)
        assert "driver has not taken it" in self.lost(node)["0000:2b:00.0"]
        node.write(node.on_bus(1), device="0x128b")
        assert self.lost(node) == {}
        node.write(node.on_bus(1), device="0x2330")
        node.link(f"{node.on_bus(1)}/driver", "../../drivers/vfio-pci")
        assert self.lost(node) == {}

    def test_an_ordinary_run_is_red_unless_the_card_is_hidden_from_it(self, project, node):
        project.spec(shell("t", "true"))
        assert node.hitrun("specs").statuses == {"t": "passed", "lost card 0000:2b:00.0": "error"}
        node.write(node.on_bus(1), config=b"\xff" * 64)
        assert node.hitrun("specs", env={"CUDA_VISIBLE_DEVICES": "0"}).code == 0
        node.write("dev", nvidia1=None)
        assert node.hitrun("specs").code == 0

    def test_a_wrong_count_names_it_too(self, project, node):
        project.spec({"name": "t", "expect": {"device_count": 3}})
        assert list(self.lost(node)) == ["0000:2b:00.0"]

    def test_without_a_bus_it_is_a_skip(self, node):
        assert node.hitrun("specs", env={"HITRUN_SYSTEM_ROOT": "/nonexistent"}).statuses == {"t": "skipped"}


class TestTheWatcher:
    @pytest.fixture
    def node(self, project):
        return Node(project, 1)

    def test_a_failure_has_its_xid_and_what_changed(self, project, node):
        node.write(0, corrected=5, replays=2, width=8)
        spoil = "echo 9 > 0/corrected; echo 48 > 0/xid; while test -e 0/xid; do sleep 0.02; done; false"
        project.spec(shell("t", AFTER_BASELINE + spoil))
        result = node.hitrun("specs")
        said = ["Xid 48 (double-bit ECC error)", "ecc_corrected went from 5 to 9", "pcie_width is 8 of 16"]
        assert result.cases["t"]["devices"] == [
            {"ordinal": 0, "pci": pci(0), "uuid": uuid(0), "health": said, "symptom": said[0]}
        ]
        html = (result.out / "report.html").read_text().replace("<wbr>", "")
        assert all(said[0] in report for report in (result.stdout, result.junit.find(".//failure").text, html))

    def test_a_card_that_is_lost_during_a_test_is_said_to_be(self, project, node):
        project.spec(shell("t", f"{AFTER_BASELINE} echo {IS_LOST} > 0/handle; false"))
        assert node.hitrun("specs").cases["t"]["devices"][0]["health"] == ["NVML: GPU is lost"]

    @pytest.mark.parametrize(
        ("init", "said"),
        [("hang", "the driver did not answer"), ("crash", "the driver did not answer"), (NO_DRIVER, "Not Loaded")],
    )
    def test_a_broken_nvml_changes_no_verdict(self, project, node, init, said):
        node.write(".", init=init)
        after_init = "until test -s $NV_STAND_IN/callers; do sleep 0.02; done"
        project.spec(shell("good", after_init), shell("bad", f"{after_init}; false"))
        result = node.hitrun("specs")
        assert result.statuses == {"good": "passed", "bad": "failed"}
        assert not any("warnings" in case for case in result.cases.values())
        (health,) = result.cases["bad"]["devices"][0]["health"]
        assert health.startswith("not read: ") and health.endswith(said)

    def test_without_nvidia_ml_py_a_check_is_skipped_and_a_failure_keeps_its_name(self, project, node):
        project.write("pynvml.py", "raise ImportError('it is gone')")  # `python -m` looks in this folder first.
        project.spec(check("check", {"temperature": {"max": 85}}), shell("bad", "false"))
        result = node.hitrun("specs")
        assert (result.statuses["check"], result.cases["bad"]["devices"][0]["uuid"]) == ("skipped", uuid(0))
        assert "nvidia-ml-py is missing" in result.cases["check"]["message"]

    @pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL])
    def test_it_ends_with_hitrun_though_it_hangs(self, project, node, ending):
        node.write(".", init="hang")
        project.spec(shell("t", "until test -e $NV_STAND_IN/go; do sleep 0.02; done"))
        process = node.start("specs")
        (watcher,) = read_pids(node.root / "hanging")
        assert watcher != process.pid
        if ending:
            process.send_signal(ending)
        else:
            node.write(".", go="")
        assert (project.finish(process).code == 0) == (ending is None)
        wait_until(lambda: not is_running(watcher))
