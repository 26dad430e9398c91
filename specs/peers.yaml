description: Peer-to-peer queries, with and without masks.

x-masks: &masks
  # With fewer devices than `needs`, the mask would mean something else.
  # Before HIP 5.3, a peer query with no device at all gave hipErrorInvalidDevice.
  - {id: both, mask: "0,1", needs: 2, error: hipSuccess}
  - {id: both then a bad entry, mask: "0,1,-1", needs: 2, error: hipSuccess}
  - {id: only the first, mask: "0", needs: 1, error: hipErrorInvalidDevice}
  - {id: only the second, mask: "1", needs: 2, error: hipErrorInvalidDevice}
  - {id: one then a bad entry, mask: "0,-1", needs: 1, error: hipErrorInvalidDevice}
  - {id: a bad entry between, mask: "0,-1,1", needs: 1, error: hipErrorInvalidDevice}
  - {id: a bad entry first, mask: "-1,0", needs: 1, error: hipErrorNoDevice}

x-fits-the-mask: &fits-the-mask
  devices: "{{ needs }}"
  runtime: {amd: "{{ '>=5.3' if error == 'hipErrorNoDevice' else '>=0' }}"}

x-third-device: &third-device
  devices: 2
  runtime: {amd: "{{ '>=0' if device_count > 2 else '>=5.3' }}"}

x-query: &query hipDeviceGetP2PAttribute(&value, hipDevP2PAttrAccessSupported, 0, 1)

build:
  peer_query:
    sources: [programs/peer_query.cpp]
    host_only: true

defaults:
  tags: [p2p]

tests:
  - name: neighbours answer
    description: On AMD the rank is the kind of link, and -1 where there is none.
    each: adjacent_pair
    expect:
      p2p:
        PerformanceRank: {amd: {min: -1}, nvidia: {min: 0}}
        AccessSupported: {one_of: [0, 1]}
        NativeAtomicSupported: {amd: supported, nvidia: {one_of: [0, 1]}}
        HipArrayAccessSupported: {one_of: [0, 1]}

  - name: native atomics are a yes or a no on AMD
    description: Before 5.3, HIP gave the kind of link in their place.
    requires: {platform: amd, runtime: {amd: ">=5.3"}}
    each: adjacent_pair
    expect:
      p2p:
        NativeAtomicSupported: {one_of: [0, 1]}

  - name: every link of a fully connected board is alive
    description: Cards on PCIe and MIG instances may rightly lack peer access. To pin theirs, use `hitrun snapshot`.
    each: pair
    requires:
      properties:
        name: {matches: '^(?!.* MIG ).*(MI(250|3\d\d)X|H200$|B200|SXM4|H100 80GB HBM3)'}
    expect:
      p2p: {AccessSupported: 1}

  - name: a device is not its own peer
    tags: [compiled]
    call: hipDeviceGetP2PAttribute(&value, hipDevP2PAttrAccessSupported, 0, 0)
    expect:
      error: hipErrorInvalidDevice

  - name: the call with no mask
    tags: [compiled]
    requires: {devices: 2}
    call: *query

  - name: the call under a mask
    tags: [compiled]
    matrix: *masks
    requires: *fits-the-mask
    mask: "{{ mask }}"
    call: *query
    expect:
      error: "{{ error }}"

  - name: the call under a mask that needs a third device
    tags: [compiled]
    requires: *third-device
    mask: "2,1"
    call: *query
    expect:
      error: "{{ 'hipSuccess' if device_count > 2 else 'hipErrorNoDevice' }}"

  - name: a program that clears the masks
    tags: [compiled]
    requires: {devices: 2}
    mask: {amd: "0"}
    gpus: all
    run: peer_query

  - name: a program that sets its own mask
    tags: [compiled]
    matrix: *masks
    requires: *fits-the-mask
    gpus: all
    run: [peer_query, "{{ mask }}"]
    expect:
      exit_code: "{{ error }}"

  - name: a program whose own mask needs a third device
    tags: [compiled]
    requires: *third-device
    gpus: all
    run: [peer_query, "2,1"]
    expect:
      exit_code: "{{ 'hipSuccess' if device_count > 2 else 'hipErrorNoDevice' }}"
