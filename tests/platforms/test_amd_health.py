"""The reader of amdgpu's files, under AMD's real runtime and against the real rocm-smi."""

import contextlib
import json
import os
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amd import sysfs
from amd.node import Node
from harness import shell
from hitrun.platforms import amd_health
from hitrun.platforms.health import Address, UnreadableError


def shown(node, **how):
    result = node.hitrun("devices", "--health", "--json", **how)
    document = json.loads(result.stdout)
    assert result.code == (3 if document["lost_devices"] else 0), result
    return document


def readings(node, name):
    return [device["health"][name] for device in shown(node)["devices"]]


def section(table, index):
    """What one of rocm-smi's tables says of a card."""
    return table.partition(f"GPU[{index}]")[2].partition("GPU[")[0]


def add_process(node, pid, memory=(), queues=()):
    """By the index of each device on which it has memory, or a queue."""
    files = {f"vram_{device.gpu_id}": 4096 * (device.index in memory) for device in node.devices}
    files |= {f"queues/{index}/gpuid": node.devices[index].gpu_id for index in queues}
    sysfs.write(node.root / f"sys/class/kfd/kfd/proc/{pid}", files | {"pasid": 32768})


def test_the_readings_agree_with_rocm_smi(project):
    node = Node(project, count=3)
    node.set_health(1, uncorrectable=3, correctable=50, bad_pages="RPFP", replays=4, celsius=77, memory_used=5 << 30)
    node.set_health(2, correctable=1, bad_pages="R", celsius=52)
    said = node.rocm_smi("--showbus", "--showtemp", "--showreplaycount", "--showmeminfo", "vram", "--json").stdout
    errors = node.rocm_smi("--showrasinfo", "umc").stdout
    pages = node.rocm_smi("--showpagesinfo").stdout
    ours = {device["pci"]: device["health"] for device in shown(node)["devices"]}
    cards = json.loads(said)
    assert len(cards) == len(ours) == 3
    for name, theirs in cards.items():
        health, index = ours[theirs["PCI Bus"].lower()], name.removeprefix("card")
        assert health["temperature"] == float(theirs["Temperature (Sensor junction) (C)"])
        assert health["pcie_replays"] == int(theirs["PCIe Replay Count"])
        assert health["memory_used"] == int(theirs["VRAM Total Used Memory (B)"])
        counts = re.search(r"UMC +ENABLED +(\d+) +(\d+)", section(errors, index)).groups()
        assert (health["ecc_corrected"], health["ecc_uncorrected"]) == tuple(map(int, counts))
        assert health["bad_pages_pending"] == len(re.findall("pending|unreservable", section(pages, index)))
    assert list(ours[node.cards[1].pci].values())[:3] == [3, 50, 3]


def test_a_partition_has_the_readings_of_its_card_and_processes_of_its_own(project):
    node = Node(project, model="mi300x", count=2, partitions=2)
    node.set_health(1, link_width=4)
    add_process(node, os.getpid(), memory=[1], queues=[2])
    devices = shown(node)["devices"]
    assert [device["health"]["pcie_width"] for device in devices] == [16, 16, 4, 4]
    assert [device["health"]["other_processes"] for device in devices] == [0, 1, 1, 0]


def test_what_the_driver_does_not_give_is_never_0(project):
    node = Node(project, count=4)
    shutil.rmtree(node.pci_folder(1) / "ras")
    sysfs.write(node.pci_folder(2), {"ras/umc_err_count": "Query currently inaccessible"})
    sysfs.write(node.pci_folder(3), {"ras/umc_err_count": "ue: 1\nce: 0\nde: 2", "current_link_width": 63})
    healths = [device["health"] for device in shown(node)["devices"]]
    assert [health["ecc_uncorrected"] for health in healths] == [0, None, None, 3]
    assert [health["bad_pages_pending"] for health in healths] == [0, None, 0, 0]
    assert [health["pcie_width"] for health in healths] == [16, 16, 16, None]
    assert [health["throttled"] for health in healths] == [None] * 4


def test_a_card_that_a_cgroup_hides_is_not_lost_until_it_falls_off_the_bus(project):
    node = Node(project, count=3, denied=[1])
    for card in range(3):
        sysfs.write(node.pci_folder(card), {"class": "0x038000"})
    assert shown(node)["lost_devices"] == {}
    (node.pci_folder(1) / "config").write_bytes(b"\xff" * 64)
    assert shown(node)["lost_devices"] == {node.cards[1].pci: "it has fallen off the PCI bus"}


def test_a_failure_has_the_health_of_its_card(project):
    node = Node(project, count=2)
    node.set_health(1, uncorrectable=2)
    project.spec(shell("t", "false", each="device"))
    devices = [case["devices"][0] for case in node.hitrun("specs").cases.values()]
    assert [(each["pci"], each["uuid"]) for each in devices] == [(card.pci, card.uuid) for card in node.cards]
    assert [each.get("health") for each in devices] == [None, ["ecc_uncorrected is 2"]]


def test_a_file_that_hangs_is_an_error(project):
    node = Node(project, count=1)
    (node.pci_folder(0) / "pcie_replay_count").unlink()
    os.mkfifo(node.pci_folder(0) / "pcie_replay_count")
    project.spec({"name": "t", "timeout": "1s", "expect": {"health": {"pcie_replays": 0}}})
    case = node.hitrun("specs", env={"HITRUN_NO_WATCH": "1"}).cases["t"]
    assert (case["status"], "did not answer a health query" in case["message"]) == ("error", True)


@pytest.mark.parametrize(
    ("files", "uncorrected", "corrected"),
    [
        ({"gfx_err_count": "ue: 3\nce: 1", "xgmi_wafl_err_count": "ue: 4\nce: 0"}, 7, 3),
        ({"aca_umc": "ue: 1\nce: 5\nde: 1", "aca_sdma": "ue: 1\nce: 0\nde: 0"}, 3, 5),
        ({"gfx_err_count": "Query currently inaccessible"}, None, 2),
    ],
)
def test_the_errors_of_every_block_count_once(tmp_path, monkeypatch, files, uncorrected, corrected):
    sysfs.write(tmp_path / "sys/bus/pci/drivers/amdgpu/0000:1b:00.0/ras", {"umc_err_count": "ue: 0\nce: 2"} | files)
    monkeypatch.setenv("HITRUN_SYSTEM_ROOT", str(tmp_path))
    read = amd_health.Amdgpu().readings(Address("", "0000:1b:00.0"))

    def value(name):
        with contextlib.suppress(UnreadableError):
            return answer[0] if isinstance(answer := read[name](), tuple) else answer

    assert (value("ecc_uncorrected"), value("ecc_corrected")) == (uncorrected, corrected)


@pytest.mark.parametrize(
    "bridges", [("0x1002", "0x1002"), ("0x1022", "0x1002"), ()], ids=["Radeon", "Instinct", "none"]
)
@pytest.mark.parametrize(("slot", "now", "most"), [(16, 4, 16), (8, 8, 8), (1, 16, 16)])
def test_the_link_is_the_one_in_front_of_the_cards_own_bridges(tmp_path, monkeypatch, bridges, slot, now, most):
    folder = tmp_path / "sys/devices/pci0000:00"
    outermost, *inner = (*bridges, "0x1002")
    chain = [("0x1022", slot, slot), (outermost, now, 16), *((vendor, 16, 16) for vendor in inner)]
    for bus, (vendor, width, max_width) in enumerate(chain):
        folder /= f"0000:0{bus}:00.0"
        sysfs.write(folder, {"vendor": vendor, "current_link_width": width, "max_link_width": max_width})
    sysfs.link(tmp_path / "sys/bus/pci/drivers/amdgpu" / folder.name, folder)
    monkeypatch.setenv("HITRUN_SYSTEM_ROOT", str(tmp_path))
    read = amd_health.Amdgpu().readings(Address("", folder.name))
    assert (read["pcie_width"](), read["pcie_max_width"]()) == (now, most)


@given(st.text("RPF", max_size=30))
def test_pages_that_are_not_yet_out_of_use_are_pending(states):
    text = "".join(f"0x{page:08x} : 0x00001000 : {state}\n" for page, state in enumerate(states))
    assert amd_health.pending_pages(text) == len(states.replace("R", ""))


@given(st.text().filter(lambda text: text.replace("\0", "").strip() and ":" not in text))
def test_other_text_is_unreadable(text):
    for parse in (amd_health.pending_pages, amd_health.error_counts):
        with pytest.raises(UnreadableError):
            parse(text)
