description: Visibility masks choose and order devices.

defaults:
  tags: [masks]

tests:
  - name: a device alone is that device
    each: device
    mask: "{{ device }}"
    expect:
      devices: ["{{ device }}"]

  - name: the mask gives the order
    each: pair
    mask: ["{{ src }}", "{{ dst }}"]
    expect:
      devices: ["{{ src }}", "{{ dst }}"]

  - name: all devices in reverse
    mask: "{{ range(device_count) | reverse | list }}"
    expect:
      devices: "{{ range(device_count) | reverse | list }}"

  - name: a bad entry ends the list
    matrix:
      - {id: too large first, mask: "1000,0,1", needs: 1, count: 0}
      - {id: negative first, mask: "-100,0,1", needs: 1, count: 0}
      - {id: after one, mask: "0,1000,1", needs: 1, count: 1}
      - {id: after two, mask: "0,1,1000,2", needs: 2, count: 2}
      - {id: none is bad, mask: "0,1,2", needs: 3, count: 3}
      - {id: a word, mask: all, needs: 1, count: 0}
    requires: {devices: "{{ needs }}"}
    mask: "{{ mask }}"
    expect:
      device_count: "{{ count }}"
      devices: "{{ range(count | int) }}"

  - name: an ordinal just past the end hides all
    mask: "{{ device_count }}"
    expect:
      error: hipErrorNoDevice

  - name: an empty mask hides all
    description: Before 5.5, HIP read an empty mask as none.
    requires: {runtime: {amd: ">=5.5"}}
    mask: ""
    expect:
      device_count: 0

  - name: a duplicate is skipped by HIP and refused by CUDA
    mask: "0,0"
    expect:
      error: {amd: hipSuccess, nvidia: hipErrorInvalidDevice}
      device_count: {amd: 1, nvidia: 0}

  - name: CUDA reads loose numbers and HIP does not
    matrix: {mask: ["00", "+0", " 0", 0x]}
    mask: "{{ mask }}"
    expect:
      device_count: {amd: 0, nvidia: 1}

  - name: CUDA's mask is honoured on both
    each: device
    mask: {cuda: "{{ device }}"}
    expect:
      devices: ["{{ device }}"]

  - name: NVIDIA ignores AMD's masks
    requires: {platform: nvidia}
    mask: {hip: "-1", rocr: "-1"}
    expect:
      device_count: "{{ device_count }}"

  - name: HIP's mask wins over CUDA's
    requires: {platform: amd}
    mask: {hip: "0", cuda: "-1"}
    expect:
      devices: [0]

  - name: ROCr's mask chooses a device
    requires: {platform: amd}
    each: device
    mask: {rocr: "{{ device }}"}
    expect:
      devices: ["{{ device }}"]

  - name: HIP's mask counts within ROCr's
    requires: {platform: amd}
    each: adjacent_pair
    mask: {rocr: "{{ dst }},{{ src }}", hip: "1"}
    expect:
      devices: ["{{ src }}"]

  - name: one physical ordinal in both masks leaves nothing
    requires: {platform: amd, devices: 2}
    mask: {rocr: "1", hip: "1"}
    expect:
      device_count: 0

  - name: a duplicate ends ROCr's list
    requires: {platform: amd, devices: 2}
    mask: {rocr: "0,0,1"}
    expect:
      devices: [0]
