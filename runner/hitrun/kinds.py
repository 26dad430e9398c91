"""The kinds of what can go wrong. Code decides by a kind, and a message is only ever shown."""

from __future__ import annotations

import enum


class Kind(enum.Enum):
    """The values are stored in `results.json`."""

    OTHER = "other"
    TIMEOUT = "timeout"
    NO_CASES = "no_cases"  # A program listed none.
    NOT_BUILT = "not_built"  # The test stands in for the cases of a program that has not been built.
    NOT_STARTED = "not_started"  # Its program could not start or load.
    FIXTURE = "fixture"  # A fixture of the test failed.
    SANITIZER = "sanitizer"  # It reported a fault.
    PASSED_UNDER_XFAIL = "passed_under_xfail"
    SKIP_AS_FAILURE = "skip_as_failure"  # Under `--fail-on-skip`.
    SURVIVOR = "survivor"  # A process outlived SIGKILL.
    RUNTIME_HUNG = "runtime_hung"  # The runtime or its driver did not answer in time.
    RUNTIME_FAULT = "runtime_fault"  # It answered with an error that a sound machine does not give.
    MASK_IGNORED = "mask_ignored"
    NO_DEVICE = "no_device"
    OLD_DRIVER = "old_driver"  # The toolkit is newer than the driver.
    TOO_FEW_DEVICES = "too_few_devices"  # For `--min-devices`.
    BUSY_DEVICE = "busy_device"  # Something else uses a device, so `diagnose` cannot judge it.
    BAD_DEVICE = "bad_device"  # Counts of failures, or `diagnose`, found a device or the node at fault.
