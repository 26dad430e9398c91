"""The topology under /sys/class/kfd, from which the runtime learns of the devices and their links."""

from amd import sysfs

_PCIE, _XGMI = 2, 11
_CPU = 0
_EVERY_GPU = {
    "cpu_cores_count": 0,
    "vendor_id": 0x1002,
    "capability": 746037888,
    "simd_per_cu": 4,
    "simd_arrays_per_engine": 1,
    "max_waves_per_simd": 8,
    "wave_front_size": 64,
    "lds_size_in_kb": 64,
    "max_slots_scratch_cu": 32,
    "num_gws": 64,
    "num_sdma_engines": 2,
    "num_sdma_queues_per_engine": 8,
    "num_cp_queues": 24,
    "local_mem_size": 0,
    "domain": 0,
}
_SPLIT_AMONG_PARTITIONS = ("simd_count", "array_count", "num_xcc")


def _link(kind, source, target, weight, flags):
    return {"type": kind, "node_from": source, "node_to": target, "weight": weight, "flags": flags}


def _write_node(folder, gpu_id, properties, **lists):
    """Each list is a folder of numbered entries, which the node's properties count."""
    counts = {f"{name}_count": len(entries) for name, entries in lists.items()}
    sysfs.write(folder, {"gpu_id": gpu_id, "name": "ip discovery" if gpu_id else "", "properties": properties | counts})
    for name, entries in lists.items():
        (folder / name).mkdir()
        sysfs.write(folder / name, {f"{index}/properties": entry for index, entry in enumerate(entries)})


def _write_cpu(nodes, devices):
    _write_node(
        nodes / str(_CPU),
        0,
        {"cpu_cores_count": 1, "simd_count": 0, "cpu_core_id_base": 0},
        mem_banks=[{"heap_type": 0, "size_in_bytes": 64 << 30}],
        caches=[],
        io_links=[_link(_PCIE, _CPU, device.kfd_node, 20, 3) for device in devices],
        p2p_links=[],
    )


def _write_gpu(nodes, device, devices, has_pcie_peers):
    card, model, node = device.card, device.card.model, device.kfd_node
    others = [other for other in devices if other != device]
    near = [other for other in others if other.card is card or (card.hive and other.card.hive == card.hive)]
    far = [other for other in others if other not in near and has_pcie_peers]
    first_simd = 0x80001000 + 0x1000 * device.index
    own = {
        "drm_render_minor": device.render_minor,
        "location_id": card.bus * 256 + device.partition,
        "simd_id_base": first_simd,
        "hive_id": card.hive,
        "unique_id": card.unique_id,
    }
    share = {name: model.properties[name] // card.partitions for name in _SPLIT_AMONG_PARTITIONS}
    memory = {"heap_type": 1, "size_in_bytes": model.memory // card.partitions}
    _write_node(
        nodes / str(node),
        device.gpu_id,
        _EVERY_GPU | model.properties | share | own,
        mem_banks=[memory | {"width": model.bus_width, "mem_clk_max": model.memory_clock}],
        caches=[
            {"processor_id_low": first_simd, "level": level, "size": size, "cache_line_size": 128, "type": 9}
            for level, size in enumerate(model.cache_kib, start=1)
        ],
        io_links=[_link(_PCIE, node, _CPU, 20, 1), *(_link(_XGMI, node, each.kfd_node, 15, 1) for each in near)],
        p2p_links=[_link(_PCIE, node, each.kfd_node, 40, 3) for each in far],
    )


def write(root, devices, has_pcie_peers):
    kfd = root / "sys/devices/virtual/kfd/kfd"
    platform = {"platform_oem": 0, "platform_id": 0, "platform_rev": 0}
    sysfs.write(kfd / "topology", {"generation_id": 1, "system_properties": platform})
    (kfd / "proc").mkdir()
    sysfs.link(root / "sys/class/kfd/kfd", kfd)
    _write_cpu(kfd / "topology/nodes", devices)
    for device in devices:
        _write_gpu(kfd / "topology/nodes", device, devices, has_pcie_peers)
