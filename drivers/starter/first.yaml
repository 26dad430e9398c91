description: One test of each sort.

build:
  round_trip:
    sources: [round_trip.cpp]
    host_only: true  # It has no kernels. Without this, hipcc or nvcc builds it.

tests:
  - name: every device is sound
    each: device
    expect:
      attributes:
        WarpSize: {amd: {one_of: [32, 64]}, nvidia: 32}
      properties:
        totalGlobalMem: {min: 256MiB}

  - name: an ordinal past the end is refused
    call: hipSetDevice(device_count)
    expect:
      error: hipErrorInvalidDevice

  - name: bytes come back from the device
    matrix: {bytes: [1, 4096]}
    run: round_trip {{ bytes }}
    expect:
      stdout: "{{ bytes }} bytes are intact"
