// The plain memory calls, on host memory.
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <mutex>

#include "calls.h"

using sim::fail;

namespace {

// Address ranges of one sort: device memory, pinned host memory or registered host memory.
class Ranges {
 public:
  bool add(const void* start, size_t size) {
    const std::lock_guard<std::mutex> guard(mutex_);
    if (overlaps(static_cast<const char*>(start), size)) return false;
    sizes_[static_cast<const char*>(start)] = size;
    return true;
  }

  size_t remove(const void* start) {
    const std::lock_guard<std::mutex> guard(mutex_);
    const auto found = sizes_.find(static_cast<const char*>(start));
    if (found == sizes_.end()) return 0;
    const size_t size = found->second;
    sizes_.erase(found);
    return size;
  }

  // The bytes from this address to the end of its range; 0 outside every range.
  size_t room(const void* address) {
    const std::lock_guard<std::mutex> guard(mutex_);
    const char* at = static_cast<const char*>(address);
    auto next = sizes_.upper_bound(at);
    if (next == sizes_.begin()) return 0;
    --next;
    return at < next->first + next->second ? next->first + next->second - at : 0;
  }

  size_t total() {
    const std::lock_guard<std::mutex> guard(mutex_);
    size_t sum = 0;
    for (const auto& range : sizes_) sum += range.second;
    return sum;
  }

 private:
  bool overlaps(const char* start, size_t size) const {
    auto next = sizes_.lower_bound(start + size);
    return next != sizes_.begin() && (--next, next->first + next->second > start);
  }

  std::mutex mutex_;
  std::map<const char*, size_t> sizes_;
};

constexpr int kMaxDevices = 64;

struct Memory {
  Ranges device[kMaxDevices], pinned, registered;
};

Memory& memory() {
  static Memory* never_freed = new Memory;
  return *never_freed;
}

size_t device_room(const void* address) {
  for (Ranges& ranges : memory().device)
    if (const size_t room = ranges.room(address)) return room;
  return 0;
}

size_t capacity() { return sim::machine().at(sim::current_device()).number("totalGlobalMem"); }

hipError_t allocate(Ranges& ranges, void** pointer, size_t size) {
  *pointer = nullptr;
  if (size == 0) return hipSuccess;
  if (size > capacity() - ranges.total()) return fail(hipErrorOutOfMemory);
  // Untouched pages cost nothing, so a test may ask for more than the host has.
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return fail(hipErrorOutOfMemory);
  ranges.add(start, size);
  *pointer = start;
  return hipSuccess;
}

bool release(Ranges& ranges, void* pointer) {
  const size_t size = ranges.remove(pointer);
  return size && munmap(pointer, size) == 0;
}

bool fits(const void* address, size_t size) {
  const size_t room = device_room(address);
  return address && (room == 0 || size <= room);
}

bool is_broken(int ordinal) { return sim::machine().at(ordinal).broken; }

bool is_on_corrupting_device(const void* address) {
  for (int ordinal = 0; !sim::machine().refuses(ordinal); ++ordinal)
    if (sim::machine().at(ordinal).corrupting && memory().device[ordinal].room(address)) return true;
  return false;
}

// Steps the first bytes to the next Gray code. That flips one bit, and the copy back flips another, not the same.
void flip_a_bit(void* data, size_t size) {
  std::uint64_t word = 0;
  const size_t bytes = std::min(size, sizeof word);
  std::memcpy(&word, data, bytes);
  const int top = 8 * bytes - 1;
  const int bit = __builtin_parityll(word) ? std::min(__builtin_ctzll(word) + 1, top) : 0;
  word ^= std::uint64_t{1} << bit;
  std::memcpy(data, &word, bytes);
}

hipError_t copy(void* destination, const void* source, size_t size, bool broken) {
  if (broken) return fail(hipErrorUnknown);
  if (size == 0) return hipSuccess;
  std::memmove(destination, source, size);
  if (is_on_corrupting_device(destination) || is_on_corrupting_device(source)) flip_a_bit(destination, size);
  return hipSuccess;
}

}  // namespace

hipError_t hipMemGetInfo(size_t* available, size_t* total) {
  SIM_ENTER(true, 0);
  if (available) *available = capacity() - memory().device[sim::current_device()].total();
  if (total) *total = capacity();
  return hipSuccess;
}

hipError_t hipMalloc(void** pointer, size_t size) {
  SIM_ENTER(pointer, 0);
  *pointer = nullptr;
  if (is_broken(sim::current_device())) return fail(hipErrorUnknown);
  return allocate(memory().device[sim::current_device()], pointer, size);
}

hipError_t hipFree(void* pointer) {
  SIM_ENTER(true, 0);
  for (Ranges& ranges : memory().device)
    if (!pointer || release(ranges, pointer)) return hipSuccess;
  return fail(hipErrorInvalidValue);
}

hipError_t hipMemset(void* destination, int byte, size_t size) {
  SIM_ENTER(size <= device_room(destination) || size <= memory().pinned.room(destination), 0);
  if (size) std::memset(destination, byte, size);
  return hipSuccess;
}

hipError_t hipMemcpy(void* destination, const void* source, size_t size, hipMemcpyKind kind) {
  SIM_ENTER(size == 0 || (fits(destination, size) && fits(source, size)), 0);
  if (static_cast<unsigned>(kind) > hipMemcpyDefault) return fail(hipErrorInvalidMemcpyDirection);
  return copy(destination, source, size, is_broken(sim::current_device()));
}

hipError_t hipMemcpyPeer(void* destination, int dst, const void* source, int src, size_t size) {
  SIM_ENTER(true, dst);
  SIM_ENTER(true, src);
  SIM_ENTER(size == 0 || (fits(destination, size) && fits(source, size)), 0);
  return copy(destination, source, size, is_broken(dst) || is_broken(src));
}

hipError_t hipHostAlloc(void** pointer, size_t size, unsigned int) {
  SIM_ENTER(pointer, 0);
  return allocate(memory().pinned, pointer, size);
}

#ifndef HITRUN_BARE_CUDA
hipError_t hipHostMalloc(void** pointer, size_t size, unsigned int flags) { return hipHostAlloc(pointer, size, flags); }
#endif

hipError_t hipHostFree(void* pointer) {
  SIM_ENTER(!pointer || release(memory().pinned, pointer), 0);
  return hipSuccess;
}

hipError_t hipHostRegister(void* pointer, size_t size, unsigned int) {
  SIM_ENTER(pointer && size, 0);
  return memory().registered.add(pointer, size) ? hipSuccess : fail(hipErrorHostMemoryAlreadyRegistered);
}

hipError_t hipHostUnregister(void* pointer) {
  SIM_ENTER(pointer, 0);
  return memory().registered.remove(pointer) ? hipSuccess : fail(hipErrorHostMemoryNotRegistered);
}

hipError_t hipHostGetDevicePointer(void** mapped, void* pointer, unsigned int flags) {
  SIM_ENTER(mapped && flags == 0 && (memory().registered.room(pointer) || memory().pinned.room(pointer)), 0);
  *mapped = pointer;
  return hipSuccess;
}
