// What the checks share. A check prints one line that starts with "FAULT: " and exits with 1, or prints its figures.
#pragma once
#include <hitrun.h>

#include <algorithm>
#include <chrono>
#include <cstring>

#if defined(__HIP__) || defined(__CUDACC__)
#define ON_BOTH __host__ __device__
#define LAUNCH(kernel, blocks, ...) kernel<<<blocks, kThreads>>>(__VA_ARGS__)
#else
#define ON_BOTH
#endif

#define FAULT(...) (std::printf("FAULT: " __VA_ARGS__), std::printf("\n"), std::exit(1))
#define MUST(call) must(call, #call)

typedef unsigned long long Word;

constexpr size_t kMiB = size_t{1} << 20;
constexpr int kThreads = 256;  // In a block.

inline void must(hipError_t error, const char* call) {
  if (error == hipSuccess) return;
  if (error == hipErrorOutOfMemory) HITRUN_SKIP("the memory for the check could not be had");
  // A program that was built for another card or driver says nothing of this one.
  const char* name = hipGetErrorName(error);
  for (const char* misfit : {"NoBinaryForGpu", "NoKernelImage", "InvalidDeviceFunction", "Ptx", "InsufficientDriver"})
    if (std::strstr(name, misfit)) HITRUN_SKIP("the check was built for another architecture or driver");
  FAULT("%.*s returned %s", static_cast<int>(std::strcspn(call, "(")), call, name);
}

// A simulated device's memory is the host's, so the checks take little of it.
inline bool is_simulated() { return std::getenv("HITRUN_SIM_MACHINE") != nullptr; }

// HITRUN_SPOIL names a value to spoil on purpose, which shows that its check can fail.
inline bool should_spoil(const char* what) {
  const char* named = std::getenv("HITRUN_SPOIL");
  return named && std::strcmp(named, what) == 0;
}

inline void flip_a_bit(void* on_device) {
  unsigned char byte = 0;
  MUST(hipMemcpy(&byte, on_device, 1, hipMemcpyDeviceToHost));
  byte ^= 1;
  MUST(hipMemcpy(on_device, &byte, 1, hipMemcpyHostToDevice));
}

// No two numbers give the same word, and neighbours differ in about half their bits.
ON_BOTH inline Word scrambled(Word number) {
  number = (number + 1) * 0x9e3779b97f4a7c15ull;
  return number ^ (number >> 32);
}

inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline size_t free_memory() {
  size_t available = 0, total = 0;
  MUST(hipMemGetInfo(&available, &total));
  return available;
}

template <class T>
T* allocate(size_t count) {
  void* start = nullptr;
  MUST(hipMalloc(&start, count * sizeof(T)));
  return static_cast<T*>(start);
}
