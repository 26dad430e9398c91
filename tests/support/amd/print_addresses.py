"""A user's program: it loads the runtime that its argument names, and prints the address of each device it sees."""

import ctypes
import sys

hip = ctypes.CDLL(sys.argv[1])
count, address = ctypes.c_int(), ctypes.create_string_buffer(64)
hip.hipGetDeviceCount(ctypes.byref(count))
for ordinal in range(count.value):
    assert hip.hipDeviceGetPCIBusId(address, len(address), ordinal) == 0
    print(address.value.decode())
