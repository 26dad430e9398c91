// `copies host`: between the host and device 0. `copies peer`: from device 0 to device 1.
// The data of every copy is compared, and the speed is that of the fastest.
#include <sched.h>

#include <cctype>
#include <fstream>
#include <string>

#include "common.h"

constexpr int kRounds = 4;

// A device is slower from another socket's memory, which would look like a fault beside its siblings.
void move_near_the_device() {
  char address[32] = {};
  MUST(hipDeviceGetPCIBusId(address, sizeof address, 0));
  for (char& letter : address) letter = static_cast<char>(std::tolower(letter));
  std::ifstream list(std::string("/sys/bus/pci/devices/") + address + "/local_cpulist");
  cpu_set_t near;
  CPU_ZERO(&near);
  for (std::string range; std::getline(list, range, ',');) {
    int first = 0, last = -1;
    if (std::sscanf(range.c_str(), "%d-%d", &first, &last) == 1) last = first;
    for (int cpu = first; cpu <= last; ++cpu) CPU_SET(cpu, &near);
  }
  sched_setaffinity(0, sizeof near, &near);  // If none of them is ours, this changes nothing.
}

size_t words_to_copy() {
  const size_t bytes = std::min(free_memory() / 4, is_simulated() ? 2 * kMiB : 256 * kMiB);
  if (bytes < kMiB) HITRUN_SKIP("too little memory is free");
  return bytes / sizeof(Word);
}

Word* allocate_on_host(size_t count) {
  void* start = nullptr;
  MUST(hipHostMalloc(&start, count * sizeof(Word), 0));
  return static_cast<Word*>(start);
}

void fill(Word* words, size_t count, int round) {
  for (size_t at = 0; at < count; ++at) words[at] = scrambled(round * count + at);
}

template <class Expected>
void compare(const Word* words, size_t count, const char* copy, Expected expected) {
  for (size_t at = 0; at < count; ++at)
    if (words[at] != expected(at))
      FAULT("%s changed data: %016llx for %016llx in word %zu", copy, words[at], expected(at), at);
}

// The greatest speed so far, in GB/s.
template <class Copy>
void time_copy(double& best, size_t bytes, Copy copy) {
  MUST(hipDeviceSynchronize());
  const double start = now();
  copy();
  MUST(hipDeviceSynchronize());
  best = std::max(best, bytes / (now() - start) / 1e9);
}

void with_host() {
  if (!is_simulated()) move_near_the_device();
  const size_t count = words_to_copy(), bytes = count * sizeof(Word);
  Word *device = allocate<Word>(count), *sent = allocate_on_host(count), *received = allocate_on_host(count);
  // One way first, since on a round trip a second fault may undo the first.
  MUST(hipMemset(device, 0x55, bytes));
  MUST(hipMemcpy(received, device, bytes, hipMemcpyDeviceToHost));
  compare(received, count, "a copy to the host", [](size_t) { return ~Word{0} / 3; });
  double to_device = 0, to_host = 0;
  for (int round = 0; round < kRounds; ++round) {
    fill(sent, count, round);
    time_copy(to_device, bytes, [&] { MUST(hipMemcpy(device, sent, bytes, hipMemcpyHostToDevice)); });
    time_copy(to_host, bytes, [&] { MUST(hipMemcpy(received, device, bytes, hipMemcpyDeviceToHost)); });
    compare(received, count, "a copy to the device and back", [&](size_t at) { return sent[at]; });
  }
  std::printf("to the device: %.2f GB/s\nto the host: %.2f GB/s\n", to_device, to_host);
}

// Leaves `device` the current one.
void open_link(int device, int peer) {
  int can_access = 0;
  MUST(hipSetDevice(device));
  MUST(hipDeviceCanAccessPeer(&can_access, device, peer));
  if (can_access) MUST(hipDeviceEnablePeerAccess(peer, 0));  // Otherwise the runtime copies through the host.
}

void with_peer() {
  open_link(1, 0);
  const size_t at_most = words_to_copy();
  open_link(0, 1);
  const size_t count = std::min(at_most, words_to_copy()), bytes = count * sizeof(Word);
  Word *source = allocate<Word>(count), *host = allocate_on_host(count);
  fill(host, count, 0);
  MUST(hipMemcpy(source, host, bytes, hipMemcpyHostToDevice));
  MUST(hipDeviceSynchronize());
  MUST(hipSetDevice(1));
  Word* target = allocate<Word>(count);
  double speed = 0;
  for (int round = 0; round < kRounds; ++round) {
    MUST(hipMemset(target, 0, bytes));
    time_copy(speed, bytes, [&] {
      MUST(hipMemcpyPeer(target, 1, source, 0, bytes));
      MUST(hipSetDevice(0));  // Either device may carry out the copy.
      MUST(hipDeviceSynchronize());
      MUST(hipSetDevice(1));
    });
    std::memset(host, 0, bytes);
    MUST(hipMemcpy(host, target, bytes, hipMemcpyDeviceToHost));
    compare(host, count, "a copy to the peer", scrambled);
  }
  std::printf("to the peer: %.2f GB/s\n", speed);
}

int main(int count, char** words) {
  const std::string other_end = count == 2 ? words[1] : "";
  HITRUN_REQUIRE(other_end == "host" || other_end == "peer");
  other_end == "host" ? with_host() : with_peer();
}
