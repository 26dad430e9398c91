# AMD Instinct MI210 on PCIe, as AMD's runtime 6.3 reports it over the tests' stand-in for the kernel driver.
# No value was read from a card here. Only what differs from an MI300X is listed.
version: 1
model: mi300x
device:
  properties:
    name: AMD Instinct MI210
    gcnArchName: "gfx90a:sramecc+:xnack-"
    maxSurface1D: 16384
    maxSurface2D[0]: 16384
    maxSurface2D[1]: 16384
    maxSurface3D[0]: 16384
    maxSurface3D[1]: 16384
    maxSurface3D[2]: 8192
    maxSurface1DLayered[0]: 16384
    maxSurface1DLayered[1]: 8192
    maxSurface2DLayered[0]: 16384
    maxSurface2DLayered[1]: 16384
    maxSurface2DLayered[2]: 8192
    maxTexture1DLayered[0]: 16384
    maxTexture1DLayered[1]: 8192
    maxTexture2DLayered[0]: 16384
    maxTexture2DLayered[1]: 16384
    maxTexture2DLayered[2]: 8192
    maxTexture1DLinear: 2147483647
    maxTexture1DMipmap: 2147483647
    persistingL2CacheMaxSize: 8MiB
    sharedMemPerMultiprocessor: 6815744
  attributes:
    # What the stand-in tells the runtime. The memory's and the cache's figures are assumed.
    ComputeCapabilityMinor: 0
    MultiprocessorCount: 104
    PhysicalMultiProcessorCount: 104
    ClockRate: 1700000
    TotalGlobalMem: 68702699520
    MemoryClockRate: 1600000
    MemoryBusWidth: 4096
    L2CacheSize: 8MiB

    # The runtime's answers.
    FineGrainSupport: 0
    ImageSupport: 1
    MaxSurface1D: 16384
    MaxTexture1DWidth: 16384
    MaxTexture1DLinear: 2147483647
    MaxTexture1DMipmap: 2147483647
    MaxTexture2DWidth: 16384
    MaxTexture2DHeight: 16384
    MaxTexture3DWidth: 16384
    MaxTexture3DHeight: 16384
    MaxTexture3DDepth: 8192
    PersistingL2CacheMaxSize: 8MiB
    SharedMemPerMultiprocessor: 6815744
p2p:
  PerformanceRank: 2  # PCIe
