description: Bad arguments are refused, each with its own error.

defaults:
  tags: [refusals, compiled]

tests:
  - name: a null pointer
    call: hipDeviceGetAttribute(nullptr, hipDeviceAttributePciBusId, 0)
    expect: {error: hipErrorInvalidValue}

  - name: device -1
    call: hipDeviceGetAttribute(&value, hipDeviceAttributePciBusId, -1)
    expect: {error: hipErrorInvalidDevice}

  - name: a device past the end
    call: hipDeviceGetAttribute(&value, hipDeviceAttributePciBusId, device_count)
    expect: {error: hipErrorInvalidDevice}

  - name: an invalid attribute
    call: hipDeviceGetAttribute(&value, static_cast<hipDeviceAttribute_t>(-1), 0)
    expect: {error: hipErrorInvalidValue}

  - name: a peer query with a null pointer
    requires: {devices: 2}
    call: hipDeviceGetP2PAttribute(nullptr, hipDevP2PAttrAccessSupported, 0, 1)
    expect: {error: hipErrorInvalidValue}

  - name: a peer past the end
    call: hipDeviceGetP2PAttribute(&value, hipDevP2PAttrAccessSupported, 0, device_count)
    expect: {error: hipErrorInvalidDevice}
