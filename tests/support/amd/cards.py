"""The cards of a made-up node, and the devices that the kernel driver would make of them."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Model:
    name: str
    memory: int
    bus_width: int
    memory_clock: int
    cache_kib: tuple[int, int]
    properties: dict[str, int]  # As in a real card's KFD node.


MODELS = {
    "mi210": Model(
        name="AMD Instinct MI210",
        memory=68702699520,
        bus_width=4096,
        memory_clock=1600,
        cache_kib=(16, 8192),
        properties={
            "gfx_target_version": 90010,
            "device_id": 29711,
            "simd_count": 416,
            "array_count": 8,
            "cu_per_simd_array": 14,
            "num_xcc": 1,
            "max_engine_clk_fcompute": 1700,
            "num_sdma_xgmi_engines": 3,
            "fw_version": 92,
            "sdma_fw_version": 9,
            "debug_prop": 470,
        },
    ),
    "mi300x": Model(
        name="AMD Instinct MI300X",
        memory=206141652992,
        bus_width=8192,
        memory_clock=1300,
        cache_kib=(32, 4096),
        properties={
            "gfx_target_version": 90402,
            "device_id": 29857,
            "simd_count": 1216,
            "array_count": 32,
            "cu_per_simd_array": 10,
            "num_xcc": 8,
            "max_engine_clk_fcompute": 2100,
            "num_sdma_xgmi_engines": 14,
            "fw_version": 166,
            "sdma_fw_version": 22,
            "debug_prop": 1511,
        },
    ),
}


@dataclass(frozen=True)
class Health:
    """What a card's PCI folder says of it. The defaults are those of a healthy, idle card."""

    uncorrectable: int = 0
    correctable: int = 0
    bad_pages: str = ""  # A letter for each: R is retired, P pending, F could not be retired.
    replays: int = 0
    link_width: int = 16
    celsius: int = 40
    memory_used: int = 10 << 20
    busy_percent: int = 0


@dataclass(frozen=True)
class Card:
    index: int
    model: Model
    unique_id: int
    hive: int  # The cards of one hive are joined by xGMI. 0 is no hive.
    partitions: int

    @property
    def bus(self):
        return 0x11 + 8 * self.index

    @property
    def pci(self):
        return f"0000:{self.bus:02x}:00.0"

    @property
    def uuid(self):
        return f"GPU-{self.unique_id:016x}" if self.unique_id else "GPU-XX"


@dataclass(frozen=True)
class Device:
    """A whole card, or one partition of it."""

    index: int
    card: Card = field(compare=False)
    partition: int

    @property
    def pci(self):
        return f"{self.card.pci[:-1]}{self.partition}"

    @property
    def kfd_node(self):
        return self.index + 1  # The CPU is node 0.

    @property
    def gpu_id(self):
        return 5000 + self.index

    @property
    def render_minor(self):
        return 128 + self.index
