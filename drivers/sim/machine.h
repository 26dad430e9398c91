// The simulated machine, as this process sees it through its mask variables.
#pragma once
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace sim {

constexpr int kMaxDevices = 64;

// The numbers that both vendors give these errors.
enum Error { kSuccess = 0, kInvalidValue = 1, kNoDevice = 100, kInvalidDevice = 101 };

struct Device {
  std::string uuid, pci;
  bool broken = false, corrupting = false, lost = false;
  std::map<int, long long> attributes;
  std::map<std::string, std::string> properties;
  std::map<std::pair<int, int>, int> links;  // (physical peer, peer attribute) -> value

  long long number(const std::string& property) const;
};

struct Visible {
  std::vector<int> physical;
  Error error = kSuccess;
};

struct Machine {
  bool amd = true, ignores_masks = false, hangs = false, hangs_when_masked = false;
  int runtime = 0, driver = 0;
  std::string path;  // Of the file that describes it.
  std::vector<Device> devices;
  Visible visible;

  const Device& at(int ordinal) const { return devices[visible.physical[ordinal]]; }
  // HIP's version as 602 for 6.2. A file that gives none has the rules that the tests compare with the real runtime.
  int hip_release() const { return runtime ? runtime / 100000 : 603; }
  std::vector<int> listed() const;  // The physical devices before any mask.
  Error refuses(int ordinal) const;
};

// Read on first use and never again, as the real runtimes read their masks.
const Machine& machine();

Visible apply_masks(const Machine& machine);

// Keeps a failure for hipGetLastError.
int remember(int error);

// Starts a call. Before HIP 7 the last error is the result of the last call, even if that succeeded.
void begin_call();

}  // namespace sim
