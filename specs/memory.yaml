description: Registered host memory is mapped for as long as it is registered.

defaults:
  tags: [memory, compiled]
  each: device
  requires:
    attributes: {HostRegisterSupported: 1}

tests:
  - name: registered memory has a device pointer
    setup: |
      static char bytes[4096];
      void* mapped = nullptr;
      CHECK(hipSetDevice(device));
      CHECK(hipHostRegister(bytes, sizeof bytes, hipHostRegisterDefault));
      CHECK(hipHostGetDevicePointer(&mapped, bytes, 0));
      value = mapped != nullptr;
    call: hipHostUnregister(bytes)
    expect: {value: 1}

  - name: unregistered memory has none
    setup: |
      static char bytes[4096];
      void* mapped = nullptr;
      CHECK(hipSetDevice(device));
      CHECK(hipHostRegister(bytes, sizeof bytes, hipHostRegisterDefault));
      CHECK(hipHostGetDevicePointer(&mapped, bytes, 0));
      CHECK(hipHostUnregister(bytes));
    call: hipHostGetDevicePointer(&mapped, bytes, 0)
    expect: {error: hipErrorInvalidValue}
