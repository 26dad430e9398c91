// The plain memory calls, on host memory.
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <mutex>

#include "calls.h"
#include "shared_cards.h"

using sim::fail;

namespace {

constexpr size_t kContextSize = size_t{512} << 20;
constexpr int kExclusiveProcess = 3, kDevicesUnavailable = 46;  // CUDA's compute mode, and its error.

// Address ranges of one sort: device memory, pinned host memory or registered host memory.
class Ranges {
 public:
  using Sizes = std::map<const char*, size_t>;

  bool add(const void* start, size_t size, bool may_overlap = false) {
    const std::lock_guard<std::mutex> guard(mutex_);
    if (!may_overlap && overlaps(static_cast<const char*>(start), size)) return false;
    sizes_.emplace(static_cast<const char*>(start), size);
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
    const auto range = holding(at);
    return range == sizes_.end() ? 0 : range->first + range->second - at;
  }

  // The start of the range that holds this address; null outside every range.
  void* start_of(const void* address) {
    const std::lock_guard<std::mutex> guard(mutex_);
    const auto range = holding(static_cast<const char*>(address));
    return range == sizes_.end() ? nullptr : const_cast<char*>(range->first);
  }

  Sizes remove_all() {
    const std::lock_guard<std::mutex> guard(mutex_);
    return std::exchange(sizes_, {});
  }

  size_t total() {
    const std::lock_guard<std::mutex> guard(mutex_);
    size_t sum = 0;
    for (const auto& range : sizes_) sum += range.second;
    return sum;
  }

 private:
  Sizes::const_iterator holding(const char* at) const {
    auto next = sizes_.upper_bound(at);
    if (next == sizes_.begin()) return sizes_.end();
    --next;
    return at < next->first + next->second ? next : sizes_.end();
  }

  bool overlaps(const char* start, size_t size) const {
    auto next = sizes_.lower_bound(start + size);
    return next != sizes_.begin() && (--next, next->first + next->second > start);
  }

  std::mutex mutex_;
  Sizes sizes_;
};

struct Memory {
  Ranges device[sim::kMaxDevices], pinned, registered;
  std::atomic<size_t> context[sim::kMaxDevices] = {};  // Its size, once it is made.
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

bool is_amd() { return sim::machine().amd; }

size_t capacity() { return sim::machine().at(sim::current_device()).number("totalGlobalMem"); }

int card_of(int device) { return sim::machine().visible.physical[device]; }

size_t held_on(int device) { return memory().context[device] + memory().device[device].total(); }

size_t free_on(int device, const sim::SharedCards& cards) {
  const size_t total = sim::machine().at(device).number("totalGlobalMem");
  return total - std::min(total, held_on(device) + cards.held_by_others(card_of(device)));
}

void tell_others(int device) {
  if (memory().context[device]) sim::SharedCards().hold(card_of(device), held_on(device));
}

bool takes_one_process(int device) {
  const auto& attributes = sim::machine().at(device).attributes;
  const auto mode = attributes.find(hipDeviceAttributeComputeMode);
  return !is_amd() && mode != attributes.end() && mode->second == kExclusiveProcess;
}

hipError_t allocate(Ranges& ranges, void** pointer, size_t size, size_t room) {
  *pointer = nullptr;
  if (size == 0) return hipSuccess;
  if (size > room) return fail(hipErrorOutOfMemory);
  // Untouched pages cost nothing, so a test may ask for more than the host has.
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return fail(hipErrorOutOfMemory);
  ranges.add(start, size);
  *pointer = start;
  return hipSuccess;
}

hipError_t allocate_pinned(void** pointer, size_t size) {
  SIM_NEED_CONTEXT();
  return allocate(memory().pinned, pointer, size, capacity() - memory().pinned.total());
}

bool release(Ranges& ranges, void* pointer) {
  if (is_amd()) pointer = ranges.start_of(pointer);  // Any address within it will do.
  const size_t size = ranges.remove(pointer);
  return size && munmap(pointer, size) == 0;
}

void release_all(Ranges& ranges) {
  for (const auto& [start, size] : ranges.remove_all()) munmap(const_cast<char*>(start), size);
}

bool release_device_memory(void* pointer) {
  for (int device = 0; device < sim::kMaxDevices; ++device) {
    if (!release(memory().device[device], pointer)) continue;
    tell_others(device);
    return true;
  }
  return false;
}

// Each of AMD's calls that end an allocation takes either sort.
bool release_any(void* pointer) { return release_device_memory(pointer) || release(memory().pinned, pointer); }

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
  SIM_NEED_CONTEXT();
  std::memmove(destination, source, size);
  if (is_on_corrupting_device(destination) || is_on_corrupting_device(source)) flip_a_bit(destination, size);
  return hipSuccess;
}

}  // namespace

hipError_t sim::make_context(int device) {
  if (memory().context[device]) return hipSuccess;
  SharedCards::let_hitrun_catch_up();
  SharedCards cards;
  if (takes_one_process(device) && cards.held_by_others(card_of(device))) return fail(kDevicesUnavailable);
  // A machine file may describe a tiny card.
  const size_t size = std::min<size_t>(kContextSize, machine().at(device).number("totalGlobalMem") / 64);
  if (size > free_on(device, cards)) return fail(hipErrorOutOfMemory);
  memory().context[device] = size;
  cards.hold(card_of(device), held_on(device));
  return hipSuccess;
}

void sim::free_memory_of(int device) {
  release_all(memory().device[device]);
  tell_others(device);
  // Host memory belongs to all visible devices together.
  if (machine().visible.physical.size() > 1) return;
  release_all(memory().pinned);
  memory().registered.remove_all();
}

hipError_t hipMemGetInfo(size_t* available, size_t* total) {
  SIM_ENTER(true, 0);
  if (!is_amd()) SIM_NEED_CONTEXT();
  if (available) *available = free_on(sim::current_device(), sim::SharedCards());
  if (total) *total = capacity();
  return hipSuccess;
}

hipError_t hipMalloc(void** pointer, size_t size) {
  SIM_ENTER(pointer, 0);
  if (is_amd() && size > capacity()) return fail(hipErrorOutOfMemory);  // And leaves the pointer as it was.
  *pointer = nullptr;
  if (is_broken(sim::current_device())) return fail(hipErrorUnknown);
  SIM_NEED_CONTEXT();
  const int device = sim::current_device();
  sim::SharedCards::let_hitrun_catch_up();
  sim::SharedCards cards;
  const hipError_t error = allocate(memory().device[device], pointer, size, free_on(device, cards));
  cards.hold(card_of(device), held_on(device));
  return error;
}

hipError_t hipFree(void* pointer) {
  SIM_ENTER(!pointer || (is_amd() ? release_any(pointer) : release_device_memory(pointer)), 0);
  SIM_NEED_CONTEXT();  // Programs free a null pointer to get one.
  return hipSuccess;
}

hipError_t hipMemset(void* destination, int byte, size_t size) {
  const size_t registered = is_amd() ? memory().registered.room(destination) : 0;
  SIM_ENTER(size <= std::max({device_room(destination), memory().pinned.room(destination), registered}), 0);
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

hipError_t hipHostAlloc(void** pointer, size_t size, unsigned int flags) {
  SIM_ENTER(pointer && (!is_amd() || flags <= 0x7), 0);
  return allocate_pinned(pointer, size);
}

#ifndef HITRUN_BARE_CUDA
hipError_t hipHostMalloc(void** pointer, size_t size, unsigned int flags) {
  constexpr unsigned int kCoherentAndNot = 0xc0000000;
  SIM_ENTER(pointer, 0);
  *pointer = nullptr;
  if (size && (flags & kCoherentAndNot) == kCoherentAndNot) return fail(hipErrorInvalidValue);
  return allocate_pinned(pointer, size);
}
#endif

hipError_t hipHostFree(void* pointer) {
  SIM_ENTER(!pointer || (is_amd() ? release_any(pointer) : release(memory().pinned, pointer)), 0);
  return hipSuccess;
}

hipError_t hipHostRegister(void* pointer, size_t size, unsigned int flags) {
  SIM_ENTER(pointer && size, 0);
  if (is_amd() && (flags > 0xf || device_room(pointer) || memory().pinned.room(pointer)))
    return fail(hipErrorInvalidValue);
  SIM_NEED_CONTEXT();
  const bool is_added = memory().registered.add(pointer, size, /*may_overlap=*/is_amd());
  return is_added ? hipSuccess : fail(hipErrorHostMemoryAlreadyRegistered);
}

hipError_t hipHostUnregister(void* pointer) {
  SIM_ENTER(pointer, 0);
  const bool is_removed = memory().registered.remove(pointer) || (is_amd() && release_any(pointer));
  return is_removed ? hipSuccess : fail(hipErrorHostMemoryNotRegistered);
}

hipError_t hipHostGetDevicePointer(void** mapped, void* pointer, unsigned int flags) {
  const bool is_mapped = memory().registered.room(pointer) || memory().pinned.room(pointer);
  SIM_ENTER(mapped && flags == 0 && (is_mapped || (is_amd() && device_room(pointer))), 0);
  *mapped = pointer;
  return hipSuccess;
}
