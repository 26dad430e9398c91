# AMD Instinct MI300X, as AMD's runtime 6.3 reports it over the tests' stand-in for the kernel driver.
# No value was read from a card here. docs/amd-runtime.md lists where this differs from that runtime.
version: 1
platform: amd
runtime: "6.3.42134"
device:
  properties:
    name: AMD Instinct MI300X
    gcnArchName: "gfx942:sramecc+:xnack-"
    asyncEngineCount: 8
    clockInstructionRate: 1000000
    deviceOverlap: 1
    globalL1CacheSupported: 1
    hostNativeAtomicSupported: 1
    hostRegisterSupported: 1
    ipcEventSupported: 1
    isLargeBar: 1
    localL1CacheSupported: 1
    maxBlocksPerMultiProcessor: 2
    memoryPoolsSupported: 1
    memoryPoolSupportedHandleTypes: 1
    persistingL2CacheMaxSize: 4096KiB
    regsPerMultiprocessor: 65536
    sharedMemPerBlockOptin: 64KiB
    sharedMemPerMultiprocessor: 19922944  # The runtime gives the sum over all multiprocessors.
    streamPrioritiesSupported: 1
    surfaceAlignment: 256
  attributes:
    # From public reports of real cards.
    ComputeCapabilityMajor: 9
    ComputeCapabilityMinor: 4
    MultiprocessorCount: 304
    ClockRate: 2100000
    TotalGlobalMem: 206141652992
    MemoryClockRate: 1300000
    L2CacheSize: 4096KiB
    WarpSize: 64
    MaxThreadsPerBlock: 1024
    MaxThreadsPerMultiProcessor: 2048
    MaxSharedMemoryPerBlock: 64KiB

    # The runtime's answers. Some, such as EccEnabled and AsicRevision, only repeat what the stand-in tells it.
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
    MaxSurface1D: 0
    MaxTexture1DWidth: 0
    MaxTexture1DLinear: 0
    MaxTexture2DWidth: 0
    MaxTexture2DHeight: 0
    MaxTexture3DWidth: 0
    MaxTexture3DHeight: 0
    MaxTexture3DDepth: 0
    MaxPitch: 2147483647
    MemoryBusWidth: 8192
    PageableMemoryAccess: 0
    PageableMemoryAccessUsesHostPageTables: 0
    MaxRegistersPerBlock: 65536
    MaxRegistersPerMultiprocessor: 65536
    TextureAlignment: 256
    TexturePitchAlignment: 256
    TotalConstantMemory: 2147483647
    MemoryPoolsSupported: 1
    UnifiedAddressing: 1
    VirtualMemoryManagementSupported: 1
    HostRegisterSupported: 1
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
    AccessPolicyMaxWindowSize: 0
    AsyncEngineCount: 8
    CanUseHostPointerForRegisteredMem: 0
    ComputePreemptionSupported: 0
    DeviceOverlap: 1
    GlobalL1CacheSupported: 1
    HostNativeAtomicSupported: 1
    LuidDeviceNodeMask: 0
    MaxBlocksPerMultiProcessor: 2
    MaxTexture1DMipmap: 0
    MaxTextureCubemap: 0
    MemoryPoolSupportedHandleTypes: 1
    MultiGpuBoardGroupID: 0
    PersistingL2CacheMaxSize: 4096KiB
    ReservedSharedMemPerBlock: 0
    SharedMemPerBlockOptin: 64KiB
    SharedMemPerMultiprocessor: 19922944
    StreamPrioritiesSupported: 1
    SurfaceAlignment: 256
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
