description: What the runtime says of the devices.

tests:
  - name: masks
    description: A runtime that ignores them lets one job onto another's devices.
    mask: "-1"
    expect:
      device_count: 0

  - name: links
    description: Cards on PCIe and MIG instances may rightly lack peer access. To pin theirs, use `hitrun snapshot`.
    each: pair
    requires:
      properties:
        name: {matches: '^(?!.* MIG ).*(MI(250|3\d\d)X|H200$|B200|SXM4|H100 80GB HBM3)'}
    expect:
      p2p: {AccessSupported: 1}
