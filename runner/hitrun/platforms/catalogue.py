"""What is known of the runtimes: their names and versions, the tables in `drivers/data/`, and the names' spellings."""

from __future__ import annotations

from functools import cache

from msgspec import Struct

from hitrun.files import data_path, read_text

Version = tuple[int, ...]


class Runtime(Struct, frozen=True):
    name: str
    hip_is_native: bool  # HIP is the runtime's own API, and not a layer of headers over another.
    version_scales: tuple[int, ...]  # What each part of a version is multiplied by, in the number that it reports.

    def decode_version(self, number: int) -> Version:
        parts = []
        for scale in self.version_scales:
            part, number = divmod(number, scale)
            parts.append(part)
        return tuple(parts)

    def encode_version(self, version: Version) -> int:
        return sum(part * scale for part, scale in zip(version, self.version_scales, strict=False))


RUNTIMES = {
    "amd": Runtime("HIP", hip_is_native=True, version_scales=(10_000_000, 100_000, 1)),
    "nvidia": Runtime("CUDA", hip_is_native=False, version_scales=(1000, 10)),
}
PLATFORMS = tuple(RUNTIMES)
INSUFFICIENT_DRIVER, NO_DEVICE = 35, 100
INT_MAX = 2**31 - 1
TEXT_PROPERTIES = ("name", "arch", "gcnArchName", "uuid", "pci")
_PREFIXES = ("hipdeviceattribute", "cudadevattr", "hipdevp2pattr", "cudadevp2pattr")


class Attribute(Struct, frozen=True):
    name: str
    number: int
    group: str
    cuda: str
    device_property: str
    traits: tuple[str, ...]

    @property
    def hip_names(self) -> list[str]:
        aliases = [trait.removeprefix("alias=") for trait in self.traits if trait.startswith("alias=")]
        return [f"hipDeviceAttribute{name}" for name in (self.name, *aliases)]

    @property
    def is_pointer(self) -> bool:
        return "pointer" in self.traits

    def simulated_on(self, platform: str) -> bool:
        return RUNTIMES[platform].hip_is_native or (bool(self.cuda) and "dropped" not in self.traits)

    def number_on(self, platform: str) -> int:
        """Its number in the simulator, where two of HIP's names may be one attribute of CUDA's."""
        if RUNTIMES[platform].hip_is_native:
            return self.number
        return next(other.number for other in attributes().values() if other.cuda == self.cuda)


class Field(Struct, frozen=True):
    name: str
    type: str
    length: int
    on: str


class ErrorCode(Struct, frozen=True):
    number: int
    hip: str
    cuda: str


class ApiEntry(Struct, frozen=True):
    kind: str
    hip: str
    cuda: str
    definition: str
    version: str


def _rows(table: str) -> list[list[str]]:
    lines = [line for line in read_text(data_path("drivers", "data", table)).splitlines() if line[0] != "#"]
    return [["" if cell == "-" else cell for cell in line.split("\t")] for line in lines[1:]]


@cache
def attributes() -> dict[str, Attribute]:
    return {
        name: Attribute(name, int(number), group, cuda and f"cudaDevAttr{cuda}", field, tuple(traits.split(",")))
        for name, number, group, cuda, field, traits in _rows("attributes.tsv")
    }


@cache
def fields() -> list[Field]:
    return [Field(name, type_, int(length or 0), on) for name, type_, length, on in _rows("properties.tsv")]


@cache
def properties() -> list[str]:
    """The properties that the runtime reports, an array as one name for each element."""
    names = []
    for field in fields():
        if field.on != "none":
            whole = not field.length or field.type == "char"
            names += [field.name] if whole else [f"{field.name}[{index}]" for index in range(field.length)]
    return names


@cache
def errors() -> list[ErrorCode]:
    return [ErrorCode(int(number), hip, cuda) for number, hip, cuda in _rows("errors.tsv")]


@cache
def api() -> list[ApiEntry]:
    return [ApiEntry(*row) for row in _rows("api.tsv")]


@cache
def p2p() -> dict[str, ApiEntry]:
    return {entry.hip.removeprefix("hipDevP2PAttr"): entry for entry in api() if entry.kind == "p2p"}


def fold(name: str) -> str:
    """One form for `WarpSize`, `warp_size`, `hipDeviceAttributeWarpSize` and `cudaDevAttrWarpSize`."""
    folded = name.replace("_", "").lower()
    if not folded.startswith(_PREFIXES):
        return folded
    return next(folded.removeprefix(prefix) for prefix in _PREFIXES if folded.startswith(prefix))


@cache
def attribute_spellings() -> dict[str, str]:
    known = attributes().values()
    return {fold(each.cuda): each.name for each in known if each.cuda} | {fold(each.name): each.name for each in known}


@cache
def p2p_spellings() -> dict[str, str]:
    return {fold(spelling): name for name, entry in p2p().items() for spelling in (entry.hip, entry.cuda)}


@cache
def property_spellings() -> dict[str, str]:
    return {fold(name): name for name in (*properties(), *TEXT_PROPERTIES)}


@cache
def error_numbers(platform: str) -> dict[str, int]:
    named = {name: error.number for error in errors() for name in (error.hip, error.cuda) if name}
    for entry in api():
        if entry.kind == "error":  # CUDA has another number for it.
            number = named[entry.hip] if RUNTIMES[platform].hip_is_native else int(entry.definition)
            named[entry.hip] = named[entry.cuda] = number
    return named | {"hipErrorMemoryAllocation": 2, "hipErrorInitializationError": 3}


def describe_error(number: int, platform: str = PLATFORMS[0]) -> str:
    numbers = error_numbers(platform)
    return next((f"{error.hip} ({number})" for error in errors() if numbers[error.hip] == number), f"error {number}")
