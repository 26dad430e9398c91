"""A suite's `fallback_sim` serves only a machine with no GPU."""

import pytest

from hitrun.errors import MachineError
from hitrun.machine import detection
from hitrun.machine.backend import choose_backend
from hitrun.model.options import MachineOptions
from hitrun.platforms.sysfs import ROOT_VARIABLE


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    monkeypatch.setenv(ROOT_VARIABLE, str(tmp_path))
    monkeypatch.setattr(detection, "platforms_with_driver", list)
    monkeypatch.setattr(detection, "in_ci", lambda: False)

    def write(vendor, kind):
        card = tmp_path / "sys/bus/pci/devices/0000:05:00.0"
        card.mkdir(parents=True)
        (card / "vendor").write_text(f"{vendor:#x}\n")
        (card / "class").write_text(f"{kind:#08x}\n")

    return write


@pytest.mark.parametrize("card", [(0x10DE, 0x030200), (0x1002, 0x120000)], ids=["nvidia", "amd"])
def test_a_gpu_without_its_driver_is_not_simulated(plug_in, card):
    plug_in(*card)
    with pytest.raises(MachineError, match="it has a GPU at 0000:05:00"):
        choose_backend(MachineOptions(), ["mi300x:2"])
    assert choose_backend(MachineOptions(sim="mi300x:2")).simulator


@pytest.mark.parametrize("card", [(0x1A03, 0x030000), (0x1002, 0x040300)], ids=["display chip", "audio"])
def test_other_devices_do_not_count(plug_in, card):
    plug_in(*card)
    assert choose_backend(MachineOptions(), ["mi300x:2"]).simulator.count == 2
