"""Makes calls of a HIP library, real or simulated, and prints its answers. It runs as `hip_caller.py LIBRARY`.

Standard input has a JSON list of sessions. Each is {"env": variables, "calls": [[function, argument, ...], ...]}, and
gets a new process, since a runtime reads its masks once. For each session a line of JSON is printed: for each call, its
result and then what it wrote. An argument is a number, null, or one of these:

    "int", "size", "text", "bytes"   room for the call to write such a value
    "=TEXT"                          that text
    "&NAME"                          room for an address, which is kept under that name
    "NAME+OFFSET"                    that far behind a kept address; "host" is plain host memory
"""

import ctypes
import json
import mmap
import os
import resource
import signal
import sys

ROOM = 2048
UNWRITTEN = b"?"
HOST_BYTES = 1 << 20
SECONDS = 120  # A call that needs a queue never returns over the stand-in.


def written(kind, room, addresses):
    if room.raw == UNWRITTEN * ROOM:
        return "unwritten"
    if kind == "text":
        return room.value.decode(errors="replace")
    if kind == "bytes":
        return room.raw.rstrip(UNWRITTEN).hex()
    number = int.from_bytes(room.raw[: 4 if kind == "int" else 8], sys.byteorder, signed=True)
    if kind.startswith("&"):
        addresses[kind[1:]] = number
        return "an address" if number else "null"
    return number


def call(library, addresses, name, *arguments):
    values, rooms = [], []
    for argument in arguments:
        if not isinstance(argument, str):
            values.append(ctypes.c_int64(argument or 0))
        elif argument.startswith("="):
            values.append(argument[1:].encode())
        elif "+" in argument:
            kept, offset = argument.split("+")
            address = addresses.get(kept, 0)
            values.append(ctypes.c_int64(address and address + int(offset)))
        else:
            values.append(ctypes.create_string_buffer(UNWRITTEN * ROOM, ROOM))
            rooms.append((argument, values[-1]))
    function = library[name]
    if name.endswith(("ErrorName", "ErrorString")):
        function.restype = ctypes.c_char_p
        return [function(*values).decode()]
    result = function(*values)
    return [result, *(written(kind, room, addresses) for kind, room in rooms)]


def serve(library, session, answers):
    signal.alarm(SECONDS)
    os.environ.update(session["env"])
    host = mmap.mmap(-1, HOST_BYTES, mmap.MAP_PRIVATE)
    addresses = {"host": ctypes.addressof(ctypes.c_char.from_buffer(host))}
    for each in session["calls"]:
        os.write(answers, json.dumps(call(library, addresses, *each)).encode() + b"\n")


def answers_of(library, session):
    reading, writing = os.pipe()
    if not (child := os.fork()):
        serve(library, session, writing)
        os._exit(0)
    os.close(writing)
    with open(reading) as lines:
        answers = list(map(json.loads, lines))
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        answers.append([f"the process ended with status {status}"])
    return answers


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    loaded = ctypes.CDLL(sys.argv[1])
    for one in json.load(sys.stdin):
        print(json.dumps(answers_of(loaded, one)), flush=True)
