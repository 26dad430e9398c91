description: Attributes agree with the device properties, on every device.

defaults:
  tags: [attributes]

x-agrees: &agrees
  attributes:
    "{{ id }}": {property: "{{ field }}"}

tests:
  - name: equals its property
    each: device
    expect: *agrees
    matrix:
      - {id: EccEnabled, field: ECCEnabled}
      - {id: CanMapHostMemory, field: canMapHostMemory}
      - {id: ClockRate, field: clockRate}
      - {id: ComputeMode, field: computeMode}
      - {id: ConcurrentKernels, field: concurrentKernels}
      - {id: CooperativeLaunch, field: cooperativeLaunch}
      - {id: CooperativeMultiDeviceLaunch, field: cooperativeMultiDeviceLaunch}
      - {id: Integrated, field: integrated}
      - {id: IsMultiGpuBoard, field: isMultiGpuBoard}
      - {id: KernelExecTimeout, field: kernelExecTimeoutEnabled}
      - {id: L2CacheSize, field: l2CacheSize}
      - {id: ComputeCapabilityMajor, field: major}
      - {id: MaxBlockDimX, field: "maxThreadsDim[0]"}
      - {id: MaxBlockDimY, field: "maxThreadsDim[1]"}
      - {id: MaxBlockDimZ, field: "maxThreadsDim[2]"}
      - {id: MaxGridDimX, field: "maxGridSize[0]"}
      - {id: MaxGridDimY, field: "maxGridSize[1]"}
      - {id: MaxGridDimZ, field: "maxGridSize[2]"}
      - {id: MaxTexture1DWidth, field: maxTexture1D}
      - {id: MaxTexture2DWidth, field: "maxTexture2D[0]"}
      - {id: MaxTexture2DHeight, field: "maxTexture2D[1]"}
      - {id: MaxTexture3DWidth, field: "maxTexture3D[0]"}
      - {id: MaxTexture3DHeight, field: "maxTexture3D[1]"}
      - {id: MaxTexture3DDepth, field: "maxTexture3D[2]"}
      - {id: MaxThreadsPerBlock, field: maxThreadsPerBlock}
      - {id: MaxThreadsPerMultiProcessor, field: maxThreadsPerMultiProcessor}
      - {id: MaxPitch, field: memPitch}
      - {id: MemoryBusWidth, field: memoryBusWidth}
      - {id: MemoryClockRate, field: memoryClockRate}
      - {id: ComputeCapabilityMinor, field: minor}
      - {id: MultiprocessorCount, field: multiProcessorCount}
      - {id: PciBusId, field: pciBusID}
      - {id: PciDeviceId, field: pciDeviceID}
      - {id: MaxRegistersPerBlock, field: regsPerBlock}
      - {id: MaxSharedMemoryPerBlock, field: sharedMemPerBlock}
      - {id: TextureAlignment, field: textureAlignment}
      - {id: TexturePitchAlignment, field: texturePitchAlignment}
      - {id: TotalConstantMemory, field: totalConstMem}
      - {id: WarpSize, field: warpSize}

  - name: equals its property on AMD
    requires: {platform: amd}
    each: device
    expect: *agrees
    matrix:
      - {id: ConcurrentManagedAccess, field: concurrentManagedAccess}
      - {id: DirectManagedMemAccessFromHost, field: directManagedMemAccessFromHost}
      - {id: ManagedMemory, field: managedMemory}
      - {id: PageableMemoryAccess, field: pageableMemoryAccess}
      - {id: PageableMemoryAccessUsesHostPageTables, field: pageableMemoryAccessUsesHostPageTables}
      - {id: MaxSharedMemoryPerMultiprocessor, field: maxSharedMemoryPerMultiProcessor}
      - {id: HdpMemFlushCntl, field: hdpMemFlushCntl}
      - {id: HdpRegFlushCntl, field: hdpRegFlushCntl}
      - {id: CooperativeMultiDeviceUnmatchedFunc, field: cooperativeMultiDeviceUnmatchedFunc}
      - {id: CooperativeMultiDeviceUnmatchedGridDim, field: cooperativeMultiDeviceUnmatchedGridDim}
      - {id: CooperativeMultiDeviceUnmatchedBlockDim, field: cooperativeMultiDeviceUnmatchedBlockDim}
      - {id: CooperativeMultiDeviceUnmatchedSharedMem, field: cooperativeMultiDeviceUnmatchedSharedMem}
      - {id: AsicRevision, field: asicRevision}

  - name: answers where the runtime has it
    matrix:
      - {id: NumberOfXccs, least: 1}
      - {id: ExpertSchedMode, least: 0}
    requires:
      platform: amd
      attributes:
        "{{ id }}": supported
    each: device
    expect:
      attributes:
        "{{ id }}": {min: "{{ least }}"}

  - name: limits are those of a real GPU
    each: device
    expect:
      attributes:
        WarpSize: {amd: {one_of: [32, 64]}, nvidia: 32}
        MaxThreadsPerBlock: {min: 256}
        MaxSharedMemoryPerBlock: {min: 16KiB}
        MultiprocessorCount: {min: 1}

  - name: a wavefront of gfx9 is 64 wide
    requires: {platform: amd, arch: "gfx9*"}
    each: device
    expect:
      attributes: {WarpSize: 64}

  - name: report of every attribute
    report: attributes
