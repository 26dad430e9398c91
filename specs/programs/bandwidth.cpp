// The best of several copies from pinned host memory to the device.
#include <hitrun.h>

#include <algorithm>
#include <chrono>
#include <cstring>

int main() {
  const size_t size = size_t{128} << 20;
  void *host = nullptr, *device = nullptr;
  CHECK(hipHostMalloc(&host, size, 0));
  CHECK(hipMalloc(&device, size));
  std::memset(host, 1, size);
  double best = 0;
  for (int round = 0; round < 8; ++round) {
    const auto start = std::chrono::steady_clock::now();
    CHECK(hipMemcpy(device, host, size, hipMemcpyHostToDevice));
    CHECK(hipDeviceSynchronize());
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, size / seconds.count() / 1e9);
  }
  std::printf("host to device: %.2f GB/s\n", best);
}
