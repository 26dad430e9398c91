# From a SIMULATED machine mi300x:2, no GPU was used.
# Written by `hitrun snapshot`. Run it on another node, or after a driver change.
version: 1
description: 2 x AMD Instinct MI300X (gfx942)
tests:
- name: device count
  expect:
    device_count: 2
- name: device
  each: device
  expect:
    properties:
      name: AMD Instinct MI300X
      arch: gfx942:sramecc+:xnack-
      totalGlobalMem:
        min: 202018819932
        max: 210264486051
    attributes:
      EccEnabled: 0
      CanMapHostMemory: 1
      ClockRate: 2100000
      ComputeMode: 0
      ConcurrentKernels: 1
      ConcurrentManagedAccess: 1
      CooperativeLaunch: 1
      CooperativeMultiDeviceLaunch: 1
      DirectManagedMemAccessFromHost: 0
      Integrated: 0
      IsMultiGpuBoard: 0
      KernelExecTimeout: 0
      L2CacheSize: 4194304
      LocalL1CacheSupported: 1
      ComputeCapabilityMajor: 9
      ManagedMemory: 1
      MaxBlockDimX: 1024
      MaxBlockDimY: 1024
      MaxBlockDimZ: 1024
      MaxGridDimX: 2147483647
      MaxGridDimY: 65536
      MaxGridDimZ: 65536
      MaxSurface1D: 16384
      MaxTexture1DWidth: 16384
      MaxTexture1DLinear: 2147483647
      MaxTexture2DWidth: 16384
      MaxTexture2DHeight: 16384
      MaxTexture3DWidth: 16384
      MaxTexture3DHeight: 16384
      MaxTexture3DDepth: 8192
      MaxThreadsPerBlock: 1024
      MaxThreadsPerMultiProcessor: 2048
      MaxPitch: 2147483647
      MemoryBusWidth: 8192
      MemoryClockRate: 1300000
      ComputeCapabilityMinor: 4
      MultiprocessorCount: 304
      PageableMemoryAccess: 0
      PageableMemoryAccessUsesHostPageTables: 0
      MaxRegistersPerBlock: 65536
      MaxRegistersPerMultiprocessor: 65536
      MaxSharedMemoryPerBlock: 65536
      TextureAlignment: 256
      TexturePitchAlignment: 256
      TotalConstantMemory: 2147483647
      WarpSize: 64
      MemoryPoolsSupported: 1
      UnifiedAddressing: 1
      VirtualMemoryManagementSupported: 1
      HostRegisterSupported: 1
      ClockInstructionRate: 1000000
      MaxSharedMemoryPerMultiprocessor: 65536
      CooperativeMultiDeviceUnmatchedFunc: 1
      CooperativeMultiDeviceUnmatchedGridDim: 1
      CooperativeMultiDeviceUnmatchedBlockDim: 1
      CooperativeMultiDeviceUnmatchedSharedMem: 1
      IsLargeBar: 1
      AsicRevision: 1
      CanUseStreamWaitValue: 1
      ImageSupport: 0
      PhysicalMultiProcessorCount: 304
      FineGrainSupport: 1
      NumberOfXccs: 8
      ExpertSchedMode: 0
- name: peer link
  each: pair
  expect:
    p2p:
      PerformanceRank: 4
      AccessSupported: 1
      NativeAtomicSupported: 1
      HipArrayAccessSupported: 1
