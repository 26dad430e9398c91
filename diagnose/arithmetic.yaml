description: Matrix products stay right under a sustained load.

build:
  arithmetic:
    sources: [programs/arithmetic.cpp]
    flags: [-O2]
    requires: {hardware: true}

tests:
  - name: under load
    tags: [burn, timed]
    each: device
    exclusive: true
    run: arithmetic
    expect:
      metrics:
        arithmetic_speed: {pattern: 'computed at: (\S+) GFLOP/s', unit: GFLOP/s}
      health:  # Read as the program ends.
        temperature: {max: 100}
        throttled: {nvidia: false}
