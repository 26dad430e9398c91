description: Most of the free memory holds the patterns that are written to it.

build:
  memory:
    sources: [programs/memory.cpp]
    flags: [-O2]
    requires: {hardware: true}

tests:
  - name: patterns
    tags: [timed]
    each: device
    exclusive: true
    run: memory
    expect:
      metrics:
        checked: {pattern: 'checked: (\S+) GiB', unit: GiB}
        memory_speed: {pattern: 'written at: (\S+) GB/s', unit: GB/s}
