description: Each rank finds its local rank and takes its device.

build:
  rank_device:
    sources: [programs/rank_device.cpp]
    host_only: true

defaults:
  tags: [ranks, compiled]

tests:
  - name: with no launcher there is no rank
    run: rank_device
    expect:
      stdout: local rank -1 has device 0 of 1

  - name: a rank for each device
    requires: {programs: [mpirun]}
    gpus: all
    ranks: "{{ device_count }}"
    run: rank_device
    expect:
      stdout:
        - local rank 0 has device 0 of {{ device_count }}
        - local rank {{ device_count - 1 }} has device {{ device_count - 1 }} of {{ device_count }}

  - name: two ranks share one device
    requires: {programs: [mpirun]}
    ranks: 2
    run: rank_device
    expect:
      stdout: [local rank 0 has device 0 of 1, local rank 1 has device 0 of 1]
