"""What a runtime says of the devices that one process sees. The probe prints this as JSON."""

from collections.abc import Hashable, Iterable, Sequence

from msgspec import Struct, structs

from hitrun.platforms import catalogue
from hitrun.platforms.catalogue import Version as Version

_EXCLUSIVE_PROCESS = 3  # The compute mode's number in both runtimes.


class Device(Struct, frozen=True):
    """An attribute in neither `attributes` nor `refused` is one that the runtime's headers lack."""

    uuid: str
    pci: str
    properties: dict[str, int | str]
    attributes: dict[str, int]
    refused: dict[str, int] = {}

    @property
    def name(self) -> str:
        return str(self.properties.get("name", ""))

    @property
    def arch(self) -> str:
        """`gfx942:sramecc+:xnack-` or `sm_90`."""
        known = self.properties
        return str(known.get("gcnArchName") or f"sm_{known.get('major')}{known.get('minor')}")

    @property
    def processor(self) -> str:
        return self.arch.partition(":")[0]

    @property
    def model(self) -> Hashable:
        """Equal for devices on which a program should do the same. Their memory differs by a few retired pages."""
        memory = round(int(self.properties.get("totalGlobalMem", 0)) / (1 << 30))
        return self.name, self.arch, self.properties.get("multiProcessorCount"), memory

    @property
    def has_uuid(self) -> bool:
        """Some AMD cards report `GPU-XX` or zeros."""
        return bool(self.uuid[4:].strip("0X-"))

    @property
    def identity(self) -> str:
        """NVIDIA's partitions of a card share its PCI address, and AMD's its UUID, so it takes both."""
        return f"{self.uuid} at {self.pci.lower()}"

    @property
    def is_mig(self) -> bool:
        """CUDA tells an instance from a card only by its name, such as `NVIDIA H100 80GB HBM3 MIG 3g.40gb`."""
        return " MIG " in self.name

    @property
    def is_exclusive(self) -> bool:
        """Only one process at a time can have a context on it. CUDA 13 has the attribute, and no such property."""
        return self.attributes.get("ComputeMode") == _EXCLUSIVE_PROCESS

    def is_meaningless(self, attribute: str) -> bool:
        """For a device without images, HIP gives left-over memory as some of their limits."""
        return self.attributes.get("ImageSupport") == 0 and attribute.startswith(("MaxTexture", "MaxSurface"))

    def read_property(self, name: str) -> int | str | None:
        if name in ("arch", "uuid", "pci"):
            return str(getattr(self, name))
        return self.properties.get(name)


class Link(Struct, frozen=True):
    src: int
    dst: int
    attributes: dict[str, int]
    refused: dict[str, int] = {}


class Inventory(Struct, frozen=True):
    platform: str
    error: int = 0
    runtime_number: int = 0
    driver_number: int = 0
    devices: tuple[Device, ...] = ()
    links: tuple[Link, ...] = ()

    @property
    def runtime(self) -> Version:
        return catalogue.RUNTIMES[self.platform].decode_version(self.runtime_number)

    @property
    def runtime_name(self) -> str:
        return f"{catalogue.RUNTIMES[self.platform].name} {dotted(self.runtime)}"

    @property
    def is_faulty(self) -> bool:
        """Having no device is an answer; any other error from the count is a fault."""
        return self.error not in (0, catalogue.NO_DEVICE)

    def narrowed(self, ordinals: list[int]) -> "Inventory":
        """As a process that sees only these devices, in this order, would find it."""
        place = {ordinal: index for index, ordinal in enumerate(ordinals)}
        links = tuple(
            Link(place[link.src], place[link.dst], link.attributes, link.refused)
            for link in self.links
            if link.src in place and link.dst in place
        )
        devices = tuple(self.devices[ordinal] for ordinal in ordinals)
        return structs.replace(self, devices=devices, links=links)

    def ordinals_of(self, devices: Sequence[Device], likely: Iterable[int] = ()) -> list[int | None]:
        """Where each of these devices is here. Of twins, which nothing tells apart, the likely ones are taken first."""
        everything = range(len(self.devices))
        order = [*(ordinal for ordinal in likely if ordinal in everything), *everything]
        free = {ordinal: self.devices[ordinal].identity for ordinal in order}
        found: list[int | None] = []
        for identity in (device.identity for device in devices):
            ordinal = next((ordinal for ordinal, each in free.items() if each == identity), None)
            found.append(ordinal)
            if ordinal is not None:
                del free[ordinal]
        return found

    def has_twin(self, device: Device) -> bool:
        return sum(each.identity == device.identity for each in self.devices) > 1

    def distinct_identities(self) -> list[str]:
        """Devices that nothing tells apart are numbered."""
        identities = [device.identity for device in self.devices]
        return [each + "'" * identities[:index].count(each) for index, each in enumerate(identities)]

    def summary(self) -> str:
        kinds = [f"{device.name} ({device.processor})" for device in self.devices]
        return ", ".join(f"{kinds.count(kind)} x {kind}" for kind in dict.fromkeys(kinds)) or "no devices"


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


def answer(source: Device | Link, name: str) -> str:
    """An attribute as reports show it."""
    if name in source.attributes:
        value = source.attributes[name]
        return hex(value) if name.startswith("Hdp") else str(value)
    return "unsupported"


def attribute_report(inventory: Inventory) -> str:
    """Every attribute of every device, in the vendors' three groups."""
    lines = [f"device {index}: {device.name}, {device.identity}" for index, device in enumerate(inventory.devices)]
    for group, title in (("common", "Common"), ("cuda", "CUDA-only"), ("amd", "AMD-only")):
        lines += ["", f"{title} attributes"]
        for attribute in catalogue.attributes().values():
            if attribute.group == group:
                cells = [answer(device, attribute.name).rjust(15) for device in inventory.devices]
                lines.append(" ".join([f"  {attribute.name:<42}", *cells]))
    return "\n".join(lines) + "\n"
