"""The kinds of test and of target, by the names that messages give them."""

RUN = "a `run` test"
CALL = "a `call` test"
CTEST = "a `ctest` test"
DEVICE_CHECK = "a device check"

COMPILED = "a compiled target"
COMMAND = "a `command` target"
