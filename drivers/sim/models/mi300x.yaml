# AMD Instinct MI300X. Only the values marked "reported" come from public reports of real cards.
# Every other value is assumed: none was read from hardware.
version: 1
platform: amd
runtime: "6.2.0"
device:
  properties:
    name: AMD Instinct MI300X  # reported
    gcnArchName: "gfx942:sramecc+:xnack-"  # reported
    clockInstructionRate: 1000000
    isLargeBar: 1
    regsPerMultiprocessor: 65536
    sharedMemPerMultiprocessor: 65536
    unifiedAddressing: 1
    hostRegisterSupported: 1
    memoryPoolsSupported: 1
  attributes:
    ComputeCapabilityMajor: 9  # reported
    ComputeCapabilityMinor: 4  # reported
    MultiprocessorCount: 304  # reported
    ClockRate: 2100000  # reported
    TotalGlobalMem: 206141652992  # reported
    MemoryClockRate: 1300000  # reported
    L2CacheSize: 4096KiB  # reported
    WarpSize: 64  # reported
    MaxThreadsPerBlock: 1024  # reported
    MaxThreadsPerMultiProcessor: 2048  # reported
    MaxSharedMemoryPerBlock: 64KiB  # reported

    # Assumed, from here to the end.
    EccEnabled: 0
    CanMapHostMemory: 1
    ComputeMode: 0
    ConcurrentKernels: 1
    ConcurrentManagedAccess: 1
    CooperativeLaunch: 1
    CooperativeMultiDeviceLaunch: 1
    DirectManagedMemAccessFromHost: 0
    Integrated: 0
    IsMultiGpuBoard: 0
    KernelExecTimeout: 0
    LocalL1CacheSupported: 1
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
    MaxPitch: 206141652992
    MemoryBusWidth: 8192
    PageableMemoryAccess: 0
    PageableMemoryAccessUsesHostPageTables: 0
    MaxRegistersPerBlock: 65536
    MaxRegistersPerMultiprocessor: 65536
    TextureAlignment: 256
    TexturePitchAlignment: 256
    TotalConstantMemory: 206141652992
    MemoryPoolsSupported: 1
    UnifiedAddressing: 1
    VirtualMemoryManagementSupported: 1
    HostRegisterSupported: 1
    ClockInstructionRate: 1000000
    MaxSharedMemoryPerMultiprocessor: 64KiB
    HdpMemFlushCntl: 0x7f5a00001000
    HdpRegFlushCntl: 0x7f5a00001004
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
    WallClockRate: 100000
    NumberOfXccs: 8
    ExpertSchedMode: 0
  health:  # Assumed: an idle, healthy card.
    ecc_uncorrected: 0
    ecc_corrected: 0
    bad_pages_pending: 0
    pcie_width: 16
    pcie_max_width: 16
    pcie_replays: 0
    temperature: 40
    throttled: false
    other_processes: 0
    memory_used: 0
p2p:
  PerformanceRank: 4  # xGMI
  AccessSupported: 1
  NativeAtomicSupported: 1
  HipArrayAccessSupported: 1
