"""Plans for made-up devices, for the tests that call hitrun's parts directly."""

import json

from hitrun.model.options import CaseOptions, SelectionOptions
from hitrun.plan import workload
from hitrun.plan.plan import Plan
from hitrun.plan.planner import Planner
from hitrun.plan.selection import Selection
from hitrun.plan.slots import Slots
from hitrun.platforms.inventory import Device, Inventory, Link
from hitrun.platforms.masks import DeviceSpace
from hitrun.spec.discovery import SpecFile
from hitrun.spec.loader import Loader


def inventory_of(count):
    properties = {"name": "card", "gcnArchName": "gfx942", "warpSize": 64, "totalGlobalMem": 100 << 30}
    devices = tuple(Device(f"GPU-{n + 1:016x}", f"0000:0{n}:00.0", properties, {"WarpSize": 64}) for n in range(count))
    pairs = [(src, dst) for src in range(count) for dst in range(count) if src != dst]
    return Inventory(
        "amd", 0, 60200000, 60200000, devices, tuple(Link(*pair, {"AccessSupported": 1}) for pair in pairs)
    )


def plan_of(folder, tests, device_count, *, repeat=1, slots=1, **keys):
    path = folder / "a.yaml"
    path.write_text(json.dumps({**keys, "tests": tests}))
    loaded = Loader("amd", "/build").load([SpecFile(str(path), str(folder))])
    chosen, inventory = workload.select(loaded, Selection(SelectionOptions()), ""), inventory_of(device_count)
    space = DeviceSpace.inherited("amd", {}, inventory.devices, lambda _masks: inventory)
    planner = Planner(
        inventory,
        space,
        chosen.selection,
        CaseOptions(repeat=repeat),
        {},
        simulated=False,
        slots=Slots(slots, False, inventory.devices),
    )
    return Plan(planner, chosen, planner.expand(chosen.tests), chosen.extra_targets, False)
