description: Peer-to-peer queries, with and without masks.

x-masks: &masks
  # With fewer devices than `needs`, the mask would mean something else.
  - {id: both, mask: "0,1", needs: 2, error: hipSuccess}
  - {id: both then a bad entry, mask: "0,1,-1", needs: 2, error: hipSuccess}
  - {id: only the first, mask: "0", needs: 1, error: hipErrorInvalidDevice}
  - {id: only the second, mask: "1", needs: 2, error: hipErrorInvalidDevice}
  - {id: one then a bad entry, mask: "0,-1", needs: 1, error: hipErrorInvalidDevice}
  - {id: a bad entry between, mask: "0,-1,1", needs: 1, error: hipErrorInvalidDevice}
  - {id: a bad entry first, mask: "-1,0", needs: 1, error: hipErrorNoDevice}

x-query: &query hipDeviceGetP2PAttribute(&value, hipDevP2PAttrAccessSupported, 0, 1)

build:
  peer_query:
    sources: [programs/peer_query.cpp]
    host_only: true

defaults:
  tags: [p2p]

tests:
  - name: neighbours answer
    each: adjacent_pair
    expect:
      p2p:
        PerformanceRank: {min: 0}
        AccessSupported: {one_of: [0, 1]}
        NativeAtomicSupported: {one_of: [0, 1]}
        HipArrayAccessSupported: {one_of: [0, 1]}

  - name: every link of a fully connected board is alive
    description: Cards on PCIe may rightly lack peer access. To pin theirs, use `hitrun snapshot`.
    each: pair
    requires:
      properties:
        name: {matches: 'MI(250|3\d\d)X|H200$|B200|SXM4|H100 80GB HBM3'}
    expect:
      p2p: {AccessSupported: 1}

  - name: a device is not its own peer
    call: hipDeviceGetP2PAttribute(&value, hipDevP2PAttrAccessSupported, 0, 0)
    expect:
      error: hipErrorInvalidDevice

  - name: the call with no mask
    requires: {devices: 2}
    call: *query

  - name: the call under a mask
    matrix: *masks
    requires: {devices: "{{ needs }}"}
    mask: "{{ mask }}"
    call: *query
    expect:
      error: "{{ error }}"

  - name: the call under a mask that needs a third device
    requires: {devices: 2}
    mask: "2,1"
    call: *query
    expect:
      error: "{{ 'hipSuccess' if device_count > 2 else 'hipErrorNoDevice' }}"

  - name: a program that clears the masks
    requires: {devices: 2}
    mask: {amd: "0"}
    gpus: all
    run: peer_query

  - name: a program that sets its own mask
    matrix: *masks
    requires: {devices: "{{ needs }}"}
    gpus: all
    run: [peer_query, "{{ mask }}"]
    expect:
      exit_code: "{{ error }}"

  - name: a program whose own mask needs a third device
    requires: {devices: 2}
    gpus: all
    run: [peer_query, "2,1"]
    expect:
      exit_code: "{{ 'hipSuccess' if device_count > 2 else 'hipErrorNoDevice' }}"
