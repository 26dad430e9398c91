// How a kernel reports what it compared. It counts the right values too, so one that never ran cannot pass.
#pragma once
#include "common.h"

struct Tally {
  Word right, wrong;
  Word place, expected, actual;  // Of one wrong value.
};

__device__ inline size_t thread_index() { return size_t{blockIdx.x} * blockDim.x + threadIdx.x; }

__device__ inline size_t thread_count() { return size_t{gridDim.x} * blockDim.x; }

__device__ inline void note_wrong(Tally* tally, Word place, Word expected, Word actual) {
  if (atomicAdd(&tally->wrong, Word{1}) != 0) return;
  tally->place = place;
  tally->expected = expected;
  tally->actual = actual;
}

inline void wait_for_kernels() {
  const hipError_t launch = hipGetLastError();
  must(launch, "a kernel's launch");
  must(hipDeviceSynchronize(), "a kernel");
}

inline Tally fetch(const Tally* on_device) {
  Tally tally;
  wait_for_kernels();
  MUST(hipMemcpy(&tally, on_device, sizeof tally, hipMemcpyDeviceToHost));
  return tally;
}

inline int blocks_to_fill_the_device() {
  int units = 0;
  MUST(hipDeviceGetAttribute(&units, hipDeviceAttributeMultiprocessorCount, 0));
  return 8 * units;
}
