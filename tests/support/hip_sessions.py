"""What the simulator and a real HIP runtime are both asked: masks, calls and attributes, in `hip_caller.py`'s form."""

import itertools
import random

from hitrun.platforms import catalogue
from hitrun.platforms.variables import CUDA, HIP, ROCR

COUNT = 4
ORDINALS = (0, 1, 3, COUNT, -1, 2**31 - 1)
PAGE = 4096
TOO_MUCH = 1 << 46
DEVICE_FLAGS = (*range(10), 0x10, 0x1A, 0x20, 0xFFFFFFFF)
ALLOCATION_FLAGS = (0, 1, 2, 4, 7, 8, 0x40000000, 0x80000000, 0xC0000000, 0xFFFFFFFF)
REGISTRATION_FLAGS = (0, 1, 2, 3, 4, 8, 15, 16, 0xFFFFFFFF)
PROPERTIES = "hipGetDevicePropertiesR0600"
STATE = (("hipPeekAtLastError",), ("hipGetLastError",), ("hipGetDevice", "int"), ("hipGetDeviceFlags", "int"))
MAKERS = {
    "device": ("hipMalloc", "&a", PAGE),
    "pinned": ("hipHostMalloc", "&a", PAGE, 0),
    "registered": ("hipHostRegister", "host+0", PAGE, 0),
}
STEP_WEIGHTS = {"ask": 6, "change": 12, "state": 12, "register": 6, "allocate": 6, "use": 6, "free": 4, "reset": 1}
# fmt: off
ODD_ENTRIES = (
    "", " ", "4", "1000", "-1", "-0", "+1", "00", "01", "010", "08", "0x1", "0X2", "0x", "1x", "1.0", "1e0", "1 2",
    " 1", "1 ", "\t1", "1\t", "1\n", "\r1", "1\r", "all", "none", "G", "GPU", "GPU-", "GPU-X", "GPU-XX", "GPU-0",
    "MIG-0", '"', '"1"', '"1', '1"', "'1'", "0;1", "0-2", "\N{ARABIC-INDIC DIGIT ONE}",
    "2147483648", "4294967296", "4294967297", "-4294967295", "18446744073709551617",
)
# fmt: on


def session(*calls, env=None):
    return {"env": env or {}, "calls": [list(call) for call in calls]}


def under_mask(variables):
    addresses = [("hipDeviceGetPCIBusId", "text", 64, ordinal) for ordinal in range(COUNT)]
    return session(("hipGetDeviceCount", "int"), *addresses, env=variables)


def _spellings_of(uuid):
    return [
        uuid,
        uuid[:5],
        uuid[:9],
        uuid.upper(),
        uuid.lower(),
        uuid[4:],
        f"{uuid}0",
        f" {uuid}",
        f"{uuid} ",
        f"x{uuid}",
    ]


def odd_masks(uuids):
    """Each odd entry alone and among good ones, in each variable."""
    odd = [*ODD_ENTRIES, *_spellings_of(uuids[2])]
    texts = [form.format(entry) for entry in odd for form in ("{}", "3,{},0")]
    texts += ['""', '" "', '"2,1"', ' "2,1" ', '"2","1"', '"2,1"x', '""1""', "0,1,", "0,1,,", "0,1,2,3,,", "0,0,0,0,1"]
    chosen = [{name: text} for text in texts for name in (ROCR, HIP, CUDA)]
    chosen += [{HIP: text, CUDA: "2"} for text in ("", '""', " ", "1", "-1")] + [{"GPU_DEVICE_ORDINAL": "1"}]
    return list(map(under_mask, chosen))


def mixed_masks(uuids, count, seed):
    """Lists of ordinals, UUIDs and odd entries, in one variable or several."""
    dice = random.Random(seed)

    def mixture():
        kinds = dice.choices(["0123", uuids, _spellings_of(uuids[2]), ODD_ENTRIES], (14, 4, 1, 1), k=dice.randint(1, 5))
        return dice.choice(["{}"] * 8 + ['"{}"', "{},"]).format(",".join(map(dice.choice, kinds)))

    names = (dice.sample([ROCR, HIP, CUDA], dice.randint(1, 3)) for _ in range(count))
    return [under_mask({name: mixture() for name in chosen}) for chosen in names]


def _each(name, *choices):
    return [(name, *arguments) for arguments in itertools.product(*choices)]


def queries(pci):
    """Calls that change nothing, with good and bad values for each argument."""
    number, size, text, raw = (("int", None), ("size", None), ("text", None), ("bytes", None))
    spellings = (pci, pci.upper(), pci[5:], pci[:-2], f"{pci[:-1]}1", f"{pci}x", f" {pci}", pci[3:], "0000:ff:00.0", "")
    plain = ("hipRuntimeGetVersion", "hipDriverGetVersion", "hipGetDeviceCount", "hipGetDevice", "hipGetDeviceFlags")
    return [
        *(call for name in plain for call in _each(name, number)),
        ("hipDeviceSynchronize",),
        *_each("hipInit", (0, 1)),
        *_each("hipDeviceGet", number, ORDINALS),
        *_each("hipDeviceGetName", text, (64, 5, 1, 0, -1), ORDINALS),
        *_each("hipDeviceGetUuid", raw, ORDINALS),
        *_each("hipDeviceTotalMem", size, ORDINALS),
        *_each("hipDeviceComputeCapability", number, number, ORDINALS),
        *_each("hipDeviceGetPCIBusId", text, (64, 13, 12, 6, 1, 0, -1), ORDINALS),
        *_each("hipDeviceGetByPCIBusId", number, (None, *(f"={each}" for each in spellings))),
        *_each("hipDeviceGetAttribute", number, (catalogue.attributes()["WarpSize"].number, -1, 9999), ORDINALS),
        *_each(PROPERTIES, (None,), ORDINALS),
        *_each(PROPERTIES, ("bytes",), (COUNT, -1)),
        *_each("hipDeviceGetP2PAttribute", number, range(-1, 5), ORDINALS, ORDINALS),
        *_each("hipDeviceCanAccessPeer", number, ORDINALS, ORDINALS),
        *_each("hipMemGetInfo", (None,), size),
        # Only the copies and fills that end before they need a queue.
        *_each("hipMemcpyPeer", (None,), (0, -1), (None,), (COUNT, -1), (0, 8)),
        *_each("hipMemset", (None,), (0,), (0, 8)),
    ]


def changes():
    """Calls that change the runtime's state, apart from memory."""
    return [
        *_each("hipSetDevice", ORDINALS),
        *_each("hipSetDeviceFlags", DEVICE_FLAGS),
        *_each("hipDeviceEnablePeerAccess", ORDINALS, (0, 1)),
        *_each("hipDeviceDisablePeerAccess", ORDINALS),
        ("hipGetLastError",),
        ("hipPeekAtLastError",),
    ]


def allocations():
    sizes = (0, 1, PAGE, TOO_MUCH)
    return [
        *_each("hipMalloc", ("&a", None), sizes),
        *_each("hipHostMalloc", ("&a", None), sizes, ALLOCATION_FLAGS),
        *_each("hipHostAlloc", ("&a", None), sizes, ALLOCATION_FLAGS),
        *_each("hipHostRegister", ("host+0", None), (0, PAGE), REGISTRATION_FLAGS),
    ]


def edge_calls(pci):
    """Each call with what it leaves behind: the last error, the device and its flags."""
    last_error = ("hipGetLastError",)
    undo = [("hipHostUnregister", "host+0")]
    sessions = [session(*(each for call in queries(pci) for each in (call, *STATE[:2])))]
    sessions += [session(call, *STATE, call) for call in changes()]
    sessions += [session(*(each for call in allocations() for each in (call, last_error, *undo)))]
    without_devices = [*queries(pci), *changes(), *allocations(), *undo, ("hipDeviceReset",), ("hipFree", None)]
    sessions += [session(*(each for call in without_devices for each in (call, last_error)), env={HIP: "-1"})]
    overlapping = _each("hipHostRegister", ("host+0", f"host+{PAGE}", "host+0"), (2 * PAGE,), (0,))
    return [*sessions, session(*overlapping, ("hipHostUnregister", f"host+{PAGE}"), *undo, *undo)]


def _uses(name):
    return [
        *_each("hipHostGetDevicePointer", ("&mapped", None), (f"{name}+0", f"{name}+{PAGE - 1}", None), (0, 1)),
        ("hipMemset", f"{name}+0", 0, PAGE + 1),
        ("hipMemset", f"{name}+1", 0, PAGE),
        ("hipMemset", f"{name}+0", 0, 0),
    ]


def memory_endings():
    """Each kind of memory, with each call that might end it, and what is left after that."""
    sessions = []
    for kind, make in MAKERS.items():
        name = "host" if kind == "registered" else "a"
        start, inside = f"{name}+0", f"{name}+8"
        # The real runtime aborts on hipFree of registered memory, and on hipHostUnregister of an inner address.
        endings = _each("hipFree", (None,) if kind == "registered" else (start, inside, None))
        endings += [*_each("hipHostFree", (start, inside, None)), *_each("hipHostUnregister", (start, None))]
        endings += [("hipDeviceReset",), ("hipHostRegister", start, PAGE, 0)]
        for (mask, device), ending in itertools.product((("0,1", 0), ("0,1", 1), ("2", 0)), endings):
            calls = (make, *_uses(name), ("hipSetDevice", device), ending, *_uses(name), ending)
            sessions.append(session(*calls, env={HIP: mask}))
    return sessions


def sequences(pci, count, length, seed):
    dice = random.Random(seed)
    pages = [f"host+{page * PAGE}" for page in range(4)]
    registering = [*_each("hipHostRegister", pages, (PAGE,), (0,)), *_each("hipHostUnregister", pages)]
    registering += _each("hipHostGetDevicePointer", ("&mapped",), pages, (0,))
    plain = {"ask": queries(pci), "change": changes(), "state": STATE, "register": registering}
    masks = ("0,1,2,3", "0,1,2,3", "3,1", "2")
    return [session(*_sequence(dice, length, plain), env={HIP: dice.choice(masks)}) for _ in range(count)]


def _sequence(dice, length, plain):
    """A freed address may be handed out again, or not, so a name is used no more once it may be free."""
    calls, live = [], []
    while len(calls) < length:
        [step] = dice.choices(list(STEP_WEIGHTS), STEP_WEIGHTS.values())
        if step in plain:
            calls.append(dice.choice(plain[step]))
        elif step == "allocate":
            live.append(f"m{len(calls)}")
            function, _, *rest = MAKERS[dice.choice(("device", "pinned"))]
            calls.append((function, f"&{live[-1]}", *rest))
        elif step == "use" and live:
            calls.append(dice.choice(_uses(dice.choice(live))))
        elif step == "free" and live:
            name = live.pop(dice.randrange(len(live)))
            calls += [(dice.choice(("hipFree", "hipHostFree")), f"{name}+0") for _ in range(dice.randint(1, 2))]
        elif step == "reset":
            calls += [("hipDeviceReset",), *(("hipFree", f"{name}+0") for name in live)]
            live.clear()
    return calls


def attributes():
    """Every number that is or may become an attribute, and the properties, of every device."""
    wide = {each.number for each in catalogue.attributes().values() if each.is_pointer}
    numbers = [*range(128), *range(9998, 10032)]
    calls = [
        ("hipDeviceGetAttribute", "size" if number in wide else "int", number, device)
        for device in range(COUNT)
        for number in numbers
    ]
    calls += _each(PROPERTIES, ("bytes",), range(COUNT))
    return [session(*calls, ("hipMemGetInfo", "size", "size"))]


def peers():
    calls = _each("hipDeviceGetP2PAttribute", ("int",), range(4), range(COUNT), range(COUNT))
    calls += _each("hipDeviceCanAccessPeer", ("int",), range(COUNT), range(COUNT))
    for peer in range(COUNT):
        calls += [("hipDeviceEnablePeerAccess", peer, 0)] * 2 + [("hipDeviceDisablePeerAccess", peer)] * 2
    return [session(*calls), session(*calls, env={ROCR: "3,0,2", HIP: "2,0,1"})]


def error_texts():
    return [session(*_each("hipGetErrorName", range(-1, 1100)), ("hipGetErrorString", 1))]
