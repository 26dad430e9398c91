description: What the driver says of each device. Each reading is a test, so one that cannot be read hides no other.

build:
  traffic:
    sources: [programs/traffic.cpp]
    host_only: true

fixtures:
  traffic:
    service: traffic
    ready: copying
    gpus: all
    timeout: 2m

defaults:
  each: device

tests:
  - name: no card is lost
    each: null
    expect: {lost_devices: 0}

  - name: uncorrected errors
    expect: {health: {ecc_uncorrected: 0}}

  - name: bad pages
    expect: {health: {bad_pages_pending: 0}}

  # An idle card may narrow its link, and an integrated GPU has no real one.
  - name: PCIe width
    tags: [pcie-width]
    requires: {attributes: {Integrated: 0}}
    fixtures: [traffic]
    expect: {health: {pcie_width: {reading: pcie_max_width}}}

  # These count up for as long as the driver is loaded, and harm no job by themselves.
  - name: corrected errors
    tags: [wear]
    expect: {health: {ecc_corrected: {max: 100}}}

  - name: PCIe replays
    tags: [wear]
    expect: {health: {pcie_replays: {max: 100}}}

  # A sound device may fail these while it works.
  - name: temperature
    tags: [idle]
    expect: {health: {temperature: {max: 85}}}

  - name: throttling
    tags: [idle]
    expect: {health: {throttled: false}}

  - name: other processes
    tags: [idle]
    expect: {health: {other_processes: 0}}

  - name: memory in use
    tags: [idle]
    expect: {health: {memory_used: {max: 1GiB}}}
