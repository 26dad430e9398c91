description: Host-to-device bandwidth. The floor passes any working link; raise it to what your nodes reach.

build:
  bandwidth:
    sources: [programs/bandwidth.cpp]
    host_only: true
    requires: {hardware: true}

tests:
  - name: host to device
    tags: [performance, compiled]
    each: device
    lock: host memory bus
    run: bandwidth
    expect:
      metrics:
        bandwidth: {pattern: 'host to device: (\S+) GB/s', unit: GB/s, min: 0.5}
