// Keeps every device's link to the host at work until it is ended, since an idle card may narrow its link.
#include <thread>
#include <vector>

#include "common.h"

int main() {
  const size_t bytes = is_simulated() ? 4096 : 16 * kMiB;
  int count = 0;
  MUST(hipGetDeviceCount(&count));
  std::vector<char> host(bytes);
  std::vector<char*> targets;
  for (int device = 0; device < count; ++device) {
    MUST(hipSetDevice(device));
    targets.push_back(allocate<char>(bytes));
  }
  const auto copy_to_each = [&] {
    for (int device = 0; device < count; ++device) {
      MUST(hipSetDevice(device));
      MUST(hipMemcpy(targets[device], host.data(), bytes, hipMemcpyHostToDevice));
    }
    if (is_simulated()) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  };
  const double awake = now() + (is_simulated() ? 0 : 1);  // A link takes a moment to widen.
  do copy_to_each();
  while (now() < awake);
  std::puts("copying");
  for (;;) copy_to_each();
}
