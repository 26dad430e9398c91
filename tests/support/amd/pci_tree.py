"""The cards' folders under /sys/bus/pci and /sys/class/drm, from which rocm-smi reads their health."""

from amd import sysfs
from amd.cards import Health


def folder_of(root, card):
    return root / "sys/devices/pci0000:00" / card.pci


def write_health(root, card, health):
    pages = (f"0x{page:08x} : 0x00001000 : {state}" for page, state in enumerate(health.bad_pages, start=1))
    files = {
        "ras/umc_err_count": f"ue: {health.uncorrectable}\nce: {health.correctable}",
        "ras/gpu_vram_bad_pages": "\n".join(pages),
        "pcie_replay_count": health.replays,
        "current_link_width": health.link_width,
        "mem_info_vram_used": health.memory_used,
        "gpu_busy_percent": health.busy_percent,
        f"hwmon/hwmon{card.index}/temp2_input": health.celsius * 1000,
    }
    sysfs.write(folder_of(root, card), files)


def _write_card(root, card):
    folder = folder_of(root, card)
    files = {
        "vendor": "0x1002",
        "device": hex(card.model.properties["device_id"]),
        "unique_id": f"{card.unique_id:016x}",
        "mem_info_vram_total": card.model.memory,
        "max_link_width": 16,
        "power/runtime_status": "active",
        "ras/features": "feature mask: 0x3fff",
    }
    sysfs.write(folder, files)
    hwmon = folder / f"hwmon/hwmon{card.index}"
    sysfs.write(hwmon, {"name": "amdgpu", "temp2_label": "junction", "temp2_crit": 100_000, "power1_cap": 300_000_000})
    write_health(root, card, Health())
    sysfs.link(root / "sys/class/hwmon" / hwmon.name, hwmon)
    sysfs.link(root / "sys/bus/pci/devices" / card.pci, folder)
    sysfs.link(root / "sys/bus/pci/drivers/amdgpu" / card.pci, folder)
    sysfs.link(folder / "driver", root / "sys/bus/pci/drivers/amdgpu")


def write(root, devices):
    sysfs.write(root / "sys/module/amdgpu", {"initstate": "live", "version": "6.10.5"})
    for device in devices:
        # Only a card's first partition has its PCI folder.
        if device.partition == 0:
            _write_card(root, device.card)
            parent = folder_of(root, device.card)
        else:
            parent = root / f"sys/devices/platform/amdgpu_xcp_{device.index}"
        for name in (f"card{device.index}", f"renderD{device.render_minor}"):
            sysfs.link(parent / "drm" / name / "device", parent)
            sysfs.link(root / "sys/class/drm" / name, parent / "drm" / name)
