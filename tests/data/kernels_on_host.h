// Runs kernels on the host, one thread after another. That is exact if no thread waits for another.
#pragma once

#define __global__
#define __device__
#define __launch_bounds__(threads)

struct Index {
  unsigned x;
};
static Index gridDim, blockDim, blockIdx, threadIdx;

template <class T>
T atomicAdd(T* sum, T more) {
  const T before = *sum;
  *sum += more;
  return before;
}

// LOST_KERNEL names a kernel whose last block never runs.
#define LAUNCH(kernel, blocks, ...)                                                         \
  do {                                                                                      \
    const char* lost = std::getenv("LOST_KERNEL");                                          \
    gridDim.x = (blocks), blockDim.x = kThreads;                                            \
    const unsigned started = gridDim.x - (lost && std::strcmp(lost, #kernel) == 0);         \
    for (blockIdx.x = 0; blockIdx.x < started; ++blockIdx.x)                                \
      for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) kernel(__VA_ARGS__);   \
  } while (false)
