description: Copies keep their data. Give a metric a `min` to hold it to what your nodes reach.

build:
  copies:
    sources: [programs/copies.cpp]
    host_only: true
    flags: [-O2]

defaults:
  tags: [timed]
  exclusive: true

tests:
  - name: host
    each: device
    lock: host memory bus
    run: copies host
    expect:
      metrics:
        to_device: {pattern: 'to the device: (\S+) GB/s', unit: GB/s}
        to_host: {pattern: 'to the host: (\S+) GB/s', unit: GB/s}

  - name: peer
    each: pair
    run: copies peer
    expect:
      metrics:
        to_peer: {pattern: 'to the peer: (\S+) GB/s', unit: GB/s}
